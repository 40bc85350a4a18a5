"""Plans whose items are lists of indices, and the methods that make one from another."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import cast

import numpy as np

from croupier._base import arrays, checks, striking
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.call import Call
from croupier._base.plan import LastEpoch, Plan, Samples
from croupier._base.stream import Stream
from croupier._base.table import Part, Table
from croupier.orders.order import Order
from croupier.orders.picking import interleaved


class Batches(Plan):
    """A sequence of batches for each epoch. `len` is the number in epoch 0.

    Make one with a function such as `batch_by_length` or `pack`, and deal it with a `Sampler`.
    """

    # A subclass supplies `_length` and `_table`, and `_possible_samples` unless it has an `inner`.

    _is_batched = True
    _read_ahead = 256

    def __init__(self, call: Call, inner: Plan | None = None) -> None:
        self._call, self._inner = call, inner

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

    def interleave(self, runs: int) -> Batches:
        """Cut into `runs` runs that take turns. On that many ranks, each gets one unbroken run.

        Examples:
            >>> cr.indices(8).batch(2).interleave(2).tolist()
            [[0, 1], [4, 5], [2, 3], [6, 7]]
        """
        return _Interleaved(self, checks.count("runs", runs, least=1))

    @property
    def skipped(self) -> list[int]:
        """The samples that `oversize="skip"` leaves out, sorted."""
        return self._inner.skipped if isinstance(self._inner, Batches) else []

    def _whole(self, epoch: int) -> Table:
        checks.holdable("the plan", self._length(epoch))
        return self._table(np.arange(self._length(epoch), dtype=np.int64), epoch)

    def _possible_samples(self) -> Samples:
        assert self._inner is not None
        return self._inner._possible_samples()

    @cached_property
    def _stream(self) -> Stream:
        return Stream(self)

    @property
    def _order(self) -> Order | None:
        """The order whose epochs it batches, one by one."""
        inner = self._inner
        return inner._order if isinstance(inner, Batches) else cast("Order | None", inner)

    def _taken(self, epoch: int, count: int) -> range | Ints:
        """The positions of `_order` that the first `count` batches deal, from the least."""
        assert self._order is not None
        if count in (0, self._length(epoch)):  # what it drops is dealt when the epoch ends
            return range(len(self._order) if count else 0)
        checks.holdable("the order", len(self._order))
        dealt = self._table(np.arange(count, dtype=np.int64), epoch).samples
        return np.flatnonzero(striking.earliest(self._order.to_numpy(epoch), dealt))

    def _draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        if self._order is None:
            return super()._draws(epoch, dealt)
        return self._order._draws(epoch, self._taken(epoch, len(dealt)))


class CachedBatches(Batches):
    """Plans an epoch on first use, and keeps it. A subclass supplies `_plan`."""

    def __init__(self, call: Call, inner: Plan | None = None) -> None:
        super().__init__(call, inner)
        self._held = LastEpoch[Table]()
        self._lengths: dict[int, int] = {}

    @abstractmethod
    def _plan(self, epoch: int) -> Table: ...

    def _whole(self, epoch: int) -> Table:
        return self._held.get(epoch, self._plan)

    def _length(self, epoch: int) -> int:
        alike = 0 if self._same_length else epoch
        if alike not in self._lengths:
            self._lengths[alike] = len(self._whole(epoch))
        return self._lengths[alike]

    def _table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        return self._whole(epoch).take(positions, part)


class _Cycle(Batches):
    """`source.cycle(size)`."""

    _same_length = _cycles = True
    _order = None

    def __init__(self, source: Batches, size: int) -> None:
        if size and not len(source):
            raise ValueError(
                f"size is {size}, but a plan with no batch has nothing to cycle through"
            )
        super().__init__(Call(Batches.cycle, source, size), source)
        self._source, self._size = source, size
        self._same_every_epoch = source._same_every_epoch and (not size or size % len(source) == 0)

    def _length(self, epoch: int) -> int:
        return self._size

    def _table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        return self._source._stream.table(positions, epoch * self._size, part)

    def _draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        inner_epoch, position = self._source._stream.after(epoch * self._size + len(dealt))
        return self._source._draws(inner_epoch, range(position))


class _Interleaved(Batches):
    """`source.interleave(runs)`. It holds nothing."""

    _reorders = True

    def __init__(self, source: Batches, runs: int) -> None:
        super().__init__(Call(Batches.interleave, source, runs), source)
        self._source, self._runs, self._read_ahead = source, runs, source._read_ahead
        self._same_length, self._same_every_epoch = source._same_length, source._same_every_epoch

    def _length(self, epoch: int) -> int:
        return self._source._length(epoch)

    def _table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        places = interleaved(positions, self._length(epoch), self._runs)
        return self._source._table(places, epoch, part)


def check_batches(name: str, value: object) -> None:
    remedy = "batch the order first, as order.batch(size) or cr.batch_by_length does"
    checks.instance(name, value, Batches, remedy)
