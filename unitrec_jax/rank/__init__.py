"""From UniTRec's scores to rankings."""
