"""Keeping one epoch."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class LastEpoch(Generic[T]):
    """Remembers what was made for the last epoch asked for. Threads may share it."""

    _entry: tuple[int, T] | None = None

    def clear(self) -> None:
        self._entry = None

    def get(self, epoch: int, make: Callable[[int], T]) -> T:
        entry = self._entry
        if entry is None or entry[0] != epoch:
            entry = self._entry = None  # frees the old epoch before the new one is made
            entry = self._entry = epoch, make(epoch)
        return entry[1]
