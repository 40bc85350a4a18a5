"""Weights for a mixture that wears out no source."""

import math
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np

from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike


def cap_weights(
    weights: ArrayLike,
    sizes: Iterable[int | Sized] | Mapping[str, int | Sized],
    *,
    draws: int,
    passes: float | ArrayLike,
) -> Any:
    """Each source's number of draws: by weight, but no more than `passes` over it.

    They sum to `draws`, so `mix(sources, capped, size=draws)` makes exactly these in an epoch.
    What a capped source gives up goes to the others by weight. The largest remainders round up,
    the first of equals. A float counts as the decimal that it prints as.

    Examples:
        >>> cr.cap_weights([2, 1, 1], [5000, 5000, 50], draws=1000, passes=2)
        array([600, 300, 100])

    Args:
        weights: The shares wanted, in any unit. A source with weight 0 gets no draw.
        sizes: Each source's size, or the sources. Of a dict by name, the result is one too.
        draws: How many the whole run makes.
        passes: One number, or one for each source.
    """
    names, labelled = checks.named("sizes", sizes)
    listed = [len(each) if checks.is_many(each) else each for each in labelled.values()]
    lengths: list[int] = arrays.counts("sizes", listed).tolist()
    draws = checks.count("draws", draws)
    if not checks.is_many(passes):
        passes = [checks.number("passes", passes)] * len(lengths)
    shares = _fractions("weights", weights, names, len(lengths))
    limits = _fractions("passes", passes, names, len(lengths))
    caps = {at: math.floor(limits[at] * size) for at, size in enumerate(lengths) if shares[at]}
    if (room := sum(caps.values())) < draws:
        raise ValueError(
            f"draws is {draws:,}, but passes allows only {room:,} from the sources that have a "
            "weight; raise passes, lower draws, or add a source"
        )
    counts, weight = np.zeros(len(lengths), np.int64), sum(shares)
    for at in sorted(caps, key=lambda at: caps[at] / shares[at]):
        if draws * shares[at] <= caps[at] * weight:
            break
        counts[at] = cap = caps.pop(at)
        draws, weight = draws - cap, weight - shares[at]
    remainders = {}
    for at in caps:
        counts[at], remainders[at] = divmod(draws * shares[at], weight)
    largest = sorted(remainders, key=remainders.__getitem__, reverse=True)
    counts[largest[: draws - sum(counts[largest].tolist())]] += 1
    return dict(zip(names, counts.tolist(), strict=True)) if names else counts


def _fractions(name: str, given: ArrayLike, names: list[str], sources: int) -> list[Any]:
    """Of the decimals as printed. In binary, 0.29 passes over 100 samples would come to 28."""
    from fractions import Fraction  # which `import croupier` does without

    values = arrays.amounts(name, checks.by_name(name, given, names))
    if len(values) != sources:
        raise ValueError(
            f"{name} has {len(values):,} entries, but sizes has {sources:,}; "
            "give one for each source"
        )
    return [Fraction(repr(value)) for value in values.tolist()]
