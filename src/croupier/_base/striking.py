"""Which items of an epoch have been dealt, given only the samples that were."""

import numpy as np
from numpy.typing import NDArray

from croupier import _kernels
from croupier._base import arrays, exact
from croupier._base.arrays import Ints


def earliest(items: Ints, dealt: Ints) -> NDArray[np.bool_]:
    """Marks an item for each dealt sample: its earliest copy that has no mark yet, if any."""
    marks = np.isin(items, dealt)
    found = items[marks]
    if np.diff(np.sort(found)).all():  # no sample has a second copy
        return marks
    distinct, codes = arrays.encode(np.concatenate([found, dealt]))
    times = np.bincount(codes[len(found) :], minlength=len(distinct))
    by_sample, copies = _kernels.group(codes[: len(found)], len(distinct))
    stops = np.repeat(exact.offsets_of(copies)[:-1] + times, copies)
    marks[np.flatnonzero(marks)[by_sample]] = np.arange(len(found)) < stops
    return marks
