"""Orders that have to compute a whole epoch at once, and keep it."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from croupier import _kernels
from croupier._base import checks
from croupier._base.arrays import Codes, Ints, Numbers
from croupier._base.cache import LastEpoch
from croupier._base.call import Call
from croupier._base.samples import Samples, drawn, require_entries
from croupier.plans.order import ChunkSource, OrderPlan, Rereading


class CachedOrder(OrderPlan):
    """Makes an epoch on first use, and keeps it. A subclass supplies `_make`."""

    @abstractmethod
    def _make(self, epoch: int) -> Numbers: ...

    @cached_property
    def _cache(self) -> LastEpoch[Numbers]:
        return LastEpoch()

    def take(self, positions: Ints, epoch: int) -> Ints:
        whole = self._cache.get(0 if self.facts.same_every_epoch else epoch, self._make)
        return whole[positions].astype(np.int64, copy=False)


class SortedBy(CachedOrder, Rereading):
    """`order.sort_by(keys)`, by a counting sort of the keys' ranks."""

    def __init__(self, call: Call, inner: OrderPlan, ranks: Codes, reverse: bool) -> None:
        checks.holdable("the order", inner.size)
        drawn(inner.samples(), "keys", len(ranks))
        super().__init__(call, inner.size, inner)
        self.facts, self._kinds = inner.facts, int(ranks.max(initial=-1)) + 1
        self._ranks = np.int32(self._kinds - 1) - ranks if reverse else ranks

    def _make(self, epoch: int) -> Ints:
        items = self.inner.items(epoch)
        require_entries("keys", len(self._ranks), items)
        return items[_kernels.group(self._ranks[items], self._kinds)[0]]

    def samples_at(self, positions: ChunkSource) -> Samples:
        if self.facts.same_every_epoch or not self.facts.same_samples:
            yield from super().samples_at(positions)
            return
        # A position has the same key in every epoch, and only the ties change places.
        is_seen = np.zeros(self._kinds, bool)
        for chunk in positions():
            is_seen[self._ranks[self.take(chunk, 0)]] = True
        yield from (chunk[is_seen[self._ranks[chunk]]] for chunk in self.walk())
