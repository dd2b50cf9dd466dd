"""UniTRec's networks, as pure functions."""
