"""The streams that are drawn from torch's CPU generator, and the seeds that start them."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import torch
import torch.distributed as dist

from croupier._base import checks
from croupier._base.arrays import Ints
from croupier.compat._shared import ints


def seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def permutation(size: int, generator: torch.Generator) -> Ints:
    # The order does not depend on the dtype, and a narrow one misses the cache less.
    dtype = torch.int32 if size <= checks.MAX_HELD else torch.int64
    return torch.randperm(size, generator=generator, dtype=dtype).numpy().astype(np.int64)


def endless(
    draw: Callable[[torch.Generator], Ints], seed: int, rank: int, world_size: int
) -> Iterator[int]:
    """A rank's stride through rounds that are drawn from one generator and laid end to end."""

    def shares() -> Iterator[Ints]:
        generator, first = seeded(seed), rank
        while True:
            whole = draw(generator)
            yield whole[first::world_size]
            first = (first - len(whole)) % world_size

    return chain.from_iterable(map(ints, shares()))


def has_process_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def shared_seed(name: str, seed: int | None, world_size: int, *, is_used: bool) -> int:
    """The seed given, or else the one that rank 0 draws from NumPy's global stream."""
    if seed is not None:
        return checks.integer(name, seed)
    drawn = [np.random.randint(2**31)]  # even if unused, or the user's later draws would shift
    if is_used and world_size > 1:
        if not has_process_group():  # the ranks cannot agree on another
            return 0
        dist.broadcast_object_list(drawn, src=0)
    return drawn[0]
