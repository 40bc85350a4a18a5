"""The sampler: its public face, and the rules for passes and epochs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from croupier._base import checks
from croupier._base.checks import MAX_HELD
from croupier._base.errors import warn
from croupier._base.plan import Plan
from croupier.sampler import collecting
from croupier.sampler import state as states
from croupier.sampler.cursor import Cursor
from croupier.sampler.deal import REMAINDERS, Deal
from croupier.sampler.ranks import Ranks, check_rank
from croupier.sampler.tracking import Handover, Tracked

T = TypeVar("T")


class Sampler:
    """Deals a plan to one rank, and knows how far the job has come.

    Each step takes the plan's next `world_size * (batch_size or 1)` items, of which rank `r` gets
    every `world_size`-th from the `r`-th on. A finished pass is followed by the next epoch.

    Examples:
        >>> sampler = cr.Sampler(cr.indices(10), batch_size=2, rank=1, world_size=2)
        >>> list(sampler)
        [[1, 3], [5, 7], [9]]

    Args:
        plan: An `Order` or `Batches`.
        batch_size: With it, a step yields a list of this many items; without it, one item.
        rank: Give it with `world_size`. Without them, the sampler asks `torch.distributed` at first
            use, then the variables `RANK` and `WORLD_SIZE`, and else is rank 0 of 1.
        world_size: How many ranks share the plan.
        remainder: What happens when the items do not fill the last step. `"spread"` gives every
            rank the same number of steps and every sample once, by making the last two steps
            smaller. `"pad"` fills the step with repeats, `"drop"` leaves it out, and `"uneven"`
            gives some ranks a step fewer.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        batch_size: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: str = "spread",
    ) -> None:
        checks.instance("plan", plan, Plan, "make one, such as cr.indices(dataset).shuffle(seed=0)")
        self._plan = plan
        self._batch_size = checks.optional_count("batch_size", batch_size, least=1, most=MAX_HELD)
        self._ranks = Ranks(rank, world_size)
        self._remainder = checks.choice("remainder", remainder, REMAINDERS)
        self._cursor = Cursor(0)
        self._handover: Handover | None = None
        if remainder == "drop":  # a plan too short for one step should fail now
            ranks = self._ranks.given.world_size if self._ranks.given else 1
            Deal(plan, 0, 0, ranks, self._batch_size, remainder)

    @property
    def plan(self) -> Plan:
        """The plan being dealt."""
        return self._plan

    @property
    def rank(self) -> int:
        """This process's rank, as given or detected."""
        return self._ranks.seat().rank

    @property
    def world_size(self) -> int:
        """The number of ranks, as given or detected."""
        return self._ranks.seat().world_size

    @property
    def sampler(self) -> Self:
        """Itself. Frameworks look here for `set_epoch` when it is a loader's batch sampler."""
        return self

    @property
    def epoch(self) -> int:
        """The current epoch. It stays the finished one until the next pass begins."""
        return self._cursor.epoch

    def __len__(self) -> int:
        """This rank's steps in the whole current epoch."""
        return self._deal(self.epoch).steps_of(self.rank)

    @property
    def remaining(self) -> int:
        """This rank's steps still to come in the current epoch."""
        return self._current_deal().steps_of(self.rank) - self._cursor.steps_done

    @property
    def padding(self) -> int:
        """How many samples at the end of this rank's epoch are repeats."""
        return self._current_deal().padding_of(self.rank)

    def __iter__(self) -> Iterator[Any]:
        """One pass. It begins at its first `next`; after a break, where the broken one began."""
        if self._handover:
            yield from self._handover.accept()
            return
        cursor = self._begin()
        for done, step in enumerate(cursor.steps(), 1):
            if cursor is not self._cursor:
                cursor.warn_of_replacement()
            cursor.steps_done = done
            yield step

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass one over `epoch`.

        The current epoch keeps a loaded position and a running pass; once finished, it is replayed.
        """
        epoch, cursor = checks.count("epoch", epoch), self._cursor
        if self._handover:  # a tracked loader passing on its own count, which knows of no resume
            return
        if epoch != cursor.epoch or cursor.is_complete:
            if cursor.is_loaded and not (epoch > cursor.epoch and self._is_finished()):
                warn(
                    f"set_epoch({epoch}) discards the loaded state (epoch {cursor.epoch}, position "
                    f"{cursor.start}); loop with `for epoch in sampler.epochs(stop)` to resume"
                )
            self._cursor = Cursor(epoch)
        self._cursor.pin()

    def epochs(self, stop: int) -> Iterator[int]:
        """Sets and yields each unfinished epoch below `stop`."""
        return self._epochs(checks.count("stop", stop))

    def step(self, k: int, *, epoch: int | None = None, rank: int | None = None) -> Any:
        """What step `k` of an uninterrupted epoch yields, for any rank. It changes nothing."""
        deal = self._deal(self.epoch if epoch is None else checks.count("epoch", epoch))
        rank = self.rank if rank is None else check_rank(rank, self.world_size)
        if (k := checks.count("k", k)) >= deal.steps_of(rank):
            raise ValueError(
                f"k is {k}, but rank {rank} makes {deal.steps_of(rank)} steps; they count from 0"
            )
        return deal.step(k, rank)

    def seek(self, k: int) -> None:
        """Makes the next pass start at step `k` of the current epoch."""
        deal = self._deal(self.epoch)
        if (k := checks.count("k", k)) > deal.steps:
            raise ValueError(
                f"k is {k}, but the epoch has {deal.steps} steps; for a later epoch, "
                "call set_epoch first and count from its start"
            )
        self._cursor = Cursor(self.epoch, deal.position_after(k, self.rank) if k else 0)

    def state_dict(self) -> dict[str, Any]:
        """A small flat dict, the same on all ranks, that resumes the job on any number of them."""
        return states.dump(self._plan, self.epoch, self._cursor.position)

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Makes the next pass carry on from `state`.

        Args:
            state: What `state_dict` returned on any rank, with any `world_size` and `batch_size`.
            strict: If false, the state may be another plan's, such as one without a new phase.
                That is exact only if both plans have the same current epoch.

        Raises:
            StateError: It is damaged, newer or another plan's. Nothing has changed then.
        """
        epoch, position = states.parse(self._plan, state, checks.flag("strict", strict))
        old, self._cursor = self._cursor, Cursor(epoch, position, is_loaded=True)
        if old.is_pinned and old.epoch == epoch:
            self._cursor.pin()

    def track(self, loader: Iterable[T]) -> Tracked[T]:
        """Wraps a loader, so that the state counts what training received, not what was prefetched.

        The loader must draw from this sampler and keep its order. The result is iterable, and has
        `len`, `sampler`, `dataset`, `set_epoch`, `state_dict` and `load_state_dict`.
        """
        return Tracked(self, loader)

    def collect(
        self, results: Iterable[Iterable[T]], *, epoch: int | None = None
    ) -> tuple[list[int], list[T]]:
        """Joins all ranks' results into the lists `(indices, values)`, without padding.

        They are sorted by index, and the results of a repeated index by their place in the plan.

        Examples:
            >>> cr.Sampler(cr.indices(3), rank=0, world_size=2).collect([["a", "c"], ["b", "pad"]])
            ([0, 1, 2], ['a', 'b', 'c'])

        Args:
            results: For each rank, one flat list with a result for each sample, as yielded.
            epoch: The epoch that they are from, if the sampler has moved on.
        """
        epoch = self.epoch if epoch is None else checks.count("epoch", epoch)
        deal = self._current_deal() if epoch == self.epoch else self._deal(epoch)
        return collecting.collect(deal, self.world_size, results)

    def __repr__(self) -> str:
        options = {"batch_size": self._batch_size, "remainder": self._remainder}
        options.update(self._ranks.given._asdict() if self._ranks.given else {})
        shown = "".join(
            f", {name}={value!r}" for name, value in options.items() if value is not None
        )
        return f"{type(self).__name__}({self._plan!r}{shown})"

    def _deal(self, epoch: int, start: int = 0) -> Deal:
        return Deal(self._plan, epoch, start, self.world_size, self._batch_size, self._remainder)

    def _current_deal(self) -> Deal:
        return self._cursor.deal or self._deal(self.epoch, self._cursor.start)

    def _is_finished(self) -> bool:
        cursor = self._cursor
        return cursor.is_complete or (
            (cursor.is_loaded or cursor.start > 0)
            and cursor.start == self._plan._length(self.epoch)
        )

    def _begin(self) -> Cursor:
        """Begins a pass. The caller counts its steps on the cursor."""
        cursor = self._cursor
        if cursor.is_complete or (
            cursor.is_loaded and not cursor.is_pinned and self._is_finished()
        ):
            cursor = Cursor(cursor.epoch + 1)
        cursor.begin(self._deal(cursor.epoch, cursor.start), self.rank)
        self._cursor = cursor
        return cursor

    def _epochs(self, stop: int) -> Iterator[int]:
        epoch = self.epoch + self._is_finished()
        while epoch < stop:
            self.set_epoch(epoch)
            cursor = self._cursor
            yield epoch
            # A load or a seek in the loop's body, such as a rollback, decides what comes next.
            was_moved = self._cursor is not cursor and self._cursor.deal is None
            epoch = self.epoch + (self._is_finished() if was_moved else 1)
