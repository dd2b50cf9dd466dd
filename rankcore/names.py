"""The tasks and splits, by name and by the number that arrays hold."""

from typing import Final

TASKS: Final = ("search", "similar", "complement")
SPLITS: Final = ("train", "valid", "test")
SEARCH, SIMILAR, COMPLEMENT = range(3)
TRAIN, VALID, TEST = range(3)
