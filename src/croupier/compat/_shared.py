"""What the drop-ins share, but for torch."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from croupier._base.arrays import Ints


def ints(values: Ints) -> Iterator[int]:
    """Faster than `tolist`, since each int is made when it is needed."""
    return iter(values.data)


def batched(indices: Iterable[int], size: int) -> Iterator[list[int]]:
    iterator = iter(indices)
    while batch := list(islice(iterator, size)):
        yield batch


def run_of(total_size: int, world_size: int, rank: int) -> range:
    """A rank's unbroken run. The first ranks' may be longer by one."""
    length, longer = divmod(total_size, world_size)
    start = rank * length + min(rank, longer)
    return range(start, start + length + (rank < longer))


@contextmanager
def raising(kind: type[Exception]) -> Iterator[None]:
    """Turns a check's `ValueError` into upstream's type, which its users may be catching."""
    try:
        yield
    except ValueError as error:
        raise kind(str(error)) from None


def was_package(module: str, *parts: str) -> None:
    """Samplers pickled by 0.2 name these parts of it."""
    sys.modules.update({f"{module}.{part}": sys.modules[module] for part in parts})
