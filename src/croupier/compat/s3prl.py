"""The batch samplers of s3prl 0.4. They need torch. `seed + epoch` decides each order."""

import copy
import math
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sized
from functools import partial
from itertools import chain, count, cycle, islice
from typing import Any, NoReturn

import numpy as np
import torch

from croupier import _kernels
from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike, Codes, Ints, Numbers
from croupier.compat._shared import batched, ints, was_package
from croupier.compat._torch_streams import has_process_group, permutation, seeded
from croupier.orders.sources import indices
from croupier.sampler.ranks import Ranks, check_rank

__all__ = [
    "BalancedWeightedSampler",
    "DistributedBatchSamplerWrapper",
    "FixedBatchSizeBatchSampler",
    "GroupSameItemSampler",
    "MaxTimestampBatchSampler",
    "SortedBucketingSampler",
    "SortedSliceSampler",
]
was_package(__name__, "_by_label", "_by_length", "_distributed", "_fixed_size")

SEED = 12345678


class _Seeded:
    def __init__(self, seed: int = SEED) -> None:
        self.seed, self.epoch = checks.integer("seed", seed), 0

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the passes to come."""
        self.epoch = checks.integer("epoch", epoch)

    def _generator(self) -> torch.Generator:
        return seeded(self.seed + self.epoch)


class FixedBatchSizeBatchSampler(_Seeded):
    """Batches of `batch_size`, and a last one of what is left.

    A shuffled pass that no `set_epoch` precedes goes on along the same random stream.
    """

    def __init__(
        self, data_source: Sized, batch_size: int, shuffle: bool = False, seed: int = SEED
    ) -> None:
        super().__init__(seed)
        checks.count("the length of data_source", len(data_source), least=1 if shuffle else 0)
        self._data_source, self.shuffle = data_source, shuffle
        self.batch_size = checks.integer("batch_size", batch_size)
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the next pass."""
        super().set_epoch(epoch)
        # A value, not a generator, so that a pass over a shallow copy leaves this one as it is.
        self._state = self._generator().get_state()

    def __len__(self) -> int:
        return len(range(0, len(self._data_source), self._checked_size()))

    def __iter__(self) -> Iterator[list[int]]:
        size = len(self._data_source)
        order = chain.from_iterable(self._shuffled(size)) if self.shuffle else range(size)
        return batched(order, self._checked_size())

    def _checked_size(self) -> int:
        return checks.count("batch_size", self.batch_size, least=1)

    def _shuffled(self, size: int) -> Iterator[Iterable[int]]:
        yield ints(self._draw(size))
        self._draw(size)  # torch's RandomSampler ends with one that it does not use

    def _draw(self, size: int) -> Ints:
        generator = torch.Generator().set_state(self._state)
        order = permutation(size, generator)
        self._state = generator.get_state()
        return order


class GroupSameItemSampler(_Seeded):
    """One batch for each distinct item, in the order in which they first appear."""

    def __init__(self, items: Iterable[Hashable]) -> None:
        super().__init__()
        members, sizes = _kernels.group(*_encode(items))
        self._members, self._offsets = members.astype(np.int64), exact.offsets_of(sizes)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[list[int]]:
        return _runs(self._members, self._offsets[:-1], self._offsets[1:])


class BalancedWeightedSampler(_Seeded):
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


class MaxTimestampBatchSampler(_Seeded):
    """Takes the samples in turn, and starts a new batch where the cost would pass `max_length`.

    A batch costs its longest length times its size, or, much more slowly, `reduce_func(lengths)`.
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
        return _runs(order, offsets[:-1], offsets[1:])

    def _plan(self) -> tuple[Ints, Ints]:
        """The epoch's order and where it is cut, kept until something that decides them changes."""
        key = (self.seed + self.epoch if self.shuffle else None, self.max_length, self.reduce_func)
        if key not in self._planned:
            size = len(self._lengths)
            order = permutation(size, self._generator()) if self.shuffle else np.arange(size)
            cost = self.reduce_func
            offsets = self._cut_by(cost, order) if cost else self._cut(order)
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


class _Sorted(_Seeded):
    """Slices of the samples, sorted from the longest down."""

    def __init__(
        self,
        lengths: ArrayLike,
        batch_size: int,
        max_length: float = 300000,
        seed: int = SEED,
        in_batch_shuffle: bool = False,
    ) -> None:
        super().__init__(seed)
        self._lengths, self.max_length = _check_lengths(lengths), _check_limit(max_length)
        self.batch_size = checks.count("batch_size", batch_size, least=1)
        self.in_batch_shuffle = in_batch_shuffle
        self._sorted = indices(len(self._lengths)).sort_by(self._lengths, reverse=True).to_numpy()

    def _halving(self) -> tuple[int, int]:
        """How many samples are too long, and the size of a batch that starts at one of them."""
        return int(np.count_nonzero(self._lengths > self.max_length)), max(self.batch_size // 2, 1)

    def _slices(self, starts: Ints, generator: torch.Generator) -> Iterator[list[int]]:
        too_long, half = self._halving()
        stops = starts + np.where(starts < too_long, half, self.batch_size)
        batches = _runs(self._sorted, starts, stops)
        return map(partial(_shuffled, generator), batches) if self.in_batch_shuffle else batches


class SortedSliceSampler(_Sorted):
    """For each sample in a random order, a batch of it and the next shorter ones. Batches overlap.

    A batch is half as large if it starts at a sample longer than `max_length`.
    """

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
        super().__init__(lengths, batch_size, max_length, seed, in_batch_shuffle)
        self.shuffle = shuffle

    def __len__(self) -> int:
        return len(self._starts())

    def __iter__(self) -> Iterator[list[int]]:
        generator = self._generator()
        batches = self._slices(self._starts(), generator)
        return iter(_shuffled(generator, list(batches))) if self.shuffle else batches

    def _starts(self) -> Ints:
        too_long, half = self._halving()
        halved = np.arange(0, too_long, half)
        return np.append(halved, np.arange(len(halved) * half, len(self._sorted), self.batch_size))


def _runs(values: Ints, starts: Ints, stops: Ints) -> Iterator[list[int]]:
    view = values.data
    return (view[start:stop].tolist() for start, stop in zip(starts.data, stops.data, strict=True))


def _shuffled(generator: torch.Generator, items: list[Any]) -> list[Any]:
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


class DistributedBatchSamplerWrapper:
    """Every `num_replicas`-th batch, after halving the first ones until all ranks get as many.

    With nothing left to halve, `allow_duplicates` repeats the first samples, and `allow_uneven`
    gives some ranks a batch fewer.
    """

    def __init__(
        self,
        batch_sampler: Iterable[list[int]],
        num_replicas: int | None = None,
        rank: int | None = None,
        allow_duplicates: bool = False,
        allow_uneven: bool = False,
    ) -> None:
        if num_replicas is None or rank is None:
            if not (has_process_group() or "WORLD_SIZE" in os.environ):
                raise ValueError(
                    f"num_replicas is {num_replicas} and rank is {rank}, but this job is not "
                    "distributed; give both, or start the process group first"
                )
            seat = Ranks().seat()
            num_replicas = seat.world_size if num_replicas is None else num_replicas
            rank = seat.rank if rank is None else rank
        self.batch_sampler = batch_sampler
        self.num_replicas = checks.count("num_replicas", num_replicas, least=1)
        self.rank = check_rank(rank, self.num_replicas)
        self.allow_duplicates, self.allow_uneven = allow_duplicates, allow_uneven

    def set_epoch(self, epoch: int) -> None:
        """Passes the epoch on, if the wrapped sampler takes one."""
        if hasattr(self.batch_sampler, "set_epoch"):
            self.batch_sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._deal(copy.copy(self.batch_sampler)))  # so as not to use up a pass

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self._deal(self.batch_sampler))

    def _deal(self, batch_sampler: Iterable[list[int]]) -> list[list[int]]:
        batches = list(iter(batch_sampler))  # without iter, list would ask for a costly len
        while missing := -len(batches) % self.num_replicas:
            halved = _halve(batches, missing)
            if len(halved) > len(batches):
                batches = halved
            elif self.allow_duplicates:
                batches += [copy.copy(batch) for batch in islice(cycle(batches), missing)]
            elif self.allow_uneven:
                break
            else:
                raise ValueError(
                    f"batch_sampler's samples make at most {len(batches)} batches, which "
                    f"{self.num_replicas} ranks cannot share evenly; use larger batches, "
                    "allow_duplicates=True or allow_uneven=True"
                )
        return batches[self.rank :: self.num_replicas]


def _halve(batches: list[list[int]], most: int) -> list[list[int]]:
    """Splits the first `most` batches that can be split, with the smaller half first."""
    places = list(islice((at for at, batch in enumerate(batches) if len(batch) > 1), most))
    halved = batches.copy()
    for place in reversed(places):
        batch = batches[place]
        halved[place : place + 1] = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return halved
