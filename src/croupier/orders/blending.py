"""What mixtures with and without replacement share."""

from typing import Any

import numpy as np

from croupier._base import exact
from croupier._base.arrays import Numbers
from croupier._base.call import Call
from croupier._base.samples import Samples
from croupier.plans.order import OrderPlan


class Blend(OrderPlan):
    """Draws from those of its sources that are used. `shares` are theirs in epoch 0."""

    def __init__(
        self,
        call: Call,
        sources: list[OrderPlan],
        is_used: Numbers,
        shares: Numbers,
        size: int,
        **facts: Any,
    ) -> None:
        self._used = [sources[place] for place in np.flatnonzero(is_used)]
        names = dict(zip(sources, call.names, strict=False)) if call.names else {}
        super().__init__(call, size, None, self._used, sources=sources, names=names, **facts)
        self._orders, self._shares = sources, shares

    def samples(self) -> Samples:
        for source in self._used:
            yield from source.samples()

    def mean(self, by_sample: Numbers) -> float:
        places = np.flatnonzero(self._shares)
        means = [self._orders[place].mean(by_sample) for place in places]
        return exact.mean(np.array(means), self._shares[places])
