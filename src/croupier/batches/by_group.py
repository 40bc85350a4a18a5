"""Batches that each hold one group."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike, Codes, Ints, Numbers
from croupier._base.call import Call, operation
from croupier._base.checks import MAX_HELD
from croupier._base.errors import warn
from croupier._base.samples import drawn
from croupier.batches.sorting import ClassBatcher, batchable
from croupier.plans.order import OrderPlan
from croupier.public import Batches, Order


@operation
def batch_by_group(
    order: Order,
    groups: ArrayLike,
    batch_size: int | Mapping[Any, int],
    *,
    drop_last: bool = False,
    window: int | None = None,
) -> Batches:
    """Batches that each hold one group, such as an aspect ratio or a language.

    Examples:
        >>> sorted(cr.batch_by_group(cr.indices(5), ["en", "de", "en", "de", "en"], 2).tolist())
        [[0, 2], [1, 3], [4]]

    Args:
        order: The samples. Shuffle it for new batch-mates in each epoch.
        groups: Each sample's group, by index, as numbers or strings.
        batch_size: The size of all but each group's last batch; or a dict of each group's size.
        drop_last: Leaves out each group's last batch if it is smaller.
        window: Batches each run of this many positions by itself, and each group has a last
            batch in each. Without it, an order in lanes is batched by each lane's open blocks.
    """
    source = batchable(order)
    names, codes = arrays.labels("groups", groups)
    is_drawn = drawn(source.samples(), "groups", len(codes))
    if isinstance(batch_size, Mapping):
        batch_size = _by_code(batch_size, names)  # as the call records the groups
        sizes = np.zeros(len(names), np.int64)
        sizes[list(batch_size)] = list(batch_size.values())
        _require_sizes(sizes, names, codes[is_drawn])
    else:
        batch_size = checks.count("batch_size", batch_size, least=1)
        sizes = np.broadcast_to(np.int64(batch_size), len(names))
    drop_last = checks.flag("drop_last", drop_last)
    window = checks.optional_count("window", window, least=1)
    if drop_last and source.facts.same_samples:
        most = max((each.most_open for each in source.facts.lanes), default=None)
        _warn_of_small_groups(source, names, codes, sizes, window or most)
    call = Call(batch_by_group, source.call, codes, batch_size, drop_last=drop_last, window=window)
    return Batches(_ByGroup(call, source, codes, names, sizes))


def _by_code(sizes: Mapping[Any, int], names: Numbers) -> dict[int, int]:
    checked = {
        name: checks.count(f"batch_size[{checks.show(name)}]", size, least=1)
        for name, size in sizes.items()
    }
    return {code: checked[name] for code, name in enumerate(names) if name in checked}


def _require_sizes(sizes: Ints, names: Numbers, codes: Numbers) -> None:
    if len(lacking := codes[(sizes == 0)[codes]]):
        raise ValueError(
            f"batch_size has no entry for the group {checks.show(names[lacking[0]])}, which the "
            "order draws; give every group a size, or one int for all"
        )


def _warn_of_small_groups(
    order: OrderPlan, names: Numbers, codes: Codes, sizes: Ints, window: int | None
) -> None:
    counts = np.bincount(codes[order.items(0)], minlength=len(names))
    if (is_small := (counts > 0) & (counts.clip(max=window or MAX_HELD) < sizes)).any():
        where, remedy = (" in a window", "raise window") if window else ("", "merge those groups")
        warn(
            f"the groups {checks.show(names[is_small].tolist())} have fewer than "
            f"{sizes[is_small].max()} samples{where}, so drop_last leaves them out of every "
            f"epoch; lower batch_size, or {remedy}"
        )


class _ByGroup(ClassBatcher):
    """The classes are the groups. One that was given no size has 0."""

    _looked_up = "groups"

    def __init__(
        self, call: Call, order: OrderPlan, codes: Codes, names: Numbers, sizes: Ints
    ) -> None:
        super().__init__(call, order, codes, len(names), drops_last=call.option("drop_last"))
        self._sizes = sizes
        self._names = names[:0] if sizes.all() else names  # only an error needs them

    def _cut(self, items: Ints) -> tuple[Codes, Ints]:
        positions, _, groups, counts = self._cells(items)
        _require_sizes(self._sizes, self._names, groups)  # a user's function can stray
        full, rest = np.divmod(counts, self._sizes[groups])
        sizes = self._sizes[groups].repeat(full + 1)
        is_rest = np.zeros(len(sizes), bool)
        is_rest[np.cumsum(full + 1) - 1] = True
        sizes[is_rest] = rest
        if self.facts.drops_last:
            return positions[np.repeat(~is_rest, sizes)], exact.offsets_of(sizes[~is_rest])
        return positions, exact.offsets_of(sizes[sizes > 0])
