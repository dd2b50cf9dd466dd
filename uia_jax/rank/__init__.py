"""From UIA's scores to rankings."""
