"""Batches that each hold one group."""

import numpy as np

from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike, Codes, Ints, Numbers
from croupier._base.call import Call
from croupier._base.checks import MAX_HELD
from croupier._base.errors import warn
from croupier._base.plan import drawn
from croupier.batches.batches import Batches
from croupier.batches.sorting import ClassBatcher, check_batchable
from croupier.orders.order import Order


def batch_by_group(
    order: Order, groups: ArrayLike, batch_size: int, *, drop_last: bool = False
) -> Batches:
    """Batches that each hold one group, such as an aspect ratio or a language.

    Examples:
        >>> sorted(cr.batch_by_group(cr.indices(5), ["en", "de", "en", "de", "en"], 2).tolist())
        [[0, 2], [1, 3], [4]]

    Args:
        order: The samples. Shuffle it for new batch-mates in each epoch.
        groups: Each sample's group, by index, as numbers or strings.
        batch_size: The size of all but each group's last batch.
        drop_last: Leaves out each group's last batch if it is smaller.
    """
    check_batchable(order)
    distinct, codes = arrays.labels("groups", groups)
    drawn(order, "groups", len(codes))
    batch_size = checks.count("batch_size", batch_size, least=1)
    drop_last = checks.flag("drop_last", drop_last)
    if drop_last and order._same_samples:
        _warn_of_small_groups(order, distinct, codes, batch_size)
    call = Call(batch_by_group, order, codes, batch_size, drop_last=drop_last)
    return _ByGroup(call, order, codes, len(distinct), min(batch_size, MAX_HELD), drop_last)


def _warn_of_small_groups(order: Order, names: Numbers, codes: Codes, batch_size: int) -> None:
    counts = np.bincount(codes[order.to_numpy()], minlength=len(names))
    if len(small := names[(counts > 0) & (counts < batch_size)]):
        warn(
            f"the groups {checks.show(small.tolist())} have fewer than {batch_size} samples, so "
            "drop_last leaves them out of every epoch; lower batch_size, or merge those groups"
        )


class _ByGroup(ClassBatcher):
    """The classes are the groups."""

    _looked_up = "groups"

    def __init__(
        self, call: Call, order: Order, codes: Codes, groups: int, size: int, drop_last: bool
    ) -> None:
        super().__init__(call, order, codes, groups)
        self._size, self._drops_last = size, drop_last

    def _cut(self, items: Ints) -> tuple[Codes, Ints]:
        positions, counts = self._by_class(items)
        full, rest = np.divmod(counts, self._size)
        sizes = np.full(full.sum() + len(rest), self._size)
        is_rest = np.zeros(len(sizes), bool)
        is_rest[np.cumsum(full + 1) - 1] = True
        sizes[is_rest] = rest
        if self._drops_last:
            return positions[np.repeat(~is_rest, sizes)], exact.offsets_of(sizes[~is_rest])
        return positions, exact.offsets_of(sizes[sizes > 0])
