"""Keeping one epoch."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class LastEpoch(Generic[T]):
    """Remembers what was made for the last epoch asked for, or several. Threads may share it."""

    def __init__(self, count: int = 1) -> None:
        self._count, self._entries = count, dict[int, tuple[int, T] | None]()

    def clear(self) -> None:
        self._entries = {}

    def get(self, epoch: int, make: Callable[[int], T]) -> T:
        entry = self._entries.get(slot := epoch % self._count)
        if entry is None or entry[0] != epoch:
            entry = self._entries[slot] = None  # frees the old epoch before the new one is made
            entry = self._entries[slot] = epoch, make(epoch)
        return entry[1]
