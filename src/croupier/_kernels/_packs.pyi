from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Ints: TypeAlias = NDArray[np.int64]
_Codes: TypeAlias = NDArray[np.int32]

# `needs` holds a row for each class, end to end, and `sequence` each sample's class. The classes
# between two `edges` are a window, which is packed by itself.

def pack_in_turn(needs: _Ints, capacities: _Ints, sequence: _Codes) -> _Codes:
    """The sizes of packs that each close when the next sample does not fit."""

def pack_tightly(
    needs: _Ints, capacities: _Ints, counts: _Ints, edges: _Ints
) -> tuple[_Codes, _Codes]:
    """The classes of the members, and the sizes, of no more packs than first fit makes."""

def pack_loosely(
    needs: _Ints, capacities: _Ints, sequence: _Codes, edges: _Ints, wanted: _Ints
) -> tuple[_Codes, _Codes]:
    """The same of packs that follow the sequence, about as many as `wanted` in each window."""

def fill(
    slots: _Codes, offsets: _Ints, rows: _Ints, positions: _Codes, counts: _Ints
) -> tuple[_Codes, _Ints]:
    """The rows in this sequence, with each slot's class giving its next position; their offsets."""
