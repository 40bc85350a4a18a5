"""Measuring an epoch."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.facts import Limit
from croupier._base.samples import as_array, require_entries
from croupier.changes.timeline import Span, Timeline
from croupier.plans.batches import BatchPlan, whole
from croupier.reporting.counting import count, is_countable, spans_of
from croupier.reporting.figures import Curves, Exposure, Peak, Spread
from croupier.reporting.presenting import Report
from croupier.reporting.stages import Draws
from croupier.reporting.walk import MOST_SAMPLES, Loads, Walk, mates, size_of, timeline_of, too_long
from croupier.sampler.deal import Deal
from croupier.sampler.reading import reading
from croupier.sampler.sampler import Sampler
from croupier.sampler.split import Split, dealt_of

_MOST_POINTS = 2000  # of a plot


def report(
    sampler: Sampler, *, lengths: ArrayLike | None = None, labels: ArrayLike | None = None
) -> Report:
    """What all ranks will do in the sampler's current epoch, from its start. It changes nothing.

    Of a lazy epoch of more than 100 million samples it gives only what arithmetic can: `steps`,
    `samples`, `sources` and `stages`.

    Examples:
        >>> sampler = cr.Sampler(cr.indices(4), batch_size=2)
        >>> cr.report(sampler, lengths=[1, 3, 2, 2]).padding
        0.2

    Args:
        sampler: To see a job from one process, give it `rank=0` and the job's `world_size`.
        lengths: Each sample's length or cost, by index; by default the split's, or else those that
            the plan batches by.
        labels: Each sample's class, by index, as numbers or strings.

    Raises:
        ValueError: The epoch is that long, and not lazy.
    """
    checks.instance("sampler", sampler, Sampler, "wrap the plan, as in cr.Sampler(plan)")
    lengths = None if lengths is None else arrays.amounts("lengths", lengths)
    classes = None if labels is None else arrays.labels("labels", labels)
    sampler = copy.copy(sampler)  # or else asking for world_size would settle it
    plan, epoch = timeline_of(sampler), sampler.epoch
    if (size := size_of(plan, epoch)) > MOST_SAMPLES:
        spans = spans_of(plan, epoch)
        if not all(map(is_countable, spans)):
            raise too_long(size)
        found = _outline(sampler, count)
        return replace(found, samples=_counted(sampler, spans), labels=None if classes else [])

    walk, distinct, mates_kept = _walk_with_mates(sampler)
    spans, left_out = plan.spans(epoch), _left_out(plan, epoch)
    loads, fill = _loads_and_fill(walk, spans, sampler.options.split, lengths)
    return replace(
        _with_costs(_outline(sampler, _listed), walk, loads),
        samples=len(walk.samples),
        distinct=distinct,
        fill=fill,
        skipped=_skipped(spans, walk),
        dropped=None if left_out is None else walk.dropped + left_out,
        repeated=walk.repeated,
        mates_kept=mates_kept,
        labels=_by_label(*classes, walk.samples) if classes else [],
    )


def _outline(sampler: Sampler, samples_of: Callable[[Span], int]) -> Report:
    """The steps, sources and stages, which need no walk."""
    deal = sampler.deal(sampler.epoch)
    draws = Draws(deal)
    return Report(
        epoch=deal.epoch,
        world_size=deal.world_size,
        samples=0,
        steps=deal.steps,
        labels=[],
        sources=draws.totals(),
        stages=draws.stages(samples_of) if deal.plan.is_changed else [],
        _shares=draws.shares(),
        **_reading(deal) if deal.plan.facts.lanes else {},
    )


def _reading(deal: Deal) -> dict[str, Any]:
    orders = deal.plan.facts.lanes
    starts = np.unique(np.concatenate([each.blocks for each in orders]))
    sizes, is_known = (
        np.zeros_like(starts[1:]),
        all(each.block_bytes is not None for each in orders),
    )
    for each in orders:
        sizes[np.searchsorted(starts, each.blocks[:-1])] = each.block_bytes if is_known else 1
    reads, memory, _ = reading(deal, 0, starts, sizes)
    return {"reads": reads, "memory": memory if is_known else None} if reads else {}


def _walk_with_mates(sampler: Sampler) -> tuple[Walk, int, float | None]:
    """The epoch, its distinct samples, and the share of their mates that the next one keeps."""
    plan, epoch, following = timeline_of(sampler), sampler.epoch, None
    with suppress(ValueError):  # the next epoch's own report will say why
        if size_of(plan, epoch + 1) <= MOST_SAMPLES:
            following = Walk(sampler, epoch + 1).batches  # first, as a plan keeps its last epoch
    walk = Walk(sampler, epoch)
    distinct, kept = mates(walk.batches, walk.batches if following is None else following)
    return walk, distinct, None if following is None else kept


def _loads_and_fill(
    walk: Walk, spans: list[Span], split: Split | None, lengths: Numbers | None
) -> tuple[Loads | None, float | None]:
    """A budget is filled in the unit of its own lengths, whatever the report's are."""
    own = Limit.common(plan.facts.limit for plan in {span.plan for span in spans}).lengths
    if lengths is None:
        lengths = own if split is None or split.lengths is None else split.lengths
    if lengths is None:
        return None, None
    require_entries("lengths", len(lengths), walk.batches.samples)
    loads = walk.loads(lengths)

    def loads_by(other: Numbers) -> Loads:
        return loads if other is lengths else walk.loads(other)

    if split and split.lengths is not None and split.budget:
        return loads, _fill(loads_by(split.lengths), split.budget)
    if own is None:
        return loads, _fill(loads, None)
    steps = walk.turns // walk.world_size if split else None
    return loads, _fill_of_plan(loads_by(own), spans, steps)


def _with_costs(found: Report, walk: Walk, loads: Loads | None) -> Report:
    """Adds what the batches hold and cost. Without lengths, each sample costs 1."""
    sizes = walk.batches.sizes
    counts = walk.by_round(sizes)
    costs = walk.by_round(loads.cost) if loads else counts
    slowest = costs.max(axis=1)
    batches_shown, steps_shown = _evenly(len(sizes)), _evenly(walk.steps)
    return replace(
        found,
        batches=len(sizes),
        batch_size=_spread(sizes),
        padding=_share((loads.cost - loads.real).sum(), loads.cost.sum()) if loads else None,
        waiting=_share((slowest[:, None] - costs).sum(), slowest.sum() * walk.world_size),
        costliest=_peak(walk, costs) if loads else None,
        longest=_peak(walk, walk.by_round(loads.longest, np.maximum)) if loads else None,
        largest=_peak(walk, counts),
        _curves=Curves(
            sizes[batches_shown],
            loads.longest[batches_shown] if loads else None,
            steps_shown,
            # The most of each stretch, so that no spike is lost.
            np.maximum.reduceat(np.bincount(walk.step_of_round, slowest), steps_shown),
        ),
    )


def _counted(sampler: Sampler, spans: list[Span]) -> int:
    """The samples dealt, by arithmetic."""
    options, deal = sampler.options, sampler.deal(sampler.epoch)
    if options.remainder != "drop":
        return sum(map(count, spans))
    if not options.split:
        start = deal.position_after(deal.steps - 1, 0)
        last = options.deal(deal.plan, deal.epoch, start, deal.world_size)
        return sum(map(count, spans)) - last.hands().dropped
    parts = deal.world_size * (options.split.micro_batches or 1)

    def kept_in(span: Span) -> int:
        least = options.min_size or span.plan.facts.min_size
        return count(span, lambda size: min(size, dealt_of(size, parts, "drop", least)))

    return sum(map(kept_in, spans))


def _listed(span: Span) -> int:
    if not span.plan.facts.is_batched:
        return len(span.positions)
    return len(span.leg.table(as_array(span.positions), span.epoch, None).samples)


def _share(part: float, total: float) -> float | None:
    return max(float(part / total), 0.0) if total else None  # rounding may dip below 0


def _fill(loads: Loads, limit: float | Numbers | None) -> float | None:
    limit = loads.cost.max(initial=0) if limit is None else limit
    room = np.maximum(loads.cost, limit)  # one alone may be oversize
    return _share(loads.real.sum(), room.sum())


def _fill_of_plan(loads: Loads, spans: list[Span], steps: Ints | None) -> float | None:
    """Each stage has its own limit. Under a split, it is for all batches of one of these steps."""
    limits = [span.plan.facts.limit.most for span in spans]
    if None in limits or not len(loads.real):
        return _fill(loads, None)
    if steps is not None:
        real = np.bincount(steps, loads.real).astype(np.float64)
        loads = Loads(real, real, real)
    by_position = np.repeat(np.array(limits, float), [len(span.positions) for span in spans])
    return _fill(loads, by_position.take(np.arange(len(loads.real)), mode="clip"))


def _skipped(spans: list[Span], walk: Walk) -> int:
    # What is too long for one stage may be dealt in another.
    plans = {span.plan for span in spans}
    too_long = [*{each for plan in plans if isinstance(plan, BatchPlan) for each in plan.skipped}]
    return int(np.isin(too_long, walk.samples, invert=True).sum()) if too_long else 0


def _spread(sizes: Ints) -> Spread | None:
    if not len(sizes):
        return None
    return Spread(int(sizes.min()), float(np.median(sizes)), float(sizes.mean()), int(sizes.max()))


def _peak(walk: Walk, by_round: NDArray[np.float64]) -> Peak | None:
    if not by_round.size:
        return None
    row, rank = divmod(int(by_round.argmax()), walk.world_size)
    value = float(by_round[row, rank])
    return Peak(int(walk.step_of_round[row]), rank, int(value) if value.is_integer() else value)


def _by_label(names: Numbers, codes: arrays.Codes, samples: Ints) -> list[Exposure]:
    require_entries("labels", len(codes), samples)
    sizes, draws = np.bincount(codes), np.bincount(codes[samples], minlength=len(names))
    plain = names.astype(str) if names.dtype.kind in "Mm" else names  # for JSON
    shown = [it.decode(errors="replace") if isinstance(it, bytes) else it for it in plain.tolist()]
    return list(map(Exposure.of, shown, sizes.tolist(), draws.tolist()))


def _left_out(plan: Timeline, epoch: int) -> int | None:
    """How many samples `drop_last` takes from this epoch, if that can be told."""
    if not plan.facts.drops_last:
        return 0
    return plan.order.size - len(whole(plan.base, epoch).samples) if plan.order else None


def _evenly(count: int) -> Ints:
    return np.arange(0, count, count // _MOST_POINTS + 1)
