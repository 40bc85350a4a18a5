"""The pickle of a sampler, and those of earlier releases. It holds plain values.

0.1 pickled its insides, so `cursor.Cursor`, `deal.Deal`, `splitting.SplitEnd`, `table.Table`,
`ranks.Ranks` and `ranks.Seat` must stay importable. They only carry attributes to here.
"""

from typing import Any

from croupier.changes.legs import Change
from croupier.changes.stage import Place
from croupier.public import plan_of, wrap
from croupier.sampler.cursor import Cursor
from croupier.sampler.history import History
from croupier.sampler.options import Options
from croupier.sampler.passes import Pass, Status


def saved(cursor: Cursor) -> dict[str, Any]:
    """A sampler in mid-pass goes on from its state. A copy looks for its own rank."""
    now = cursor.now
    is_loaded = now.is_loaded or bool(now.done)
    script = [(*at, new and wrap(new), skip) for at, new, skip in cursor.history.script]
    has_ended = now.deal and now.is_finished and (now.rank, now.deal.world_size, now.done)
    return {
        "plan": cursor.history.plan,
        "script": script,
        "options": cursor.options._asdict(),
        "place": (now.epoch, now.start if has_ended else now.place.position, is_loaded),
        "pass": has_ended,
        "is_pinned": now.is_pinned,
        "process": cursor.process,
        "made": [dict(maker.digests) for maker in cursor.plan.facts.makers],
    }


def restored(attributes: dict[str, Any]) -> dict[str, Any]:
    """A sampler's attributes, with a live cursor. A subclass may have others."""
    attributes = dict(attributes)
    plain = attributes.pop("_progress", None) or attributes.pop("_cursor")
    plain = plain if isinstance(plain, dict) else _of_first_release(plain, attributes)
    script = [
        Change(Place(*at), None if new is None else plan_of("new", new), skip)
        for *at, new, skip in plain.get("script", ())
    ]
    history = History(plain["plan"], script if "script" in plain else None)
    cursor = Cursor(history, Options(**plain["options"]))
    for maker, digests in zip(cursor.plan.facts.makers, plain.get("made", ()), strict=False):
        for epoch, digest in digests.items():
            maker.expect(epoch, digest)
    epoch, start, is_loaded = plain["place"]
    cursor.move(now := Pass(epoch, start, is_loaded=is_loaded))
    if plain["pass"]:
        now.rank, world_size, now.done = plain["pass"]
        now.deal = cursor.options.deal(cursor.plan, epoch, start, world_size)
        now.status, now.is_within_step = Status.BROKEN, plain.get("is_within_step", False)
    now.pinned_at = now.done if plain["is_pinned"] else None
    cursor.process = plain.get("process", cursor.process)
    return attributes | {"_cursor": cursor}


def restore(plain: dict[str, Any]) -> dict[str, Any]:
    """Samplers pickled by 0.2 name this function."""
    epoch, start, status = plain["place"]
    seat = dict(zip(["rank", "world_size"], plain["ranks"], strict=False))
    return plain | {
        "options": plain["options"] | seat,
        "place": (epoch, start, status == "loaded"),
        "is_within_step": status == "within_step",
    }


def _of_first_release(cursor: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    plan, batch_size, remainder, ranks, _ = map(
        attributes.pop, ["_plan", "_batch_size", "_remainder", "_ranks", "_handover"]
    )
    return {
        "plan": plan,
        "options": Options(batch_size, remainder, None, None, *ranks.given or ())._asdict(),
        "place": (cursor.epoch, cursor.start, cursor.is_loaded and cursor.deal is None),
        "pass": cursor.deal and (cursor.rank, cursor.deal._world_size, cursor.steps_done),
        "is_pinned": cursor._pinned_at == cursor.steps_done,
    }
