"""The contract of every batching plan."""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Ints
from croupier._base.call import Call
from croupier._base.plan import LastEpoch, Plan, Reach
from croupier._base.table import Table

_PATIENCE = 1000  # empty epochs in a row after which a stream is taken to have ended


class Batches(Plan):
    """A sequence of batches for each epoch. `len` is the number in epoch 0.

    Make one with a function such as `batch_by_length` or `pack`, and deal it with a `Sampler`.
    """

    _steady = False  # every epoch has the same number of batches
    _splits = True
    _read_ahead = 256

    def __init__(self, call: Call, *sources: Plan) -> None:
        self._call, self._sources = call, sources
        self._ends: tuple[int, ...] = (0,)  # of the epochs counted so far, laid end to end

    def length(self, epoch: int) -> int:
        """The number of batches in that epoch."""
        return self._length(checks.count("epoch", epoch))

    def take(self, positions: ArrayLike, *, epoch: int = 0) -> list[list[int]]:
        """The batches at these positions of an epoch."""
        epoch = checks.count("epoch", epoch)
        return list(self._table(arrays.positions(positions, self._length(epoch)), epoch))

    def tolist(self, epoch: int = 0) -> list[list[int]]:
        """All the batches of an epoch."""
        return list(self._whole(checks.count("epoch", epoch)))

    def cycle(self, size: int) -> Batches:
        """Epochs of `size` batches, cut from this plan's epochs laid end to end.

        Where the number of batches varies by epoch, it has to plan the earlier ones to count them.
        """
        return _Cycle(self, checks.count("size", size))

    @property
    def skipped(self) -> list[int]:
        """The samples that `oversize="skip"` leaves out, sorted."""
        batched = (source for source in self._sources if isinstance(source, Batches))
        return sorted({sample for source in batched for sample in source.skipped})

    def _whole(self, epoch: int) -> Table:
        checks.holdable("the plan", self._length(epoch))
        return self._table(np.arange(self._length(epoch), dtype=np.int64), epoch)

    def _reach(self) -> Reach:
        for source in self._sources:
            yield from source._reach()

    def _stream(self, draws: Ints, start: int = 0) -> Table:
        """`_table` from the epochs laid end to end, counting from batch `start`."""
        slots = np.argsort(draws)
        draws, parts, done = draws[slots], [], 0
        while done < len(draws):
            epoch, position = self._locate(start + int(draws[done]))
            positions = draws[done:] - draws[done] + position
            positions = positions[: np.searchsorted(positions, self._length(epoch))]
            parts.append((slots[done : done + len(positions)], self._table(positions, epoch)))
            done += len(positions)
        return Table.merge(parts)

    def _locate(self, draw: int) -> tuple[int, int]:
        if self._steady:
            return divmod(draw, len(self))
        if self._ends[-1] <= draw:
            ends = list(self._ends)
            while ends[-1] <= draw:
                ends.append(ends[-1] + self._length(len(ends) - 1))
                if len(ends) > _PATIENCE and ends[-1] == ends[-1 - _PATIENCE]:
                    raise ValueError(
                        f"{self!r} has no batch in {_PATIENCE} epochs in a row, "
                        "so it cannot be cycled or mixed that far"
                    )
            self._ends = tuple(ends)
        epoch = bisect_right(self._ends, draw) - 1
        return epoch, draw - self._ends[epoch]

    def _unpack(self, table: Table, batch_size: int | None) -> Iterator[Any]:
        rows = iter(table)
        if batch_size is None:
            return rows
        return (list(islice(rows, batch_size)) for _ in range(0, len(table), batch_size))


class Planned(Batches):
    """Plans an epoch on first use, and keeps it. A subclass supplies `_plan`."""

    def __init__(self, call: Call, *sources: Plan) -> None:
        super().__init__(call, *sources)
        self._held = LastEpoch[Table]()
        self._lengths: dict[int, int] = {}

    @abstractmethod
    def _plan(self, epoch: int) -> Table: ...

    def _whole(self, epoch: int) -> Table:
        return self._held.get(epoch, self._plan)

    def _length(self, epoch: int) -> int:
        alike = 0 if self._steady else epoch
        if alike not in self._lengths:
            self._lengths[alike] = len(self._whole(epoch))
        return self._lengths[alike]

    def _table(self, positions: Ints, epoch: int) -> Table:
        return self._whole(epoch).take(positions)


class _Cycle(Batches):
    _steady = True

    def __init__(self, source: Batches, size: int) -> None:
        if size and not len(source):
            raise ValueError(
                f"size is {size}, but a plan with no batch has nothing to cycle through"
            )
        super().__init__(Call(Batches.cycle, source, size), source)
        self._source, self._size = source, size

    def _length(self, epoch: int) -> int:
        return self._size

    def _table(self, positions: Ints, epoch: int) -> Table:
        return self._source._stream(positions, epoch * self._size)


def check_batches(name: str, value: object) -> None:
    remedy = "batch the order first, as cr.batch_by_length or cr.batch_by_group does"
    checks.instance(name, value, Batches, remedy)
