"""What is left of an epoch, and what one plan makes of that when it takes over from another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from croupier._base import checks, errors, striking
from croupier._base.arrays import Ints
from croupier._base.mixer import Mixture
from croupier._base.plan import Plan
from croupier._base.samples import as_array
from croupier.changes.ledger import Ledger
from croupier.plans.batches import BatchPlan
from croupier.plans.order import OrderPlan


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

    @property
    def carried(self) -> Plan:
        """What to read in place of `order`."""
        return self.ledger.carried() if self.ledger else self.order

    def draws(self) -> Counter[Plan]:
        """How many items each source has given to the whole run."""
        draws = draws_of(self.order, self.epoch, self.dealt)
        draws.update(self.surplus)
        return draws

    def join(self, new: Plan, names: Mapping[Plan, str]) -> Stock:
        """The stock of the order `new`, if it can take over here. `names` are those so far."""
        old = self.order
        if new == old:
            return self
        draws = self.draws()
        if isinstance(old, Mixture) and isinstance(new, Mixture) and type(old) is type(new):
            stock = self._join_mixes(old, new, names, draws)
        else:
            stock = self._join_others(_plain("the plan", old), _plain("new", new))
        draws.subtract(stock.draws())
        return stock._replace(surplus=draws)

    def _join_mixes(
        self, old: Mixture, new: Mixture, names: Mapping[Plan, str], draws: Counter[Plan]
    ) -> Stock:
        """A source that carries on another's name gets its `draws` too, as a share of a pass."""
        _require_distinct("the plan", old.facts.sources)
        _require_distinct("new", new.facts.sources)
        ledger = self.ledger or Ledger(old, {}, 0, 0)
        accounts, kept = ledger.accounts(self.epoch, self.left), set(new.facts.sources)
        removed = [each for each in accounts if each not in kept]
        bearers: dict[str | None, Any] = {name: source for source, name in names.items()}
        for source in new.facts.sources if removed else ():
            name, others = new.facts.names.get(source), removed
            if (former := bearers.get(name)) in removed and _can_carry_on(former, source):
                others = [each for each in removed if names.get(each) != name]
                account = accounts[source] = accounts[former].carried(former, source)
                draws[source] = account.next - len(account.owed)
            elif source in accounts:
                continue
            if _share_samples(source, others):
                errors.refuse(
                    f"the new source {name or checks.brief(source)!r} shares samples with one that "
                    "has been removed, and would begin them again; to carry on with a cleaned or "
                    "grown order, give both one name, as in cr.mix({'web': order}), and to begin "
                    "again, keep the old one at weight 0"
                )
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


def _can_carry_on(former: Plan, source: Plan) -> bool:
    are_steady = all(
        isinstance(each, OrderPlan) and each.facts.same_samples for each in (former, source)
    )
    return are_steady and _share_samples(source, [former])


def _share_samples(source: Plan, others: Sequence[Plan]) -> bool:
    if not others:
        return False
    (starts, stops), (own_starts, own_stops) = _runs(others), _runs([source])
    by_start = np.argsort(starts)
    reach = np.maximum.accumulate(np.append(0, stops[by_start]))
    return bool((reach[np.searchsorted(starts[by_start], own_stops)] > own_starts).any())


def _runs(sources: Sequence[Plan]) -> tuple[Ints, Ints]:
    """The sources' samples, as the starts and stops of runs."""
    runs = [np.empty((2, 0), np.int64)]
    for source in sources:
        listed = 0
        for piece in source.samples():
            if not isinstance(piece, range):
                listed += len(piece)
                most = max(listed, source.length(0) * source.facts.same_samples)
                checks.holdable("a source that is added or removed", most)
                runs.append(np.stack([piece, piece + 1]))
            elif piece:
                runs.append(np.array([[piece.start], [piece.stop]], np.int64))
    starts, stops = np.concatenate(runs, axis=1)
    return starts, stops
