"""Batches in which no two samples share a key."""

from bisect import bisect_left

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike, Codes, Ints, Numbers
from croupier._base.call import Call, operation
from croupier._base.checks import MAX_HELD
from croupier._base.errors import refuse
from croupier._base.samples import drawn, require_entries
from croupier._base.table import PLAIN, Table
from croupier.batches.sorting import Batcher, batchable, in_sequence
from croupier.plans.order import OrderPlan
from croupier.public import Batches, Order


@operation
def batch_distinct(
    order: Order, keys: ArrayLike, batch_size: int, *, drop_last: bool = False
) -> Batches:
    """Batches in which no two samples share a key, for losses with in-batch negatives.

    There are as few as can be found, of about equal size. So a key that more samples have than
    there would be batches makes all of them smaller.

    Examples:
        >>> sorted(cr.batch_distinct(cr.indices(6), ["a", "a", "b", "b", "c", "d"], 3).tolist())
        [[0, 2, 4], [1, 3, 5]]

    Args:
        order: The samples. Shuffle it for new batch-mates in each epoch.
        keys: Each sample's key or row of keys, by index, as numbers or strings. A key in one
            column is the same key in any other.
        batch_size: The most samples in a batch.
        drop_last: Makes as many full batches as can be found, and leaves out the rest.
    """
    source = batchable(order)
    names, codes = arrays.label_rows("keys", keys)
    batch_size = checks.count("batch_size", batch_size, least=1)
    drop_last = checks.flag("drop_last", drop_last)
    rows = codes[:, None] if codes.ndim == 1 else codes
    codes = rows[:, 0] if rows.shape[1] == 1 else rows  # one column is one plan, in either shape
    if not rows.shape[1] or source.size * rows.shape[1] > MAX_HELD:
        raise ValueError(
            f"keys has {rows.shape[1]} columns for {source.size:,} items, but an epoch takes from "
            "1 column to 2**31 - 1 keys in all; for shorter epochs, use order.cycle(size)"
        )
    if source.facts.bound > len(rows):
        drawn(source.samples(), "keys", len(rows))
    call = Call(batch_distinct, source.call, codes, batch_size, drop_last=drop_last)
    plan = _Distinct(call, source, rows, len(names), batch_size)
    if drop_last and source.size >= batch_size:
        plan._require_a_full_batch(names)
    return Batches(plan)


class _Distinct(Batcher):
    """The samples decide the number of batches, and their sequence decides the batch-mates.

    So the number is searched for on the sorted samples, and the epoch's own sequence then gets
    several times the effort to reach it. Should that fail, the search's batches serve.
    """

    def __init__(self, call: Call, order: OrderPlan, keys: Codes, kinds: int, size: int) -> None:
        self._drops_last, is_fixed = call.option("drop_last"), order.facts.same_every_epoch
        facts = {"same_length": order.facts.same_samples, "same_every_epoch": is_fixed}
        super().__init__(call, order, drops_last=self._drops_last, **facts)
        self._keys, self._kinds, self._size = keys, kinds, size
        self._count: int | None = None  # kept where every epoch has the same

    def _plan(self, epoch: int) -> Table:
        items = self._items(epoch)
        count = self._count_for(items)
        homes = self._attempt(self._keys.take(items, axis=0), count, is_own=True)
        if homes is None:
            by_sample, homes = np.argsort(items, kind="stable"), np.empty(len(items), np.int32)
            found = self._attempt(self._keys.take(items[by_sample], axis=0), count)
            assert found is not None
            homes[by_sample] = found
        members, sizes = _kernels.group(homes + np.int32(1), count + 1)
        members, offsets = members[sizes[0] :], exact.offsets_of(sizes[1:])
        rows = in_sequence(members, offsets)
        return Table(*_kernels.gather(items, offsets, rows, members), PLAIN)

    def _items(self, epoch: int) -> Ints:
        items = self.inner.items(epoch)
        require_entries("keys", len(self._keys), items)
        return items

    def _count_for(self, items: Ints) -> int:
        if self._count is not None:
            return self._count
        count = self._search(self._keys.take(np.sort(items), axis=0)) if len(items) else 0
        self._count = count if self.facts.same_length else None
        return count

    def _search(self, keys: Codes) -> int:
        """Leaves the bound in doubling steps until a count works, and bisects back to 0.2%."""
        bound = self._most_full(keys) if self._drops_last else self._fewest(keys)
        sign, certain = (-1, 0) if self._drops_last else (1, len(keys))
        if bound == certain or self._attempt(keys, bound) is not None:
            return bound
        failed, step = bound, (grain := max(bound // 512, 1))
        while (gap := abs(certain - failed)) > grain:
            count = failed + sign * min(step, gap // 2)
            if self._attempt(keys, count) is None:
                failed, step = count, 2 * step
            else:
                certain = count
        return certain

    def _fewest(self, keys: Codes) -> int:
        return max(-(-len(keys) // self._size), int(_kernels.count_keys(keys, self._kinds).max()))

    def _most_full(self, keys: Codes) -> int:
        """Each column must fill the batches, though a key counts only once in each."""
        columns = [np.bincount(np.bincount(column)) for column in keys.T]  # keys by frequency

        def is_too_many(batches: int) -> bool:
            usable = (each @ np.minimum(np.arange(len(each)), batches) for each in columns)
            return bool(min(usable) < batches * self._size)

        return bisect_left(range(1, len(keys) // self._size + 1), True, key=is_too_many)

    def _attempt(self, keys: Codes, count: int, *, is_own: bool = False) -> Codes | None:
        """Each row's batch, or -1. It tries several sequences of the rows, more if they are few."""
        size, effort = len(keys), 4 if is_own else 1
        homes = np.full(size, -1, np.int32)
        if not count:
            return homes
        task = self._kinds, count, min(self._size, size), self._drops_last, effort
        if is_own and (found := _kernels.keep_apart(keys, *task)) is not None:
            return found
        for turn in range(effort * min(max(2**12 // size, 1), 8)):
            places = _kernels.permute(turn, size, np.arange(size))
            if (found := _kernels.keep_apart(keys.take(places, axis=0), *task)) is not None:
                homes[places] = found
                return homes
        return None

    def _require_a_full_batch(self, names: Numbers) -> None:
        """It refuses only keys that fill no batch in any order, since what `then` leaves of an
        epoch may well fill none."""
        if self.facts.same_length and self._count_for(self._items(0)):
            return
        variety = min(np.count_nonzero(np.bincount(column)) for column in self._keys.T)
        if variety >= self._size and not self.facts.same_length:
            return
        keys = self._keys.take(self._items(0), axis=0) if self.facts.same_length else self._keys
        counts = _kernels.count_keys(keys, self._kinds)
        message = (
            f"drop_last leaves no batch, since no {self._size:,} samples without a shared key "
            f"were found: there are {np.count_nonzero(counts):,} keys, and "
            f"{checks.show(names[counts.argmax()])} is in {counts.max():,} of {len(keys):,} "
            "samples; lower batch_size, or leave out a column that holds few values"
        )
        if variety < self._size:
            raise ValueError(message)
        refuse(message)
