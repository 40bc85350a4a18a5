"""What mixtures with and without replacement share."""

from collections.abc import Sequence

import numpy as np

from croupier._base import exact
from croupier._base.arrays import Numbers
from croupier._base.call import Call
from croupier._base.plan import Samples
from croupier.orders.order import Order


class Blend(Order):
    """Draws from those of its sources that are used. `shares` are theirs in epoch 0."""

    def __init__(
        self, call: Call, sources: list[Order], is_used: Numbers, shares: Numbers, size: int
    ) -> None:
        self._used = [sources[place] for place in np.flatnonzero(is_used)]
        super().__init__(call, size, max((each._index_bound for each in self._used), default=0))
        self._orders, self._shares = sources, shares

    def _possible_samples(self) -> Samples:
        for source in self._used:
            yield from source._possible_samples()

    def _sources(self) -> Sequence[Order]:
        return self._orders

    def _mean(self, by_sample: Numbers) -> float:
        places = np.flatnonzero(self._shares)
        means = [self._orders[place]._mean(by_sample) for place in places]
        return exact.mean(np.array(means), self._shares[places])
