"""Batches that the samples' labels decide."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import count

import numpy as np
import torch

from croupier import _kernels
from croupier._base import checks, exact
from croupier._base.arrays import Codes
from croupier.compat._reading import batched, ints, slices
from croupier.compat.s3prl._epochs import SEED, Seeded


class GroupSameItemSampler(Seeded):
    """One batch for each distinct item, in the order in which they first appear.

    Examples:
        >>> list(GroupSameItemSampler(["b", "a", "b"]))
        [[0, 2], [1]]
    """

    def __init__(self, items: Iterable[Hashable]) -> None:
        super().__init__()
        members, sizes = _kernels.group(*_encode(items))
        self._members, self._offsets = members.astype(np.int64), exact.offsets_of(sizes)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[list[int]]:
        return slices(self._members, self._offsets[:-1], self._offsets[1:])


class BalancedWeightedSampler(Seeded):
    """Batches of `len(labels) * duplicate` draws in all, with every class equally likely."""

    def __init__(
        self, labels: Iterable[Hashable], batch_size: int, duplicate: int = 1, seed: int = SEED
    ) -> None:
        super().__init__(seed)
        self.batch_size = checks.count("batch_size", batch_size, least=1)
        self.duplicate = checks.count("duplicate", duplicate, least=1)
        codes, _ = _encode(labels)
        self.weights = (len(codes) / np.bincount(codes))[codes]

    def __len__(self) -> int:
        return len(range(0, self._draws(), self.batch_size))

    def __iter__(self) -> Iterator[list[int]]:
        weights = torch.as_tensor(self.weights, dtype=torch.float64)
        drawn = torch.multinomial(weights, self._draws(), True, generator=self._generator())
        return batched(ints(drawn.numpy()), self.batch_size)

    def _draws(self) -> int:
        # The upper limit is torch.multinomial's. cr.balanced has none.
        size = checks.count("the length of labels", len(self.weights), least=1, most=2**24)
        return size * self.duplicate


def _encode(labels: Iterable[Hashable]) -> tuple[Codes, int]:
    """Numbers the distinct labels as they appear. They need no order, unlike the core's."""
    if isinstance(labels, np.ndarray | torch.Tensor):
        labels = labels.tolist()  # a tensor's elements hash by identity
    numbers = defaultdict[Hashable, int](count().__next__)
    return np.fromiter(map(numbers.__getitem__, labels), np.int32), len(numbers)
