"""Batches from a user's function."""

from collections.abc import Callable, Iterable

import numpy as np

from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike
from croupier._base.call import Call, operation
from croupier._base.maker import Maker
from croupier._base.samples import Samples
from croupier._base.table import PLAIN, Table
from croupier.plans.batches import CachedBatches, whole
from croupier.public import Batches


@operation
def batches_from(make: Callable[[int], Iterable[ArrayLike]], *, name: str) -> Batches:
    """Batches of your own, with croupier's dealing and resume.

    Examples:
        >>> cr.batches_from(lambda epoch: [[0, 1], [epoch]], name="mine").tolist(epoch=7)
        [[0, 1], [7]]

    Args:
        make: Returns an epoch's batches, none of them empty. It must give the same ones on every
            rank and at every call. The plan pickles if `make` does.
        name: Stands for `make` in the fingerprint, so change it whenever `make` changes.
    """
    return Batches(_Made(Maker(make, name)))


class _Made(CachedBatches):
    """What a user's function returns."""

    def __init__(self, maker: Maker) -> None:
        super().__init__(Call(batches_from, maker.make, name=maker.name), makers=(maker,))
        self._maker, maker.ask = maker, self._plan
        first = whole(self, 0).samples  # so that a bad function fails at construction
        self.facts = self.facts._replace(bound=int(first.max(initial=0)) + 1)

    def samples(self) -> Samples:
        yield whole(self, 0).samples

    def _plan(self, epoch: int) -> Table:
        rows = []
        for place, batch in enumerate(checks.listed(f"make({epoch})", self._maker.make(epoch))):
            rows.append(arrays.counts(f"make({epoch})[{place}]", batch))
            if not len(rows[-1]):
                raise ValueError(f"make({epoch})[{place}] is empty; leave that batch out")
        samples = np.concatenate([np.empty(0, np.int64), *rows])
        offsets = exact.offsets_of(np.array([len(row) for row in rows], int))
        self._maker.note(epoch, samples, offsets)
        return Table(samples, offsets, PLAIN)
