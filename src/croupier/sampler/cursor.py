"""Where a sampler stands, and the rules for passes and epochs."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TypeAlias, TypeVar

from croupier._base.errors import StateError
from croupier.changes.stage import Place
from croupier.changes.timeline import Timeline
from croupier.public import AnyPlan, plan_of
from croupier.sampler import callers
from croupier.sampler.agreement import Agreement
from croupier.sampler.deal import Deal
from croupier.sampler.history import History
from croupier.sampler.options import Options
from croupier.sampler.passes import Handover, Pass, Status
from croupier.sampler.ranks import Ranks
from croupier.text import state

T = TypeVar("T")
# Gives pairs for a pass that has begun: the steps done, and what to yield.
Supply: TypeAlias = Callable[[Pass, Deal], Iterable[tuple[int, Any]]]
_MOST_RESTARTS = 9


class Cursor:
    """A sampler's only mutable part. `move` puts it somewhere, and `run` takes it on from there."""

    def __init__(self, history: History, options: Options) -> None:
        self.history, self.options = history, options
        self.ranks = Ranks(options.rank, options.world_size)
        self.handover: Handover | None = None  # while a tracked loader starts
        self.starts = 0  # of tracked loaders
        self.last = self._moved_to = Pass(0)  # the pass that began last, or the place moved to
        self._checked_from = self.plan.last.change.at  # a resume may never reach earlier stages
        self.process = os.getpid()  # that made the sampler
        self._agreement = None if self.ranks.given else Agreement()
        self.stop = 0  # of the loop over `epochs`, while its body runs
        self._is_steered = False  # by the user, so that a loader's count of epochs is void
        self._restarts: tuple[object, int] = None, 0

    @property
    def plan(self) -> Timeline:
        return self.history.timeline

    @property
    def now(self) -> Pass:
        return self.last.counted

    @property
    def is_at_end(self) -> bool:
        """Nothing is left of an epoch that has been run, loaded or sought."""
        return self._is_at_end(self.now)

    @property
    def place(self) -> Place:
        """How far training has come, if that can be known."""
        if (last := self.last).is_snapshotted and callers.takes_snapshot():
            if last.deal and last.drawn and last.is_open:
                return Place(last.epoch, last.deal.position_after(last.drawn, last.rank))
            return self.now.place
        for doubt in self.now.doubts:
            if holder := doubt():
                raise StateError(
                    f"{holder} may have drawn steps that training has not received, so a resume "
                    f"from this state would lose them; {callers.USE_LOADER}"
                )
        return self.now.place

    def deal(self, epoch: int, start: int = 0) -> Deal:
        return self.options.deal(self.plan, epoch, start, self.ranks.seat().world_size)

    @property
    def rest(self) -> Deal:
        """The deal of the current epoch, from where its passes begin."""
        return self.now.deal or self.deal(self.now.epoch, self.now.start)

    def move(self, new: Pass, *, takes_finished: bool = True) -> None:
        """Iterators that are under way go on from there."""
        each: Pass | None = self.now
        while each:
            if each.is_open and (takes_finished or not each.is_finished):
                each.successor, new.status = new, Status.DUE
            each = each.host if each.is_look and not each.counts else None
        self.last = self._moved_to = new
        self._restarts, self._is_steered = (None, 0), True

    def set_epoch(self, epoch: int) -> None:
        is_a_loaders = callers.counts_epochs()
        if self.handover or (is_a_loaders and (self._is_steered or self.stop)):
            return
        now = self.now
        loaded = now.before if now.is_look and now.before and not now.before.is_pinned else now
        if loaded.is_loaded and not loaded.done and loaded.place > (0, 0):
            is_over = self._is_at_end(loaded) or (now.epoch == loaded.epoch and now.is_finished)
            if epoch < loaded.epoch or (epoch > loaded.epoch and not is_over):
                raise StateError(
                    f"set_epoch({epoch}) would throw away the loaded place, position "
                    f"{loaded.start:,} of epoch {loaded.epoch}; loop with `for epoch in "
                    "sampler.epochs(stop)` to resume, or call sampler.seek(0) first to give it up"
                )
            if epoch == loaded.epoch and is_over:
                self.last = loaded
        self._pin(epoch)
        self._is_steered = not is_a_loaders

    def load(self, saved: object) -> None:
        place, plan, script = self.history.load(saved)
        if plan is not self.plan:
            self.options.check(plan, place)
            self._checked_from = place
        self.history.adopt(plan, script)
        new = Pass(*place, is_loaded=True)
        if self.now.is_pinned and self.stop and self._is_at_end(new):
            new = Pass(place.epoch + 1, is_loaded=True)  # as if `epochs` had begun after the load
        elif self.now.is_pinned and self.now.epoch == place.epoch:
            new.pinned_at = 0
        self.move(new)
        if self._agreement and self._agreement.has_notes:
            self._compare(place)

    def replan(self, given: AnyPlan) -> None:
        now, plan = self.now, Timeline.of(plan_of("plan", given))
        place = Place(now.epoch, now.place.position + now.is_within_step)  # that step is kept
        self._require_same_past(plan, now, place)
        self.options.check(plan, place)
        if now.deal is not None:
            deal = self.options.deal(plan, *place, now.deal.world_size)
            if deal.steps or not now.is_finished:
                new, moved_to = Pass(*place, is_loaded=now.is_finished), self._moved_to
                new.deal, new.rank, new.delivered = deal, now.rank, now.delivered
                new.is_within_step = now.is_within_step
                new.keep_callers(now)
                self.move(new)
                self._moved_to = new if now.is_finished else moved_to
        self.history.replan(given, place, is_start=now.deal is None and not now.is_loaded)
        self._checked_from = place
        if now.deal is not None:
            self._compare(place)

    def epochs(self, stop: int) -> Iterator[int]:
        """It counts for itself, unless the loop's body moves the sampler, as in a rollback."""
        first = self.last = self.now.unlooked
        first.is_cut_off |= first.is_in_epochs and not first.is_look
        epoch, has_run = first.epoch + self._is_at_end(first), False
        while epoch < stop:
            self._pin(epoch)
            last, moved_to, self.stop = self.last, self._moved_to, stop
            try:
                yield epoch
            finally:
                self.stop, self.now.is_in_epochs = 0, True
            has_run |= self.last is not last
            now = self.now.unlooked if self._moved_to.is_loaded else self.now
            if now is self._moved_to is not moved_to and not now.done:
                self.last, epoch = now, now.epoch + self._is_at_end(now)
            else:
                self.now.before, epoch = None, self.now.epoch + 1
        if not has_run and not first.is_open:  # as in list(sampler.epochs(stop))
            self.last = first

    def run(self, supply: Supply | None = None, *, flat: bool = False) -> Iterator[Any]:
        """One iterator. It begins at its first `next`."""
        if self.handover:
            yield from self.handover
            return
        # A loader may load a finished job's state only once the loop over `epochs` has begun.
        if (self.now.is_loaded and 0 < self.stop <= self.now.epoch) or callers.discards_pass():
            return
        own, is_exhausted, deliveries = self._begin(), False, None
        try:
            deliveries = callers.inspect(own, bool(self.ranks.given), self.process)
            while not is_exhausted:
                assert own.deal
                steps = supply(own, own.deal) if supply else enumerate(own.deal.walk(own.rank), 1)
                look = (1 if supply else own.per_batch) * (
                    deliveries.ahead + 1 if deliveries else 1
                )
                steps = self._checked(own, steps, look)
                if deliveries:  # which count in its place, and end the pass
                    for own.drawn, step in steps:
                        yield step
                    is_exhausted = True
                    return
                for own.done, step in self._singly(own, steps) if flat else steps:  # noqa: B020
                    yield step
                    if own.successor and not own.is_within_step and (new := self._follow(own)):
                        own = new
                        break
                else:
                    is_exhausted = True
        except Exception:  # outside `epochs`, a fixed plan is an evaluation, which begins again
            own.is_cut_off = bool(own.done and (self.stop or not self.plan.facts.same_every_epoch))
            raise
        finally:
            if not (deliveries and is_exhausted):
                own.close(is_exhausted=is_exhausted)

    def _checked(self, own: Pass, steps: Iterable[T], look: int) -> Iterable[T]:
        """Has the ranks compare their plans, and their places once it is more than a look."""

        def compare(place: Place | None) -> Iterator[T]:
            self._compare(place)
            yield from ()

        if not self.ranks.is_in_group:
            return steps
        steps, start = iter(steps), Place(own.epoch, own.start)
        return chain(compare(None), islice(steps, look), compare(start), steps, compare(None))

    def _compare(self, place: Place | None) -> None:
        if self._agreement and self.ranks.is_in_group:
            self._agreement.check(self.ranks.seat(), self.plan, place)

    @staticmethod
    def _singly(own: Pass, steps: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        for done, (*earlier, last) in steps:
            own.is_within_step = True
            yield from ((done, each) for each in earlier)
            own.is_within_step = own.latest.is_within_step = False
            yield done, last

    def _follow(self, own: Pass) -> Pass | None:
        new, own.successor = own.latest, None
        if new.status is Status.OPEN or new.done:  # another iterator has taken it up
            return None
        self._open(new)
        new.keep_callers(own)
        return new

    def _open(self, new: Pass) -> None:
        seat = self.ranks.seat()
        self.ranks.refuse_meshes()
        if (new.epoch, new.start) < self._checked_from:
            self.options.check(self.plan, (new.epoch, new.start))
            self._checked_from = Place(new.epoch, new.start)
        new.deal, new.rank = new.deal or self.deal(new.epoch, new.start), seat.rank
        new.status, new.pinned_at = Status.OPEN, None

    def upcoming(self) -> Handover:
        """From the step that training is to get next."""
        now, rank = self.now if self.now.is_open else self._next_pass()[0], self.ranks.seat().rank
        if now.done < (deal := now.deal or self.deal(now.epoch, now.start)).steps_of(rank):
            return Handover(deal, rank, now.done)
        return Handover(self.deal(now.epoch + 1), rank, 0)

    def _next_pass(self) -> tuple[Pass, Pass, bool]:
        """After a finished pass comes the next epoch, and after a broken one its start again.
        With it come the pass that it follows, and whether the current one was left lying."""
        now, last = self.now, self.last
        # A second whole pass beside an iterator that never moves shows that it was left lying.
        is_left = last.host is now and last.host_done == now.done and last.is_finished
        is_left = is_left and now.is_open and not (last.is_look or self.stop)
        past = last if is_left else now.unlooked if self.stop else now
        if past.was_run and self._is_at_end(past) and not past.is_pinned:
            return Pass(past.epoch + 1), past, is_left
        start = past.place.position if past.is_cut_off else min(past.start, past.place.position)
        return Pass(past.epoch, start), past, is_left

    def _begin(self) -> Pass:
        now, (new, past, is_left) = self.now, self._next_pass()
        self._open(new)  # first, as it may raise
        if not now.is_pinned and not self.plan.facts.same_every_epoch:
            self._count_restart((new.epoch, new.start, now.is_open and now.done))
        new.before, new.before.before = past.unlooked, None
        if now.is_open or (self.stop and past.was_run and not past.is_pinned):
            new.host, new.host_done = now, now.done
            new.counts = False if self.stop and new.epoch > past.epoch else is_left or None
            if now.host and not now.host.is_open:
                now.host = None
        elif now.host and now.host.is_open:
            new.host, new.host_done, new.counts = now.host, now.host_done, True
        self.last = new
        return new

    def _count_restart(self, where: object) -> None:
        count = self._restarts[1] + 1 if where == self._restarts[0] else 0
        if count == _MOST_RESTARTS:
            raise RuntimeError(
                "pass after pass is broken off, and each begins the same epoch again, so the same "
                "samples keep coming; keep one iterator, loop over sampler.epochs(stop), call "
                "set_epoch, or make the epochs as short as the passes with plan.cycle(size)"
            )
        self._restarts = where, count

    def _pin(self, epoch: int) -> None:
        now = self.now
        if epoch != now.epoch or (now.is_finished and now.status is not Status.WAITING):
            self.move(now := Pass(epoch), takes_finished=False)
        now.pinned_at = now.done

    def _is_at_end(self, now: Pass) -> bool:
        if now.deal is not None:
            return now.is_finished
        return (now.is_loaded or now.start > 0) and now.start == self.plan.length(now.epoch)

    def _require_same_past(self, plan: Timeline, now: Pass, place: Place) -> None:
        deal = now.deal
        is_within_pass = now.is_open or not now.is_finished
        if deal and is_within_pass and now.done == deal.steps_of(deal.world_size - 1) < deal.steps:
            raise StateError(
                "under remainder='uneven', some ranks have now finished the epoch and others have "
                "not, so they stand at different places; replan between two epochs"
            )
        try:
            if plan.before(place) != self.plan.before(place):  # then this says what differs
                state.place_in(plan, History(self.history.plan).dump(place))
            state.require_within(plan, place)
        except StateError as error:
            within = ". This step has begun; replan after its last micro-batch"
            raise StateError(f"{error}{within * now.is_within_step}") from None
