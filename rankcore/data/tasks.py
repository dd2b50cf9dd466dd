"""What a request can ask for."""

import enum
from collections.abc import Sequence

from rankcore.errors import unknown


class Task(enum.IntEnum):
    """Stored arrays hold these numbers, so a task keeps its own for good."""

    SEARCH = 0  # Items for a query.
    SIMILAR = 1  # Substitutes for an item.
    COMPLEMENT = 2  # Items that go with an item or a basket.
    RECOMMEND = 3  # What a user will want next.

    @property
    def label(self) -> str:
        """The name that files, configs and requests use."""
        return self.name.lower()

    @classmethod
    def named(cls, label: str, offered: Sequence["Task"] | None = None) -> "Task":
        """Return the task of this name, or raise UserError unless it is among `offered`."""
        task = _BY_LABEL.get(label)
        if task is None or (offered and task not in offered):
            raise unknown("task", label[:40], [task.label for task in offered or cls])
        return task


_BY_LABEL = {task.label: task for task in Task}
# The tasks whose events pair a request with an item, which are UIA's.
PAIR_TASKS = (Task.SEARCH, Task.SIMILAR, Task.COMPLEMENT)
