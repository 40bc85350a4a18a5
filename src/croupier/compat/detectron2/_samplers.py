"""Endless samplers for training, an exact one for inference, and batching by group."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, Sampler

from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Ints
from croupier.compat._errors import raising
from croupier.compat._torch_streams import endless, permutation, seeded, shared_seed
from croupier.sampler.ranks import Ranks

_LEAST_TOTAL = 1e-6  # of the repeat factors; with less, a sample takes millions of rounds to come


class TrainingSampler(Sampler[int]):
    """Every `world_size`-th index of permutations without end. Each `iter` starts them again.

    Args:
        size: The number of samples.
        shuffle: If false, each round is 0, 1, 2 and so on.
        seed: The same on all ranks. By default rank 0 draws one from NumPy's global stream.
    """

    def __init__(self, size: int, shuffle: bool = True, seed: int | None = None) -> None:
        self._size, self._shuffle = checks.count("size", size, least=1), shuffle
        self._rank, self._world_size = Ranks().seat()
        self._seed = shared_seed("seed", seed, self._world_size, is_used=shuffle)

    def __iter__(self) -> Iterator[int]:
        return endless(self._round, self._seed, self._rank, self._world_size)

    def _round(self, generator: torch.Generator) -> Ints:
        return permutation(self._size, generator) if self._shuffle else np.arange(self._size)


class RandomSubsetTrainingSampler(TrainingSampler):
    """A `TrainingSampler` of `int(size * subset_ratio)` samples, which `seed_subset` picks."""

    def __init__(
        self,
        size: int,
        subset_ratio: float,
        shuffle: bool = True,
        seed_shuffle: int | None = None,
        seed_subset: int | None = None,
    ) -> None:
        size = checks.count("size", size, least=1)
        with raising(AssertionError):
            checks.positive("subset_ratio", subset_ratio, most=1)
            kept = checks.count("int(size * subset_ratio)", int(size * subset_ratio), least=1)
        world_size = Ranks().seat().world_size
        seed_shuffle = shared_seed("seed_shuffle", seed_shuffle, world_size, is_used=shuffle)
        seed_subset = shared_seed("seed_subset", seed_subset, world_size, is_used=True)
        super().__init__(kept, shuffle, seed_shuffle)
        self._subset = permutation(size, seeded(seed_subset))[:kept]

    def _round(self, generator: torch.Generator) -> Ints:
        return self._subset[super()._round(generator)]


class RepeatFactorTrainingSampler(Sampler[int]):
    """Like `TrainingSampler`, with sample `i` in a round `repeat_factors[i]` times on average."""

    def __init__(
        self, repeat_factors: ArrayLike, *, shuffle: bool = True, seed: int | None = None
    ) -> None:
        total = arrays.amounts("repeat_factors", repeat_factors).sum(dtype=np.float64)
        if total < _LEAST_TOTAL:
            raise ValueError(
                f"repeat_factors sums to {total}, which leaves nothing to draw; "
                "give 1 to a sample that should come once in each round"
            )
        factors = torch.as_tensor(repeat_factors)  # in its own precision, which decides the draws
        self._int_part = factors.long()
        self._frac_part = factors - self._int_part
        self._shuffle = shuffle
        self._rank, self._world_size = Ranks().seat()
        is_random = shuffle or bool(self._frac_part.any())
        self._seed = shared_seed("seed", seed, self._world_size, is_used=is_random)

    @staticmethod
    def repeat_factors_from_category_frequency(
        dataset_dicts: Sequence[Mapping[str, Any]], repeat_thresh: float, sqrt: bool = True
    ) -> torch.Tensor:
        """For each image, `repeat_thresh / frequency` of its rarest category, but at least 1.

        Args:
            dataset_dicts: Each image's `"annotations"`, each with its `"category_id"`.
            repeat_thresh: Categories in a smaller fraction of the images than this are repeated.
            sqrt: Takes the square root of each factor.
        """
        threshold = checks.number("repeat_thresh", repeat_thresh)
        images = len(dataset_dicts)
        # Tuples, since the garbage collector keeps revisiting a million sets.
        categories = [
            tuple({each["category_id"] for each in image["annotations"]}) for image in dataset_dicts
        ]
        counts = Counter(chain.from_iterable(categories))
        rarest = [min(map(counts.__getitem__, own)) if own else math.inf for own in categories]
        factors = np.maximum(threshold / (np.array(rarest, np.float64) / images), 1)
        return torch.from_numpy(np.sqrt(factors) if sqrt else factors).float()

    def __iter__(self) -> Iterator[int]:
        return endless(self._round, self._seed, self._rank, self._world_size)

    def _round(self, generator: torch.Generator) -> Ints:
        rounds_up = torch.rand(len(self._frac_part), generator=generator) < self._frac_part
        copies = np.repeat(np.arange(len(rounds_up)), (self._int_part + rounds_up).numpy())
        return copies[permutation(len(copies), generator)] if self._shuffle else copies


class InferenceSampler(Sampler[int]):
    """Every sample once, in one unbroken run for each rank. The first runs may be longer by one."""

    def __init__(self, size: int) -> None:
        with raising(AssertionError):
            self._size = checks.count("size", size, least=1)
        self._rank, self._world_size = Ranks().seat()
        self._local_indices = self._get_local_indices(self._size, self._world_size, self._rank)

    @staticmethod
    def _get_local_indices(total_size: int, world_size: int, rank: int) -> range:
        length, longer = divmod(total_size, world_size)
        start = rank * length + min(rank, longer)
        return range(start, start + length + (rank < longer))

    def __len__(self) -> int:
        return len(self._local_indices)

    def __iter__(self) -> Iterator[int]:
        return iter(self._local_indices)


class GroupedBatchSampler(BatchSampler):
    """Full batches of one group each. Samples left waiting when a pass ends come in the next.

    Args:
        sampler: A torch sampler of indices.
        group_ids: Each sample's group, by index.
        batch_size: The size of every batch.
    """

    def __init__(self, sampler: Sampler[int], group_ids: ArrayLike, batch_size: int) -> None:
        if not isinstance(sampler, Sampler):
            raise ValueError(
                f"sampler must be a torch.utils.data.Sampler, got {checks.show(sampler)}; "
                "cr.batch_by_group takes any order"
            )
        super().__init__(sampler, checks.count("batch_size", batch_size, least=1), drop_last=False)
        with raising(AssertionError):
            distinct, self._groups = arrays.labels("group_ids", group_ids)
        self.group_ids = np.asarray(group_ids)
        self._waiting: list[list[int]] = [[] for _ in distinct]

    def __len__(self) -> int:
        raise NotImplementedError(
            "a GroupedBatchSampler has no len, since its batches depend on what earlier passes "
            "left over; cr.batch_by_group has one"
        )

    def __iter__(self) -> Iterator[list[int]]:
        groups, waiting, size = self._groups.data, self._waiting, self.batch_size
        for index in self.sampler:
            try:
                group = groups[index]
            except IndexError:
                raise IndexError(
                    f"the sampler gave index {index}, but group_ids has {len(groups)} entries; "
                    "give one for each sample"
                ) from None
            batch = waiting[group]
            batch.append(index)
            if len(batch) == size:
                waiting[group] = []  # before the yield, since the pass may be left there
                yield batch
