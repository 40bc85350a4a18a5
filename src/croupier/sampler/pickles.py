"""The pickle of a sampler's progress. It holds plain values, so that the classes may change."""

import copyreg
from typing import Any

from croupier.sampler.layout import Layout
from croupier.sampler.progress import Progress, Status
from croupier.sampler.ranks import Ranks, Seat


def _reduce(progress: Progress) -> tuple[Any, ...]:
    plain = {
        "plan": progress.plan,
        "options": progress.layout._asdict(),
        "ranks": tuple(progress.ranks.given or ()),  # a copy in another process looks for itself
        "place": (progress.epoch, progress.start, progress.status.value),
        "pass": progress.seat and (*progress.seat, progress.steps_done),
        "is_pinned": progress.is_pinned,
        "process": progress.misuse.process,
    }
    return restore, (plain,)


copyreg.pickle(Progress, _reduce)


def restore(plain: dict[str, Any]) -> Progress:
    """Saved samplers name this function, so it must stay here."""
    progress = Progress(plain["plan"], Layout(**plain["options"]), Ranks(*plain["ranks"]))
    epoch, start, status = plain["place"]
    progress.move(epoch, start, Status(status))
    if plain["pass"]:
        rank, world_size, progress.steps_done = plain["pass"]
        progress.seat = Seat(rank, world_size)
    progress.pin(plain["is_pinned"])
    progress.misuse.process = plain.get("process", progress.misuse.process)
    return progress


def from_first_release(attributes: dict[str, Any]) -> Progress:
    """Takes what 0.1 saved out of a sampler's attributes.

    It named Cursor, Deal, SplitEnd, Table, Ranks and Seat, so those must stay importable.
    """
    if "_cursor" not in attributes:
        raise AttributeError("this sampler is not set up; call Sampler.__init__ first")
    plan, batch_size, remainder, ranks, cursor, _ = map(
        attributes.pop, ["_plan", "_batch_size", "_remainder", "_ranks", "_cursor", "_handover"]
    )
    status, running = Status.LOADED if cursor.is_loaded else Status.FRESH, None
    if cursor.deal is not None:
        running = cursor.rank, cursor.deal._world_size, cursor.steps_done
        deal = Layout(batch_size, remainder).deal(plan, cursor.epoch, cursor.start, running[1])
        status = Status.RUNNING if running[2] < deal.steps_of(cursor.rank) else Status.FINISHED
    plain = {
        "plan": plan,
        "options": {"batch_size": batch_size, "remainder": remainder},
        "ranks": ranks.given or (),
        "place": (cursor.epoch, cursor.start, status),
        "pass": running,
        "is_pinned": cursor._pinned_at == cursor.steps_done,
    }
    return restore(plain)
