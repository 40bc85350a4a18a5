"""Plans whose items are indices, and the methods that make one from another."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.call import Call
from croupier._base.grouping import slots_by_value
from croupier._base.plan import Plan, Samples
from croupier._base.seeds import Seed, check_seed
from croupier._base.table import WHOLE, Part, Table

if TYPE_CHECKING:
    from croupier.batches.batches import Batches

ChunkSource: TypeAlias = Callable[[], Iterator[Ints]]  # gives the same chunks at each call


class Order(Plan):
    """A lazy sequence of sample indices for each epoch, with the same length in all of them.

    Make one with a function such as `indices` or `mix`, and deal it with a `Sampler`.
    """

    # A subclass supplies `_take`, and `_possible_samples` unless it is the same in every epoch.

    _is_batched = False
    _same_length = True

    def __init__(self, call: Call, size: int, index_bound: int, inner: Order | None = None) -> None:
        """Every index is below `index_bound`."""
        self._call, self._size, self._index_bound, self._inner = call, size, index_bound, inner
        # Each source of a mix costs a call, which takes some hundred draws to pay for.
        self._leaves: int = min(sum(part._leaves for part in call.inputs) or 1, 2**14)
        self._read_ahead = max(256 * self._leaves, arrays.CHUNK)

    def take(self, positions: ArrayLike, *, epoch: int = 0) -> Ints:
        """The indices at these positions of an epoch, as an `int64` array.

        Examples:
            >>> cr.indices(5, start=10).take([4, 0])
            array([14, 10])
        """
        checked = arrays.positions(positions, self._size)
        return self._take_many(checked, checks.count("epoch", epoch))

    def to_numpy(self, epoch: int = 0) -> Ints:
        """A whole epoch, as an `int64` array."""
        return self._take_many(range(self._size), checks.count("epoch", epoch))

    def shuffle(
        self, seed: Seed = 0, *, blocks: int | ArrayLike | None = None, window: int = 8
    ) -> Order:
        """A uniform permutation, new in each epoch.

        Args:
            seed: An int or a tuple of ints, the same on all ranks. This order's fingerprint is
                hashed in with it, so one seed can serve every part of a plan.
            blocks: For slow storage: one block size, or the size of each shard. The blocks are
                shuffled, and then the samples within each run of `window` blocks.
            window: How many blocks are read at a time.
        """
        from croupier.orders.shuffling import shuffled

        window = checks.count("window", window, least=1)
        return shuffled(self, check_seed(seed), blocks, window)

    def sort_by(self, keys: ArrayLike, *, reverse: bool = False) -> Order:
        """Sorted by `keys[index]`. Equal keys keep their order. It holds one epoch in memory.

        Examples:
            >>> cr.indices(4).sort_by([9, 1, 9, 5], reverse=True).to_numpy()
            array([0, 2, 3, 1])
        """
        from croupier.orders.cached import SortedBy

        return SortedBy(self, keys, checks.flag("reverse", reverse))

    def repeat_each(self, times: int) -> Order:
        """Each item `times` times in a row.

        Examples:
            >>> cr.indices(3).repeat_each(2).to_numpy()
            array([0, 0, 1, 1, 2, 2])
        """
        from croupier.orders.picking import Rearranged

        times = checks.count("times", times, least=1)
        size = checks.count("the length times `times`", self._size * times)
        return Rearranged(
            Call(Order.repeat_each, self, times), self, size, lambda at, _: at // times
        )

    def interleave(self, runs: int) -> Order:
        """Cut into `runs` runs that take turns. On that many ranks, each gets one unbroken run.

        Examples:
            >>> cr.indices(7).interleave(3).to_numpy()
            array([0, 3, 5, 1, 4, 6, 2])
        """
        from croupier.orders.picking import Rearranged, interleaved

        runs = checks.count("runs", runs, least=1)
        call, size = Call(Order.interleave, self, runs), self._size
        return Rearranged(call, self, size, lambda at, _: interleaved(at, size, runs))

    def cycle(self, size: int) -> Order:
        """Epochs of `size` items, cut from this order's epochs laid end to end.

        Examples:
            >>> cr.indices(3).cycle(4).to_numpy(epoch=1)
            array([1, 2, 0, 1])
        """
        from croupier.orders.epochs import Cycle

        return Cycle(self, checks.count("size", size))

    def at_epoch(self, epoch: int) -> Order:
        """That epoch's order, in every epoch."""
        from croupier.orders.epochs import AtEpoch

        return AtEpoch(self, checks.count("epoch", epoch))

    def batch(self, size: int, *, drop_last: bool = False) -> Batches:
        """Lazy batches of `size` consecutive items. Under a `Split`, each is a step of the job.

        Examples:
            >>> cr.indices(5).batch(2).tolist()
            [[0, 1], [2, 3], [4]]

        Args:
            size: The size of all but an epoch's last batch.
            drop_last: Leaves out the last batch if it is smaller.
        """
        from croupier.batches.by_size import BySize

        return BySize(self, size, drop_last)

    def __getitem__(self, positions: Order | slice) -> Order:
        """The items at the positions that another order gives, or a lazy slice.

        Examples:
            >>> cr.indices(10)[2:9:3].to_numpy()
            array([2, 5, 8])
        """
        from croupier.orders.picking import Picked, Slice

        return Slice(self, positions) if isinstance(positions, slice) else Picked(self, positions)

    @abstractmethod
    def _take(self, positions: Ints, epoch: int) -> Ints:
        """The indices at these valid positions, which it leaves unchanged."""

    def _take_many(self, positions: range | Ints, epoch: int) -> Ints:
        """`_take` in chunks, which keeps the intermediate arrays in the cache."""
        if len(positions) <= self._read_ahead:  # as a sampler's blocks are; a copy would slow them
            return self._take(as_array(positions), epoch)
        result = np.empty(len(positions), np.int64)
        for chunk in arrays.chunks(len(positions), self._read_ahead):
            result[chunk] = self._take(as_array(positions[chunk]), epoch)
        return result

    def _stream(self, draws: Ints, first_epoch: int = 0) -> Ints:
        """`_take` from the epochs laid end to end."""
        if not len(draws):
            return draws
        epoch = int(draws.min()) // self._size
        if int(draws.max()) < (epoch + 1) * self._size:
            return self._take(draws - epoch * self._size, first_epoch + epoch)
        epochs, positions = np.divmod(draws, self._size)
        if self._same_every_epoch:
            return self._take(positions, 0)
        result = np.empty_like(draws)
        for epoch, slots in slots_by_value(epochs):
            result[slots] = self._take(positions[slots], first_epoch + epoch)
        return result

    def _walk(self) -> Iterator[Ints]:
        """Epoch 0, in chunks."""
        return (self._take(chunk, 0) for chunk in in_chunks(iter([range(self._size)])))

    def _possible_samples(self) -> Samples:
        return self._walk()

    def _as_range(self) -> range | None:
        """Its indices, if they count up one by one in every epoch."""
        return None

    def _possible_at(self, positions: ChunkSource) -> Samples:
        """The samples that can come at these positions."""
        if self._same_every_epoch:
            yield from (self._take(chunk, 0) for chunk in positions())
        elif any(len(chunk) for chunk in positions()):
            yield from self._possible_samples()

    def _mean(self, by_sample: Numbers) -> float:
        """The mean value of a draw from this order, which is not empty."""
        return math.fsum(exact.total(by_sample[chunk]) for chunk in self._walk()) / self._size

    def _min_size(self) -> int:
        return 1

    def _length(self, epoch: int) -> int:
        return self._size

    def _table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        offsets = np.arange(len(positions) + 1, dtype=np.int64)
        return Table(self._take_many(positions, epoch), offsets, WHOLE)


def check_order(name: str, value: object) -> None:
    checks.instance(name, value, Order, "make one with cr.indices(size) or cr.subset(indices)")


def check_orders(values: Any) -> list[Order]:
    orders: list[Order] = checks.listed("orders", values)
    for place, order in enumerate(orders):
        check_order(f"orders[{place}]", order)
    return orders


def in_chunks(samples: Samples) -> Iterator[Ints]:
    for piece in samples:
        for chunk in arrays.chunks(len(piece)):
            yield as_array(piece[chunk])


def as_array(values: range | Ints) -> Ints:
    if isinstance(values, range):
        return np.arange(values.start, values.stop, dtype=np.int64)
    return values
