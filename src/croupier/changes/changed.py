"""A plan with changes: what `then` and `skip` return."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from croupier._base import arrays, checks, state
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.call import Call
from croupier._base.plan import Limit, Plan, Samples, common_limit
from croupier._base.stream import Stream
from croupier._base.table import Part, Table
from croupier.batches.batches import Batches
from croupier.changes.stage import Place, Stage


def then(plan: Plan, new: Plan, at: object) -> Changed:
    checks.instance("new", new, Plan, "make it as you made the plan")
    past = _as_changed(plan)
    place = past._place_of(at, "then")
    try:
        stage, origin = past._joined(new, place)
    except ValueError as error:
        raise ValueError(f"{_name(past._number + 1, 'then', place)}: {error}") from None
    return Changed(Call(Plan.then, plan, new, at=tuple(place)), past, place, stage, origin)


def skip(plan: Plan, count: int, at: object) -> Changed:
    count, past = checks.count("count", count), _as_changed(plan)
    place = past._place_of(at, "skip")
    if past._cycle is None and count > (left := past._length(place.epoch) - place.position):
        raise ValueError(
            f"{_name(past._number + 1, 'skip', place)}: count is {count:,}, but the epoch has only "
            f"{left:,} more items; skip those, and the others in the next epoch"
        )
    origin = past._in_stage(Place(place.epoch, place.position + count))
    return Changed(Call(Plan.skip, plan, count, at=tuple(place)), past, place, past._stage, origin)


class Changed(Plan):
    """A plan with changes. Read, deal, report, pickle or change it like any other.

    It is no input to other plans, so shuffle, batch and cycle before you change.
    """

    # Each is the plan `_past` with one more change: from `_at` on, it reads `_stage` from `_origin`
    # on. The first of a chain has no past, and stands for the unchanged plan.

    def __init__(
        self,
        call: Call,
        past: Changed | None,
        at: Place,
        stage: Stage,
        origin: Place,
        cycle: int | None = None,
    ) -> None:
        self._call, self._past, self._at, self._stage, self._origin = call, past, at, stage, origin
        plan = stage.plan
        self._is_batched = plan._is_batched
        if past is None:
            self._number, self._leap, self._cycle = 0, self, cycle
            self._read_ahead, self._last_then = plan._read_ahead, at
            self._all_sources = dict.fromkeys(plan._sources())
        else:
            self._follow(past, plan)
        self._same_length = self._cycle is not None

    def _follow(self, past: Changed, plan: Plan) -> None:
        self._number, self._cycle = past._number + 1, past._cycle
        # Leaps of 1, 1, 3, 1, 1, 3, 7, ... make the chain searchable in logarithmic time, though
        # many plans may share it (Myers, "An applicative random-access stack", 1983).
        one, two = past._leap, past._leap._leap
        self._leap = two if past._number - one._number == one._number - two._number else past
        self._read_ahead = min(past._read_ahead, plan._read_ahead)
        self._last_then = self._at if self._call.name == "then" else past._last_then
        added = {source: None for source in plan._sources() if source not in past._all_sources}
        self._all_sources = past._all_sources | added if added else past._all_sources

    def length(self, epoch: int) -> int:
        """The number of items in that epoch."""
        return self._length(checks.count("epoch", epoch))

    def take(self, positions: ArrayLike, *, epoch: int = 0) -> Any:
        """The items at these positions of an epoch: an array of indices, or a list of batches."""
        epoch = checks.count("epoch", epoch)
        table = self._table(arrays.positions(positions, self._length(epoch)), epoch)
        return list(table) if self._is_batched else table.samples

    def tolist(self, epoch: int = 0) -> list[Any]:
        """All the items of an epoch: indices, or lists of them."""
        table = self._whole(checks.count("epoch", epoch))
        return list(table) if self._is_batched else table.samples.tolist()

    def to_numpy(self, epoch: int = 0) -> Ints:
        """A whole epoch of a changed order, as an `int64` array."""
        if self._is_batched:
            raise TypeError("this plan's items are batches, which make no one array; use tolist")
        return self._whole(checks.count("epoch", epoch)).samples

    @property
    def skipped(self) -> list[int]:
        """The samples that `oversize="skip"` leaves out in any stage, sorted."""
        batched = (plan for plan in self._in_force_from(0, 0) if isinstance(plan, Batches))
        return sorted({sample for plan in batched for sample in plan.skipped})

    if not TYPE_CHECKING:  # or mypy would let any attribute pass

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(f"a changed plan has no {name!r}; {checks.CHANGE_LAST}")

    def _length(self, epoch: int) -> int:
        if self._cycle is not None:
            return self._cycle
        last = self._as_of(epoch + 1, 0)
        return last._stage._length(epoch) - last._shift(epoch)

    def _table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        slots = np.argsort(positions, kind="stable")
        positions, runs, stop = positions[slots], [], len(positions)
        while stop:
            plan = self._as_of(epoch, int(positions[stop - 1]) + 1)
            start = int(np.searchsorted(positions, plan._start_in(epoch)))
            runs.append((plan, slice(start, stop)))
            stop = start
        runs.reverse()  # a forgotten stage is made again from the one before
        return Table.merge(
            [(slots[run], plan._read(positions[run], epoch, part)) for plan, run in runs]
        )

    def _possible_samples(self) -> Samples:
        for plan in self._in_force_from(0, 0):
            yield from plan._possible_samples()

    def _limit(self) -> Limit:
        return common_limit(self._in_force_from(0, 0))

    def _min_size(self) -> int:
        return self._stage.plan._min_size()

    def _sources(self) -> Sequence[Plan]:
        return list(self._all_sources)

    def _draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        plan = self._as_of(epoch, len(dealt))
        draws = plan._stage.stock(plan._in_stage(Place(epoch, len(dealt)))).draws()
        return np.array([draws[source] for source in self._all_sources])

    def _as_of(self, epoch: int, position: int) -> Changed:
        plan, place = self, (epoch, position)
        while plan._past is not None and plan._at >= place:
            plan = plan._leap if plan._leap._at >= place else plan._past
        return plan

    def _repeats_from(self, epoch: int) -> int:
        then = self._as_of(epoch, self._length(epoch))._last_then
        return then.position if then.epoch == epoch else 0

    def _changes(self) -> Iterator[tuple[str, Plan]]:
        plan = self
        while plan._past is not None:
            yield _name(plan._number, plan._call.name, plan._at), plan._past
            plan = plan._past

    def _in_force_from(self, epoch: int, position: int) -> list[Plan]:
        plans, plan = {self._stage.plan: None}, self
        while plan._past is not None and plan._at > (epoch, position):
            plan = plan._past
            plans[plan._stage.plan] = None
        return list(plans)

    def _whole(self, epoch: int) -> Table:
        checks.holdable("the plan", self._length(epoch))
        return self._table(np.arange(self._length(epoch), dtype=np.int64), epoch)

    # The rest is of places from the last change on.

    def _start_in(self, epoch: int) -> int:
        return self._at.position if epoch == self._at.epoch else 0

    def _shift(self, epoch: int) -> int:
        """What turns a position into one of the stage; under `cycle`, into one of `_stream`."""
        shift = self._origin.position - self._at.position
        if self._cycle is not None:
            return shift + (epoch - self._at.epoch) * self._cycle
        return shift if epoch == self._at.epoch else 0

    @cached_property
    def _stream(self) -> Stream:
        return Stream(self._stage, self._origin.epoch)

    def _read(self, positions: Ints, epoch: int, part: Part | None) -> Table:
        if self._cycle is not None:
            return self._stream.table(positions, self._shift(epoch), part)
        return self._stage._table(positions + self._shift(epoch), epoch, part)

    def _in_stage(self, place: Place) -> Place:
        position = place.position + self._shift(place.epoch)
        return (
            Place(place.epoch, position)
            if self._cycle is None
            else Place(*self._stream.after(position))
        )

    def _place_of(self, at: Any, name: str) -> Place:
        """Checks where a further change is to lie."""
        place = epoch, position = _parse(self, at)
        if position > (length := self._length(epoch)):
            raise ValueError(
                f"{_name(self._number + 1, name, place)}: epoch {epoch} has only {length:,} items; "
                "give a later place as at=(epoch, position)"
            )
        while self._is_end(place):  # a skip may have emptied the next epoch too
            place = Place(place.epoch + 1, 0)
        if place < self._at:
            raise ValueError(
                f"{_name(self._number + 1, name, place)} lies before {next(self._changes())[0]}; "
                "make changes in the order in which they come"
            )
        return place

    def _is_end(self, place: Place) -> bool:
        """Whether it is the end of an epoch that has dealt anything."""
        if self._cycle is not None:
            return place.position == self._cycle > 0
        last = self._as_of(place.epoch + 1, 0)
        return place.position == self._length(place.epoch) and last._stage.is_end(
            last._in_stage(place)
        )

    def _joined(self, new: Plan, place: Place) -> tuple[Stage, Place]:
        """The stage of `new` from that place on, and where to begin reading it."""
        if isinstance(new, Changed):
            raise ValueError("new has changes of its own; add them to the plan one by one")
        if new._is_batched != self._is_batched:
            raise ValueError("one plan is an order and the other batches; batch both, or neither")
        if _cycle_size(new) != self._cycle:
            ending = "no cycle" if self._cycle is None else f"cycle({self._cycle})"
            raise ValueError(f"the plan ends in {ending}, and new does not; end both alike")
        new, origin = _uncycled(new), self._in_stage(place)
        if new == self._stage.plan:
            return self._stage, origin
        if self._stage.is_end(origin):  # of an epoch beneath a cycle
            origin = Place(origin.epoch + 1, 0)
        return Stage(new, self._stage, origin), Place(origin.epoch, 0)


def _as_changed(plan: Plan) -> Changed:
    if isinstance(plan, Changed):
        return plan
    start = Place(0, 0)
    return Changed(plan._call, None, start, Stage(_uncycled(plan)), start, _cycle_size(plan))


def _cycle_size(plan: Plan) -> int | None:
    return len(plan) if plan._cycles else None


def _uncycled(plan: Plan) -> Plan:
    return plan._inner if plan._cycles and plan._inner is not None else plan


def _parse(plan: Plan, at: Any) -> Place:
    if isinstance(at, Mapping):
        return Place(*state.parse(plan, at))
    if not checks.is_many(at):
        return Place(0, checks.count("at", at))
    if len(at) != 2:
        raise ValueError(
            f"at must be a position, (epoch, position) or a state; got {checks.show(at)}"
        )
    epoch, position = at
    return Place(checks.count("at's epoch", epoch), checks.count("at's position", position))


def _name(number: int, method: str, at: Place) -> str:
    return f"change {number:,} ({method} at position {at.position:,} of epoch {at.epoch})"
