from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Ints: TypeAlias = NDArray[np.int64]
_Positions: TypeAlias = NDArray[np.int32]

def look_up(codes: NDArray[np.unsignedinteger], items: _Ints) -> _Positions:
    """`codes[items]`, for a table too large for the cache."""

def group(codes: _Positions, kinds: int) -> tuple[_Positions, _Ints]:
    """The positions, stably sorted by their code, and how often each code occurs."""

def cut(counts: _Ints, limits: _Ints, windows: _Ints | None = None) -> _Ints:
    """The offsets that cut classes, laid end to end, into batches within their members' limits."""

def gather(
    values: _Ints, offsets: _Ints, rows: _Ints, members: _Positions | None = None
) -> tuple[_Ints, _Ints]:
    """The chosen rows of `values`, or of `values[members]`, and their new offsets."""

def count_mates(
    samples: _Ints, offsets: _Ints, later: _Ints, later_offsets: _Ints, top: int
) -> tuple[_Ints, _Ints]:
    """Each row's samples, and its pairs that share a later row. Only first appearances count."""

def sum_rows(values: NDArray[np.float64], offsets: _Ints) -> NDArray[np.float64]:
    """Each row's sum, rounded alike on every platform."""

def pack(
    positions: _Positions,
    lengths: _Ints,
    counts: _Ints,
    windows: _Ints,
    capacity: int,
    max_size: int,
) -> tuple[_Positions, _Positions]:
    """The members and sizes of the packs, given classes sorted by window and falling length."""
