"""Orders that show some samples more often than others."""

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks, exact, seeds
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.call import Call, operation
from croupier._base.samples import Samples
from croupier._base.seeds import Seed
from croupier.plans.cached import CachedOrder
from croupier.plans.order import OrderPlan
from croupier.public import Order


@operation
def weighted(
    weights: ArrayLike, *, size: int | None = None, seed: Seed = 0, replacement: bool = True
) -> Order:
    """Independent draws, each in proportion to the samples' weights.

    Examples:
        >>> cr.weighted([0, 0, 5], size=4).to_numpy()
        array([2, 2, 2, 2])

    Args:
        weights: One for each sample. A weight of 0 is never drawn.
        size: The draws in an epoch; by default as many as there are weights.
        seed: An int or a tuple of ints, the same on all ranks.
        replacement: If false, no sample comes twice in an epoch, and one epoch is held in memory.
    """
    weights = arrays.amounts("weights", weights)
    size, seed = checks.optional_count("size", size), seeds.check_seed(seed)
    replacement = checks.flag("replacement", replacement)
    call = Call(weighted, weights, size=size, seed=seed, replacement=replacement)
    size = len(weights) if size is None else size
    if (size or len(weights)) and not weights.any():
        raise ValueError("weights has no entry above 0, so nothing can be drawn; raise one")
    kind = _WithReplacement if replacement and size else _WithoutReplacement
    return Order(kind(call, weights, size, seed))


@operation
def repeated(factors: ArrayLike, *, seed: Seed = 0) -> Order:
    """Shuffled, with sample `i` the floor or the ceiling of `factors[i]` times.

    The factors are rounded afresh in each epoch, in such a way that its length is always their
    sum, rounded. It holds one epoch in memory.

    Examples:
        >>> sorted(cr.repeated([2, 0, 1]).to_numpy().tolist())
        [0, 0, 2]
    """
    return Order(_Repeated(arrays.amounts("factors", factors), seeds.check_seed(seed)))


class _ByWeight(OrderPlan):
    """Draws each sample in proportion to its weight."""

    _weights: Numbers

    def samples(self) -> Samples:
        if self.size:
            yield np.flatnonzero(self._weights)

    def mean(self, by_sample: Numbers) -> float:
        drawn = np.flatnonzero(self._weights)
        return exact.mean(by_sample[drawn], self._weights[drawn])


class _WithReplacement(_ByWeight):
    """Each position is hashed into an alias table."""

    def __init__(self, call: Call, weights: Numbers, size: int, seed: Seed) -> None:
        super().__init__(call, size, bound=len(weights), repeats=True)
        self._weights, self._seed = weights, seed
        self._alias = _kernels.AliasTable(exact.shares(weights))

    def take(self, positions: Ints, epoch: int) -> Ints:
        return self._alias.draw(seeds.key(self._seed, "weighted", epoch), positions)


class _WithoutReplacement(CachedOrder, _ByWeight):
    """The first to finish a race whose speeds are the weights (Efraimidis and Spirakis, 2006)."""

    mean = OrderPlan.mean  # a heavy sample still comes only once, so the weights overstate it

    def __init__(self, call: Call, weights: Numbers, size: int, seed: Seed) -> None:
        if size > (available := np.count_nonzero(weights)):
            raise ValueError(
                f"size is {size:,}, but only {available:,} weights are above 0; "
                f"give a size of at most {available:,}, or draw with replacement=True"
            )
        super().__init__(call, size, bound=len(weights))
        self._weights, self._seed = weights, seed

    def _make(self, epoch: int) -> Numbers:
        runners = np.flatnonzero(self._weights)
        if not self.size:
            return runners[:0]
        distances = _kernels.exponentials(seeds.key(self._seed, "race", epoch), len(runners))
        with np.errstate(divide="ignore", over="ignore"):
            times = distances / exact.normalised(self._weights[runners])
        leaders = np.flatnonzero(times <= np.partition(times, self.size - 1)[self.size - 1])
        return runners[leaders[np.argsort(times[leaders], kind="stable")[: self.size]]]


class _Repeated(CachedOrder, _ByWeight):
    """Rounds by systematic sampling (Madow, 1949) along a shuffled order, in units of 2**-32."""

    def __init__(self, factors: Numbers, seed: Seed) -> None:
        checks.holdable("factors", len(factors))
        arrays.refuse("factors", factors, factors >= 2.0**31, "below 2**31")
        self._floors = factors.astype(np.int64)
        rests = factors - self._floors
        self._rests = np.ceil(rests * 2.0**32).astype(np.int64)
        certain = int(self._floors.sum())
        size = round(certain + exact.total(rests))
        checks.holdable("the sum of factors", size)
        call = Call(repeated, factors, seed=seed)
        super().__init__(call, size, bound=len(factors), repeats=True, same_samples=not rests.any())
        self._weights, self._seed = factors, seed
        # Exactly these starting points round up as many samples as the length needs.
        lowest = ((size - certain) << 32) - int(self._rests.sum())
        self._starts = range(max(lowest, 0), min(lowest, 0) + 2**32)

    def _make(self, epoch: int) -> Numbers:
        samples = self._permutation("rounding", epoch, len(self._floors))
        start = self._starts[seeds.key(self._seed, "start", epoch) % len(self._starts)]
        rounded_up = np.diff((exact.offsets_of(self._rests[samples]) + start) >> 32)
        copies = np.repeat(samples, self._floors[samples] + rounded_up)
        return copies[self._permutation("repeated", epoch, self.size)]

    def _permutation(self, purpose: str, epoch: int, size: int) -> Ints:
        return _kernels.permute(seeds.key(self._seed, purpose, epoch), size, np.arange(size))
