"""Which items of an epoch have been dealt, given only the samples that were."""

import numpy as np
from numpy.typing import NDArray

from croupier import _kernels
from croupier._base import arrays, exact
from croupier._base.arrays import Ints


def earliest(items: Ints, dealt: Ints) -> NDArray[np.bool_]:
    """Marks an item for each dealt sample: its earliest copy that has no mark yet, if any."""
    distinct, codes = arrays.encode(np.concatenate([items, dealt]))
    codes, times = codes[: len(items)], np.bincount(codes[len(items) :], minlength=len(distinct))
    positions, copies = _kernels.group(codes, len(distinct))
    marks = np.empty(len(items), bool)
    marks[positions] = np.arange(len(items)) < np.repeat(
        exact.offsets_of(copies)[:-1] + times, copies
    )
    return marks
