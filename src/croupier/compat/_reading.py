"""Reading arrays and streams of indices as the plain ints and lists that loaders expect."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from croupier._base.arrays import Ints

T = TypeVar("T")


def ints(values: Ints) -> Iterator[int]:
    """Faster than `tolist`, since each int is made when it is needed."""
    return iter(values.data)


def slices(values: Ints, starts: Ints, stops: Ints) -> Iterator[list[int]]:
    view = values.data
    return (view[start:stop].tolist() for start, stop in zip(starts.data, stops.data, strict=True))


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` items, and then any that are left."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch
