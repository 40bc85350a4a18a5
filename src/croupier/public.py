"""Plans as users hold them: three classes, and the methods that make one from another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self, TypeAlias, TypeVar

from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Ints
from croupier._base.call import Call, Value, operation, rebuild
from croupier._base.checks import MAX_HELD
from croupier._base.claims import Claim
from croupier._base.plan import Plan
from croupier._base.seeds import Seed, check_seed
from croupier.changes import legs
from croupier.changes.stage import START, Place
from croupier.changes.timeline import Timeline
from croupier.plans.batches import BatchCycle, BatchPlan, BySize, Interleaved, whole
from croupier.plans.cached import SortedBy
from croupier.plans.epochs import AtEpoch, Cycle
from croupier.plans.order import OrderPlan
from croupier.plans.picking import InterleavedOrder, Picked, RepeatEach, Slice
from croupier.plans.shuffling import BlockShuffled, Shuffled, check_blocks
from croupier.text import state

At: TypeAlias = int | tuple[int, int] | Mapping[str, Any]
P = TypeVar("P", bound="AnyPlan")


class Change(NamedTuple):
    """From `at`, a pair `(epoch, position)`, `new` takes over, or `skip` items are left out."""

    at: tuple[int, int]
    new: AnyPlan | None
    skip: int | None


class AnyPlan(Value):
    """What each epoch holds, for the whole job. `len` is the number of items in epoch 0."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._call = plan, plan.call

    def length(self, epoch: int) -> int:
        """The number of items in that epoch."""
        return self._plan.length(checks.count("epoch", epoch))

    def take(self, positions: ArrayLike, *, epoch: int = 0) -> Any:
        """The items at these positions: an `int64` array of indices, or a list of batches.

        Examples:
            >>> cr.indices(5, start=10).take([4, 0])
            array([14, 10])
        """
        epoch = checks.count("epoch", epoch)
        places, size = arrays.counts("positions", positions).astype("int64"), self.length(epoch)
        arrays.refuse("positions", places, places >= size, f"below the epoch's length, {size}")
        table = self._plan.table(places, epoch)
        return list(table) if self._plan.facts.is_batched else table.samples

    def tolist(self, epoch: int = 0) -> list[Any]:
        """All the items of an epoch: indices, or lists of them."""
        table = whole(self._plan, checks.count("epoch", epoch))
        return list(table) if self._plan.facts.is_batched else table.samples.tolist()

    @operation
    def then(self, new: AnyPlan, *, at: At) -> Changed:
        """This plan up to `at`, and `new` from there on, carrying on where the data stood.

        States from up to `at` load into the result, so a running job can take it over.

        Examples:
            >>> cr.indices(10).batch(2).then(cr.indices(10).batch(4), at=2).tolist()
            [[0, 1], [2, 3], [4, 5, 6, 7], [8, 9]]

        Args:
            new: Another batching of the same order; or another mix, if this is one; or another
                order, if each holds the same samples in every epoch. Both end in the same `cycle`,
                or neither does.
            at: A position in epoch 0, a pair `(epoch, position)`, or a sampler's state. It counts
                the items as changed so far. Changes that lie after it keep their own `at`.
        """
        checks.instance("new", new, AnyPlan, "make it as you made the plan")
        if isinstance(new, Changed):
            raise ValueError("new has changes of its own; add them to the plan one by one")
        return self._changed(at, new=new._plan)

    @operation
    def skip(self, count: int, *, at: At) -> Changed:
        """Leaves out `count` items from `at` on, which count as dealt. `at` is as in `then`.

        The epoch gets shorter, and must hold them; but under `cycle`, later items move up.

        Examples:
            >>> cr.indices(6).skip(2, at=1).tolist()
            [0, 3, 4, 5]
        """
        return self._changed(at, skip=checks.count("count", count))

    @property
    def changes(self) -> list[Change]:
        """Its changes by place, each with `at`, and either `new` or `skip`."""
        return [
            Change((*at,), wrap(new), None) if new else Change((*at,), None, skip)
            for at, new, skip in timeline_of(self).changes
        ]

    def without(self, change: Change) -> AnyPlan:
        """The plan less one of its `changes`. Later ones keep their `at`.

        Examples:
            >>> plan = cr.indices(6).skip(1, at=1).skip(1, at=3)
            >>> plan.without(plan.changes[0]).tolist()
            [0, 1, 2, 4, 5]
        """
        checks.instance("change", change, Change, "give one of the plan's .changes")
        new = None if change.new is None else change.new._plan
        return wrap(
            timeline_of(self).without(legs.Change(Place(*change.at), new, change.skip or 0))
        )

    def _changed(self, at: Any, **change: Any) -> Changed:
        timeline = timeline_of(self)
        place = state.place_in(timeline, at) if isinstance(at, Mapping) else _place(at)
        return Changed(timeline.added(legs.Change(place, **change)))

    def _with_files(self, files: list[dict[str, Any]]) -> Self:
        """For `replay`."""
        return with_claims(self, [Claim.of(each) for each in files])

    def __len__(self) -> int:
        return self._plan.length(0)

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "a plan is not iterable, since it knows no rank or epoch; "
            "iterate over cr.Sampler(plan), and hand that to the loader"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild, (self._call.steps(),)


class Order(AnyPlan):
    """A lazy sequence of sample indices for each epoch, with the same length in all of them.

    Make one with a function such as `indices` or `mix`, and deal it with a `Sampler`.
    """

    _plan: OrderPlan

    def to_numpy(self, epoch: int = 0) -> Ints:
        """A whole epoch, as an `int64` array."""
        checks.holdable("the order", len(self))
        return self._plan.items(checks.count("epoch", epoch))

    @operation
    def shuffle(
        self, seed: Seed = 0, *, blocks: int | ArrayLike | None = None, window: int = 8
    ) -> Order:
        """A uniform permutation, new in each epoch.

        Args:
            seed: An int or a tuple of ints, the same on all ranks. This order's fingerprint is
                hashed in with it, so one seed can serve every part of a plan.
            blocks: For slow storage: one block size, or the size of each shard. The blocks are
                shuffled, and then the samples within each run of `window` blocks.
            window: How many blocks are read at a time.
        """
        seed, window = check_seed(seed), checks.count("window", window, least=1)
        blocks = None if blocks is None else check_blocks(blocks, len(self))
        call = Call(Order.shuffle, self._call, seed=seed, blocks=blocks, window=window)
        if blocks is None and "window" in call.options:
            raise ValueError(f"window={window} counts blocks, but blocks is None; give both")
        return Order((Shuffled if blocks is None else BlockShuffled)(call, self._plan))

    @operation
    def sort_by(self, keys: ArrayLike, *, reverse: bool = False) -> Order:
        """Sorted by `keys[index]`. Equal keys keep their order. It holds one epoch in memory.

        Examples:
            >>> cr.indices(4).sort_by([9, 1, 9, 5], reverse=True).to_numpy()
            array([0, 2, 3, 1])
        """
        reverse, ranks = checks.flag("reverse", reverse), arrays.labels("keys", keys)[1]
        call = Call(Order.sort_by, self._call, ranks, reverse=reverse)
        return Order(SortedBy(call, self._plan, ranks, reverse))

    @operation
    def repeat_each(self, times: int) -> Order:
        """Each item `times` times in a row.

        Examples:
            >>> cr.indices(3).repeat_each(2).to_numpy()
            array([0, 0, 1, 1, 2, 2])
        """
        times = checks.count("times", times, least=1)
        checks.count("the length times `times`", len(self) * times)
        return Order(RepeatEach(Call(Order.repeat_each, self._call, times), self._plan, times))

    @operation
    def interleave(self, runs: int) -> Order:
        """Cut into `runs` runs that take turns. On that many ranks, each gets one unbroken run.

        Examples:
            >>> cr.indices(7).interleave(3).to_numpy()
            array([0, 3, 5, 1, 4, 6, 2])
        """
        runs = checks.count("runs", runs, least=1)
        call = Call(Order.interleave, self._call, runs)
        return Order(InterleavedOrder(call, self._plan, runs))

    @operation
    def cycle(self, size: int) -> Order:
        """Epochs of `size` items, cut from this order's epochs laid end to end.

        Examples:
            >>> cr.indices(3).cycle(4).to_numpy(epoch=1)
            array([1, 2, 0, 1])
        """
        size = checks.count("size", size)
        return Order(Cycle(Call(Order.cycle, self._call, size), self._plan, size))

    @operation
    def at_epoch(self, epoch: int) -> Order:
        """That epoch's order, in every epoch."""
        epoch = checks.count("epoch", epoch)
        return Order(AtEpoch(Call(Order.at_epoch, self._call, epoch), self._plan, epoch))

    @operation
    def batch(self, size: int, *, drop_last: bool = False) -> Batches:
        """Lazy batches of `size` consecutive items. Under a `Split`, each is a step of the job.

        Examples:
            >>> cr.indices(5).batch(2).tolist()
            [[0, 1], [2, 3], [4]]

        Args:
            size: The size of all but an epoch's last batch.
            drop_last: Leaves out the last batch if it is smaller.
        """
        size = checks.count("size", size, least=1, most=MAX_HELD)
        drop_last = checks.flag("drop_last", drop_last)
        call = Call(Order.batch, self._call, size, drop_last=drop_last)
        return Batches(BySize(call, self._plan, size, drop_last))

    @operation
    def __getitem__(self, positions: Order | slice) -> Order:
        """The items at the positions that another order gives, or a lazy slice.

        Examples:
            >>> cr.indices(10)[2:9:3].to_numpy()
            array([2, 5, 8])
        """
        if isinstance(positions, slice):
            ends = slice(*(_end(positions, name) for name in ("start", "stop", "step")))
            return Order(Slice(Call(Order.__getitem__, self._call, ends), self._plan, ends))
        remedy = "order.take(positions) gives items, and order[cr.subset(positions)] an order"
        checks.instance("an order's subscript, unless it is a slice,", positions, Order, remedy)
        call = Call(Order.__getitem__, self._call, positions._call)
        return Order(Picked(call, self._plan, positions._plan))


class Batches(AnyPlan):
    """A sequence of batches for each epoch. `len` is the number in epoch 0.

    Make one with a function such as `batch_by_length` or `pack`, and deal it with a `Sampler`.
    """

    _plan: BatchPlan

    @operation
    def cycle(self, size: int) -> Batches:
        """Epochs of `size` batches, cut from this plan's epochs laid end to end.

        Where the number of batches varies by epoch, it has to plan the earlier ones to count them.
        """
        size = checks.count("size", size)
        return Batches(BatchCycle(Call(Batches.cycle, self._call, size), self._plan, size))

    @operation
    def interleave(self, runs: int) -> Batches:
        """Cut into `runs` runs that take turns. On that many ranks, each gets one unbroken run.

        Examples:
            >>> cr.indices(8).batch(2).interleave(2).tolist()
            [[0, 1], [4, 5], [2, 3], [6, 7]]
        """
        runs = checks.count("runs", runs, least=1)
        call = Call(Batches.interleave, self._call, runs)
        return Batches(Interleaved(call, self._plan, runs))

    @property
    def skipped(self) -> list[int]:
        """The samples that `oversize="skip"` leaves out, sorted."""
        return self._plan.skipped


class Changed(AnyPlan):
    """A plan with changes. Read, deal, report, save or change it like any other.

    It is no input to other plans, so shuffle, batch and cycle before you change.
    """

    _plan: Timeline

    def to_numpy(self, epoch: int = 0) -> Ints:
        """A whole epoch of a changed order, as an `int64` array."""
        if self._plan.facts.is_batched:
            raise TypeError("this plan's items are batches, which make no one array; use tolist")
        return whole(self._plan, checks.count("epoch", epoch)).samples

    @property
    def skipped(self) -> list[int]:
        """The samples that `oversize="skip"` leaves out in any stage, sorted."""
        batched = (each for each in self._plan.in_force_from(START) if isinstance(each, BatchPlan))
        return sorted({sample for plan in batched for sample in plan.skipped})

    if not TYPE_CHECKING:  # or mypy would let any attribute pass

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(f"a changed plan has no {name!r}; {checks.CHANGE_LAST}")


def with_claims(plan: P, claims: Sequence[Claim]) -> P:
    """Tells a plan that has just been made which data it is for."""
    inside = plan._plan
    inside.facts = inside.facts._replace(claims=claims)
    inside.call.notes = inside.call.notes | {"files": [claim._asdict() for claim in claims]}
    return plan


def wrap(plan: Plan) -> AnyPlan:
    if isinstance(plan, Timeline):
        return Changed(plan) if plan.is_changed else wrap(plan.base)
    return Order(plan) if isinstance(plan, OrderPlan) else Batches(plan)


# Each of these checks an argument, and returns the `Plan` in it.


def plan_of(name: str, plan: AnyPlan) -> Plan:
    checks.instance(name, plan, AnyPlan, "make one, such as cr.indices(dataset).shuffle(seed=0)")
    return plan._plan


def timeline_of(plan: AnyPlan) -> Timeline:
    return Timeline.of(plan_of("plan", plan))


def order_of(name: str, order: Order) -> OrderPlan:
    checks.instance(name, order, Order, "make one with cr.indices(size) or cr.subset(indices)")
    return order._plan


def batches_of(name: str, batches: Batches) -> BatchPlan:
    remedy = "batch the order first, as order.batch(size) or cr.batch_by_length does"
    checks.instance(name, batches, Batches, remedy)
    return batches._plan


def _end(ends: slice, name: str) -> int | None:
    value = getattr(ends, name)
    return None if value is None else checks.integer(f"a slice's {name}", value)


def _place(at: Any) -> Place:
    if not checks.is_many(at):
        return Place(0, checks.count("at", at))
    if len(at) != 2:
        raise ValueError(f"at must be a position, (epoch, position) or a state: {checks.show(at)}")
    epoch, position = at
    return Place(checks.count("at's epoch", epoch), checks.count("at's position", position))
