"""What orders and batches have in common, and all that a sampler needs of either."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Generic, NoReturn, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from croupier._base.arrays import Ints
from croupier._base.call import Call, replay
from croupier._base.table import Table

T = TypeVar("T")
Reach: TypeAlias = Iterator["range | Ints"]


class Plan(ABC):
    """What each epoch holds, for the whole job."""

    _call: Call
    _splits = False  # whether an item may be shared out among ranks
    _read_ahead: int  # how many items a sampler should ask for at once

    @abstractmethod
    def _length(self, epoch: int) -> int: ...

    @abstractmethod
    def _table(self, positions: Ints, epoch: int) -> Table:
        """The items at these valid positions, as one row each."""

    @abstractmethod
    def _unpack(self, table: Table, batch_size: int | None) -> Iterator[Any]:
        """The rows as Python objects: singly, or in lists of `batch_size`."""

    @abstractmethod
    def _reach(self) -> Reach:
        """The samples that can come in any epoch, in pieces that may overlap."""

    def __len__(self) -> int:
        return self._length(0)

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "a plan is not iterable, since it knows no rank or epoch; "
            "iterate over cr.Sampler(plan), and hand that to the loader"
        )

    def __repr__(self) -> str:
        return repr(self._call)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and self._call.fingerprint == other._call.fingerprint

    def __hash__(self) -> int:
        return hash(self._call.fingerprint)

    def __reduce__(self) -> tuple[Any, ...]:
        call = self._call
        return replay, (call.name, call.is_method, call.args, call.options)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def drawn(plan: Plan, name: str, size: int) -> NDArray[np.bool_]:
    """Which entries of the argument `name` the plan can look up. It must have all of them."""
    marks = np.zeros(size, bool)
    for piece in plan._reach():
        require_entries(name, size, piece)
        marks[slice(piece.start, piece.stop) if isinstance(piece, range) else piece] = True
    return marks


def require_entries(name: str, size: int, samples: range | Ints) -> None:
    if (first := first_beyond(size, samples)) is not None:
        raise ValueError(
            f"{name} has {size:,} entries, but index {first} is drawn; "
            f"{name} is looked up by index, so it must cover the whole dataset"
        )


def first_beyond(size: int, values: range | Ints) -> int | None:
    if isinstance(values, range):
        return max(values.start, size) if values and values.stop > size else None
    return int(values[values >= size][0]) if values.max(initial=-1) >= size else None


class LastEpoch(Generic[T]):
    """Remembers what was made for the last epoch asked for. Threads may share it."""

    _entry: tuple[int, T] | None = None

    def get(self, epoch: int, make: Callable[[int], T]) -> T:
        entry = self._entry
        if entry is None or entry[0] != epoch:
            entry = self._entry = None  # frees the old epoch before the new one is made
            entry = self._entry = epoch, make(epoch)
        return entry[1]
