"""Rows of sample indices, in flat arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from croupier import _kernels
from croupier._base.arrays import Ints, NDArray, Numbers, chunks
from croupier._base.exact import offsets_of

# What kind of batch a row is, as bits. One table may hold several kinds, since plans can be mixed.
PLAIN = 0
PADDED = 1  # was made to cost its size times its largest member
WHOLE = 2  # must not be split at an epoch's end
PACKED = 4  # was made to cost the sum of its members

Part: TypeAlias = Callable[[int], Ints]  # the places to keep of a row of this size


class Table:
    """Row `i` is `samples[offsets[i]:offsets[i + 1]]`, and is never empty."""

    def __init__(self, samples: Ints, offsets: Ints, kinds: int | NDArray[np.uint8]) -> None:
        self.samples = samples
        self.offsets = offsets
        self.kinds = np.full(len(offsets) - 1, kinds, np.uint8)

    @staticmethod
    def of_sizes(samples: Ints, sizes: Ints, kinds: int | NDArray[np.uint8]) -> Table:
        return Table(samples, offsets_of(sizes), kinds)

    @staticmethod
    def join(tables: Sequence[Table]) -> Table:
        if len(tables) == 1:
            return tables[0]
        nothing = np.empty(0, np.int64)
        return Table.of_sizes(
            np.concatenate([nothing, *(table.samples for table in tables)]),
            np.concatenate([nothing, *(table.sizes for table in tables)]),
            np.concatenate([np.empty(0, np.uint8), *(table.kinds for table in tables)]),
        )

    @staticmethod
    def merge(parts: Sequence[tuple[Ints, Table]]) -> Table:
        """Puts the rows of each table into the slots given beside it."""
        if len(parts) == 1 and (np.diff(parts[0][0]) > 0).all():
            return parts[0][1]
        slots = np.concatenate([np.empty(0, np.int64), *(slots for slots, _ in parts)])
        return Table.join([table for _, table in parts]).take(np.argsort(slots))

    def __len__(self) -> int:
        return len(self.kinds)

    def __iter__(self) -> Iterator[list[int]]:
        if _are_equal(sizes := self.sizes):
            return map(np.ndarray.tolist, self.samples.reshape(len(sizes), -1))
        ends = pairwise(self.offsets.tolist())
        return (self.samples[start:stop].tolist() for start, stop in ends)

    @property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    def take(self, rows: Ints, part: Part | None = None) -> Table:
        if part is None:
            rows = rows.astype(np.int64, copy=False)  # NumPy's default may have 32 bits
            return Table(*_kernels.gather(self.samples, self.offsets, rows), self.kinds[rows])
        starts = self.offsets[rows]
        places, offsets = spans(starts, self.offsets[rows + 1] - starts, part)
        return Table(self.samples[places], offsets, self.kinds[rows])

    def costs(self, by_sample: Numbers) -> NDArray[np.float64]:
        """A padded row costs its size times its largest cost, and any other the sum."""
        costs = by_sample[self.samples].astype(np.float64, copy=False)
        padded = np.maximum.reduceat(costs, self.offsets[:-1]) * self.sizes
        return np.where(self.kinds & PADDED, padded, _kernels.sum_rows(costs, self.offsets))


def spans(starts: Ints, sizes: Ints, part: Part | None) -> tuple[Ints, Ints]:
    """Rows of consecutive numbers, or that part of each, end to end; and the rows' offsets."""
    part = part or partial(np.arange, dtype=np.int64)
    if _are_equal(sizes):
        places = part(int(sizes[0]))
        offsets = np.arange(len(starts) + 1, dtype=np.int64) * len(places)
        return (starts[:, None] + places).ravel(), offsets
    rows = [start + part(size) for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)]
    return np.concatenate([starts[:0], *rows]), offsets_of(np.array([*map(len, rows)], np.int64))


def search(read: Callable[[Ints], Table], sample: int, positions: range) -> Iterator[int]:
    """Those of the positions whose rows hold the sample."""
    if len(positions) > 10**8:
        raise ValueError(
            f"this plan cannot be inverted, and {len(positions):,} items are too many to search, "
            "the limit being 100,000,000; search a shorter epoch, such as cycle gives"
        )
    for chunk in chunks(len(positions), 4096):
        rows = read(np.arange(chunk.start, chunk.stop, dtype=np.int64) + positions.start)
        found = np.searchsorted(rows.offsets, np.flatnonzero(rows.samples == sample), side="right")
        yield from (np.unique(found) - 1 + positions[chunk.start]).tolist()


def _are_equal(sizes: Ints) -> bool:
    return len(sizes) > 0 and bool((sizes == sizes[0]).all())
