"""The contract of every plan."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from croupier._base import graph
from croupier._base.arrays import Ints, Numbers
from croupier._base.call import Call, rebuild
from croupier._base.table import Part, Table

if TYPE_CHECKING:
    from croupier.changes.changed import Changed

T = TypeVar("T")
At: TypeAlias = int | tuple[int, int] | Mapping[str, Any]
Samples: TypeAlias = Iterator["range | Ints"]  # a set of indices, in pieces that may overlap


class Limit(NamedTuple):
    """The lengths that a plan batches by, and its budget or capacity if it has just one."""

    lengths: Numbers | None = None
    most: float | None = None


class Plan(ABC):
    """What each epoch holds, for the whole job."""

    # The contract, which tests/test_laws.py checks for every plan. `Order` and `Batches` supply
    # most of it. A flag is a promise, and may be false where it is not known.

    _call: Call  # the public call that made it, whose `inputs` are its parts
    _inner: Plan | None = None  # the one plan that it takes its items from
    _is_batched: bool  # its items are lists of indices
    _read_ahead: int  # how many items to ask for at once
    _same_length = False  # every epoch has as many items
    _same_samples = False  # every epoch holds the same samples
    _same_every_epoch = False  # and in the same places
    _drops_last = False  # it leaves out samples of `_inner` that fill no batch
    _reorders = False  # each epoch holds that epoch's items of `_inner`
    _cycles = False  # its epochs are cut from those of `_inner`, laid end to end

    @abstractmethod
    def _length(self, epoch: int) -> int: ...

    @abstractmethod
    def _table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        """The items at these valid positions, as one row each; of batches, only that part."""

    @abstractmethod
    def _possible_samples(self) -> Samples:
        """Those of all epochs; or of the first few, where no more can be known or listed."""

    def _limit(self) -> Limit:
        """What its batches are held to."""
        return Limit() if self._inner is None else self._inner._limit()

    def _min_size(self) -> int:
        """The fewest samples that it was asked to put in a batch."""
        return 1 if self._inner is None else self._inner._min_size()

    def _sources(self) -> Sequence[Plan]:
        """The sources of the mix that it is, or that it is made from."""
        return () if self._inner is None else self._inner._sources()

    def _draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        """How many items each source gives to all earlier epochs and to these positions of this
        one. A range starts at 0. Unless a plan knows better, they are pro rata."""
        assert self._inner is not None
        whole = self._inner._length(epoch)
        before, after = (self._inner._draws(epoch, range(stop)) for stop in (0, whole))
        draws: Numbers = before * float(self._length(epoch)) + (after - before) * float(len(dealt))
        return draws / (whole or 1)

    # Only a changed plan has other answers to these four.

    def _as_of(self, epoch: int, position: int) -> Plan:
        """The plan without the changes that lie at or after this place."""
        return self

    def _in_force_from(self, epoch: int, position: int) -> list[Plan]:
        """The plans that give the items from this place on."""
        return [self]

    def _changes(self) -> Iterator[tuple[str, Plan]]:
        """Each change's name and the plan before it, from the last."""
        return iter(())

    def _repeats_from(self, epoch: int) -> int:
        """The first position that may be repeated to fill the epoch's last step."""
        return 0

    # What follows from the contract.

    def then(self, new: Plan, *, at: At) -> Changed:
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
                the items as changed so far, and must not lie before an earlier change.
        """
        from croupier.changes.changed import then

        return then(self, new, at)

    def skip(self, count: int, *, at: At) -> Changed:
        """Leaves out `count` items from `at` on, which count as dealt. `at` is as in `then`.

        The epoch gets shorter, and must hold them; but under `cycle`, later items move up.

        Examples:
            >>> cr.indices(6).skip(2, at=1).tolist()
            [0, 3, 4, 5]
        """
        from croupier.changes.changed import skip

        return skip(self, count, at)

    def __len__(self) -> int:
        return self._length(0)

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "a plan is not iterable, since it knows no rank or epoch; "
            "iterate over cr.Sampler(plan), and hand that to the loader"
        )

    def __repr__(self) -> str:
        return repr(self._call)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and self._call.fingerprint == other._call.fingerprint

    def __hash__(self) -> int:
        return hash(self._call.fingerprint)

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild, (self._call.steps(),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def parts_of(plan: Plan) -> Iterator[Plan]:
    """The plan and all that it is made of, at any depth."""
    return graph.bottom_up(plan, lambda part: part._call.inputs)


def common_limit(plans: Iterable[Plan]) -> Limit:
    """As much of a limit as they all have alike."""
    limits = [plan._limit() for plan in plans]
    lengths, most = limits[0] if limits else Limit()
    if lengths is None or not all(
        each.lengths is not None and np.array_equal(each.lengths, lengths) for each in limits
    ):
        return Limit()
    return Limit(lengths, most if all(each.most == most for each in limits) else None)


def drawn(plan: Plan, name: str, size: int) -> NDArray[np.bool_]:
    """Which entries of the argument `name` the plan can look up. It must have all of them."""
    marks = np.zeros(size, bool)
    for piece in plan._possible_samples():
        require_entries(name, size, piece)
        marks[slice(piece.start, piece.stop) if isinstance(piece, range) else piece] = True
    return marks


def require_entries(name: str, size: int, samples: range | Ints) -> None:
    if (first := first_beyond(size, samples)) is not None:
        stream = "; a token stream's indices hold their epoch, and can look up nothing"
        raise ValueError(
            f"{name} has {size:,} entries, but index {first} is drawn; {name} is looked up by "
            f"index, so it must cover the whole dataset{stream * (first >= 2**40)}"
        )


def first_beyond(size: int, values: range | Ints) -> int | None:
    if isinstance(values, range):
        return max(values.start, size) if values and values.stop > size else None
    return int(values[values >= size][0]) if values.max(initial=-1) >= size else None


class LastEpoch(Generic[T]):
    """Remembers what was made for the last epoch asked for. Threads may share it."""

    _entry: tuple[int, T] | None = None

    def clear(self) -> None:
        self._entry = None

    def get(self, epoch: int, make: Callable[[int], T]) -> T:
        entry = self._entry
        if entry is None or entry[0] != epoch:
            entry = self._entry = None  # frees the old epoch before the new one is made
            entry = self._entry = epoch, make(epoch)
        return entry[1]
