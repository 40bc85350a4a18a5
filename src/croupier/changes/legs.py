"""What a change does: from its place on, positions read a stage from some origin on."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from croupier._base.arrays import Ints
from croupier._base.call import OPERATIONS, Call
from croupier._base.facts import Facts
from croupier._base.plan import Plan
from croupier._base.samples import shifted
from croupier._base.stream import Stream
from croupier._base.table import Part, Table
from croupier.changes.stage import Place, Stage
from croupier.plans.batches import BatchCycle
from croupier.plans.epochs import Cycle

_START = Place(0, 0)


class Change(NamedTuple):
    at: Place
    new: Plan | None = None
    skip: int = 0

    def __str__(self) -> str:
        return f"{'then' if self.new else f'skip of {self.skip:,}'} at {self.at}"


class Leg:
    """A plan from one change on, as if none followed. `call` and `facts` cover all up to here."""

    __slots__ = ("_cycle", "_origin", "_stream", "call", "change", "facts", "last_then", "stage")

    def __init__(self, base: Plan) -> None:
        plan, self._cycle = _uncycled(base)
        self.change, self.last_then, self.call = Change(_START, base), _START, base.call
        self.facts = base.facts
        self._enter(Stage(plan), _START)

    def after(self, change: Change) -> Leg:
        """The leg of a change that lies in this one."""
        leg, (at, new, count) = copy.copy(self), change
        try:
            leg.facts = self._facts_with(new.facts if new else self.facts)
            leg._enter(*(self._joined(new, at) if new else self._skipped(count, at)))
        except ValueError as error:
            raise ValueError(f"{change}: {error}") from None
        method = OPERATIONS["then" if new else "skip"]  # fingerprints are of nested calls
        leg.change, leg.call = (
            change,
            Call(method, self.call, new.call if new else count, at=(*at,)),
        )
        leg.last_then = at if new else self.last_then
        return leg

    def start_in(self, epoch: int) -> int:
        return self.change.at.position if epoch == self.change.at.epoch else 0

    def length(self, epoch: int) -> int:
        return self.stage.length(epoch) - self._shift(epoch) if self._cycle is None else self._cycle

    def table(self, positions: Ints, epoch: int, part: Part | None) -> Table:
        if self._stream:
            return self._stream.table(positions, self._shift(epoch), part)
        return self.stage.table(positions + self._shift(epoch), epoch, part)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        places = shifted(positions, shift := self._shift(epoch))
        found = (
            self._stream.find(sample, places)
            if self._stream
            else self.stage.find(sample, epoch, places)
        )
        return (at - shift for at in found)

    def draws(self, place: Place) -> Counter[Plan]:
        """How many items each source has given to the whole run."""
        return self.stage.draws(self.in_stage(place))

    def in_stage(self, place: Place) -> Place:
        position = place.position + self._shift(place.epoch)
        return (
            Place(*self._stream.after(position)) if self._stream else Place(place.epoch, position)
        )

    def ends(self, place: Place) -> bool:
        """Whether it is the end of an epoch that has dealt anything."""
        if self._cycle is not None:
            return place.position == self._cycle > 0
        return self.stage.is_end(self.in_stage(place))

    def _enter(self, stage: Stage, origin: Place) -> None:
        self.stage, self._origin = stage, origin
        self._stream = None if self._cycle is None else Stream(stage, origin.epoch)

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

    def _facts_with(self, new: Facts) -> Facts:
        old = self.facts
        sources = list(dict.fromkeys([*old.sources, *new.sources]))
        names = {each: old.names[each] for each in old.names if each not in new.names} | {
            **new.names
        }
        return Facts.of(
            *(None, [old, new]),
            is_batched=old.is_batched,
            read_ahead=min(old.read_ahead, new.read_ahead),
            same_length=self._cycle is not None,
            held=max(old.held, new.held),
            sources=old.sources if sources == old.sources else sources,  # shared among legs
            names=old.names if [*names.items()] == [*old.names.items()] else names,
        )


def _uncycled(plan: Plan) -> tuple[Plan, int | None]:
    """Changes are made in the stream beneath a cycle. Its size, if there is one."""
    return (plan.inner, plan.length(0)) if isinstance(plan, Cycle | BatchCycle) else (plan, None)
