"""What is left of an epoch, and what one plan makes of that when it takes over from another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from croupier._base import checks, errors, striking
from croupier._base.arrays import Ints
from croupier._base.mixer import Mixture
from croupier._base.plan import Plan
from croupier._base.samples import as_array
from croupier.changes.ledger import Account, Ledger
from croupier.plans.batches import BatchPlan
from croupier.plans.order import OrderPlan

_NEEDS_NAME = "To carry on with a cleaned or grown order, give both one name: cr.mix({'web': new})"
_NEEDS_STEADY = "A name carries on only an order that holds the same samples in every epoch"


def order_under(plan: Plan) -> Plan:
    """The order that a plan batches, or else the plan itself."""
    return (isinstance(plan, BatchPlan) and plan.order) or plan


def draws_of(plan: Plan, epoch: int, dealt: range | Ints) -> Counter[Plan]:
    draws = Counter[Plan]()
    if sources := plan.facts.sources:
        for source, count in zip(sources, plan.draws(epoch, dealt).tolist(), strict=True):
            draws[source] += count
    return draws


class Stock(NamedTuple):
    """An order, of which the positions `left` of `epoch` and all later epochs are undealt."""

    order: Plan
    epoch: int
    left: range | Ints  # a range reaches to the epoch's end
    ledger: Ledger | None = None  # of a mix that has taken over from another
    strangers: Ints | None = None  # samples that the epoch has dealt, and the order does not hold
    surplus: Mapping[Plan, Any] = {}  # true draws less the order's own count

    @property
    def dealt(self) -> range | Ints:
        if isinstance(self.left, range):
            return range(self.left.start)
        return np.delete(np.arange(self.order.length(0), dtype=np.int64), self.left)

    def at(self, epoch: int) -> Stock:
        """At the start of this epoch, or as it is if that is its own."""
        if epoch == self.epoch:
            return self
        return self._replace(epoch=epoch, left=range(self.order.length(epoch)), strangers=None)

    def less(self, taken: range | Ints) -> Stock:
        """Without these entries of `left`. A range starts at 0."""
        if isinstance(taken, range):
            return self._replace(left=self.left[len(taken) :])
        return self._replace(left=np.delete(as_array(self.left), taken))

    def draws(self) -> Counter[Plan]:
        """How many items each source has given to the whole run."""
        if self.ledger:
            accounts = self.ledger.accounts(self.epoch, self.left).items()
            return Counter({source: each.next - len(each.owed) for source, each in accounts})
        draws = draws_of(self.order, self.epoch, self.dealt)
        draws.update(self.surplus)
        return draws

    def join(self, new: Plan, names: Mapping[Plan, str]) -> Stock:
        """The stock of the order `new`, if it can take over here. `names` are those so far."""
        old = self.order
        if new == old:
            return self
        if isinstance(old, Mixture) and isinstance(new, Mixture) and type(old) is type(new):
            return self._join_mixes(old, new, names)
        stock = self._join_others(_plain("the plan", old), _plain("new", new))
        (surplus := self.draws()).subtract(stock.draws())
        return stock._replace(surplus=surplus)

    def _join_mixes(self, old: Mixture, new: Mixture, names: Mapping[Plan, str]) -> Stock:
        _require_distinct("the plan", old.facts.sources)
        _require_distinct("new", new.facts.sources)
        accounts = (self.ledger or Ledger(old, {}, 0, 0)).accounts(self.epoch, self.left)
        if removed := accounts.keys() - new.facts.sources:
            _carry_on(accounts, removed, names, new)
        position = min(old.length(0) - len(self.left), new.length(0))
        ledger = Ledger(new, accounts, self.epoch, position)
        return Stock(new, self.epoch, range(position, new.length(0)), ledger)

    def _join_others(self, old: OrderPlan, new: OrderPlan) -> Stock:
        if len(self.left) == old.size and self.strangers is None:
            return Stock(new, self.epoch, range(new.size))
        checks.holdable("an order that changes in mid-epoch", max(old.size, new.size))
        dealt = old.take_many(self.dealt, self.epoch)
        dealt = dealt if self.strangers is None else np.concatenate([self.strangers, dealt])
        left, strangers = striking.strike(new.items(self.epoch), dealt)
        return Stock(new, self.epoch, left, strangers=strangers)


def _plain(name: str, order: Plan) -> OrderPlan:
    if isinstance(order, Mixture):
        raise ValueError(
            f"{name} draws from a {order.call.name}, which joins only another; make both a "
            f"{order.call.name}, if need be of one source"
        )
    if not isinstance(order, OrderPlan):
        raise ValueError(
            f"{name} is made by {order.call.name}, and batches no order, so it cannot tell what "
            "is left; such a plan can only be skipped in"
        )
    if not order.facts.same_samples:
        raise ValueError(
            f"{name} draws from {checks.brief(order)}, whose samples vary by epoch, so it cannot "
            "tell what is left; keep that order and change only its batching, or make it a source "
            "of a mix, and put cycle last"
        )
    return order


def _require_distinct(name: str, sources: Sequence[Plan]) -> None:
    if len(set(sources)) < len(sources):
        twice = Counter(sources).most_common(1)[0][0]
        raise ValueError(
            f"{name} lists the source {checks.brief(twice)} twice, so it has no one place to carry "
            "on from; list it once, with the sum of its weights"
        )


def _carry_on(
    accounts: dict[Plan, Account], removed: set[Plan], names: Mapping[Plan, str], new: Plan
) -> None:
    """A source that takes over a removed one's name gets its account. No other new one may begin a
    removed one's samples again."""
    bearers: dict[str | None, Any] = {name: source for source, name in names.items()}
    formers = {each: bearers.get(new.facts.names.get(each)) for each in new.facts.sources}
    changed = [each for each in formers if each not in accounts or formers[each] in removed]
    for source, shared in zip(changed, _sharing(changed, [*removed]), strict=False):
        name, former = new.facts.names.get(source), formers[source]
        if former in shared and _is_steady(former) and _is_steady(source):
            accounts[source] = accounts[former].carried(former, source)
            shared = {each for each in shared if names.get(each) != name}
        elif source in accounts:
            continue
        if shared:
            errors.refuse(
                f"the new source {name or checks.brief(source)!r} shares samples with one that has "
                "been removed, and would begin them again; to mean that, keep the old one at "
                f"weight 0. {_NEEDS_STEADY if former in shared else _NEEDS_NAME}"
            )


def _is_steady(source: Plan) -> TypeGuard[OrderPlan]:
    return isinstance(source, OrderPlan) and source.facts.same_samples


def _sharing(sources: list[Plan], others: list[Plan]) -> Iterator[set[Plan]]:
    """For each source, those of the others that share a sample with it."""
    starts, stops, owners = _runs(others)
    for own_starts, own_stops, _ in (_runs([source]) for source in sources):
        by_start = np.argsort(own_starts)
        reach = np.maximum.accumulate(np.append(0, own_stops[by_start]))
        meets = reach[np.searchsorted(own_starts[by_start], stops)] > starts
        yield {others[each] for each in np.unique(owners[meets]).tolist()}


def _runs(sources: list[Plan]) -> Ints:
    """Their samples in runs, as three rows: the starts, the stops and each run's source."""
    ranges, runs = [], []
    for number, source in enumerate(sources):
        listed = 0
        for piece in source.samples():
            if not isinstance(piece, range):
                listed += len(piece)
                most = max(listed, source.length(0) * source.facts.same_samples)
                checks.holdable("a source that is added or removed", most)
                runs.append(np.stack([piece, piece + 1, np.full_like(piece, number)]))
            elif piece:
                ranges.append((piece.start, piece.stop, number))
    return np.concatenate([np.array(ranges, np.int64).reshape(-1, 3).T, *runs], axis=1)
