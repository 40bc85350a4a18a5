"""The datasets that carry a list and a sampler into a loader's workers."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from itertools import compress, cycle
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from croupier._base import checks


class DatasetFromList(Dataset[Any]):
    """The items of a list.

    Args:
        lst: The items.
        copy: Returns deep copies. A serialized item is a copy in any case.
        serialize: Keeps the items pickled in one buffer, which workers share instead of copying.
            A function is given the list, and returns the store to use.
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
        self._lst = (
            lst if serialize is False else (_Pickled if serialize is True else serialize)(lst)
        )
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

    Args:
        dataset: A dataset that is read by index.
        sampler: Each of a loader's workers runs its own copy, so all copies must give one order.
        shard_sampler: Has the workers take turns. If false, each yields everything.
        shard_chunk_size: The items in a turn. With the loader's batch size here, the batches do
            not depend on the number of workers.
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
