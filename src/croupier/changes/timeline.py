"""A plan and its changes, by place."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import takewhile
from operator import attrgetter, eq
from typing import NamedTuple

import numpy as np

from croupier._base.arrays import Ints, Numbers
from croupier._base.plan import Plan
from croupier._base.samples import Samples
from croupier._base.table import Part, Table
from croupier.changes.legs import Change, Leg
from croupier.changes.stage import Place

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
        draws = self.leg.draws(Place(self.epoch, position))
        return np.array([draws[source] for source in self.sources])


class Timeline(Plan):
    """`base` with changes, perhaps none. Each change begins a leg, and the first leg is `base`.

    Timelines that grew from one another share a list of legs, of which each has the first `count`.
    """

    saved: tuple[str, Place] | None = None  # its latest state, which need not be read to be checked

    def __init__(self, base: Plan, legs: list[Leg] | None = None, count: int = 1) -> None:
        self.base, self._legs, self._count = base, legs or [Leg(base)], count
        self._last = self._legs[count - 1]
        self.call, self.inner, self.facts = self._last.call, None, self._last.facts

    @staticmethod
    def of(plan: Plan) -> Timeline:
        return plan if isinstance(plan, Timeline) else Timeline(plan)

    @property
    def legs(self) -> Sequence[Leg]:
        """Those of the changes."""
        return self._legs[1 : self._count]

    @property
    def count(self) -> int:
        return self._count - 1

    def leg(self, change: int) -> Leg:
        return self._legs[change + 1]

    def changes_from(self, place: tuple[int, int]) -> list[Change]:
        return [leg.change for leg in self._legs[self.before(place)._count : self._count]]

    def with_changes(self, changes: Iterable[Change]) -> Timeline:
        """With these in place of its own."""
        changes = sorted(changes, key=attrgetter("at"))
        same = sum(takewhile(bool, map(eq, changes, self.changes_from((0, 0)))))
        return reduce(Timeline.added, changes[same:], self._first(same + 1))

    @property
    def is_changed(self) -> bool:
        return self._count > 1

    @property
    def last_change(self) -> Place:
        return self._last.change.at

    def before(self, place: tuple[int, int]) -> Timeline:
        """Without the changes that lie at or after this place."""
        return self._first(bisect_left(self._legs, place, 1, self._count, key=_AT))

    def added(self, change: Change) -> Timeline:
        """With one more change, after any others at its place. Later ones keep their `at`."""
        count = self._count_through(change.at)
        while (at := self._first(count)._checked(change).at) != change.at:
            change, count = change._replace(at=at), self._count_through(at)
        later = [leg.change for leg in self._legs[count : self._count]]
        return self._first(count)._appended(change)._resumed(later)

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
        for plan in self.in_force_from((0, 0)):
            yield from plan.samples()

    def draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        draws = self._leg_before((epoch, len(dealt))).draws(Place(epoch, len(dealt)))
        return np.array([draws[source] for source in self.facts.sources])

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
        return self._legs[bisect_left(self._legs, place, 1, self._count, key=_AT) - 1]

    def _count_through(self, place: tuple[int, int]) -> int:
        return bisect_right(self._legs, place, 1, self._count, key=_AT)

    def _first(self, count: int) -> Timeline:
        return self if count == self._count else Timeline(self.base, self._legs, count)

    def _checked(self, change: Change) -> Change:
        """A change from the last one on. An epoch's end stands for the start of the next."""
        place = change.at
        if place.position > (length := self._last.length(place.epoch)):
            raise ValueError(
                f"{change}: epoch {place.epoch} has only {length:,} items; give a later place as "
                "at=(epoch, position)"
            )
        return change._replace(at=Place(place.epoch + 1, 0)) if self._last.ends(place) else change

    def _appended(self, change: Change) -> Timeline:
        legs, count, leg = self._legs, self._count, self._last.after(change)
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
