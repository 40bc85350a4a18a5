"""How a mix carries on where another left its sources."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from croupier._base import checks, striking
from croupier._base.arrays import Ints
from croupier._base.mixer import Mixture
from croupier._base.plan import Plan
from croupier._base.samples import as_array
from croupier._base.stream import Stream
from croupier.plans.order import OrderPlan

_NONE = np.empty(0, np.int64)


class Account(NamedTuple):
    """A source's undealt draws: some that batching has passed over, and all from `next` on."""

    owed: Ints = _NONE
    next: int = 0
    strangers: Mapping[int, Ints] = {}  # samples dealt in a pass by an order that it has replaced

    def draws(self, turns: Ints) -> Ints:
        """The draws that it gives on these turns, counted from now."""
        later = turns + (self.next - len(self.owed))
        if not len(self.owed):
            return later
        return np.where(turns < len(self.owed), self.owed.take(turns, mode="clip"), later)

    def after(self, turns: int, undealt: Ints = _NONE) -> Account:
        """After that many turns, of which these draws have not been dealt."""
        owed = self.owed[turns:] if turns < len(self.owed) else _NONE
        owed = np.concatenate([undealt, owed]) if len(undealt) else owed
        return Account(owed, self.next + max(turns - len(self.owed), 0), self.strangers)

    def carried(self, old: OrderPlan, new: OrderPlan) -> Account:
        """For `new` in place of `old`: of each pass that has begun, it owes what was not dealt."""
        checks.holdable("a source that is replaced", max(old.size, new.size))
        passes, owed, strangers = -(-self.next // old.size), [_NONE], {}
        for number in range(int(self.owed.min(initial=self.next)) // old.size, passes):
            draws = as_array(range(self.next)[number * old.size : (number + 1) * old.size])
            dealt = old.stream(np.setdiff1d(draws, self.owed, assume_unique=True))
            dealt = np.concatenate([self.strangers.get(number, _NONE), dealt])
            left, strangers[number] = striking.strike(new.items(number), dealt)
            owed.append(number * new.size + left)
        return Account(np.concatenate(owed), passes * new.size, strangers)


class Ledger:
    """Stands in for a mix's mixer from some place on. The mixer still gives each position its
    source, and that source's account gives the draw."""

    def __init__(
        self, mix: Mixture, accounts: Mapping[Plan, Account], epoch: int, position: int
    ) -> None:
        self._mix, self._accounts = mix, accounts  # also of sources that the mix has not
        self._own = [accounts.get(source, Account()) for source in mix.facts.sources]
        self._turns_before = mix.mixer.draws(epoch, range(position))
        self.draws = mix.mixer.draws

    def by_source(self, positions: Ints, epoch: int) -> Iterator[tuple[Ints, int, Ints]]:
        for slots, source, turns in self._mix.mixer.by_source(positions, epoch):
            yield slots, source, self._own[source].draws(turns - self._turns_before[source])

    def find(self, stream: Stream, sample: int, source: int, turns: range) -> Iterator[int]:
        (owed, later, _), first = self._own[source], int(self._turns_before[source])
        if len(due := owed[turns.start - first : turns.stop - first]):
            found = [*stream.find(sample, range(due.min(), due.max() + 1))]
            yield from (turns.start + np.flatnonzero(np.isin(due, found))).tolist()
        yield from stream.find(sample, turns[len(due) :], later - len(owed) - first)

    def carried(self) -> Mixture:
        """The mix, drawing from this ledger."""
        return self._mix.routed_by(self)

    def accounts(self, epoch: int, left: range | Ints) -> dict[Plan, Account]:
        """Where every source stands when these positions are all that is left of the epoch."""
        if isinstance(left, range):
            reached, undealt = left.start, {}
        else:
            reached = self._mix.length(0)
            undealt = {source: np.sort(draws) for _, source, draws in self.by_source(left, epoch)}
        turns = (self.draws(epoch, range(reached)) - self._turns_before).tolist()
        now = (each.after(turns[at], undealt.get(at, _NONE)) for at, each in enumerate(self._own))
        return {**self._accounts, **dict(zip(self._mix.facts.sources, now, strict=True))}
