"""How one batch of the whole job is shared out among ranks and micro-batches."""

import math
from itertools import pairwise
from typing import Any, final

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.call import Call, Value, operation, replay
from croupier._base.checks import MAX_HELD
from croupier._base.exact import offsets_of
from croupier._base.plan import Plan
from croupier._base.samples import drawn, require_entries
from croupier.sampler import evening


@final
@operation
class Split(Value):
    """Makes each batch of a plan one step of the whole job, and shares it out among the ranks.

    Without `lengths`, rank `r` gets the `r`-th run of the batch, and sizes differ by at most one.
    With them, samples are chosen so that the costliest rank costs as little as can be found, and
    that choice may improve in a later release. A batch from lanes is sorted by lane, and then cut.

    Args:
        lengths: The length of each sample, by index.
        costs: What to even out, if not `lengths`; their squares, say.
        padded: Whether samples together cost their number times the largest, and not their sum.
            Ranks may then hold different numbers of samples.
        micro_batches: Cuts each rank's part again by the same rule, so that a step is a list of
            this many micro-batches. With `lengths`, the costliest comes first.
        budget: Cuts it into as few micro-batches as can be found, equally many on every rank, whose
            `lengths` (summed or `padded`) are within this. Ranks may hold different numbers of
            samples.
    """

    __slots__ = ("_call", "_costs", "_digits", "budget", "lengths", "micro_batches", "padded")

    def __init__(
        self,
        lengths: ArrayLike | None = None,
        *,
        costs: ArrayLike | None = None,
        padded: bool = False,
        micro_batches: int | None = None,
        budget: float | None = None,
    ) -> None:
        self.lengths = lengths = None if lengths is None else arrays.amounts("lengths", lengths)
        costs = None if costs is None else arrays.amounts("costs", costs)
        self._costs = lengths if costs is None else costs
        self.padded = checks.flag("padded", padded)
        self.micro_batches = checks.optional_count(
            "micro_batches", micro_batches, least=1, most=MAX_HELD
        )
        self.budget = None if budget is None else checks.budget("budget", budget)
        self._call = Call(
            Split,
            *([] if lengths is None else [lengths]),
            costs=costs,
            padded=self.padded,
            micro_batches=self.micro_batches,
            budget=self.budget,
        )
        for name in ("costs", "padded", "budget"):
            if lengths is None and name in self._call.options:
                raise ValueError(f"{name} needs lengths, as in Split(lengths, {name}=...)")
        if lengths is not None and costs is not None and len(costs) != len(lengths):
            raise ValueError(
                f"costs has {len(costs):,} entries, but lengths has {len(lengths):,}; "
                "give one of each for every sample"
            )
        if self.budget and self.micro_batches:
            raise ValueError(
                f"budget={self.budget} decides the number of micro-batches, so it excludes "
                f"micro_batches={self.micro_batches}; give only one"
            )
        self._digits = _float_digits(lengths) if lengths is not None and self.budget else 0

    def share(self, samples: ArrayLike, world_size: int) -> list[Any]:
        """What each rank would get of this batch: a list of samples, or of micro-batches.

        Samples are repeated only if there are too few to leave no list empty. For lengths that are
        known only at run time, use `Split(lengths).share(range(len(lengths)), world_size)`.
        """
        if isinstance(samples, range) and samples == range(samples.stop):
            samples = np.arange(samples.stop)  # NumPy would read it item by item
        batch = arrays.counts("samples", samples).astype(np.int64)
        world_size = checks.count("world_size", world_size, least=1)
        if not len(batch):
            raise ValueError("samples is empty, but every rank must get at least one")
        places, offsets = self._arrange(batch, world_size, "spread", 1)
        shared = batch.take(places, mode="wrap")
        rows = [shared[start:stop].tolist() for start, stop in pairwise(offsets.tolist())]
        if not self.nests:
            return rows
        each = len(rows) // world_size
        return [rows[first : first + each] for first in range(0, len(rows), each)]

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(self, name):
            raise AttributeError(f"a Split does not change; make another with that {name}")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return replay, (self._call.name, False, self._call.args, self._call.options)

    def with_micro_batches(self, count: int) -> "Split":
        return Split(*self._call.args, **{**self._call.options, "micro_batches": count})

    @property
    def fingerprint(self) -> str:  # which ranks send each other in place of the arrays
        return self._call.fingerprint

    @property
    def nests(self) -> bool:
        """Whether a rank's step is a list of micro-batches."""
        return bool(self.micro_batches or self.budget)

    def _check(self, plan: Plan, remainder: str, min_size: int) -> None:
        """Refuses what can be foreseen when a sampler is made."""
        if remainder == "uneven":
            raise ValueError(
                "remainder='uneven' does not go with a split, under which every rank takes part "
                "in every step; use remainder='spread'"
            )
        if remainder != "spread" and (self.padded or self.budget):
            raise ValueError(
                f"remainder={remainder!r} makes all parts equally large, but a split with "
                f"{'budget' if self.budget else 'padded'} chooses their sizes; use "
                "remainder='spread', and give the plan drop_last to leave out short batches"
            )
        if self.lengths is not None:
            marks = drawn(plan.samples(), "lengths", len(self.lengths))
            if self.budget:
                for chunk in arrays.chunks(len(marks)):
                    self._limit(chunk.start + np.flatnonzero(marks[chunk]), min_size)

    def _run(
        self, size: int, world_size: int, rank: int, remainder: str, min_size: int
    ) -> tuple[int, ...]:
        """Without lengths: the edges of one rank's rows, as places of `_arrange`."""
        each = self.micro_batches or 1
        total = dealt_of(size, world_size * each, remainder, min_size)
        start, stop = _edge(total, world_size, rank), _edge(total, world_size, rank + 1)
        return tuple([start + _edge(stop - start, each, row) for row in range(each + 1)])

    def _arrange(
        self, samples: Ints, world_size: int, remainder: str, min_size: int
    ) -> tuple[Ints, Ints]:
        """The places and offsets of all rows, which are micro-batches or parts, rank after rank.

        Place `p` is `samples[p % len(samples)]`, and a repeat if it lies beyond them.
        """
        if self.lengths is not None:
            require_entries("lengths", len(self.lengths), samples)
        each = self.micro_batches or 1
        if limit := self._limit(samples, min_size):
            each = evening.fewest(limit, self.padded, world_size, min_size)
        parts = world_size * each
        total = dealt_of(len(samples), parts, remainder, min_size)
        if self._costs is None:
            turns = np.arange(parts, dtype=np.int64).reshape(each, world_size).T.ravel()
            sizes = total // parts + (turns < total % parts)
            return np.arange(total, dtype=np.int64), offsets_of(sizes)
        if total != len(samples):
            samples = np.resize(samples, total)
            limit = self._limit(samples, min_size)
        costs = evening.whole(self._costs[samples])
        homes = evening.even_out(costs, limit, self.padded, world_size, each, min_size)
        places, sizes = _kernels.group(homes, parts)
        return places.astype(np.int64), offsets_of(sizes)

    def _arrange_by(
        self, keys: Numbers, samples: Ints, world_size: int, remainder: str, min_size: int
    ) -> tuple[Ints, Ints]:
        """`_arrange`, where each rank gets a run of the samples as sorted by `keys`."""
        parts = world_size * (each := self.micro_batches or 1)
        total = dealt_of(len(samples), parts, remainder, min_size)
        places = np.argsort(keys[:total], kind="stable")
        if repeats := total - len(places):  # from the last rank's own lanes
            places = np.append(places, len(samples) + np.resize(places[::-1], repeats))
        if self._costs is None:
            return places, (np.arange(parts + 1, dtype=np.int64) * total + parts // 2) // parts
        require_entries("lengths", len(self._costs), samples)
        dealt = samples.take(places, mode="wrap")
        costs = evening.whole(self._costs[dealt])
        least = each * min_size if remainder == "spread" else total // world_size
        edges = evening.cuts(costs, world_size, least)
        if not self.nests:
            return places, edges
        runs = [(costs[a:b], self._limit(dealt[a:b], min_size)) for a, b in pairwise(edges)]
        needs = (evening.fewest(limit, self.padded, 1, min_size) for _, limit in runs if limit)
        if (each := max(needs, default=each)) * min_size > np.diff(edges).min():
            return self._arrange(samples, world_size, remainder, min_size)
        homes = [
            evening.even_out(*run, self.padded, 1, each, min_size) + np.int32(rank * each)
            for rank, run in enumerate(runs)
        ]
        members, sizes = _kernels.group(np.concatenate(homes), world_size * each)
        return places[members], offsets_of(sizes)

    def _limit(self, samples: Ints, min_size: int) -> evening.Limit | None:
        """The budget and these samples' lengths, which must fit it.

        Floats that will be summed are rounded up to a unit in which every sum within the budget is
        exact. As adding floats is monotonic, the true lengths sum to no more, in whatever order.
        """
        if self.lengths is None or self.budget is None:
            return None
        lengths, budget = self.lengths[samples].astype(np.float64), self.budget
        if (is_long := lengths > budget).any():
            raise self._too_long(int(samples[is_long.argmax()]), 1)
        if self._digits:
            shift = self._digits - math.frexp(math.nextafter(budget, 0) or budget)[1]
            lengths, budget = np.ldexp(lengths, shift), math.ldexp(budget, shift)
        if not self.padded:
            lengths = np.ceil(lengths).astype(np.int64)
        limit = evening.Limit(lengths, max(int(budget), 1))
        if min_size > 1 and (is_long := limit.sizes < min_size).any():
            raise self._too_long(int(samples[is_long.argmax()]), min_size)
        return limit

    def _too_long(self, sample: int, min_size: int) -> ValueError:
        assert self.lengths is not None
        several = f"so min_size={min_size} such samples are " if min_size > 1 else ""
        return ValueError(
            f"lengths[{sample}] is {self.lengths[sample]}, {several}above the split's budget of "
            f"{self.budget}; raise the budget, or leave such samples out with cr.where"
        )


def _float_digits(lengths: Numbers) -> int:
    """The binary digits of the floats that the lengths may be summed in; 0 for whole numbers."""
    if lengths.dtype.kind != "f":
        return 0
    with np.errstate(all="ignore"):
        return 24 if np.array_equal(lengths, lengths.astype(np.float32)) else 53


def dealt_of(size: int, parts: int, remainder: str, min_size: int) -> int:
    """How many samples a batch of this size gives, with its repeats and without those dropped."""
    if remainder != "spread":
        size += -size % parts if remainder == "pad" else -(size % parts)
    if (total := max(size, parts * min_size)) > MAX_HELD:
        raise ValueError(
            f"a step of {parts:,} parts would hold {total:,} samples, but at most 2**31 - 1 "
            "can be shared out; use smaller batches, or fewer ranks or micro-batches"
        )
    return total


def _edge(size: int, runs: int, run: int) -> int:
    """Where this run starts, of runs whose sizes differ by at most one, the larger first."""
    return run * (size // runs) + min(run, size % runs)
