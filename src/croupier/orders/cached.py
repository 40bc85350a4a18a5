"""Orders that have to compute a whole epoch at once, and keep it."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.call import Call
from croupier._base.maker import Maker
from croupier._base.plan import LastEpoch, Samples, drawn, require_entries
from croupier.orders.order import ChunkSource, Order


class CachedOrder(Order):
    """Makes an epoch on first use, and keeps it. A subclass supplies `_make`."""

    def __init__(self, call: Call, size: int, index_bound: int, inner: Order | None = None) -> None:
        super().__init__(call, size, index_bound, inner)
        self._held = LastEpoch[Numbers]()

    @abstractmethod
    def _make(self, epoch: int) -> Numbers: ...

    def _take(self, positions: Ints, epoch: int) -> Ints:
        whole = self._held.get(0 if self._same_every_epoch else epoch, self._make)
        return whole[positions].astype(np.int64, copy=False)


def order_from(make: Callable[[int], ArrayLike], *, name: str) -> Order:
    """An order of your own. It holds one epoch in memory.

    Examples:
        >>> cr.order_from(lambda epoch: [epoch, 9], name="mine").to_numpy(epoch=4)
        array([4, 9])

    Args:
        make: Returns an epoch's indices. It must give the same ones on every rank and at every
            call, and equally many in every epoch. The order pickles if `make` does.
        name: Stands for `make` in the fingerprint, so change it whenever `make` changes.
    """
    return _Made(Maker(make, name))


class _Made(CachedOrder):
    """What a user's function returns."""

    def __init__(self, maker: Maker) -> None:
        self._maker = maker
        first = self._ask(0)
        call = Call(order_from, maker.make, name=maker.name)
        super().__init__(call, len(first), int(first.max(initial=0)) + 1)
        self._held.get(0, lambda _: first)

    def _ask(self, epoch: int) -> Numbers:
        made = arrays.counts(f"make({epoch})", self._maker.make(epoch))
        self._maker.note(epoch, made)
        return made

    def _make(self, epoch: int) -> Numbers:
        made = self._ask(epoch)
        if len(made) != self._size:
            raise ValueError(
                f"make({epoch}) gave {len(made):,} indices, but make(0) gave {self._size:,}; an "
                "order's epochs are equally long, so use cr.batches_from where they are not"
            )
        return made


class SortedBy(CachedOrder):
    """`source.sort_by(keys)`, by a counting sort of the keys' ranks."""

    def __init__(self, source: Order, keys: ArrayLike, reverse: bool) -> None:
        checks.holdable("the order", len(source))
        distinct, ranks = arrays.labels("keys", keys)
        drawn(source, "keys", len(ranks))
        call = Call(Order.sort_by, source, ranks, reverse=reverse)
        super().__init__(call, len(source), source._index_bound, source)
        self._source, self._kinds = source, len(distinct)
        self._ranks = np.int32(self._kinds - 1) - ranks if reverse else ranks
        self._same_every_epoch, self._same_samples = source._same_every_epoch, source._same_samples

    def _make(self, epoch: int) -> Ints:
        items = self._source.to_numpy(epoch)
        require_entries("keys", len(self._ranks), items)
        return items[_kernels.group(self._ranks[items], self._kinds)[0]]

    def _possible_samples(self) -> Samples:
        return self._source._possible_samples()

    def _possible_at(self, positions: ChunkSource) -> Samples:
        if self._same_every_epoch or not self._same_samples:
            yield from super()._possible_at(positions)
            return
        # A position has the same key in every epoch, and only the ties change places.
        is_seen = np.zeros(self._kinds, bool)
        for chunk in positions():
            is_seen[self._ranks[self._take(chunk, 0)]] = True
        yield from (chunk[is_seen[self._ranks[chunk]]] for chunk in self._walk())

    def _mean(self, by_sample: Numbers) -> float:
        return self._source._mean(by_sample)
