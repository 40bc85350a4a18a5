"""What a change does: from its place on, positions read a stage from some origin on."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import numpy as np

from croupier._base.arrays import Ints, Numbers
from croupier._base.call import OPERATIONS, Call
from croupier._base.facts import Facts
from croupier._base.plan import Plan
from croupier._base.samples import shifted
from croupier._base.stream import Stream
from croupier._base.table import Part, Table
from croupier.changes.stage import Place, Stage
from croupier.plans.batches import BatchCycle
from croupier.plans.epochs import Cycle


class Change(NamedTuple):
    at: Place
    new: Plan | None = None
    skip: int = 0

    def __str__(self) -> str:
        return f"{'then' if self.new else f'skip of {self.skip:,}'} at {self.at}"


def alike_from_start(some: list[Change], others: list[Change]) -> int:
    return sum(takewhile(bool, map(eq, some, others)))


class Leg:
    """A plan from one change on, as if none followed. `call` and `facts` cover all up to here."""

    saved = 0  # the hash of a state that was taken within it, which need not be read to be checked

    def __init__(self, change: Change, before: Leg | None = None) -> None:
        """The change lies in the leg `before`. The first leg's brings in the base."""
        self.change = at, new, count = change
        self.last_then: Place = before.last_then if before and not new else at
        if before:
            self._cycle: int | None = before._cycle
            self.facts: Facts = before._facts_with(new)
            entered = before._joined(new, at) if new else before._skipped(count, at)
            method = OPERATIONS["then" if new else "skip"]  # fingerprints are of nested calls
            self.call: Call = Call(method, before.call, new.call if new else count, at=(*at,))
        else:
            assert new
            plan, self._cycle = _uncycled(new)
            self.facts, self.call, entered = new.facts, new.call, (Stage(plan), at)
        self.stage, self._origin = entered
        self._stream = None if self._cycle is None else Stream(self.stage, self._origin.epoch)

    def start_in(self, epoch: int) -> int:
        return self.change.at.position if epoch == self.change.at.epoch else 0

    def length(self, epoch: int) -> int:
        return self.stage.length(epoch) - self._shift(epoch) if self._cycle is None else self._cycle

    def table(self, positions: Ints, epoch: int, part: Part | None) -> Table:
        if self._stream:
            return self._stream.table(positions, self._shift(epoch), part)
        return self.stage.table(positions + self._shift(epoch), epoch, part)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        if self._stream:
            return self._stream.find(sample, positions, self._shift(epoch))
        places = shifted(positions, shift := self._shift(epoch))
        return (at - shift for at in self.stage.find(sample, epoch, places))

    def draws(self, place: Place, sources: Iterable[Plan]) -> Numbers:
        """How many items each has given to the whole run."""
        draws = self.stage.draws(self.in_stage(place))
        return np.array([draws[source] for source in sources])

    def in_stage(self, place: Place) -> Place:
        at = place.position + self._shift(place.epoch)
        return Place(*self._stream.after(at) if self._stream else (place.epoch, at))

    def ends(self, place: Place) -> bool:
        """Whether it is the end of an epoch that has dealt anything."""
        if self._cycle is not None:
            return place.position == self._cycle > 0
        return self.stage.is_end(self.in_stage(place))

    def _shift(self, epoch: int) -> int:
        """What turns a position into one of the stage; under `cycle`, into one of `_stream`."""
        shift = self._origin.position - self.change.at.position
        if self._cycle is not None:
            return shift + (epoch - self.change.at.epoch) * self._cycle
        return shift if epoch == self.change.at.epoch else 0

    def _skipped(self, count: int, at: Place) -> tuple[Stage, Place]:
        if self._cycle is None and count > (left := self.length(at.epoch) - at.position):
            raise ValueError(
                f"the epoch has only {left:,} more items; skip those, and the others in the next"
            )
        return self.stage, self.in_stage(Place(at.epoch, at.position + count))

    def _joined(self, new: Plan, at: Place) -> tuple[Stage, Place]:
        (new, cycle), origin = _uncycled(new), self.in_stage(at)
        if new.facts.is_batched != self.facts.is_batched:
            raise ValueError("one plan is an order and the other batches; batch both, or neither")
        if cycle != self._cycle:
            ending = "no cycle" if self._cycle is None else f"cycle({self._cycle})"
            raise ValueError(f"the plan ends in {ending}, and new does not; end both alike")
        if new == self.stage.plan:
            return self.stage, origin
        if self.stage.is_end(origin):  # of an epoch beneath a cycle
            origin = Place(origin.epoch + 1, 0)
        return Stage(new, self.stage, origin, self.facts.names), Place(origin.epoch, 0)

    def _facts_with(self, plan: Plan | None) -> Facts:
        """Legs share what has not changed, as a run may have thousands of them and of sources."""
        if not (plan or self.change.new):  # one skip after another
            return self.facts
        old, new = self.facts, (plan or self).facts
        sources = list(dict.fromkeys([*old.sources, *new.sources]))
        names = {each: name for each, name in old.names.items() if each not in new.names}
        names.update(new.names)
        facts = Facts.of(
            None,
            [old, new],
            is_batched=old.is_batched,
            read_ahead=min(old.read_ahead, new.read_ahead),
            same_length=self._cycle is not None,
            held=max(old.held, new.held),
            sources=old.sources if sources == old.sources else sources,
            names=old.names if [*names.items()] == [*old.names.items()] else names,
        )
        is_comparable = facts.names is old.names and facts.limit.lengths is old.limit.lengths
        return old if is_comparable and facts == old else facts


def _uncycled(plan: Plan) -> tuple[Plan, int | None]:
    """Changes are made in the stream beneath a cycle. Its size, if there is one."""
    return (plan.inner, plan.length(0)) if isinstance(plan, Cycle | BatchCycle) else (plan, None)
