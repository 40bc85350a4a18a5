"""The samplers of detectron2 0.6, with their datasets and seeding. They need torch."""

import math
import os
import pickle
import random
import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import chain, compress, cycle
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, Dataset, IterableDataset, Sampler, get_worker_info

from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Ints
from croupier.compat._shared import raising, run_of, was_package
from croupier.compat._torch_streams import endless, permutation, seeded, shared_seed
from croupier.sampler.ranks import Ranks

__all__ = [
    "DatasetFromList",
    "GroupedBatchSampler",
    "InferenceSampler",
    "RandomSubsetTrainingSampler",
    "RepeatFactorTrainingSampler",
    "ToIterableDataset",
    "TrainingSampler",
    "seed_all_rng",
    "worker_init_reset_seed",
]
was_package(__name__, "_datasets", "_samplers", "_seeding")


class TrainingSampler(Sampler[int]):
    """Every `world_size`-th index of permutations without end. Each `iter` starts them again."""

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
        if total < 1e-6:  # a sample would take millions of rounds to come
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
        """For each image, `repeat_thresh / frequency` of its rarest category, but at least 1."""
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

    _get_local_indices = staticmethod(run_of)  # subclasses of upstream's override it

    def __len__(self) -> int:
        return len(self._local_indices)

    def __iter__(self) -> Iterator[int]:
        return iter(self._local_indices)


class GroupedBatchSampler(BatchSampler):
    """Full batches of one group each. Samples left waiting when a pass ends come in the next."""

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


class DatasetFromList(Dataset[Any]):
    """The items of a list: deep copies if `copy`, and from one shared buffer if `serialize`.

    That may also be a function, which turns the list into the store to use.
    """

    def __init__(
        self,
        lst: Sequence[Any],
        copy: bool = True,
        serialize: bool | Callable[[Sequence[Any]], Sequence[Any]] = True,
    ) -> None:
        if not (isinstance(serialize, bool) or callable(serialize)):
            raise TypeError(
                f"serialize must be True, False or a function, got {checks.show(serialize)}"
            )
        store = _Pickled if serialize is True else serialize
        self._lst = lst if store is False else store(lst)
        self._copy = copy and serialize is False

    def __len__(self) -> int:
        return len(self._lst)

    def __getitem__(self, idx: int) -> Any:
        return deepcopy(self._lst[idx]) if self._copy else self._lst[idx]


class _Pickled:
    """Held in tensors, since torch passes those to spawned workers through shared memory."""

    def __init__(self, items: Sequence[Any]) -> None:
        buffer, offsets = bytearray(), [0]
        for item in items:
            buffer += pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
            offsets.append(len(buffer))
        self._bytes = torch.from_numpy(np.frombuffer(buffer, np.uint8))
        self._offsets = torch.from_numpy(np.array(offsets, np.int64))
        self._size = len(offsets) - 1

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> Any:
        if not -self._size <= index < self._size:
            raise IndexError(f"index is {index}, but the dataset has {self._size} items")
        place, offsets = index % self._size, self._offsets.numpy()
        return pickle.loads(self._bytes.numpy().data[offsets[place] : offsets[place + 1]])


class ToIterableDataset(IterableDataset[Any]):
    """The items of `dataset`, in the order of `sampler`.

    With `shard_sampler`, a loader's workers take turns of `shard_chunk_size` items. If that is the
    batch size, the batches do not depend on the number of workers.
    """

    def __init__(
        self, dataset: Any, sampler: Any, shard_sampler: bool = True, shard_chunk_size: int = 1
    ) -> None:
        if isinstance(dataset, IterableDataset):
            raise AssertionError(
                f"dataset is a {type(dataset).__name__}, which is iterable already; use it as it is"
            )
        if isinstance(sampler, Iterator) or not hasattr(sampler, "__iter__"):
            raise AssertionError(
                f"sampler is {checks.show(sampler)}, but must give indices anew for each pass"
            )
        self.dataset, self.sampler, self.shard_sampler = dataset, sampler, shard_sampler
        self.shard_chunk_size = checks.count("shard_chunk_size", shard_chunk_size, least=1)

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        dataset, indices = self.dataset, self.sampler
        if self.shard_sampler and (worker := get_worker_info()):
            turns = np.repeat(np.arange(worker.num_workers) == worker.id, self.shard_chunk_size)
            indices = compress(indices, cycle(turns.tolist()))
        for index in indices:
            yield dataset[index]


def seed_all_rng(seed: int | None = None) -> None:
    """Seeds `random`, NumPy and torch, and sets `PYTHONHASHSEED`. `None` picks a seed at random."""
    seed = secrets.randbits(31) if seed is None else checks.count("seed", seed, most=2**32 - 1)
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    os.environ["PYTHONHASHSEED"] = str(seed)


def worker_init_reset_seed(worker_id: int) -> None:
    """A `worker_init_fn` that gives each of a loader's workers streams of its own."""
    seed_all_rng(torch.initial_seed() % 2**31 + worker_id)
