"""Which items of an epoch have been dealt, given only the samples that were."""

import numpy as np

from croupier import _kernels
from croupier._base import arrays, exact
from croupier._base.arrays import Ints, NDArray


def strike(items: Ints, dealt: Ints) -> tuple[Ints, Ints]:
    """The positions of the items that are left, and the dealt samples that are not among them."""
    is_dealt = earliest(items, dealt)
    return np.flatnonzero(~is_dealt), dealt[~earliest(dealt, items[is_dealt])]


def earliest(items: Ints, dealt: Ints) -> NDArray[np.bool_]:
    """Marks an item for each dealt sample: its earliest copy that has no mark yet, if any."""
    if (top := int(max(items.max(initial=0), dealt.max(initial=0))) + 1) <= 8 * len(items):
        is_dealt = np.zeros(top, bool)
        is_dealt[dealt] = True
        marks = is_dealt.take(items)
        found = items.compress(marks)
        is_dealt[:] = False
        is_dealt[found] = True
        if np.count_nonzero(is_dealt) == len(found):  # no sample has a second copy
            return marks
    distinct, codes = arrays.encode(np.concatenate([items, dealt]))
    times = np.bincount(codes[len(items) :], minlength=len(distinct))
    by_sample, copies = _kernels.group(codes[: len(items)], len(distinct))
    stops = np.repeat(exact.offsets_of(copies)[:-1] + times, copies)
    marks = np.empty(len(items), bool)
    marks[by_sample] = np.arange(len(items)) < stops
    return marks
