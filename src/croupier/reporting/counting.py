"""How many samples a stretch of a plan holds, by arithmetic."""

from collections.abc import Callable

import numpy as np

from croupier._base.mixer import Mixture
from croupier._base.plan import Plan
from croupier._base.stream import Epochs, Stream
from croupier.changes.stage import Place
from croupier.changes.timeline import Span, Timeline
from croupier.plans.batches import BatchCycle, BatchPlan, BySize, CachedBatches


def spans_of(plan: Timeline, epoch: int) -> list[Span]:
    """Spans that hold the epoch's items, perhaps in another sequence."""
    base = plan.base
    while not plan.is_changed and isinstance(base, BatchPlan) and base.reorders and base.inner:
        plan = Timeline(base := base.inner)
    return plan.spans(epoch)


def is_countable(span: Span) -> bool:
    """Whether its samples and draws cost no more than a few epochs of the parts that hold one."""
    return span.leg.stage.facts.same_length and _is_steady(span.plan)


def count(span: Span, kept: Callable[[int], int] = int) -> int:
    """The samples of a countable span, if a batch of some size counts as `kept(size)`."""
    plan, stage, ends = span.plan, span.leg.stage, (span.positions.start, span.positions.stop)
    if not plan.facts.is_batched or not span.positions:
        return len(span.positions)
    places = [span.leg.in_stage(Place(span.epoch, end)) for end in ends]
    if stage.is_first:
        before, after = (_in_stream(plan, e * plan.length(0) + at, kept) for e, at in places)
    elif isinstance(plan, Mixture):
        before, after = (
            sum(map(_in_stream, span.sources, span.draws(end).tolist(), [kept] * len(span.sources)))
            for end in ends
        )
    else:
        before, after = (_before(place, places[0].epoch, stage, plan, kept) for place in places)
    return after - before


def _is_steady(plan: Plan) -> bool:
    if not plan.facts.is_batched or isinstance(plan, BySize):
        return True
    if isinstance(plan, Mixture):
        return all(map(_is_steady, plan.facts.sources))
    if isinstance(plan, CachedBatches):
        return plan.facts.same_length and (plan.order is not None or plan.inner is None)
    return isinstance(plan, BatchCycle) and _is_steady(plan.inner)


def _in_stream(plan: Plan, batches: int, kept: Callable[[int], int]) -> int:
    """The samples in the first batches of its epochs, laid end to end."""
    if not batches:
        return 0
    if isinstance(plan, BatchCycle):
        return _in_stream(plan.inner, batches, kept)
    place = Place(*Stream(plan).after(batches))
    if isinstance(plan, Mixture):
        draws = plan.draws(place.epoch, range(place.position)).tolist()
        return sum(map(_in_stream, plan.facts.sources, draws, [kept] * len(draws)))
    return _before(place, 0, plan, plan, kept)


def _before(
    place: Place, first: int, epochs: Epochs, plan: Plan, kept: Callable[[int], int]
) -> int:
    """The samples from epoch `first` to that place. All later epochs hold equally many."""

    def within(epoch: int, stop: int) -> int:
        alike = max(stop - 1, 0) if isinstance(plan, BySize) else 0  # only the last may be short
        sizes = epochs.table(np.arange(alike, stop, dtype=np.int64), epoch).sizes.tolist()
        return sum(map(kept, sizes)) + (alike * kept(plan.size) if isinstance(plan, BySize) else 0)

    between = place.epoch - first - 1
    times = {first: int(between >= 0), first + 1: max(between, 0)}
    wholes = (n * within(epoch, epochs.length(epoch)) for epoch, n in times.items() if n)
    return sum(wholes) + within(*place)
