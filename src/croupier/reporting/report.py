"""Measuring an epoch."""

import copy

import numpy as np
from numpy.typing import NDArray

from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.plan import Plan, parts_of, require_entries
from croupier.batches.batches import Batches
from croupier.changes.changed import Changed
from croupier.reporting.figures import Curves, Exposure, Peak, Report, Spread
from croupier.reporting.mates import mates
from croupier.reporting.walk import Loads, Walk
from croupier.sampler.sampler import Sampler

_MOST_POINTS = 2000  # of a plot


def report(
    sampler: Sampler, *, lengths: ArrayLike | None = None, labels: ArrayLike | None = None
) -> Report:
    """What all ranks will do in the sampler's current epoch, from its start. It changes nothing.

    Examples:
        >>> sampler = cr.Sampler(cr.indices(4), batch_size=2)
        >>> cr.report(sampler, lengths=[1, 3, 2, 2]).padding
        0.2

    Args:
        sampler: To see a job from one process, give it `rank=0` and the job's `world_size`.
        lengths: Each sample's length or cost, by index; by default those that the plan batches by.
        labels: Each sample's class, by index, as numbers or strings.

    Raises:
        ValueError: The epoch has more than 100 million samples.
    """
    checks.instance("sampler", sampler, Sampler, "wrap the plan, as in cr.Sampler(plan)")
    plan, epoch, limit = sampler.plan, sampler.epoch, sampler.plan._limit()
    lengths = limit.lengths if lengths is None else arrays.amounts("lengths", lengths)
    classes = None if labels is None else arrays.labels("labels", labels)
    sampler = copy.copy(sampler)  # or else asking for world_size would settle it
    following = Walk(sampler, epoch + 1).batches  # first, since a plan keeps its last epoch
    walk = Walk(sampler, epoch)
    distinct, mates_kept = mates(walk.batches, following)
    del following

    sizes, loads = walk.batches.sizes, None
    if lengths is not None:
        require_entries("lengths", len(lengths), walk.batches.samples)
        loads = walk.loads(lengths)
    # A budget is in the unit of the plan's own lengths, whatever the report's are.
    own = loads if limit.lengths is None or limit.lengths is lengths else walk.loads(limit.lengths)
    counts = walk.by_turn(sizes)
    costs = walk.by_turn(loads.cost) if loads else counts
    left_out = _left_out(plan, epoch)
    slowest = costs.max(axis=1)
    batches_shown, steps_shown = _evenly(len(sizes)), _evenly(walk.steps)
    return Report(
        epoch=epoch,
        world_size=walk.world_size,
        samples=len(walk.samples),
        distinct=distinct,
        batches=len(sizes),
        steps=walk.steps,
        batch_size=_spread(sizes),
        padding=_share((loads.cost - loads.real).sum(), loads.cost.sum()) if loads else None,
        fill=_fill(own, limit.most) if own else None,
        waiting=_share((slowest[:, None] - costs).sum(), slowest.sum() * walk.world_size),
        skipped=len(plan.skipped) if isinstance(plan, Batches | Changed) else 0,
        dropped=None if left_out is None else walk.dropped + left_out,
        repeated=walk.repeated,
        mates_kept=mates_kept,
        costliest=_peak(costs) if loads else None,
        longest=_peak(walk.by_turn(loads.longest, np.maximum)) if loads else None,
        largest=_peak(counts),
        labels=_by_label(*classes, walk.samples) if classes else [],
        sources=_by_source(plan, epoch),
        _curves=Curves(
            sizes[batches_shown],
            loads.longest[batches_shown] if loads else None,
            steps_shown,
            np.maximum.reduceat(slowest, steps_shown),  # so that no spike is lost
        ),
    )


def _share(part: float, whole: float) -> float | None:
    return max(float(part / whole), 0.0) if whole else None  # rounding may dip below 0


def _fill(loads: Loads, limit: float | None) -> float | None:
    room = np.maximum(loads.cost, limit or loads.cost.max(initial=0))  # one alone may be oversize
    return _share(loads.real.sum(), room.sum())


def _spread(sizes: Ints) -> Spread | None:
    if not len(sizes):
        return None
    return Spread(int(sizes.min()), float(np.median(sizes)), float(sizes.mean()), int(sizes.max()))


def _peak(by_turn: NDArray[np.float64]) -> Peak | None:
    if not by_turn.size:
        return None
    step, rank = divmod(int(by_turn.argmax()), by_turn.shape[1])
    value = float(by_turn[step, rank])
    return Peak(step, rank, int(value) if value.is_integer() else value)


def _by_label(names: Numbers, codes: arrays.Codes, samples: Ints) -> list[Exposure]:
    require_entries("labels", len(codes), samples)
    sizes, draws = np.bincount(codes), np.bincount(codes[samples], minlength=len(names))
    plain = names.astype(str) if names.dtype.kind in "Mm" else names  # for JSON
    shown = [
        each.decode(errors="replace") if isinstance(each, bytes) else each
        for each in plain.tolist()
    ]
    return list(map(_exposure, shown, sizes.tolist(), draws.tolist()))


def _by_source(plan: Plan, epoch: int) -> list[Exposure]:
    if not (sources := plan._sources()):
        return []
    draws = plan._draws(epoch, range(plan._length(epoch))) - plan._draws(epoch, range(0))
    return list(map(_exposure, map(repr, sources), map(len, sources), map(round, draws.tolist())))


def _left_out(plan: Plan, epoch: int) -> int | None:
    """How many samples `drop_last` takes from this epoch, if that can be told."""
    if not any(part._drops_last for part in parts_of(plan)):
        return 0
    if isinstance(plan, Batches) and plan._order is not None:
        return len(plan._order) - len(plan._whole(epoch).samples)
    return None


def _exposure(name: object, size: int, draws: int) -> Exposure:
    return Exposure(name, size, draws, draws / (size or 1))


def _evenly(count: int) -> Ints:
    return np.arange(0, count, count // _MOST_POINTS + 1)
