"""Signals that learn from earlier stretches of the log how its counts foretell what comes next."""

from rankcore.signals.backtested.companions import Companions
from rankcore.signals.backtested.outlook import Outlook

__all__ = ["Companions", "Outlook"]
