"""Arithmetic that rounds alike on every platform and in every NumPy, so it may decide an order."""

import math

import numpy as np

from croupier import _kernels
from croupier._base.arrays import Ints, NDArray, Numbers


def offsets_of(sizes: Numbers) -> Ints:
    """Where each of these runs starts when they are laid end to end, and where the last ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def total(values: Numbers) -> float:
    """The sum from left to right. `np.sum` is free to choose its order."""
    ends = np.array([0, len(values)], np.int64)
    return float(_kernels.sum_rows(np.ascontiguousarray(values, np.float64), ends)[0])


def mean(values: Numbers, weights: Numbers) -> float:
    scaled = normalised(weights)
    return total(values * scaled) / total(scaled)


def powers(bases: Numbers, exponent: float) -> NDArray[np.float64]:
    """`bases ** exponent` for a few bases above 0. The last bit of `pow` varies by platform."""
    import decimal

    context = decimal.Context(prec=25, rounding=decimal.ROUND_HALF_EVEN, traps=[])
    exact = context.create_decimal_from_float
    return np.array([float(context.power(exact(b), exact(exponent))) for b in bases.tolist()])


def normalised(weights: Numbers) -> NDArray[np.float64]:
    """The weights times the power of two that brings the largest near 1."""
    return np.ldexp(weights.astype(np.float64, copy=False), -math.frexp(weights.max(initial=0))[1])


def shares(weights: Numbers) -> Ints:
    """Whole numbers in the same proportions that sum to about 2**61. Only 0 becomes 0."""
    scaled = normalised(weights)
    scaled *= 2.0 ** (61 - math.frexp(total(scaled))[1])
    whole: Ints = scaled.astype(np.int64)
    return np.maximum(whole, weights > 0, out=whole)
