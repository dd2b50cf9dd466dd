"""Search over vectors, exact or approximate."""

from rankcore.signals.dense.signal import Dense

__all__ = ["Dense"]
