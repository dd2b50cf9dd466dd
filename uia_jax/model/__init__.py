"""UIA's networks, as pure functions."""
