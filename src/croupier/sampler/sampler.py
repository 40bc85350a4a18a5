"""The sampler's public face."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, Self, TypeVar

import numpy as np

from croupier._base import checks
from croupier._base.arrays import ArrayLike
from croupier._base.checks import MAX_HELD
from croupier._base.table import PLAIN, Table
from croupier.plans.batches import require_holdable
from croupier.public import AnyPlan, wrap
from croupier.sampler import collecting, pickles
from croupier.sampler.cursor import Cursor
from croupier.sampler.deal import REMAINDERS, REPEAT, Deal, Hands
from croupier.sampler.history import History
from croupier.sampler.options import Options
from croupier.sampler.passes import Handover, Pass
from croupier.sampler.ranks import Ranks, check_rank
from croupier.sampler.split import Split
from croupier.sampler.tracking import Tracked

T = TypeVar("T")


class Sampler:
    """Deals a plan to one rank, and knows how far the job has come.

    Each step takes the plan's next `world_size * (batch_size or 1)` items, of which rank `r` gets
    every `world_size`-th from the `r`-th on. With a `split`, each step is one batch of the plan
    instead, on any number of ranks. A finished pass is followed by the next epoch.

    Examples:
        >>> sampler = cr.Sampler(cr.indices(10), batch_size=2, rank=1, world_size=2)
        >>> list(sampler)
        [[1, 3], [5, 7], [9]]

    Args:
        plan: An `Order` or `Batches`.
        batch_size: With it, a step yields a list of this many items; without it, one item.
        rank: Give it with `world_size`, or leave both to be found at first use.
        world_size: How many ranks share the plan.
        remainder: What happens when the items do not fill the last step. `"spread"` gives every
            rank the same number of steps and every sample once, by making the last two steps
            smaller. `"pad"` fills the step with repeats, `"drop"` leaves it out, and `"uneven"`
            gives some ranks a step fewer. With a split it applies to each step by itself.
        split: How each of the plan's batches is shared out among the ranks. See `Split`.
        min_size: The fewest samples that a rank's step or micro-batch may hold, as for batch norm;
            by default the plan's, or 1. Repeats are added only where nothing else will do.
    """

    def __init__(
        self,
        plan: AnyPlan,
        *,
        batch_size: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: str = "spread",
        split: Split | None = None,
        min_size: int | None = None,
    ) -> None:
        timeline = (history := History(plan)).timeline
        if split is not None:
            checks.instance("split", split, Split, "make one with cr.Split() or cr.Split(lengths)")
        options = Options(
            checks.optional_count("batch_size", batch_size, least=1, most=MAX_HELD),
            checks.choice("remainder", remainder, REMAINDERS),
            split,
            checks.optional_count("min_size", min_size, least=1, most=MAX_HELD),
            *Ranks(rank, world_size).given or (),
        )
        options.check(timeline, timeline.last.change.at)
        if remainder == "drop":  # a plan too short for one step should fail now
            options.deal(timeline, 0, 0, options.world_size or 1)
        self._cursor = Cursor(history, options)

    @property
    def plan(self) -> AnyPlan:
        """The plan being dealt."""
        return self._cursor.history.plan

    @property
    def options(self) -> Options:
        """Its other arguments, as a named tuple."""
        return self._cursor.options

    def deal(self, epoch: int | None = None) -> Deal:
        # For reports and adapters: all ranks' steps in a whole epoch, or else in the current pass.
        return self._cursor.rest if epoch is None else self._cursor.deal(epoch)

    @property
    def handover(self) -> Handover:
        # For loaders: the steps that the one which is starting may draw, or else the next ones.
        return self._cursor.handover or self._cursor.upcoming()

    @property
    def rank(self) -> int:
        """This process's rank, as given or detected."""
        return self._cursor.ranks.seat().rank

    @property
    def world_size(self) -> int:
        """The number of ranks, as given or detected."""
        return self._cursor.ranks.seat().world_size

    @property
    def sampler(self) -> Self:
        """Itself. Frameworks look here for `set_epoch` when it is a loader's batch sampler."""
        return self

    @property
    def epoch(self) -> int:
        """The current epoch. It stays the finished one until the next pass begins."""
        return self._cursor.now.epoch

    def __len__(self) -> int:
        """This rank's steps in the whole current epoch."""
        return self.deal(self.epoch).steps_of(self.rank)

    @property
    def remaining(self) -> int:
        """This rank's steps still to come in the current epoch."""
        return self.deal().steps_of(self.rank) - self._cursor.now.steps_counted

    @property
    def padding(self) -> int:
        """How many samples at the end of this rank's epoch are repeats. Not under a split."""
        if self.options.split:
            raise ValueError("under a split, repeats may lie in any step; use repeats or collect")
        last = (deal := self.deal()).hands(range(deal.steps)[-2:])
        return sum(map(sum, self._repeats_in(last)))

    def __iter__(self) -> Iterator[Any]:
        """One pass. It begins at its first `next`; after a break, where the broken one began."""
        return self._cursor.run()

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass one over `epoch`.

        The current epoch keeps a loaded position and a running pass; once finished, it is replayed.
        """
        self._cursor.set_epoch(checks.count("epoch", epoch))

    def epochs(self, stop: int) -> Iterator[int]:
        """Sets and yields each unfinished epoch below `stop`. It goes on from an earlier loop."""
        return self._cursor.epochs(checks.count("stop", stop))

    def step(self, k: int, *, epoch: int | None = None, rank: int | None = None) -> Any:
        """What step `k` of an uninterrupted epoch yields, for any rank. It changes nothing."""
        deal = self.deal(self.epoch if epoch is None else checks.count("epoch", epoch))
        rank = self.rank if rank is None else check_rank(rank, self.world_size)
        if (k := checks.count("k", k)) >= deal.steps_of(rank):
            raise ValueError(
                f"k is {k}, but rank {rank} makes {deal.steps_of(rank)} steps; they count from 0"
            )
        if epoch is None:
            self._require_aligned(deal, "name the epoch, as in step(k, epoch=sampler.epoch)")
        return deal.step(k, rank)

    def seek(self, k: int) -> None:
        """Makes the next pass start at step `k` of the current epoch."""
        deal = self.deal(self.epoch)
        if (k := checks.count("k", k)) > deal.steps:
            raise ValueError(
                f"k is {k}, but the epoch has {deal.steps} steps; for a later epoch, "
                "call set_epoch first and count from its start"
            )
        if k:
            self._require_aligned(deal, "call seek(0) first")
        self._cursor.move(Pass(self.epoch, deal.position_after(k, self.rank) if k else 0))

    def state_dict(self) -> dict[str, Any]:
        """A flat dict, the same on all ranks: the place, and the text of the plan so far."""
        return self._cursor.history.dump(self._cursor.place)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from `state`: a running pass at its next step, or else the next pass.

        It may be any rank's, with any `world_size` and `batch_size`. Its replans take the place of
        any made since. A damaged, newer or other plan's raises `StateError`, and changes nothing.
        """
        self._cursor.load(state)

    def replan(self, plan: AnyPlan) -> None:
        """Goes on with another plan that has the same past, such as one from `then` or `skip`.

        It is like loading the current state into that plan, and may raise `StateError` likewise.
        A running pass carries on from the next step. Call it on every rank.
        """
        self._cursor.replan(plan)

    def passes(self) -> dict[AnyPlan | str, float]:
        """For each source of the plan's mixes, or its name, the items dealt ÷ its `len`.

        Skipped items count as dealt. Of a mix that is shuffled or sliced, they are pro rata. It
        does not look for further mixes within a source or a `concat`.
        """
        plan, (epoch, position) = self._cursor.plan, self._cursor.now.place
        if not plan.facts.sources:
            return {}
        place = (epoch + 1, range(0)) if self._cursor.is_at_end else (epoch, range(position))
        draws = zip(plan.facts.sources, plan.draws(*place).tolist(), strict=True)
        passes = {source: count / (source.length(0) or 1) for source, count in draws}
        names, so_far = plan.facts.names, plan.before((place[0], len(place[1]))).facts.names
        by_key = {names.get(source) or wrap(source): passes[source] for source in passes}
        return by_key | {names[source]: passes[source] for source in so_far}

    def track(self, loader: Iterable[T], *, flat: bool = False) -> Tracked[T]:
        """Wraps a loader, so that the state counts what training received, not what was prefetched.

        The loader, or any other iterable, must draw from this sampler and keep its order. The
        result has `len`, `sampler`, `dataset`, `set_epoch`, `state_dict` and `load_state_dict`.
        With `flat`, it yields each step's micro-batches one by one, as a flat `Loader` does.
        """
        return Tracked(self, loader, flat=flat)

    def total(self, values: ArrayLike | None = None) -> int | float:
        """The sum of `values[index]` over all ranks' samples in the step that a loader last
        delivered from, repeats included. Without `values`, their number. It does not communicate.
        """
        return collecting.total(values, self._delivered().rows.samples)

    def loss_scales(self, values: ArrayLike | None = None) -> list[float]:
        """A factor for the summed loss of each micro-batch, or the one batch, last delivered.

        It is `world_size` ÷ the step's `total(values)` without repeats, and 0 for a batch of only
        repeats. So ranks that average their gradients make the same update, however many they are.
        """
        rows, _, places, _ = hands = self._delivered()
        total = collecting.total(values, rows.samples[places != REPEAT])
        scale = self.world_size / total if total else 0.0
        return [0.0 if all(batch) else scale for batch in self._repeats_in(hands)]

    def repeats(self) -> list[list[bool]]:
        """For each batch that `loss_scales` has a factor for, which samples only fill the rank."""
        return self._repeats_in(self._delivered())

    def collect(
        self, results: Iterable[Iterable[T]], *, epoch: int | None = None
    ) -> tuple[list[int], list[T]]:
        """Joins all ranks' results into the lists `(indices, values)`, without padding.

        They are sorted by index, and the results of a repeated index by their place in the plan.

        Args:
            results: For each rank, one flat list with a result for each sample, as yielded:
                under a split, micro-batch after micro-batch.
            epoch: The epoch that they are from, if the sampler has moved on.
        """
        epoch = self.epoch if epoch is None else checks.count("epoch", epoch)
        deal = self.deal() if epoch == self.epoch else self.deal(epoch)
        require_holdable(deal.plan, epoch)
        return collecting.collect(deal, results)

    def __repr__(self) -> str:
        options = self.options._asdict().items()
        shown = "".join(f", {name}={value!r}" for name, value in options if value is not None)
        return f"{type(self).__name__}({self.plan!r}{shown})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cursor": pickles.saved(self._cursor)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(pickles.restored(attributes))

    def _delivered(self) -> Hands:
        if not (delivered := self._cursor.now.delivered):
            raise RuntimeError(
                "this is of the step that a loader last delivered, and there is none; call it "
                "within a loop over a Loader, or over sampler.track(loader)"
            )
        deal, first, stop = delivered
        return deal.hands(range(first, stop))

    def _repeats_in(self, hands: Hands) -> list[list[bool]]:
        own = np.flatnonzero(hands.turns % self.world_size == self.rank)
        marks = Table(hands.places, hands.rows.offsets, PLAIN).take(own)
        rows = [[place == REPEAT for place in row] for row in marks]
        return rows if self.options.split and self.options.split.nests else [[*chain(*rows)]]

    def _require_aligned(self, whole: Deal, remedy: str) -> None:
        if (start := self._cursor.now.start) and whole.step_at(start) is None:
            raise ValueError(
                f"this job took up epoch {self.epoch} at position {start:,}, between two of its "
                "steps, so those of an uninterrupted epoch are not its own; load the state that "
                f"was saved at the step that you want, or to mean those, {remedy}"
            )
