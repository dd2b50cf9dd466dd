"""Caches: one that the later versions of a frozen record share, and one for a request's values."""

import operator
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Memo:
    """Keeps each function's last result for as long as its arguments are the very same objects.

    A record holds one in a `records.transient` field. `dataclasses.replace` hands it on, so an
    update derives nothing again from the parts that it left alone, and nothing can go stale.
    """

    def __init__(self) -> None:
        self._last: dict[Callable[..., Any], tuple[tuple[Any, ...], Any]] = {}

    def __call__(self, function: Callable[..., T], *arguments: Any) -> T:
        last = self._last.get(function)
        if last is None or not all(map(operator.is_, last[0], arguments)):
            last = self._last[function] = arguments, function(*arguments)
        return last[1]


class lazy(Generic[T]):
    """A `functools.cached_property` that takes no lock, and gives all threads the first result.

    Python 3.11's takes one lock for all instances, so a short request would wait for a long one.
    From 3.12 on, a second thread's result replaces the first's.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: Any = None) -> T:
        if instance is None:  # The class itself is being looked at.
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
