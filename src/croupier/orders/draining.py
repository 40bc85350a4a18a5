"""Mixtures without replacement."""

from collections.abc import Iterable

import numpy as np

from croupier import _kernels
from croupier._base import seeds
from croupier._base.arrays import Ints, Numbers
from croupier._base.cache import LastEpoch
from croupier._base.call import Call
from croupier._base.grouping import runs
from croupier._base.mixer import Mixer, find_in_sources, whole_weights
from croupier._base.seeds import Seed
from croupier.orders.blending import Blend
from croupier.plans.order import OrderPlan


class Drain(Blend):
    """Each epoch uses up that epoch of every source with a weight."""

    def __init__(
        self, call: Call, sources: list[OrderPlan], weights: Numbers, size: int, seed: Seed
    ) -> None:
        sizes = np.array([source.size for source in sources], np.int64) * (weights > 0)
        is_steady = all(sources[place].facts.same_samples for place in np.flatnonzero(weights))
        super().__init__(call, sources, weights > 0, sizes, size, same_samples=is_steady)
        self._weights, self._sizes, self._seed = weights, sizes, seed
        self._trees = LastEpoch[_kernels.DrainTree]()

    def _grow(self, epoch: int) -> _kernels.DrainTree:
        key = seeds.key(self._seed, "mix", epoch)
        return _kernels.DrainTree(key, whole_weights(self._weights), self._sizes)

    def take(self, positions: Ints, epoch: int) -> Ints:
        result = np.empty_like(positions)
        if len(positions):
            slots, sources, draws = self._trees.get(epoch, self._grow).route(positions)
            for run in runs(sources):
                result[slots[run]] = self._orders[sources[run.start]].take(draws[run], epoch)
        return result

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        return find_in_sources(self, sample, epoch, positions, Mixer.find)

    def draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        fits = (epoch + 1) * self.size < 2**63
        before: Numbers = self._sizes * (epoch if fits else float(epoch))
        if not len(dealt):
            return before
        tree = self._trees.get(epoch, self._grow)
        if isinstance(dealt, range):
            return before + tree.count(len(dealt))
        return before + np.bincount(tree.route(dealt)[1], minlength=len(before))
