"""A sampler's plan, and which of its changes the script made and which `replan` did."""

from bisect import bisect_left
from collections import Counter
from operator import attrgetter
from typing import Any

from croupier._base.errors import StateError
from croupier.changes.legs import Change
from croupier.changes.stage import START, Place
from croupier.changes.timeline import Timeline
from croupier.public import AnyPlan, timeline_of, wrap
from croupier.saving import Builder
from croupier.text import state as states
from croupier.text.writing import FORMAT, Writer

_AT = attrgetter("at")
_REMEDY = "a replan used it, so give the sampler cr.loads(state['plan'], given=[it])"


class History:
    """It writes states, and reads them. A state marks each change that is not in `script`."""

    _writer: Writer | None
    _text_of: object  # what `_text` was written for

    def __init__(self, plan: AnyPlan, script: list[Change] | None = None) -> None:
        self._first = self.plan = plan
        self.timeline = timeline_of(plan)
        # What a state's replans are added to: the script, as replanned before the run started.
        self._start = self.timeline.changes if script is None else script
        self._begin(self._start)

    def replan(self, plan: AnyPlan, place: Place, *, is_start: bool = False) -> None:
        """To one with the same past."""
        self.plan, self.timeline = plan, timeline_of(plan)
        self._start = self.timeline.changes if is_start else self._start
        self._compare_from(place)

    def dump(self, place: Place) -> dict[str, Any]:
        """Its text reaches to the place, or to the last replan if that lies beyond."""
        past = self.timeline.before(max(place, self._reach))
        epoch = place.epoch if place.position else 0
        made = past.facts.makers and sorted({maker.known(epoch) for maker in past.facts.makers})
        if self._text_of != (past.last, made):
            self._writer = self._writer or Writer(past.base.call, self.script)
            self._text = self._writer.text(past.changes, self._removed, made)
            self._text_of = past.last, made
        past.before(place).last.saved = hash((self._text, place))
        return {"format": FORMAT, "plan": self._text, "epoch": place[0], "position": place[1]}

    def load(self, state: object) -> tuple[Place, Timeline, list[Change]]:
        """Its place, the plan with its replans, and the script's share of that, for `adopt`."""
        place, saved, is_text = states.parse(state)
        plan, script = self.timeline, self.script
        if not is_text:
            states.require_fingerprint(plan, place, saved)
        elif plan.facts.makers or saved != self.dump(place)["plan"]:
            text = states.read(saved)
            changes, replans = states.merge(text, place, plan, self._start)
            try:
                plan = Builder([self._first, self.plan], _REMEDY).changed(plan, changes)
                for maker in plan.facts.makers:
                    maker.require(text.made)
            except ValueError as error:
                raise StateError(f"the state cannot be restored: {error}") from None
            script = _less(script, replans)
        states.require_within(plan, place)
        return place, plan, script

    def adopt(self, timeline: Timeline, script: list[Change]) -> None:
        if timeline is not self.timeline:
            self.plan, self.timeline = wrap(timeline), timeline
        elif script == self.script:
            return
        self._begin(script)

    def _begin(self, script: list[Change]) -> None:
        self.script, self._removed, self._writer = script, list[Change](), None
        self._compare_from(START)

    def _compare_from(self, place: Place) -> None:
        """Notes which of the script's changes the plan lacks, and where its last replan lies."""
        planned = self.script[bisect_left(self.script, place, key=_AT) :]
        ahead = self.timeline.changes_from(place)
        self._removed = [each for each in self._removed if each.at < place] + _less(planned, ahead)
        epoch, position = max(map(_AT, _less(ahead, planned)), default=(0, -1))
        self._reach, self._text_of = max(place, Place(epoch, position + 1)), None


def _less(changes: list[Change], others: list[Change]) -> list[Change]:
    if changes and others:
        return sorted((Counter(changes) - Counter(others)).elements(), key=_AT)
    return changes
