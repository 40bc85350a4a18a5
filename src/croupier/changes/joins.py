"""What is left of an epoch, and what one plan makes of that when it takes over from another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from croupier._base import checks, striking
from croupier._base.arrays import Ints
from croupier._base.plan import Plan
from croupier.batches.batches import Batches
from croupier.changes.ledger import AnyMix, Ledger
from croupier.orders.order import Order, as_array


def order_under(plan: Plan) -> Plan:
    """The order that a plan batches, or else the plan itself."""
    order = plan._order if isinstance(plan, Batches) else None
    return plan if order is None else order


@dataclass(frozen=True)
class Stock:
    """An order, of which the positions `left` of `epoch` and all later epochs are undealt."""

    order: Plan
    epoch: int
    left: range | Ints  # a range reaches to the epoch's end
    ledger: Ledger | None = None  # of a mix that has taken over from another
    strangers: Ints | None = None  # samples that the epoch has dealt, and the order does not hold
    surplus: dict[Plan, Any] = field(default_factory=dict)  # true draws less the order's own count

    @property
    def dealt(self) -> range | Ints:
        if isinstance(self.left, range):
            return range(self.left.start)
        return np.delete(np.arange(len(self.order)), self.left)

    def at(self, epoch: int) -> Stock:
        """At the start of this epoch, or as it is if that is its own."""
        if epoch == self.epoch:
            return self
        return replace(self, epoch=epoch, left=range(self.order._length(epoch)), strangers=None)

    def less(self, taken: range | Ints) -> Stock:
        """Without these entries of `left`. A range starts at 0."""
        if isinstance(taken, range):
            return replace(self, left=self.left[len(taken) :])
        return replace(self, left=np.delete(as_array(self.left), taken))

    def draws(self) -> Counter[Plan]:
        """How many items each source has given to the whole run."""
        draws = Counter(self.surplus)
        if sources := self.order._sources():
            counts = self.order._draws(self.epoch, self.dealt).tolist()
            for source, count in zip(sources, counts, strict=True):
                draws[source] += count
        return draws

    def join(self, new: Plan) -> Stock:
        """The stock of the order `new`, if it can take over here."""
        old = self.order
        if new == old:
            return self
        if isinstance(old, AnyMix) and isinstance(new, AnyMix) and type(old) is type(new):
            stock = self._join_mixes(old, new)
        else:
            stock = self._join_others(_plain("the plan", old), _plain("new", new))
        surplus = self.draws()
        surplus.subtract(stock.draws())
        return replace(stock, surplus=surplus)

    def _join_mixes(self, old: AnyMix, new: AnyMix) -> Stock:
        _require_distinct("the plan", old._sources())
        _require_distinct("new", new._sources())
        accounts = (self.ledger or Ledger(old, {}, 0, 0)).accounts(self.epoch, self.left)
        if added := [source for source in new._sources() if source not in accounts]:
            kept = set(new._sources())
            _require_apart(added, [source for source in old._sources() if source not in kept])
        position = min(len(old) - len(self.left), len(new))
        ledger = Ledger(new, accounts, self.epoch, position)
        return Stock(ledger.carried(), self.epoch, range(position, len(new)), ledger)

    def _join_others(self, old: Order, new: Order) -> Stock:
        if len(self.left) == len(old) and self.strangers is None:
            return Stock(new, self.epoch, range(len(new)))
        checks.holdable("an order that changes in mid-epoch", max(len(old), len(new)))
        dealt = old._take_many(self.dealt, self.epoch)
        dealt = dealt if self.strangers is None else np.concatenate([self.strangers, dealt])
        items = new.to_numpy(self.epoch)
        is_dealt = striking.earliest(items, dealt)
        strangers = dealt[~striking.earliest(dealt, items[is_dealt])]
        return Stock(new, self.epoch, np.flatnonzero(~is_dealt), strangers=strangers)


def _plain(name: str, order: Plan) -> Order:
    if isinstance(order, AnyMix):
        raise ValueError(
            f"{name} draws from a {order._call.name}, which joins only another; make both a "
            f"{order._call.name}, if need be of one source"
        )
    if not isinstance(order, Order):
        raise ValueError(
            f"{name} is made by {order._call.name}, and batches no order, so it cannot tell what "
            "is left; such a plan can only be skipped in"
        )
    if not order._same_samples:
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


def _require_apart(added: Sequence[Plan], removed: Sequence[Plan]) -> None:
    if not removed:
        return
    starts, stops = _runs(removed)
    by_start = np.argsort(starts)
    starts, reach = starts[by_start], np.maximum.accumulate(np.append(0, stops[by_start]))
    for source in added:
        own_starts, own_stops = _runs([source])
        if (reach[np.searchsorted(starts, own_stops)] > own_starts).any():
            raise ValueError(
                f"the new source {checks.brief(source)} shares samples with one that the change "
                "removes, and would begin them again; to mean that, keep the old one at weight 0"
            )


def _runs(sources: Sequence[Plan]) -> tuple[Ints, Ints]:
    """The sources' samples, as the starts and stops of runs."""
    runs = [np.empty((2, 0), np.int64)]
    for source in sources:
        listed = 0
        for piece in source._possible_samples():
            if not isinstance(piece, range):
                listed += len(piece)
                most = max(listed, len(source) * source._same_samples)
                checks.holdable("a source that is added or removed", most)
                runs.append(np.stack([piece, piece + 1]))
            elif piece:
                runs.append(np.array([[piece.start], [piece.stop]], np.int64))
    starts, stops = np.concatenate(runs, axis=1)
    return starts, stops
