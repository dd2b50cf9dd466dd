"""How UniTRec is scored, and the published figures."""
