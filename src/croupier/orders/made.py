"""An order from a user's function."""

from collections.abc import Callable

from croupier._base import arrays
from croupier._base.arrays import ArrayLike, Numbers
from croupier._base.call import Call, operation
from croupier._base.maker import Maker
from croupier.plans.cached import CachedOrder
from croupier.public import Order


@operation
def order_from(make: Callable[[int], ArrayLike], *, name: str) -> Order:
    """An order of your own. It holds one epoch in memory.

    Examples:
        >>> cr.order_from(lambda epoch: [epoch, 9], name="mine").to_numpy(epoch=4)
        array([4, 9])

    Args:
        make: Returns an epoch's indices. It must give the same ones on every rank and at every
            call, and equally many in every epoch. The order pickles if `make` does.
        name: Stands for `make` in the fingerprint, so change it whenever `make` changes.
    """
    return Order(_Made(Maker(make, name)))


class _Made(CachedOrder):
    def __init__(self, maker: Maker) -> None:
        self._maker = maker
        first = self._ask(0)
        call = Call(order_from, maker.make, name=maker.name)
        super().__init__(call, len(first), bound=int(first.max(initial=0)) + 1, makers=(maker,))
        self._cache.get(0, lambda _: first)
        maker.ask = self._make

    def _ask(self, epoch: int) -> Numbers:
        made = arrays.counts(f"make({epoch})", self._maker.make(epoch))
        self._maker.note(epoch, made)
        return made

    def _make(self, epoch: int) -> Numbers:
        made = self._ask(epoch)
        if len(made) != self.size:
            raise ValueError(
                f"make({epoch}) gave {len(made):,} indices, but make(0) gave {self.size:,}; an "
                "order's epochs are equally long, so use cr.batches_from where they are not"
            )
        return made
