"""Mixtures without replacement."""

from collections.abc import Sequence

import numpy as np

from croupier._base import exact, seeds
from croupier._base.arrays import Ints, Numbers
from croupier._base.call import Call
from croupier._base.grouping import runs
from croupier._base.mixer import _whole
from croupier._base.plan import LastEpoch, Samples
from croupier._base.seeds import Seed
from croupier._kernels import _choices
from croupier.orders.order import Order


class Drain(Order):
    """Each epoch uses up that epoch of every source with a weight."""

    def __init__(
        self, call: Call, sources: list[Order], weights: Numbers, size: int, seed: Seed
    ) -> None:
        self._used = [sources[place] for place in np.flatnonzero(weights)]
        super().__init__(call, size, max((each._index_bound for each in self._used), default=0))
        self._orders, self._weights, self._seed = sources, weights, seed
        self._sizes = np.array([len(source) for source in sources], np.int64) * (weights > 0)
        self._same_samples = all(source._same_samples for source in self._used)
        self._trees = LastEpoch[_choices.DrainTree]()

    def _grow(self, epoch: int) -> _choices.DrainTree:
        key = seeds.key(self._seed, "mix", epoch)
        return _choices.DrainTree(key, _whole(self._weights), self._sizes)

    def _take(self, positions: Ints, epoch: int) -> Ints:
        result = np.empty_like(positions)
        if len(positions):
            slots, sources, draws = self._trees.get(epoch, self._grow).route(positions)
            for run in runs(sources):
                result[slots[run]] = self._orders[sources[run.start]]._take(draws[run], epoch)
        return result

    def _possible_samples(self) -> Samples:
        for source in self._used:
            yield from source._possible_samples()

    def _sources(self) -> Sequence[Order]:
        return self._orders

    def _draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        fits = (epoch + 1) * self._size < 2**63
        before: Numbers = self._sizes * (epoch if fits else float(epoch))
        if not len(dealt):
            return before
        tree = self._trees.get(epoch, self._grow)
        if isinstance(dealt, range):
            return before + tree.count(len(dealt))
        return before + np.bincount(tree.route(dealt)[1], minlength=len(before))

    def _mean(self, by_sample: Numbers) -> float:
        means = [source._mean(by_sample) for source in self._used]
        return exact.mean(np.array(means), self._sizes[self._sizes > 0])
