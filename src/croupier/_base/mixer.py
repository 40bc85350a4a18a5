"""Which source each draw of a mixture goes to. Orders, classes and batches are all mixed by it."""

import copy
import functools
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Protocol, Self

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks, exact, seeds
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.call import Call
from croupier._base.checks import MAX_SIZE
from croupier._base.grouping import runs
from croupier._base.plan import Plan
from croupier._base.stream import Stream, epochs_of


class Router(Protocol):
    """What a mix asks of its `Mixer`. After a change of plan, a ledger answers instead."""

    def by_source(self, positions: Ints, epoch: int) -> Iterator[tuple[Ints, int, Ints]]: ...

    def draws(self, epoch: int, dealt: range | Ints) -> Ints: ...

    def find(self, stream: Stream, sample: int, source: int, turns: range) -> Iterable[int]:
        """Those of a source's turns on which its stream gives the sample."""


class Mixture(Plan):
    """A plan whose `mixer` gives each position a source, and a place in that source's stream."""

    mixer: Router

    def draws(self, epoch: int, dealt: range | Ints) -> Ints:
        return self.mixer.draws(epoch, dealt)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        return find_in_sources(self, sample, epoch, positions, self.mixer.find)

    def _mix_by(self, mixer: Router) -> None:
        self.mixer, sources = mixer, self.facts.sources
        if self.facts.epochs < math.inf:
            draws = mixer.draws(0, range(self.length(0))).tolist()
            self.facts = self.facts._replace(epochs=min(map(epochs_of, sources, draws)))

    def routed_by(self, mixer: Router) -> Self:
        """The sources' passes need then no longer end with its epochs."""
        view = copy.copy(self)
        view.call, view.mixer = Call.of_view(), mixer
        if self.facts.same_samples:
            view.facts = self.facts._replace(same_samples=False)
        vars(view).pop("stream", None)
        return view


class Mixer:
    """Epochs of `size` draws. `phases` maps an epoch, 0 among them, to the weights from then on."""

    def __init__(self, phases: Mapping[int, Numbers], size: int, seed: seeds.Seed) -> None:
        self._size = size
        self._epochs = tuple(sorted(phases)) if size else ()
        self._trees = tuple(
            _kernels.MixTree(seeds.key(seed, "mix", epoch), whole_weights(phases[epoch]))
            for epoch in self._epochs
        )
        self._drawn_before = [_zeros(len(phases[0]))]
        for phase, (first, stop) in enumerate(pairwise(self._epochs)):
            self._require_in_range(stop)
            drawn = self._trees[phase].count((stop - first) * size)
            self._drawn_before.append(self._drawn_before[phase] + drawn)

    def route(self, positions: Ints, epoch: int) -> tuple[Ints, Ints, Ints]:
        """Grouped by source: each position's slot, its source, and that source's draw number."""
        if not len(positions):
            return positions, positions, positions
        phase, start = self._locate(epoch)
        slots, sources, draws = self._trees[phase].route(positions + start)
        if phase:
            draws += self._drawn_before[phase][sources]
        return slots, sources, draws

    def by_source(self, positions: Ints, epoch: int) -> Iterator[tuple[Ints, int, Ints]]:
        """`route`, one source at a time."""
        slots, sources, draws = self.route(positions, epoch)
        return ((slots[run], int(sources[run.start]), draws[run]) for run in runs(sources))

    def draws(self, epoch: int, dealt: range | Ints) -> Ints:
        """How many draws each source gets in all earlier epochs and at these positions of this."""
        if not self._size:
            return self._drawn_before[0]
        if not isinstance(dealt, range):
            before = self.draws(epoch, range(0))
            return before + np.bincount(self.route(dealt, epoch)[1], minlength=len(before))
        phase, start = self._locate(epoch)
        stop = min(start + len(dealt), 2**63 - 1)
        return self._drawn_before[phase] + self._trees[phase].count(stop)

    @staticmethod
    def find(stream: Stream, sample: int, source: int, turns: range) -> Iterable[int]:
        return stream.find(sample, turns)

    def _locate(self, epoch: int) -> tuple[int, int]:
        self._require_in_range(epoch)
        phase = bisect_right(self._epochs, epoch) - 1
        return phase, (epoch - self._epochs[phase]) * self._size

    def _require_in_range(self, epoch: int) -> None:
        if (epoch + 1) * self._size > 2**63:
            raise ValueError(
                f"epoch {epoch} of a mix of size {self._size} ends beyond its last draw, "
                "number 2**63 - 1; use an earlier epoch or a smaller size"
            )


def find_in_sources(
    mix: Plan, sample: int, epoch: int, positions: range, find: Callable[..., Iterable[int]]
) -> Iterator[int]:
    """`Plan.find` for a mix. A source's count of draws rises at the position of each turn."""

    def turns_through(source: int, position: int) -> int:
        return int(mix.draws(epoch, range(position + 1))[source])

    ends = (mix.draws(epoch, range(end)).tolist() for end in (positions.start, positions.stop))
    for source, turns in enumerate(map(range, *ends)):
        for turn in find(Stream(mix.facts.sources[source]), sample, source, turns):
            key = functools.partial(turns_through, source)
            yield positions[bisect_right(positions, turn, key=key)]


@functools.lru_cache(maxsize=16)
def _zeros(count: int) -> Ints:
    """Shared, since a run may hold thousands of mixes."""
    return arrays.shared(np.zeros(count, np.int64))


def source_weights(
    name: str, weights: ArrayLike, sizes: Sequence[int], names: Sequence[str] = ()
) -> Numbers:
    """Checks the weights of sources with these sizes."""
    checked = arrays.amounts(name, checks.by_name(name, weights, names))
    if len(checked) != len(sizes):
        raise ValueError(
            f"{name} has {len(checked)} entries for {len(sizes)} sources; give one for each"
        )
    if len(sizes) and not checked.any():
        raise ValueError(f"{name} are all 0; give some source a weight above 0")
    for at in np.flatnonzero((checked > 0) & np.equal(sizes, 0)).tolist():
        entry = f"{name}[{names[at] if names else at!r}]"
        raise ValueError(f"{entry} is {checked[at]}, but {name} must be 0 for an empty source")
    return checked


def default_size(name: str, size: int | None, sizes: Sequence[int], weights: Numbers) -> int:
    """`size`, or else the total size of the sources that have a weight."""
    available = sum(each for each, weight in zip(sizes, weights, strict=True) if weight)
    if size is None:
        return checks.count(f"{name}, by default the sources' total length,", available)
    if size and not available:
        raise ValueError(f"{name} is {size}, but every source is empty, so nothing can be drawn")
    return size


def whole_weights(weights: Numbers) -> Ints:
    """In the same proportions, as the kernels take them."""
    fits = weights.dtype.kind != "f" and exact.total(weights) < 1.5 * MAX_SIZE
    whole = weights.astype(np.int64) if fits else exact.shares(weights)
    reduced: Ints = whole // np.gcd.reduce(whole)
    return reduced
