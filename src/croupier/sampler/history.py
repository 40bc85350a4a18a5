"""A sampler's plan, and which of its changes the script made and which `replan` did."""

from bisect import bisect_left
from collections import Counter
from operator import attrgetter
from typing import Any

from croupier._base import checks
from croupier._base.errors import StateError
from croupier.changes.legs import Change
from croupier.changes.stage import Place
from croupier.changes.timeline import Timeline
from croupier.public import AnyPlan, plan_of, wrap
from croupier.saving import Builder, with_changes
from croupier.text import state as states
from croupier.text.parsing import Text
from croupier.text.writing import FORMAT, Writer

_AT = attrgetter("at")
_REMEDY = "a replan used it, so give the sampler cr.loads(state['plan'], given=[it])"


class History:
    """It writes states, and reads them."""

    def __init__(self, plan: AnyPlan, script: list[Change] | None = None) -> None:
        self._first = plan
        self._set(
            plan,
            Timeline.of(plan_of("plan", plan)).changes_from((0, 0)) if script is None else script,
        )
        self._start = self.script  # what a state's replans are added to

    def _set(self, plan: AnyPlan, script: list[Change]) -> None:
        self.script, self._removed, self._written = script, list[Change](), list[Any]()
        self._writer: Writer | None = None
        self.replan(plan, Place(0, 0))

    def replan(self, plan: AnyPlan, place: Place, *, is_start: bool = False) -> None:
        """To one with the same past. What is replanned before the run starts outlives a load."""
        self.plan, self.timeline = plan, Timeline.of(plan_of("plan", plan))
        planned = Counter(self.script[bisect_left(self.script, place, key=_AT) :])
        ahead = Counter(changes := self.timeline.changes_from(place))
        self._removed = [*(c for c in self._removed if c.at < place), *(planned - ahead).elements()]
        self._reach = max(
            (Place(c.at.epoch, c.at.position + 1) for c in ahead - planned), default=place
        )
        self._text: tuple[object, str] = None, ""
        if is_start:
            self._start = [*self.timeline.before(place).changes_from((0, 0)), *changes]

    def dump(self, place: Place) -> dict[str, Any]:
        """Its text reaches to the place, or to the last replan if that lies beyond."""
        past = self.timeline.before(max(place, self._reach))
        epochs = sorted({0, place.epoch if place.position else 0})
        makers = past.facts.makers
        made = [(m.name, e, m.digests[e]) for m in makers for e in epochs if e in m.digests]
        if self._text[0] != (key := (past.count, made)):
            self._text = key, self._write(past, sorted(set(made)))
        self.timeline.saved = self._text[1], place
        return {"format": FORMAT, "plan": self._text[1], "epoch": place[0], "position": place[1]}

    def load(self, state: object) -> tuple[Place, Timeline, list[Change]]:
        """Its place, the plan with its replans, and the script's share of that, for `adopt`."""
        place, saved, is_text = states.parse(state)
        plan, script = self.timeline, self.script
        if is_text:
            text = states.read(saved)
            merged = states.merge(text, place, plan, self._start)
            builder = Builder([self._first, self.plan], _REMEDY)
            try:
                changes = [
                    c if isinstance(c, Change) else builder.change(c) for c in merged.changes
                ]
                plan = with_changes(plan, changes)
            except ValueError as error:
                raise StateError(f"the state's replans cannot be restored: {error}") from None
            script = sorted((Counter(script) - Counter(merged.replans)).elements(), key=_AT)
            _require_same_functions(text, plan)
        else:
            states.require_fingerprint(plan, place, saved)
        states.require_within(plan, place)
        return place, plan, script

    def adopt(self, plan: Timeline, script: list[Change]) -> None:
        self._set(self.plan if plan is self.timeline else wrap(plan), script)

    def _write(self, past: Timeline, made: object) -> str:
        writer = self._writer = self._writer or Writer(past.base.call)
        written = self._written
        kept = min(len(written), past.count)
        kept = bisect_left(range(kept), True, key=lambda at: written[at] is not past.leg(at))
        writer.keep(kept)
        del written[kept:]
        for at in range(kept, past.count):
            written.append(leg := past.leg(at))
            writer.add(leg.change, replan=self._is_replan(leg.change, past, at))
        for change in self._removed:
            writer.add(change, removed=True)
        return writer.text(made=made)

    def _is_replan(self, change: Change, plan: Timeline, number: int) -> bool:
        """Of equal changes at one place, the script's come first."""
        same_place = range(plan.before(change.at).count, number)
        earlier = sum(plan.leg(at).change == change for at in same_place)
        at = bisect_left(self.script, change.at, key=_AT)
        stop = bisect_left(self.script, (change.at.epoch, change.at.position + 1), key=_AT)
        return earlier >= self.script[at:stop].count(change)


def _require_same_functions(text: Text, plan: Timeline) -> None:
    try:
        made = [
            (name, checks.count("an epoch", epoch), digest) for name, epoch, digest in text.made
        ]
    except (TypeError, ValueError):
        raise states.damaged(f"made is {checks.show(text.made)}") from None
    for maker in plan.facts.makers:
        for epoch, digest in (
            (epoch, digest) for name, epoch, digest in made if name == maker.name
        ):
            try:
                maker.require(epoch, digest)
            except ValueError as error:
                raise StateError(str(error)) from None
