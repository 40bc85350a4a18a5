"""What the calls that made a plan say about it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from croupier._base.arrays import Numbers
from croupier._base.plan import Plan
from croupier.batches.batches import Batches
from croupier.batches.mixing import MixedBatches
from croupier.orders.mixing import Mix
from croupier.orders.order import Order


class Limit(NamedTuple):
    """The lengths that a plan batches by, and its budget or capacity if it has just one."""

    lengths: Numbers | None = None
    most: float | None = None


def lineage(plan: Plan) -> Iterator[Plan]:
    """The plan, the one that it was made from, and so on down to one of no or several sources."""
    while isinstance(plan, Plan):
        yield plan
        plan = plan._call.args[0]


def limit_of(plan: Plan) -> Limit:
    for link in lineage(plan):
        if link._call.name in ("batch_by_length", "pack"):
            _, lengths, most = link._call.args
            if isinstance(most, list):
                columns = lengths.reshape(-1, len(most))
                tightest = int(np.argmax(columns.sum(axis=0, dtype=float) / most))
                return Limit(columns[:, tightest], most[tightest])
            return Limit(lengths, most)
        if isinstance(link, MixedBatches) and link._sources:
            return _shared([limit_of(source) for source in link._sources])
    return Limit()


def left_out_by_groups(plan: Plan, epoch: int) -> int:
    """How many samples `drop_last` takes from this epoch."""
    while plan._call.name == "balance":
        plan = plan._call.args[0]
    if isinstance(plan, Batches) and plan._call.options.get("drop_last"):
        return len(plan._call.args[0]) - len(plan._whole(epoch).samples)
    return 0


def draws_by_source(plan: Plan, epoch: int) -> list[tuple[Plan, float]]:
    """Each source of the plan's mix, and its draws in this epoch: pro rata if the mix is cut."""
    scale = 1.0
    for link in lineage(plan):
        name, (source, *rest) = link._call.name, link._call.args
        if isinstance(link, Mix | MixedBatches):
            return list(zip(source, (link._mixer.draws_in(epoch) * scale).tolist(), strict=True))
        if name == "at_epoch":
            epoch = rest[0]
        elif isinstance(source, Plan) and (name == "cycle" or isinstance(link, Order)):
            scale *= len(link) / (len(source) or 1)
            if name == "cycle":
                epoch = epoch * len(link) // (len(source) or 1)
    return []


def _shared(limits: list[Limit]) -> Limit:
    lengths, most = limits[0]
    if lengths is None or not all(
        each.lengths is not None and np.array_equal(each.lengths, lengths) for each in limits
    ):
        return Limit()
    return Limit(lengths, most if all(each.most == most for each in limits) else None)
