"""One whole epoch of a job, as its ranks get it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from croupier import _kernels
from croupier._base.arrays import Ints, Numbers, encode
from croupier._base.exact import offsets_of
from croupier._base.table import PACKED, Table
from croupier.changes.timeline import Timeline
from croupier.plans.batches import guess_samples
from croupier.public import plan_of
from croupier.reporting.counting import count, is_countable, spans_of
from croupier.sampler.deal import REPEAT
from croupier.sampler.sampler import Sampler

MOST_SAMPLES = 10**8  # a report holds about 60 bytes for each


class Loads(NamedTuple):
    """Each batch's sum of lengths, its longest, and its cost with padding."""

    real: NDArray[np.float64]
    longest: NDArray[np.float64]
    cost: NDArray[np.float64]


class Walk:
    """Every batch of an epoch. The ranks meet after each round: a step, or under a split each of
    its micro-batches."""

    def __init__(self, sampler: Sampler, epoch: int) -> None:
        deal = sampler.deal(epoch)
        self.steps, self.world_size = deal.steps, deal.world_size
        self.batches, self.turns, places, self.dropped = deal.hands()
        self.repeated = int(np.count_nonzero(places == REPEAT))
        dealt = self.batches.samples
        self.samples = dealt[places != REPEAT] if self.repeated else dealt
        self._cells, self.step_of_round = self.turns, np.arange(self.steps)
        if sampler.options.split:
            steps, ranks = np.divmod(self.turns, self.world_size)
            rounds = np.bincount(steps) // self.world_size
            within = np.arange(len(steps)) - np.searchsorted(self.turns, self.turns)
            self._cells = (offsets_of(rounds)[steps] + within) * self.world_size + ranks
            self.step_of_round = np.repeat(self.step_of_round, rounds)

    def loads(self, lengths: Numbers) -> Loads:
        batches = self.batches
        each, starts = lengths.take(batches.samples), batches.offsets[:-1]
        real = np.add.reduceat(each, starts, dtype=np.float64)
        longest = np.maximum.reduceat(each, starts).astype(np.float64)
        cost = np.where(batches.kinds & PACKED, real, longest * batches.sizes)
        return Loads(real, longest, cost)

    def by_round(self, by_batch: Numbers, join: np.ufunc = np.add) -> NDArray[np.float64]:
        """A row for each round and a column for each rank."""
        joined = np.zeros(len(self.step_of_round) * self.world_size)
        join.at(joined, self._cells, by_batch.astype(np.float64, copy=False))
        return joined.reshape(-1, self.world_size)


def mates(now: Table, then: Table) -> tuple[int, float | None]:
    """How many distinct samples `now` has, and the mean share of its mates that each has `then`.

    A sample that an epoch repeats counts in its first batch only. One without mates does not count.
    """
    samples, later, top = _compact(now.samples, then.samples)
    sizes, pairs = _kernels.count_mates(samples, now.offsets, later, then.offsets, top)
    kept = (2 * pairs / np.maximum(sizes - 1, 1)).sum()
    accompanied = sizes[sizes > 1].sum()
    return int(sizes.sum()), float(kept / accompanied) if accompanied else None


def _compact(samples: Ints, later: Ints) -> tuple[Ints, Ints, int]:
    """Renumbers samples that are too sparse for a table by index, and gives that table's size."""
    top = int(max(samples.max(initial=0), later.max(initial=0))) + 1
    if top <= 2 * (len(samples) + len(later)):
        return samples, later, top
    distinct, codes = encode(np.concatenate([samples, later]))
    samples, later = np.split(codes.astype(np.int64), [len(samples)])
    return samples, later, len(distinct)


def timeline_of(sampler: Sampler) -> Timeline:
    return Timeline.of(plan_of("plan", sampler.plan))


def size_of(plan: Timeline, epoch: int) -> int:
    """About how many samples the epoch holds, or at least whether it can be walked."""
    if plan.facts.held > MOST_SAMPLES:
        raise too_long(plan.facts.held)  # or else counting the batches would plan them all
    if plan.order:
        return plan.order.size
    if not plan.facts.held and all(map(is_countable, spans := spans_of(plan, epoch))):
        return sum(map(count, spans))
    return guess_samples(plan, epoch)


def too_long(samples: int) -> ValueError:
    return ValueError(
        f"an epoch of about {samples:,} samples or more is too long to walk, the limit being "
        f"{MOST_SAMPLES:,}; take a shorter one, such as order.cycle(10_000_000) gives"
    )
