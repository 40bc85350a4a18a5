from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Ints: TypeAlias = NDArray[np.int64]
_Codes: TypeAlias = NDArray[np.int32]

def count_keys(keys: _Codes, kinds: int) -> _Codes:
    """How many rows hold each key."""

def keep_apart(
    keys: _Codes, kinds: int, batches: int, most: int, drops: bool, effort: int
) -> _Codes | None:
    """Each row's batch, where none has a key twice or above `most` rows; None if it finds no way.

    If it `drops`, every batch is full, and the rows left out get -1.
    """

def price_edges(
    lengths: _Ints, below: _Ints, price: int, is_high: bool
) -> tuple[_Ints, _Ints, _Ints]:
    """The cheapest padding of the `i` shortest lengths, which `below[i]` samples have, for each
    `i`: its cost with `price` for each edge, its edges, and the `i` that all but the last serve."""
