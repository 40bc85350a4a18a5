"""The plans of `mix`, with replacement and without."""

from collections.abc import Iterable
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from croupier import _kernels
from croupier._base import exact, seeds
from croupier._base.arrays import Ints, Numbers
from croupier._base.cache import LastEpoch
from croupier._base.call import Call
from croupier._base.grouping import runs
from croupier._base.mixer import Mixer, Mixture, find_in_sources, whole_weights
from croupier._base.samples import Samples
from croupier._base.seeds import Seed
from croupier.plans.order import OrderPlan

_Phases: TypeAlias = dict[int, Numbers]  # the weights from each of these epochs on, 0 first


class _Blend(OrderPlan):
    """`shares` are the sources', in epoch 0 and in any later phases."""

    def __init__(
        self, call: Call, sources: list[OrderPlan], shares: list[Numbers], size: int, **facts: Any
    ) -> None:
        is_used = map(any, zip(*(each.tolist() for each in shares), strict=True))
        used = list(compress(sources, is_used if size else ()))
        self._used = sources if len(used) == len(sources) else used  # a run may hold thousands
        if call.names:
            facts["names"] = dict(zip(sources, call.names, strict=True))
        super().__init__(call, size, None, used, sources=sources, **facts)
        self._orders, self._shares = sources, shares[0]

    def samples(self) -> Samples:
        for source in self._used:
            yield from source.samples()

    def mean(self, by_sample: Numbers) -> float:
        places = np.flatnonzero(self._shares)
        means = [self._orders[place].mean(by_sample) for place in places]
        return exact.mean(np.array(means), self._shares[places])


class Mix(Mixture, _Blend):
    def __init__(
        self, call: Call, sources: list[OrderPlan], phases: _Phases, size: int, seed: Seed
    ) -> None:
        is_one_pass_of_each = not {"weights", "size"} & call.options.keys()
        is_steady = all(source.facts.same_samples for source in sources)
        facts = {"same_samples": is_steady} if is_one_pass_of_each else {"repeats": True}
        super().__init__(call, sources, [*phases.values()], size, **facts)
        self._mix_by(Mixer(phases, size, seed))

    def take(self, positions: Ints, epoch: int) -> Ints:
        result = np.empty_like(positions)
        for slots, source, draws in self.mixer.by_source(positions, epoch):
            result[slots] = self._orders[source].stream(draws)
        return result


class Drain(_Blend):
    """Each epoch uses up that epoch of every source with a weight."""

    def __init__(
        self, call: Call, sources: list[OrderPlan], weights: Numbers, size: int, seed: Seed
    ) -> None:
        sizes = np.array([source.size for source in sources], np.int64) * (weights > 0)
        is_steady = all(sources[place].facts.same_samples for place in np.flatnonzero(weights))
        super().__init__(call, sources, [sizes], size, same_samples=is_steady)
        self._weights, self._sizes, self._seed = weights, sizes, seed
        self._trees = LastEpoch[_kernels.MixTree]()

    def _grow(self, epoch: int) -> _kernels.MixTree:
        key = seeds.key(self._seed, "mix", epoch)
        return _kernels.MixTree(key, whole_weights(self._weights), self._sizes)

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
