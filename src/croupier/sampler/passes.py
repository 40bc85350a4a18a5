"""One count through an epoch. Every iterator has its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any

from croupier.changes.stage import Place
from croupier.sampler.deal import Deal


class Status(Enum):
    WAITING = auto()  # it marks a place, and no iterator has come
    DUE = auto()  # an open iterator has been moved here, and goes on at its next step
    OPEN = auto()
    BROKEN = auto()  # its iterator was dropped
    EXHAUSTED = auto()


class Handover:
    """The steps that a tracked loader may draw without their being counted."""

    def __init__(self, deal: Deal, rank: int, first: int) -> None:
        self.deal, self.rank, self.first, self.drawn = deal, rank, first, first

    def __iter__(self) -> Iterator[Any]:
        for step in self.deal.walk(self.rank, self.first):
            self.drawn += 1
            yield step


class Pass:
    """The steps that one iterator has handed out of an epoch, from `start` on.

    One that begins while another is under way is that one's guest, and `counted` chooses.
    """

    deal: Deal | None = None  # from when it begins
    rank = 0
    per_batch = 1  # the steps that one look at a batch takes
    drawn = 0  # steps, where workers prefetch and `done` counts what they have delivered
    is_snapshotted = False  # by torchdata, as each batch is drawn
    is_cut_off = False  # in training, and not after a look, so the next goes on from here
    is_in_epochs = False  # it was the last in a round of the loop over `epochs`
    is_within_step = False  # it has handed out only some micro-batches of the latest
    delivered: tuple[Deal, int, int] | None = None  # the steps of a tracked loader's last batch
    pinned_at: int | None = None
    before: Pass | None = None  # the place that it would give back, were it only a look
    host: Pass | None = None
    host_done = 0  # when it began
    counts: bool | None = None  # in place of its host, once that is settled

    def __init__(self, epoch: int, start: int = 0, *, is_loaded: bool = False) -> None:
        self.epoch, self.start, self.is_loaded = epoch, start, is_loaded
        self.status = Status.WAITING
        self.doubts: list[Callable[[], str]] = []  # each names who may hold some steps back
        # Every step touches these two, which a default in the class would slow.
        self.done = 0  # steps. It advances by raising this, and all else follows from it
        self.successor: Pass | None = None  # where its iterator is to go on

    @property
    def steps_counted(self) -> int:
        return self.done - self.is_within_step

    @property
    def place(self) -> Place:
        if self.deal is None:
            return Place(self.epoch, self.start)
        return Place(self.epoch, self.deal.position_after(self.steps_counted, self.rank))

    @property
    def was_run(self) -> bool:
        return self.deal is not None or self.is_loaded

    @property
    def is_open(self) -> bool:
        return self.status in (Status.OPEN, Status.DUE)

    @property
    def is_finished(self) -> bool:
        """It has handed out its last step."""
        return self.deal is not None and self.steps_counted == self.deal.steps_of(self.rank)

    @property
    def is_look(self) -> bool:
        """It has handed out no more than `next(iter(loader))` does."""
        return self.done <= self.per_batch and self.status is not Status.EXHAUSTED

    @property
    def is_pinned(self) -> bool:
        """The user has asked for this epoch by number, since its last step."""
        return self.pinned_at == self.done

    @property
    def unlooked(self) -> Pass:
        """Itself; or the place that it began from, if it was broken off after a look."""
        is_given_back = self.is_look and self.status is Status.BROKEN and not self.is_cut_off
        return self.before if self.before and is_given_back else self

    @property
    def latest(self) -> Pass:
        while self.successor:
            self = self.successor
        return self

    @property
    def is_overtaken(self) -> bool:
        """The sampler has been moved, and waits for this one's iterator to go on from there."""
        return self.latest.status is Status.DUE

    @property
    def counted(self) -> Pass:
        """Of itself and its hosts, the one that training is in."""
        if self.host is None:
            return self
        host = self.host.counted
        return self if host is self.host and self._outranks(host) else host

    def keep_callers(self, earlier: Pass) -> None:
        """Of the pass whose iterator goes on in this one."""
        self.doubts, self.is_snapshotted = earlier.doubts, earlier.is_snapshotted

    def close(self, *, is_exhausted: bool) -> None:
        if self.status is not Status.OPEN:
            return
        self.status = Status.EXHAUSTED if is_exhausted else Status.BROKEN
        if self.latest.status is Status.DUE:
            self.latest.status = Status.WAITING
        if self.host:
            self.counts = self._outranks(self.host)
            if self.counts and self.host.status is Status.DUE:  # its iterator was left lying
                self.host.status = Status.WAITING

    def _outranks(self, host: Pass) -> bool:
        """A guest is a look or an evaluation, unless its host turns out to be an iterator that was
        left lying: one that has only looked, has finished, or is overtaken."""
        if host.done != self.host_done:
            return False
        if self.counts is not None:
            return self.counts
        is_idle = host.is_look or host.is_finished or host.is_pinned
        if self.is_look:
            return self.is_open and is_idle
        return is_idle or not host.is_open or (self.is_open and self.place > host.place)
