"""Checks on array arguments.

Each returns a read-only copy whose dtype depends on the values alone, so that neither the
container nor a later change to it can affect a plan.
"""

import numbers
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeAlias, TypeVar

import numpy as np

from croupier._base.checks import MAX_SIZE, holdable, is_many, show

_T = TypeVar("_T", bound=np.generic)
NDArray: TypeAlias = np.ndarray[Any, np.dtype[_T]]  # numpy.typing is slow to import
Ints: TypeAlias = NDArray[np.int64]
Codes: TypeAlias = NDArray[np.int32]
Numbers: TypeAlias = NDArray[Any]  # float64, or the narrowest dtype that holds its whole numbers
ArrayLike: TypeAlias = Any  # a list, array, memory map, pandas or Arrow column, or CPU tensor
_READ_AS_THEY_ARE = (list, tuple, range, str, bytes, memoryview)

CHUNK = 2**15  # enough to hide the cost of a call, and small enough to stay in the cache
_SHARED: weakref.WeakValueDictionary[object, NDArray[Any]] = weakref.WeakValueDictionary()


def shared(array: NDArray[_T]) -> NDArray[_T]:
    """An equal array that some plan holds already, or else this one. Many plans are made of the
    same lengths, and each would keep a copy."""
    array.flags.writeable = False
    if array.size < 1024:
        return array
    key = array.dtype.str, array.shape, array[:: len(array) // 256 + 1].tobytes()
    if (twin := _SHARED.get(key)) is not None and np.array_equal(twin, array):
        return twin
    _SHARED[key] = array
    return array


def chunks(size: int, chunk: int = CHUNK) -> Iterator[slice]:
    return (slice(start, min(start + chunk, size)) for start in range(0, size, chunk))


def amounts(name: str, values: ArrayLike, *, ndim: int = 1) -> Numbers:
    """Finite numbers that are not negative."""
    array = _numeric(name, _array(name, values, ndim))
    least, most = array.min(initial=0).item(), array.max(initial=0).item()
    if not (least >= 0 and most < np.inf):
        refuse(name, array, ~(np.isfinite(array) & (array >= 0)), "finite and not negative")
    if most <= MAX_SIZE and (array.dtype.kind != "f" or np.array_equal(array, np.floor(array))):
        narrowest = np.min_scalar_type(int(most)) if most < 2**32 else np.int64
        return shared(array.astype(narrowest, order="C"))
    floats = array.astype(np.float64, order="C")
    floats += 0.0  # turns -0.0 into 0.0
    return shared(floats)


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
    if _is_rounded(values, array):
        return amounts(name, _exact(values, array).astype(np.int64))
    return whole


def mask(name: str, values: ArrayLike) -> NDArray[np.bool_]:
    array = _numeric(name, _array(name, values, 1))
    refuse(name, array, (array != 0) & (array != 1), "True or False (cr.subset takes indices)")
    return array.astype(bool)


def labels(name: str, values: ArrayLike, *, ndim: int = 1) -> tuple[NDArray[Any], Codes]:
    """The distinct numbers or strings, sorted, and the place of each value among them."""
    array = label_values(name, values, ndim=ndim)
    flat = array.ravel()
    distinct, codes = _encode_objects(flat.tolist()) if flat.dtype.kind in "OT" else encode(flat)
    return distinct, shared(codes.reshape(array.shape))


def label_rows(name: str, values: ArrayLike) -> tuple[NDArray[Any], Codes]:
    """`labels` of one value for each sample, or of a row of them. All columns share the codes."""
    ndim = len(getattr(values, "shape", ()))
    if ndim < 2 and is_many(values) and len(values) and is_many(first := next(iter(values))):
        values, ndim = values.to_pylist() if hasattr(values, "to_pylist") else list(values), 2
        for place, row in enumerate(values):
            if not is_many(row) or len(row) != len(first) or not len(row):
                raise ValueError(
                    f"{name}[{place}] is {show(row)}, but {name} must be rows of one length, "
                    "above 0; fill a short row by repeating one of its own values"
                )
    return labels(name, values, ndim=2 if ndim > 1 else 1)


def label_values(name: str, values: ArrayLike, *, ndim: int = 1) -> NDArray[Any]:
    """All strings or all numbers, none missing and none rounded. It may be the caller's array."""
    array = _array(name, values, ndim)
    holdable(name, array.size)
    if array.dtype.kind in "OT" and array.size and isinstance(array.item(0), str | bytes):
        kind, entries = str if isinstance(array.item(0), str) else bytes, array.ravel().tolist()
        if not all(issubclass(each, kind) for each in set(map(type, entries))):
            strings = np.reshape([isinstance(value, kind) for value in entries], array.shape)
            refuse(name, array, ~strings, "all strings or all numbers, with none missing")
        return array
    array = array if array.dtype.kind in "SUMm" else _numeric(name, array)
    if array.dtype.kind in "fMm":
        refuse(name, array, np.isnan(array), "present")
    return _exact(values, array) if _is_rounded(values, array) else array


def _encode_objects(values: Any) -> tuple[NDArray[Any], Codes]:
    """Through a dict, since an array of strings gives each the room of the longest."""
    key = str if values and isinstance(values[0], str) else None  # as NumPy reads an Enum
    places = {value: place for place, value in enumerate(sorted(set(values), key=key))}
    codes = np.fromiter(map(places.__getitem__, values), np.int32, len(values))
    return np.array(list(places), object), codes


def _is_rounded(values: ArrayLike, array: NDArray[Any]) -> bool:
    """Whether it may hold ints that NumPy made floats of, to go with a float or a larger int."""
    has_objects = isinstance(values, Sequence) or str(getattr(values, "dtype", "")) == "object"
    if array.dtype.kind != "f" or not has_objects:
        return False
    return float(np.abs(array).max(initial=0, where=np.isfinite(array))) >= 2**53


def _exact(values: ArrayLike, array: NDArray[Any]) -> NDArray[Any]:
    given = values if array.ndim == 1 else np.asarray(values, object).flat
    pairs = zip(given, array.ravel().tolist(), strict=True)
    exact = [int(own) if isinstance(own, numbers.Integral) else real for own, real in pairs]
    return np.array(exact, object).reshape(array.shape)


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
        if most - least < 2**32 and most < 2**63:
            return _encode_by_sort(values, least)
    distinct, inverse = np.unique(values, return_inverse=True)
    return distinct, inverse.astype(np.int32)


def _encode_by_sort(values: NDArray[Any], least: int) -> tuple[Ints, Codes]:
    """Each value carries its place in its low bits, as a sort is much faster than an argsort."""
    packed = (values.astype(np.int64) - least) << 31 | np.arange(len(values))
    packed.sort()
    ordered, is_new = packed >> 31, np.ones(len(values), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    codes = np.empty(len(values), np.int32)
    codes[packed & (2**31 - 1)] = np.cumsum(is_new, dtype=np.int32) - np.int32(1)
    return ordered[is_new] + least, codes


def picked(name: str, values: ArrayLike, samples: Ints) -> Numbers:
    """The numbers at these valid indices. It reads no others."""
    if hasattr(values, "iloc") or hasattr(values, "to_pylist"):  # [] gives labels or boxes there
        chosen = values.take(samples)
    elif isinstance(values, np.ndarray):
        chosen = values[samples]
    else:
        chosen = [values[sample] for sample in samples.tolist()]
    return _numeric(name, _array(name, chosen, 1))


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
    if isinstance(values, Sequence) and not isinstance(values, _READ_AS_THEY_ARE):
        values = list(values)  # such as a column of `datasets`, which each pass would decode again
    # As objects, a NaN among strings does not become "nan", and a long string widens no other.
    try:
        array = np.asarray(values, object if _has_text(values, ndim) else None)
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
    return array


def _has_text(values: ArrayLike, ndim: int) -> bool:
    if not isinstance(values, list | tuple):
        return False
    kinds = set(map(type, values))
    if all(issubclass(kind, Iterable if ndim > 1 else list | tuple) for kind in kinds):
        kinds = set(map(type, chain.from_iterable(values)))
    return any(issubclass(kind, str | bytes) for kind in kinds)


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
