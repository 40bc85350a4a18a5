"""The samples that a plan can hold, and the arrays that they look up."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from croupier._base.arrays import Ints, NDArray, chunks

Samples: TypeAlias = Iterator["range | Ints"]  # a set of indices, in pieces that may overlap


def as_array(values: range | Ints) -> Ints:
    if isinstance(values, range):
        return np.arange(values.start, values.stop, dtype=np.int64)
    return values


def shifted(positions: range, by: int) -> range:
    return range(positions.start + by, positions.stop + by)


def in_chunks(samples: Samples) -> Iterator[Ints]:
    return (as_array(piece[chunk]) for piece in samples for chunk in chunks(len(piece)))


def drawn(samples: Samples, name: str, size: int) -> NDArray[np.bool_]:
    """Which entries of the argument `name` they look up. It must have all of them."""
    marks = np.zeros(size, bool)
    for piece in samples:
        require_entries(name, size, piece)
        marks[slice(piece.start, piece.stop) if isinstance(piece, range) else piece] = True
    return marks


def require_entries(name: str, size: int, samples: range | Ints) -> None:
    if (first := first_beyond(size, samples)) is not None:
        stream = "; a token stream's indices hold their epoch, and can look up nothing"
        raise ValueError(
            f"{name} has {size:,} entries, but index {first} is drawn; {name} is looked up by "
            f"index, so it must cover the whole dataset{stream * (first >= 2**40)}"
        )


def first_beyond(size: int, values: range | Ints) -> int | None:
    if isinstance(values, range):
        return max(values.start, size) if values and values.stop > size else None
    return int(values[values >= size][0]) if values.max(initial=-1) >= size else None
