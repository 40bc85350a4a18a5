"""A plan and its changes, by place."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import reduce
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from croupier._base.arrays import Ints, Numbers
from croupier._base.plan import Plan
from croupier._base.samples import Samples
from croupier._base.table import Part, Table
from croupier.changes.legs import Change, Leg, alike_from_start
from croupier.changes.stage import START, Place
from croupier.plans.batches import BatchPlan
from croupier.plans.order import OrderPlan

_AT = attrgetter("change.at")


class Span(NamedTuple):
    """Positions of an epoch that lie between two changes."""

    epoch: int
    positions: range
    leg: Leg

    @property
    def plan(self) -> Plan:
        """The one in force."""
        return self.leg.stage.plan

    @property
    def sources(self) -> list[Plan]:
        return list(dict.fromkeys(self.plan.facts.sources))

    def draws(self, position: int) -> Numbers:
        """Each source's since the run began. Even at the span's start, its skip has happened."""
        return self.leg.draws(Place(self.epoch, position), self.sources)


class Timeline(Plan):
    """`base` with changes, perhaps none. Each change begins a leg, and the first leg is `base`.

    Timelines that grew from one another share a list of legs, of which each has the first `count`.
    """

    def __init__(self, base: Plan, legs: list[Leg] | None = None, count: int = 1) -> None:
        self.base, self._legs, self._count = base, legs or [Leg(Change(START, base))], count
        self.last = self._legs[count - 1]
        self.call, self.inner, self.facts = self.last.call, None, self.last.facts

    @staticmethod
    def of(plan: Plan) -> Timeline:
        return plan if isinstance(plan, Timeline) else Timeline(plan)

    @property
    def changes(self) -> list[Change]:
        return self.changes_from(START)

    def changes_from(self, place: tuple[int, int]) -> list[Change]:
        return [leg.change for leg in self._legs[self._count_before(place) : self._count]]

    def with_changes(self, changes: Iterable[Change]) -> Timeline:
        """With these in place of its own."""
        changes = sorted(changes, key=attrgetter("at"))
        same = alike_from_start(changes, self.changes)
        return reduce(Timeline.added, changes[same:], self._first(same + 1))

    @property
    def is_changed(self) -> bool:
        return self._count > 1

    @property
    def order(self) -> OrderPlan | None:
        """The one whose epochs it batches, unless it is changed."""
        return self.base.order if isinstance(self.base, BatchPlan) and not self.is_changed else None

    def before(self, place: tuple[int, int]) -> Timeline:
        """Without the changes that lie at or after this place."""
        return self._first(self._count_before(place))

    def added(self, change: Change) -> Timeline:
        """With one more change, after any others at its place. Later ones keep their `at`."""
        past = self._first(self._count_through(change.at))
        epoch, position = change.at
        if position > (length := past.last.length(epoch)):
            raise ValueError(
                f"{change}: epoch {epoch} has only {length:,} items; give a later place as "
                "at=(epoch, position)"
            )
        if past.last.ends(change.at):  # an epoch's end stands for the start of the next
            return self.added(change._replace(at=Place(epoch + 1, 0)))
        later = [leg.change for leg in self._legs[past._count : self._count]]
        return past._appended(change)._resumed(later)

    def without(self, change: Change) -> Timeline:
        if change not in (changes := self.changes_from(change.at)):
            raise ValueError(f"the plan has no {change}; give one of its .changes")
        changes.remove(change)
        return self.before(change.at)._resumed(changes)

    def length(self, epoch: int) -> int:
        return self._leg_before((epoch + 1, 0)).length(epoch)

    def table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        if not self.is_changed:
            return self.base.table(positions, epoch, part)
        slots = np.argsort(positions, kind="stable")
        positions, runs, stop = positions[slots], [], len(positions)
        while stop:
            leg = self._leg_before((epoch, int(positions[stop - 1]) + 1))
            start = int(np.searchsorted(positions, leg.start_in(epoch)))
            runs.append((leg, slice(start, stop)))
            stop = start
        runs.reverse()  # a forgotten stage is made again from the one before
        return Table.merge(
            [(slots[run], leg.table(positions[run], epoch, part)) for leg, run in runs]
        )

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        for span in self.spans(epoch, positions) if positions else ():
            yield from span.leg.find(sample, epoch, span.positions)

    def samples(self) -> Samples:
        for plan in self.in_force_from(START):
            yield from plan.samples()

    def draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        place = Place(epoch, len(dealt))
        return self._leg_before(place).draws(place, self.facts.sources)

    def in_force_at(self, epoch: int, position: int) -> Plan:
        return self._leg_before((epoch, position + 1)).stage.plan

    def in_force_from(self, place: tuple[int, int]) -> list[Plan]:
        """The plans that give the items from this place on."""
        legs = self._legs[self._count_through(place) - 1 : self._count]
        return list({leg.stage.plan: None for leg in legs})

    def spans(self, epoch: int, positions: range | None = None) -> list[Span]:
        """Those that hold any of these positions, in order; or else one that holds none."""
        start, stop = (positions.start, positions.stop) if positions else (0, self.length(epoch))
        spans: list[Span] = []
        while not spans or stop > start:
            leg = self._leg_before((epoch, stop))
            spans.append(Span(epoch, range(max(leg.start_in(epoch), start), stop), leg))
            stop = spans[-1].positions.start
        return spans[::-1]

    def repeats_from(self, epoch: int) -> int:
        """The first position that may be repeated to fill the epoch's last step."""
        then = self._leg_before((epoch, self.length(epoch))).last_then
        return then.position if then.epoch == epoch else 0

    def _leg_before(self, place: tuple[int, int]) -> Leg:
        return self._legs[self._count_before(place) - 1]

    def _count_before(self, place: tuple[int, int]) -> int:
        return bisect_left(self._legs, place, 1, self._count, key=_AT)

    def _count_through(self, place: tuple[int, int]) -> int:
        return bisect_right(self._legs, place, 1, self._count, key=_AT)

    def _first(self, count: int) -> Timeline:
        return self if count == self._count else Timeline(self.base, self._legs, count)

    def _appended(self, change: Change) -> Timeline:
        try:
            legs, count, leg = self._legs, self._count, Leg(change, self.last)
        except ValueError as error:
            raise ValueError(f"{change}: {error}") from None
        if len(legs) == count:
            legs.append(leg)
        if legs[count] is not leg:  # another timeline has grown from this one
            legs = [*legs[:count], leg]
        return Timeline(self.base, legs, count + 1)

    def _resumed(self, changes: list[Change]) -> Timeline:
        """With the changes that lay beyond one that was added or removed."""
        timeline = self
        for change in changes:
            try:
                timeline = timeline.added(change)
            except ValueError as error:
                raise ValueError(
                    f"a later change no longer fits; take it out with plan.without. {error}"
                ) from None
        return timeline
