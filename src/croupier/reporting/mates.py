"""How much of one epoch's company the next one keeps."""

import numpy as np

from croupier import _kernels
from croupier._base.arrays import Ints, encode
from croupier._base.table import Table


def mates(now: Table, then: Table) -> tuple[int, float | None]:
    """How many distinct samples `now` has, and the mean share of its mates that each has `then`.

    A sample that an epoch repeats counts in its first batch only. One without mates does not count.
    """
    samples, later, top = _compact(now.samples, then.samples)
    sizes, pairs = _kernels.count_mates(samples, now.offsets, later, then.offsets, top)
    kept = (2 * pairs / np.maximum(sizes - 1, 1)).sum()
    accompanied = sizes[sizes > 1].sum()
    return int(sizes.sum()), float(kept / accompanied) if accompanied else None


def _compact(samples: Ints, later: Ints) -> tuple[Ints, Ints, int]:
    """Renumbers samples that are too sparse for a table by index, and gives that table's size."""
    top = int(max(samples.max(initial=0), later.max(initial=0))) + 1
    if top <= 2 * (len(samples) + len(later)):
        return samples, later, top
    distinct, codes = encode(np.concatenate([samples, later]))
    samples, later = np.split(codes.astype(np.int64), [len(samples)])
    return samples, later, len(distinct)
