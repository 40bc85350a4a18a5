"""The contract of every plan. tests/test_laws.py checks it for all of them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from croupier._base.arrays import Ints, Numbers
from croupier._base.call import Call
from croupier._base.facts import Facts
from croupier._base.samples import Samples
from croupier._base.table import Part, Table, search


class Plan:  # no ABC, whose `isinstance` is slow
    """What each epoch holds, for the whole job. Users hold it in an `Order` or `Batches`."""

    def __init__(
        self, call: Call, inner: Plan | None = None, parts: Sequence[Plan] = (), **facts: Any
    ) -> None:
        """`call` is the public call that made it. It takes its items from `inner`, or else from
        `parts`, and inherits those of their `Facts` that it does not give itself."""
        self.call, self.inner = call, inner
        inherited = inner.facts if inner else None, [part.facts for part in parts]
        self.facts: Facts = Facts.of(*inherited, **facts)

    @abstractmethod
    def length(self, epoch: int) -> int:
        """How many items the epoch has."""

    @abstractmethod
    def table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        """The items at these valid positions, as one row each; of batches, only that part."""

    def samples(self) -> Samples:
        """Those of all epochs; or of the first few, where no more can be known or listed."""
        assert self.inner
        return self.inner.samples()

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        """Those of the positions whose items hold the sample. A lazy plan need not read them."""
        return search(lambda at: self.table(at, epoch), sample, positions)

    def draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        """How many items each of `facts.sources` gives to all earlier epochs and to these positions
        of this one. A range starts at 0. Unless a plan knows better, they are pro rata."""
        assert self.inner
        whole = self.inner.length(epoch)
        before, after = (self.inner.draws(epoch, range(stop)) for stop in (0, whole))
        draws: Numbers = before * float(self.length(epoch)) + (after - before) * float(len(dealt))
        return draws / (whole or 1)

    def __repr__(self) -> str:
        return repr(self.call)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and self.call.fingerprint == other.call.fingerprint

    def __hash__(self) -> int:
        return hash(self.call.fingerprint)
