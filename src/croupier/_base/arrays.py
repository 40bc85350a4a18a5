"""Checks on array arguments.

Each returns a private copy whose dtype depends on the values alone, so that neither the container
nor a later change to it can affect a plan.
"""

import numbers
import sys
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from croupier._base.checks import MAX_SIZE, holdable, show

Ints: TypeAlias = NDArray[np.int64]
Codes: TypeAlias = NDArray[np.int32]
Numbers: TypeAlias = NDArray[Any]  # float64, or the narrowest dtype that holds its whole numbers
ArrayLike: TypeAlias = Any  # a list, array, memory map, pandas or Arrow column, or CPU tensor


CHUNK = 2**15  # enough to hide the cost of a call, and small enough to stay in the cache


def chunks(size: int) -> Iterator[slice]:
    return (slice(start, min(start + CHUNK, size)) for start in range(0, size, CHUNK))


def amounts(name: str, values: ArrayLike, *, ndim: int = 1) -> Numbers:
    """Finite numbers that are not negative."""
    array = _numeric(name, _array(name, values, ndim))
    least, most = array.min(initial=0).item(), array.max(initial=0).item()
    if not (least >= 0 and most < np.inf):
        refuse(name, array, ~(np.isfinite(array) & (array >= 0)), "finite and not negative")
    if most <= MAX_SIZE and (array.dtype.kind != "f" or np.array_equal(array, np.floor(array))):
        return array.astype(np.min_scalar_type(int(most)) if most < 2**32 else np.int64, order="C")
    floats = array.astype(np.float64, order="C")
    floats += 0.0  # turns -0.0 into 0.0
    return floats


def counts(name: str, values: ArrayLike) -> Numbers:
    """Whole numbers from 0 to 2**62."""
    array = _numeric(name, _array(name, values, 1))
    if array.dtype.kind == "b" and array.size:
        raise TypeError(
            f"{name} must hold whole numbers, got booleans; cr.where(mask) gives a mask's indices"
        )
    whole = amounts(name, array)
    if whole.dtype.kind == "f":
        bad = (whole != np.floor(whole)) | (whole >= MAX_SIZE)
        refuse(name, array, bad, "whole numbers up to 2**62")
    return whole


def mask(name: str, values: ArrayLike) -> NDArray[np.bool_]:
    array = _numeric(name, _array(name, values, 1))
    refuse(name, array, (array != 0) & (array != 1), "True or False (cr.subset takes indices)")
    return array.astype(bool)


def labels(name: str, values: ArrayLike) -> tuple[NDArray[Any], Codes]:
    """The distinct numbers or strings, sorted, and the place of each value among them."""
    array = _array(name, values, 1)
    holdable(name, len(array))
    if array.dtype.kind in "OT" and array.size and isinstance(array[0], str | bytes):
        kind = str if isinstance(array[0], str) else bytes
        strings = np.array([isinstance(value, kind) for value in array.tolist()])
        refuse(name, array, ~strings, "all strings or all numbers, with none missing")
        array = np.array(array.tolist(), kind)
    if array.dtype.kind not in "SUMm":
        array = _numeric(name, array)
    if array.dtype.kind == "f" and all(isinstance(value, numbers.Integral) for value in values):
        array = np.array(list(map(int, values)), object)  # floats would merge those beyond 63 bits
    if array.dtype.kind in "fMm":
        refuse(name, array, np.isnan(array), "present")
    return encode(array)


def encode(values: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
    """`np.unique` with the inverse, but without a sort where a small table will do."""
    if values.dtype.kind in "iu" and values.size:
        least, most = int(values.min()), int(values.max())
        if most - least <= len(values) + 2**17 and most < 2**63:
            present, codes = np.zeros(most - least + 1, bool), np.empty(len(values), np.int32)
            for chunk in chunks(len(values)):
                present[values[chunk].astype(np.int64) - least] = True
            places = np.cumsum(present, dtype=np.int32) - np.int32(1)
            for chunk in chunks(len(values)):
                codes[chunk] = places.take(values[chunk].astype(np.int64) - least)
            return np.flatnonzero(present) + least, codes
    distinct, inverse = np.unique(values, return_inverse=True)
    return distinct, inverse.astype(np.int32)


def positions(values: ArrayLike, size: int) -> Ints:
    array = counts("positions", values).astype(np.int64)
    refuse("positions", array, array >= size, f"below the epoch's length, {size}")
    return array


def refuse(name: str, array: NDArray[Any], bad: NDArray[np.bool_], rule: str) -> None:
    """Raises for the first bad value, if there is one."""
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        raise ValueError(
            f"{_entry(name, place)} is {show(array[place])}, but {name} must be {rule}"
        )


def _entry(name: str, place: tuple[Any, ...]) -> str:
    return f"{name}[{', '.join(map(str, place))}]"


def _array(name: str, values: ArrayLike, ndim: int) -> NDArray[Any]:
    torch = sys.modules.get("torch")
    if torch and isinstance(values, torch.Tensor) and values.is_floating_point():
        values = values.detach().double()  # NumPy has no bfloat16
    if hasattr(values, "to_pylist") and getattr(values, "null_count", None):
        values = values.to_pylist()  # or Arrow would fill a dictionary column's gaps with a value
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} cannot be read as an array: {error}") from None
    if not array.ndim:
        raise TypeError(f"{name} must be a list or an array, got {show(values)}")
    if array.shape == (0,):
        return np.empty((0,) * ndim, np.int64)
    if array.ndim != ndim:
        wanted = "one value" if ndim == 1 else "one row"
        raise ValueError(f"{name} must hold {wanted} per entry, but its shape is {array.shape}")
    if hasattr(values, "filled"):  # a masked array, whose hidden values asarray would keep
        refuse(name, array, np.ma.getmaskarray(values), "unmasked")
    if array.dtype.kind in "SU" and isinstance(values, list | tuple):
        return np.array(values, object)  # or else a NaN among strings would become "nan"
    return array


def _numeric(name: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind in "biuf":
        return array
    for place, value in np.ndenumerate(array):
        if not isinstance(value, numbers.Real | np.bool_) or isinstance(value, np.timedelta64):
            error = TypeError if isinstance(value, str | bytes) else ValueError
            raise error(
                f"{_entry(name, place)} is {show(value)}, but {name} must be numbers, "
                "with none missing"
            )
    plain = np.array(array.tolist())
    if plain.dtype.kind == "O":  # fractions, or ints beyond 64 bits
        with np.errstate(invalid="ignore"):
            refuse(name, plain, abs(plain) > sys.float_info.max, "finite")
        return plain.astype(np.float64)
    return plain
