"""Dealing any sampler's batches to the ranks."""

import copy
import os
from collections.abc import Iterable, Iterator
from itertools import cycle, islice

from croupier._base import checks
from croupier.compat._torch_streams import has_process_group
from croupier.sampler.ranks import Ranks, check_rank


class DistributedBatchSamplerWrapper:
    """Every `num_replicas`-th batch, after halving the first ones until all ranks get as many.

    Examples:
        >>> list(DistributedBatchSamplerWrapper([[0, 1, 2], [3], [4]], num_replicas=2, rank=1))
        [[1, 2], [4]]

    Args:
        batch_sampler: Gives the same batches on all ranks.
        num_replicas: The number of ranks; by default that of the process group or `WORLD_SIZE`.
        rank: This one; by default that of the process group or `RANK`.
        allow_duplicates: Where there is nothing left to halve, repeats the first samples.
        allow_uneven: Where there is nothing left to halve, gives some ranks a batch fewer.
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
