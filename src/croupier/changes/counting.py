"""How many samples a stretch of a plan holds, by arithmetic."""

from collections.abc import Callable

import numpy as np

from croupier._base.plan import Plan
from croupier._base.stream import Epochs, Stream
from croupier.batches.batches import CachedBatches
from croupier.batches.by_size import BySize
from croupier.batches.mixing import MixedBatches
from croupier.changes.changed import Changed
from croupier.changes.spans import Span
from croupier.changes.stage import Place


def is_countable(span: Span) -> bool:
    """Whether its samples and draws cost no more than a few epochs of the parts that hold one."""
    if isinstance(span.plan, Changed):
        return span.plan._stage._same_length and _is_steady(span.in_force)
    return _is_steady(_unordered(span.plan))


def count(span: Span, kept: Callable[[int], int] = int) -> int:
    """The samples of a countable span, if a batch of some size counts as `kept(size)`."""
    plan, epoch, positions = span
    ends = positions.start, positions.stop
    if not plan._is_batched or not positions:
        return len(positions)
    if not isinstance(plan, Changed):
        before, after = (_in_stream(_unordered(plan), (epoch + e) * ends[1], kept) for e in (0, 1))
    elif isinstance(span.in_force, MixedBatches):
        before, after = (
            sum(map(_in_stream, span.sources, span.draws(end).tolist(), [kept] * len(span.sources)))
            for end in ends
        )
    else:
        places = [plan._in_stage(Place(epoch, end)) for end in ends]
        before, after = (
            _before(place, places[0].epoch, plan._stage, span.in_force, kept) for place in places
        )
    return after - before


def _unordered(plan: Plan) -> Plan:
    """A plan whose epochs hold the same items."""
    while plan._reorders and plan._inner is not None:
        plan = plan._inner
    return plan


def _is_steady(plan: Plan) -> bool:
    if isinstance(plan, MixedBatches):
        return all(map(_is_steady, plan._sources()))
    if plan._cycles and plan._inner is not None:
        return _is_steady(plan._inner)
    if isinstance(plan, CachedBatches):
        return plan._same_length and (plan._order is not None or plan._inner is None)
    return isinstance(plan, BySize) or not plan._is_batched


def _in_stream(plan: Plan, batches: int, kept: Callable[[int], int]) -> int:
    """The samples in the first batches of its epochs, laid end to end."""
    if not batches:
        return 0
    if plan._cycles and plan._inner is not None:
        return _in_stream(plan._inner, batches, kept)
    place = Place(*Stream(plan).after(batches))
    if isinstance(plan, MixedBatches):
        draws = plan._draws(place.epoch, range(place.position)).tolist()
        return sum(map(_in_stream, plan._sources(), draws, [kept] * len(draws)))
    return _before(place, 0, plan, plan, kept)


def _before(
    place: Place, first: int, epochs: Epochs, plan: Plan, kept: Callable[[int], int]
) -> int:
    """The samples from epoch `first` to that place. All later epochs hold equally many."""

    def within(epoch: int, stop: int) -> int:
        alike = max(stop - 1, 0) if isinstance(plan, BySize) else 0  # only the last may be short
        sizes = epochs._table(np.arange(alike, stop, dtype=np.int64), epoch).sizes.tolist()
        return sum(map(kept, sizes)) + (alike * kept(plan._size) if isinstance(plan, BySize) else 0)

    between = place.epoch - first - 1
    times = {first: int(between >= 0), first + 1: max(between, 0)}
    wholes = (n * within(epoch, epochs._length(epoch)) for epoch, n in times.items() if n)
    return sum(wholes) + within(*place)
