"""How much of one epoch's company the next one keeps."""

from itertools import pairwise

import numpy as np

from croupier._base.arrays import Codes, Ints, encode
from croupier._base.exact import offsets_of
from croupier._base.grouping import run_offsets
from croupier._base.table import Table

_SORTED_AT_ONCE = 2**15  # samples: few enough for the cache, and mostly for keys of 32 bits


def mates(now: Table, then: Table) -> tuple[int, float | None]:
    """How many distinct samples `now` has, and the mean share of its mates that each has `then`.

    A sample that an epoch repeats counts in its first batch only. One without mates does not count.
    """
    samples, later, top = _compact(now.samples, then.samples)
    samples, offsets = _first_appearances(samples, now.offsets, top)
    sizes = np.diff(offsets)
    next_batch = np.full(top, len(then), np.int32)  # the number of batches stands for none
    np.minimum.at(next_batch, later, np.repeat(np.arange(len(then), dtype=np.int32), then.sizes))
    cuts = [*np.searchsorted(offsets, np.arange(0, len(samples), _SORTED_AT_ONCE)), len(sizes)]
    kept = sum(
        _kept(next_batch[samples[offsets[a] : offsets[b]]], sizes[a:b], len(then))
        for a, b in pairwise(cuts)
    )
    accompanied = int(sizes[sizes > 1].sum())
    return len(samples), kept / accompanied if accompanied else None


def _kept(next_batch: Codes, sizes: Ints, absent: int) -> float:
    """The sum of the shares kept by the members of batches of these sizes."""
    span = absent + 1
    narrowest = np.promote_types(np.min_scalar_type((len(sizes) + 1) * span), np.uint32)
    pairs = np.repeat(np.arange(len(sizes), dtype=narrowest) * span, sizes)
    pairs += next_batch.view(np.uint32)
    pairs.sort()
    # A run of n equal pairs is n samples that keep n - 1 mates each. Most samples are in none.
    twins = pairs[1:][pairs[1:] == pairs[:-1]]
    twins = twins[twins % span != absent]
    runs = run_offsets(twins)
    others = np.diff(runs)
    return float(((others + 1) * others / (sizes[twins[runs[:-1]] // span] - 1)).sum())


def _compact(samples: Ints, later: Ints) -> tuple[Ints, Ints, int]:
    """Renumbers samples that are too sparse for a table by index, and gives that table's size."""
    top = int(max(samples.max(initial=0), later.max(initial=0))) + 1
    if top <= 2 * (len(samples) + len(later)):
        return samples, later, top
    distinct, codes = encode(np.concatenate([samples, later]))
    samples, later = np.split(codes.astype(np.int64), [len(samples)])
    return samples, later, len(distinct)


def _first_appearances(samples: Ints, offsets: Ints, top: int) -> tuple[Ints, Ints]:
    is_seen = np.zeros(top, bool)
    is_seen[samples] = True
    if np.count_nonzero(is_seen) == len(samples):
        return samples, offsets
    slots, first = np.arange(len(samples), dtype=np.int32), np.full(top, len(samples), np.int32)
    np.minimum.at(first, samples, slots)
    is_first = first[samples] == slots
    return samples[is_first], offsets_of(is_first)[offsets]
