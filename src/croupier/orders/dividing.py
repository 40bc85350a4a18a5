"""Held-out sets and folds that stay as they are when the data grows."""

import struct
from hashlib import blake2b
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from croupier import _kernels
from croupier._base import arrays, exact, seeds
from croupier._base.arrays import ArrayLike, Ints, NDArray, Numbers
from croupier._base.seeds import Seed
from croupier.orders.sources import subset
from croupier.public import Order


def divide(keys: ArrayLike, shares: ArrayLike, *, seed: Seed = 0) -> list[Order]:
    """One fixed order for each share, for held-out sets and folds.

    A sample's part follows from a hash of its key alone, so equal keys stay together and new
    samples move no old one. The shares are each key's chances, so the sizes only come close.

    Examples:
        >>> speakers = ["ana", "bo", "ana", "cy", "di", "bo"]
        >>> cr.divide(speakers, [2, 1])
        [subset([1, 3, 4, 5]), subset([0, 2])]

    Args:
        keys: Each sample's lasting name, or that of its group, as numbers or strings.
        shares: The parts' shares, in any unit.
        seed: Another one gives an unrelated division. Two divisions of the same keys, such as one
            within a part of the other, need a seed each.
    """
    values, bounds = arrays.label_values("keys", keys), _bounds(arrays.amounts("shares", shares))
    if values.dtype.kind in "Mm":
        raise TypeError(
            f"keys must be numbers or strings, got {values.dtype}, whose value depends on its "
            "unit; give dates as strings, as keys.astype('datetime64[D]').astype(str) does"
        )
    key, parts = seeds.key(seeds.check_seed(seed), "divide"), np.empty(len(values), np.int32)
    is_hit = np.zeros(2**16, bool)
    for chunk in arrays.chunks(len(values)):
        chances = (_kernels.hashes(key, _words(values[chunk])) >> np.uint64(2)).view(np.int64)
        parts[chunk] = np.searchsorted(bounds, chances, side="right")
        is_hit[chances >> 46] = True
    _require_spread(is_hit, seed)
    members, sizes = _kernels.group(parts, len(bounds))
    return [subset(members[start:stop]) for start, stop in pairwise(exact.offsets_of(sizes))]


def _require_spread(is_hit: NDArray[np.bool_], seed: Seed) -> None:
    """The hashes of a part of an earlier division leave a gap where the other parts were."""
    hits = np.flatnonzero(is_hit)
    gap = (np.diff(hits, prepend=-1, append=len(is_hit)).max() - 1) / len(is_hit)
    if (len(hits) + 1) * (1 - gap) ** len(hits) < 1e-7:  # the chance of so wide a one
        raise ValueError(
            f"keys are a part of an earlier division with seed={seed}, which would not share them "
            "out by chance again; give this one another seed"
        )


def _bounds(shares: Numbers) -> Ints:
    """Where each part ends when they share the numbers below 2**62."""
    if not shares.any():
        raise ValueError(f"shares is {shares.tolist()}; give some part a share above 0")
    ends = list(accumulate(exact.shares(shares).tolist()))
    return np.array([(end << 62) // ends[-1] for end in ends], np.int64)


def _words(values: NDArray[Any]) -> NDArray[np.uint64]:
    """64 bits for each key, which depend on its value and not on its type."""
    if values.dtype.kind in "biu":
        return values.astype(np.uint64)
    entries = values.tolist()
    if isinstance(entries[0], str):
        entries = (text.encode("utf-8", "surrogatepass") for text in entries)
    elif not isinstance(entries[0], bytes):
        return np.array([*map(_word, entries)], np.uint64)
    digests = [blake2b(each, digest_size=8).digest() for each in entries]
    return np.frombuffer(b"".join(digests), "<u8")


def _word(number: float) -> int:
    if number % 1 != 0:  # a fraction, or infinite
        return int.from_bytes(struct.pack("<d", number), "little")
    if -(2**63) <= (whole := int(number)) < 2**64:
        return whole % 2**64
    return seeds.key(whole, "a long key")
