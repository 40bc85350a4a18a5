"""Batches that the samples' lengths decide."""

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import torch

from croupier import _kernels
from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier.compat._reading import ints, slices
from croupier.compat._torch_streams import permutation
from croupier.compat.s3prl._epochs import SEED, Seeded
from croupier.orders.sources import indices


class MaxTimestampBatchSampler(Seeded):
    """Takes the samples in turn, and starts a new batch where the cost would pass `max_length`.

    Examples:
        >>> list(MaxTimestampBatchSampler([3, 1, 4, 1, 5], max_length=8))
        [[0, 1], [2, 3], [4]]

    Args:
        lengths: Each sample's length. One that is too long for any batch is an error.
        max_length: The most that a batch may cost.
        shuffle: Takes the samples in a random order.
        seed: The same on all ranks.
        reduce_func: A batch's cost, given the list of its lengths. By default it is the longest
            times their number, which is much faster than any function.
    """

    def __init__(
        self,
        lengths: ArrayLike,
        max_length: float,
        shuffle: bool = False,
        seed: int = SEED,
        reduce_func: Callable[[list[Any]], float] | None = None,
    ) -> None:
        super().__init__(seed)
        if not (reduce_func is None or callable(reduce_func)):
            raise TypeError(
                f"reduce_func must be a function of a list, got {checks.show(reduce_func)}"
            )
        self._lengths = lengths if reduce_func else _check_lengths(lengths)
        self.max_length = _check_limit(max_length)
        self.shuffle, self.reduce_func = shuffle, reduce_func
        self._planned: dict[object, tuple[Ints, Ints]] = {}

    def __len__(self) -> int:
        return len(self._plan()[1]) - 1

    def __iter__(self) -> Iterator[list[int]]:
        order, offsets = self._plan()
        return slices(order, offsets[:-1], offsets[1:])

    def _plan(self) -> tuple[Ints, Ints]:
        """The epoch's order and where it is cut, kept until something that decides them changes."""
        key = (self.seed + self.epoch if self.shuffle else None, self.max_length, self.reduce_func)
        if key not in self._planned:
            size = len(self._lengths)
            order = permutation(size, self._generator()) if self.shuffle else np.arange(size)
            offsets = (
                self._cut_by(self.reduce_func, order) if self.reduce_func else self._cut(order)
            )
            self._planned.clear()
            self._planned[key] = order, offsets
        return self._planned[key]

    def _cut(self, order: Ints) -> Ints:
        limits = _largest_batches(self._lengths[order], self.max_length)
        if not limits.all():
            self._refuse(int(order[limits.argmin()]))
        return _kernels.cut(np.ones(len(order), np.int64), limits)

    def _cut_by(self, cost: Callable[[list[Any]], float], order: Ints) -> Ints:
        lengths, most = self._lengths, self.max_length
        starts: list[int] = []
        batch: list[Any] = []
        for position, length in enumerate([lengths[index] for index in ints(order)]):
            batch.append(length)
            if position == 0 or not cost(batch.copy()) <= most:
                if not cost([length]) <= most:
                    self._refuse(int(order[position]))
                starts.append(position)
                batch = [length]
        return np.array([*starts, len(order)], np.int64)

    def _refuse(self, index: int) -> NoReturn:
        raise ValueError(
            f"lengths[{index}] is {checks.show(self._lengths[index])}, which alone costs more than "
            f"max_length, {self.max_length}; raise max_length, or leave the sample out"
        )


def _largest_batches(lengths: Numbers, budget: float) -> Ints:
    """For each length, the largest count whose product with it, as rounded, is within budget."""
    with np.errstate(all="ignore"):
        counts = np.floor(np.fmin(float(budget) / lengths, len(lengths)))
        counts += lengths * (counts + 1) <= budget
        counts -= lengths * counts > budget
    return counts.astype(np.int64)


class _Sorted(Seeded):
    """Slices of the samples, sorted from the longest down."""

    def __init__(
        self, lengths: ArrayLike, batch_size: int, max_length: float, mixes: bool, seed: int
    ) -> None:
        super().__init__(seed)
        self._lengths, self.max_length = _check_lengths(lengths), _check_limit(max_length)
        self.batch_size = checks.count("batch_size", batch_size, least=1)
        self.in_batch_shuffle = mixes
        self._sorted = indices(len(self._lengths)).sort_by(self._lengths, reverse=True).to_numpy()

    def _halving(self) -> tuple[int, int]:
        """How many samples are too long, and the size of a batch that starts at one of them."""
        return int(np.count_nonzero(self._lengths > self.max_length)), max(self.batch_size // 2, 1)

    def _slices(self, starts: Ints, generator: torch.Generator) -> Iterator[list[int]]:
        too_long, half = self._halving()
        stops = starts + np.where(starts < too_long, half, self.batch_size)
        batches = slices(self._sorted, starts, stops)
        return (
            (_shuffled(each, generator) for each in batches) if self.in_batch_shuffle else batches
        )


class SortedSliceSampler(_Sorted):
    """For each sample in a random order, a batch of it and the next shorter ones. Batches overlap.

    A batch is half as large if it starts at a sample longer than `max_length`.
    """

    def __init__(
        self,
        lengths: ArrayLike,
        batch_size: int,
        max_length: float = 300000,
        seed: int = SEED,
        in_batch_shuffle: bool = False,
    ) -> None:
        super().__init__(lengths, batch_size, max_length, in_batch_shuffle, seed)

    def __len__(self) -> int:
        return len(self._sorted)

    def __iter__(self) -> Iterator[list[int]]:
        generator = self._generator()
        places = np.argsort(self._sorted)
        return self._slices(places[permutation(len(places), generator)], generator)


class SortedBucketingSampler(_Sorted):
    """Every sample once, in batches from the longest down, or with `shuffle` in a random order.

    A batch is half as large if it starts at a sample longer than `max_length`.
    """

    def __init__(
        self,
        lengths: ArrayLike,
        batch_size: int,
        max_length: float = 300000,
        shuffle: bool = False,
        in_batch_shuffle: bool = False,
        seed: int = SEED,
    ) -> None:
        super().__init__(lengths, batch_size, max_length, in_batch_shuffle, seed)
        self.shuffle = shuffle

    def __len__(self) -> int:
        return len(self._starts())

    def __iter__(self) -> Iterator[list[int]]:
        generator = self._generator()
        batches = self._slices(self._starts(), generator)
        return iter(_shuffled(list(batches), generator)) if self.shuffle else batches

    def _starts(self) -> Ints:
        too_long, half = self._halving()
        halved = np.arange(0, too_long, half)
        return np.append(halved, np.arange(len(halved) * half, len(self._sorted), self.batch_size))


def _shuffled(items: list[Any], generator: torch.Generator) -> list[Any]:
    return [items[place] for place in ints(permutation(len(items), generator))]


def _check_lengths(lengths: ArrayLike) -> Numbers:
    checked = arrays.amounts("lengths", lengths)
    # s3prl computes in the precision of the lengths, which decides a batch right at the limit.
    typed = lengths[0] if isinstance(lengths, list | tuple) and lengths else lengths
    is_single = str(getattr(typed, "dtype", "")).endswith("float32")
    return checked.astype(np.float32) if is_single else checked


def _check_limit(max_length: float) -> float:
    if max_length == math.inf:
        return math.inf
    return checks.number("max_length", max_length, most=sys.float_info.max)
