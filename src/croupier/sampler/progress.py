"""How far a sampler has come, and the rules for passes and epochs."""

from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum, auto
from typing import Any

from croupier._base import state
from croupier._base.errors import StateError, warn
from croupier._base.plan import Plan
from croupier.sampler.deal import Deal
from croupier.sampler.layout import Layout
from croupier.sampler.misuse import Misuse
from croupier.sampler.ranks import Ranks, Seat


class Status(StrEnum):
    FRESH = auto()  # no pass has begun since the sampler was made, or moved by set_epoch or seek
    LOADED = auto()  # nor since it was moved to a saved state
    RUNNING = auto()  # a pass has begun, and may have been broken off
    WITHIN_STEP = auto()  # it has handed out only some micro-batches of its latest step
    FINISHED = auto()  # it has handed out its last step


class Progress:
    """A sampler's only mutable part. `move` puts it somewhere, and `run` takes it on from there."""

    def __init__(self, plan: Plan, layout: Layout, ranks: Ranks) -> None:
        self.plan, self.layout, self.ranks = plan, layout, ranks
        self.handover: Callable[[], Iterator[Any]] | None = None  # while a tracked loader starts
        self.find_seat: Callable[[], Seat] = ranks.seat
        self.misuse = Misuse()
        self._moves = 0  # a pass counts only until the next one
        self._replans = 0
        self.move(0)

    def move(self, epoch: int, start: int = 0, status: Status = Status.FRESH) -> None:
        self.epoch, self._status = epoch, status
        self.start = start  # where each pass begins, also the one after a break
        self.steps_done = 0  # a pass advances by raising this, and all else follows from it
        self._last_step: int | None = None
        self._pinned_at: int | None = None  # each of these two holds until the next step
        self._within: int | None = None
        self.seat: Seat | None = None  # of the pass that has begun
        self._rest: Deal | None = None
        self.misuse.restarts = 0
        self.delivered: tuple[Deal, int] | None = None  # the step of a tracked pass
        self._moves += 1

    @property
    def status(self) -> Status:
        if self._within == self.steps_done:
            return Status.WITHIN_STEP
        return Status.FINISHED if self._last_step == self.steps_done else self._status

    @property
    def is_pinned(self) -> bool:
        """The user has asked for this epoch by number, since the last step."""
        return self._pinned_at == self.steps_done

    def pin(self, is_pinned: bool = True) -> None:
        self._pinned_at = self.steps_done if is_pinned else None

    def swap(self, plan: Plan) -> None:
        """Starts afresh with another plan."""
        self.plan = plan
        self.move(0)

    def whole(self, epoch: int) -> Deal:
        """The deal of an uninterrupted epoch."""
        return self.layout.deal(self.plan, epoch, 0, self.find_seat().world_size)

    @property
    def rest(self) -> Deal:
        """The deal of the current epoch from `start` on."""
        if self._rest is not None:
            return self._rest
        world_size = (self.seat or self.find_seat()).world_size
        deal = self.layout.deal(self.plan, self.epoch, self.start, world_size)
        self._rest = deal if self.seat else None  # until a pass begins, the ranks may yet change
        return deal

    @property
    def steps_counted(self) -> int:
        return self.steps_done - (self.status is Status.WITHIN_STEP)

    @property
    def position(self) -> int:
        if not self.seat:
            return self.start
        return self.rest.position_after(self.steps_counted, self.seat.rank)

    @property
    def is_at_end(self) -> bool:
        """Nothing is left of an epoch that has been run, loaded or sought."""
        if self.seat:
            return self.status is Status.FINISHED
        was_placed = self.status is Status.LOADED or self.start > 0
        return was_placed and self.start == self.plan._length(self.epoch)

    def set_epoch(self, epoch: int) -> None:
        if self.handover:  # a tracked loader passing on its own count, which knows of no resume
            return
        if epoch != self.epoch or self.status is Status.FINISHED:
            if self.status is Status.LOADED and not (epoch > self.epoch and self.is_at_end):
                warn(
                    f"set_epoch({epoch}) discards the loaded state (epoch {self.epoch}, position "
                    f"{self.start}); loop with `for epoch in sampler.epochs(stop)` to resume"
                )
            self.move(epoch)
        self.pin()

    def load(self, epoch: int, position: int) -> None:
        is_pinned = self.is_pinned and epoch == self.epoch
        self.move(epoch, position, Status.LOADED)
        self.pin(is_pinned)

    def replan(self, plan: Plan) -> None:
        is_within = self.status is Status.WITHIN_STEP  # that step ends as it began
        position = self.position + is_within
        if (
            self.seat
            and self.steps_done == self.rest.steps_of(self.seat.world_size - 1) < self.rest.steps
        ):
            raise StateError(
                "under remainder='uneven', some ranks have now finished the epoch and others have "
                "not, so they stand at different places; replan between two epochs"
            )
        try:
            state.parse(plan, state.dump(self.plan, self.epoch, position))
        except StateError as error:
            if not is_within:
                raise
            raise StateError(
                f"{error}. This step has begun; replan after its last micro-batch"
            ) from None
        self.layout.check(plan, self.epoch, position)
        if self.seat:
            deal = self.layout.deal(plan, self.epoch, position, self.seat.world_size)
            if deal.steps or self.status is not Status.FINISHED:
                self.start, self.misuse.restarts = position, 0
                self._replans += 1
                self._enter(deal, self.seat)
                self._within = 0 if is_within else None
        self.plan = plan

    def epochs(self, stop: int, set_epoch: Callable[[int], None]) -> Iterator[int]:
        epoch = self.epoch + self.is_at_end
        while epoch < stop:
            set_epoch(epoch)  # the sampler's, which a subclass may extend
            moves = self._moves
            yield epoch
            # A load or a seek in the loop's body, such as a rollback, decides what comes next.
            was_moved = self._moves != moves and not self.seat
            epoch = self.epoch + (self.is_at_end if was_moved else 1)

    def run(
        self, supply: Callable[[Deal, int], Iterable[tuple[int, Any]]], *, flat: bool = False
    ) -> Iterator[Any]:
        """One pass. `supply(deal, rank)` gives pairs: the steps done, and what to yield."""
        rank = self._begin()
        moves, replans, has_warned = self._moves, None, False
        while replans != self._replans and moves == self._moves:
            replans, deal = self._replans, self.rest
            for done, step in supply(deal, rank):
                if moves == self._moves:
                    self.steps_done = done
                elif not has_warned:
                    has_warned = True
                    warn(
                        "this pass began before set_epoch, seek or load_state_dict moved the "
                        f"sampler, so it carries on in epoch {deal.epoch}, uncounted; start a new "
                        "pass after moving it"
                    )
                if flat:
                    *earlier, step = step
                    yield from self._within_step(earlier, moves)
                yield step
                if replans != self._replans and moves == self._moves:
                    break

    def _within_step(self, micro_batches: list[Any], moves: int) -> Iterator[Any]:
        if moves == self._moves:
            self._within = self.steps_done
        yield from micro_batches
        if moves == self._moves:
            self._within = None

    def _begin(self) -> int:
        self.misuse.begins_pass()
        moves_on = self.is_at_end and self.status is not Status.FRESH and not self.is_pinned
        is_unasked = not (moves_on or self.is_pinned or self.plan._same_every_epoch)
        if is_unasked and self.steps_done > self.misuse.peek:
            self.misuse.restarts_epoch()
        # The position lies before `start` if a step was broken off after a replan within it.
        epoch, start = (
            (self.epoch + 1, 0) if moves_on else (self.epoch, min(self.start, self.position))
        )
        seat = self.find_seat()
        deal = self.layout.deal(self.plan, epoch, start, seat.world_size)  # first, as it may raise
        if moves_on:
            self.move(epoch)
        self.start, self.delivered = start, None
        self._enter(deal, seat)
        return seat.rank

    def _enter(self, deal: Deal, seat: Seat) -> None:
        self.seat, self._rest, self._last_step = seat, deal, deal.steps_of(seat.rank)
        self._status, self.steps_done = Status.RUNNING, 0
        self._pinned_at = self._within = None
