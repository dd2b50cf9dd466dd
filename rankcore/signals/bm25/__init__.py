"""Keyword search."""

from rankcore.signals.bm25.glossary import Glossary
from rankcore.signals.bm25.phrases import Phrases
from rankcore.signals.bm25.signal import Bm25

__all__ = ["Bm25", "Glossary", "Phrases"]
