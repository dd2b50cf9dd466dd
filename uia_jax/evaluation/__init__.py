"""How UIA is scored, and the published figures."""
