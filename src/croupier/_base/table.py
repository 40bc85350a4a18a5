"""Rows of sample indices, in flat arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from croupier import _kernels
from croupier._base.arrays import Ints, Numbers
from croupier._base.exact import offsets_of

# What kind of batch a row is, as bits. One table may hold several kinds, since plans can be mixed.
PLAIN = 0
PADDED = 1  # was made to cost its size times its largest member
WHOLE = 2  # must not be split at an epoch's end
PACKED = 4  # was made to cost the sum of its members


class Table:
    """Row `i` is `samples[offsets[i]:offsets[i + 1]]`, and is never empty."""

    def __init__(self, samples: Ints, offsets: Ints, kinds: int | NDArray[np.uint8]) -> None:
        self.samples = samples
        self.offsets = offsets
        self.kinds = np.full(len(offsets) - 1, kinds, np.uint8)

    @staticmethod
    def join(tables: Sequence[Table]) -> Table:
        if len(tables) == 1:
            return tables[0]
        nothing = np.empty(0, np.int64)
        return Table(
            np.concatenate([nothing, *(table.samples for table in tables)]),
            offsets_of(np.concatenate([nothing, *(table.sizes for table in tables)])),
            np.concatenate([np.empty(0, np.uint8), *(table.kinds for table in tables)]),
        )

    @staticmethod
    def merge(parts: Sequence[tuple[Ints, Table]]) -> Table:
        """Puts the rows of each table into the slots given beside it."""
        slots = np.concatenate([np.empty(0, np.int64), *(slots for slots, _ in parts)])
        return Table.join([table for _, table in parts]).take(np.argsort(slots))

    def __len__(self) -> int:
        return len(self.kinds)

    def __iter__(self) -> Iterator[list[int]]:
        return (
            self.samples[start:stop].tolist() for start, stop in pairwise(self.offsets.tolist())
        )

    @property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    def take(self, rows: Ints) -> Table:
        return Table(*_kernels.gather(self.samples, self.offsets, rows), self.kinds[rows])

    def costs(self, by_sample: Numbers) -> NDArray[np.float64]:
        """A padded row costs its size times its largest cost, and any other the sum."""
        costs = by_sample[self.samples].astype(np.float64, copy=False)
        padded = np.maximum.reduceat(costs, self.offsets[:-1]) * self.sizes
        return np.where(self.kinds & PADDED, padded, _kernels.sum_rows(costs, self.offsets))
