"""Checks on single arguments. Each returns the value in the one form that plans keep."""

import math
import numbers
import operator
import reprlib
import sys
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any, TypeGuard, TypeVar

import numpy as np

T = TypeVar("T")

MAX_SIZE = 2**62
MAX_HELD = 2**31 - 1  # the most samples of an epoch that is kept in memory
CHANGE_LAST = "it is no input to other plans, so shuffle, mix, batch and cycle before then or skip"


def show(value: object) -> str:
    """A value, short enough for a message."""
    return reprlib.repr(value.item() if isinstance(value, np.generic) else value)


def printable(value: object, most: int | None = 48) -> str:
    """One line that cannot steer a terminal, with its middle left out if it is too long."""
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(value))
    return f"{text[: most // 2]}…{text[1 - most // 2 :]}" if most and len(text) > most else text


def brief(plan: object, most: int = 300) -> str:
    """A plan, short enough for a message."""
    text = repr(plan)
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"


def is_many(value: object) -> TypeGuard[Any]:
    """Tells a list or an array from a single value, for an argument that may be either."""
    is_single = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return isinstance(value, Sized) and not is_single


def integer(name: str, value: Any) -> int:
    if not isinstance(value, bool | np.bool_):
        try:
            return operator.index(value)
        except TypeError:
            pass
    remedy = "; round it with int()" if isinstance(value, float | np.floating) else ""
    raise TypeError(f"{name} must be an int, got {show(value)} ({type(value).__name__}){remedy}")


def count(name: str, value: object, *, least: int = 0, most: int = MAX_SIZE) -> int:
    whole = integer(name, value)
    if whole < least:
        raise ValueError(f"{name} must be at least {least}, got {whole}")
    if whole > most:
        raise ValueError(f"{name} must be at most {_limit(most)}, got {whole}")
    return whole


def optional_count(name: str, value: object, *, least: int = 0, most: int = MAX_SIZE) -> int | None:
    return None if value is None else count(name, value, least=least, most=most)


def number(name: str, value: Any, *, least: float = 0, most: float = MAX_SIZE) -> float:
    """A finite number; an int if it is whole, so that 200 and 200.0 make the same plan."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {show(value)} ({type(value).__name__})")
    real: Any = value
    if not least <= real <= most:
        raise ValueError(f"{name} must be from {least} to {_limit(most)}, got {show(value)}")
    return int(real) if real == math.floor(real) else float(real)


def positive(name: str, value: object, *, most: float = MAX_SIZE) -> float:
    checked = number(name, value, most=most)
    if not checked:
        raise ValueError(f"{name} must be above 0, got {checked}")
    return checked


def budget(name: str, value: object) -> float:
    return positive(name, value, most=2**53 - 1)  # whole numbers up to here are exact as floats


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {show(value)}")
    return bool(value)


def choice(name: str, value: T, allowed: Sequence[str]) -> T:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, allowed))}; got {show(value)}"
        )
    return value


def instance(name: str, value: Any, kind: type, remedy: str) -> None:
    if not isinstance(value, kind):
        remedy = CHANGE_LAST if type(value).__name__ == "Changed" else remedy
        wanted = kind.__name__.removeprefix("Any")
        raise TypeError(f"{name} must be a croupier {wanted}, got {type(value).__name__}; {remedy}")


def listed(name: str, values: Iterable[T]) -> list[T]:
    if not isinstance(values, str | set | frozenset | dict):
        try:
            iterator = iter(values)
        except TypeError:
            pass
        else:
            return list(iterator)
    raise TypeError(f"{name} must be a list, got {show(values)} ({type(values).__name__})")


def named(name: str, values: Iterable[T] | Mapping[str, T]) -> tuple[list[str], dict[str, T]]:
    """The names of a dict's values, or none for a list; and each value by what errors call it."""
    if not isinstance(values, Mapping):
        return [], {f"{name}[{at}]": each for at, each in enumerate(listed(name, values))}
    if strays := [key for key in values if not isinstance(key, str)]:
        raise TypeError(f"{name} has the key {show(strays[0])}; give a list, or strings as names")
    return list(values), {f"{name}[{key!r}]": each for key, each in values.items()}


def by_name(name: str, values: Any, names: Sequence[str]) -> Any:
    """A dict of numbers as a list in the sequence of the sources' names. A list stays as it is."""
    if names and hasattr(values, "iloc") and any(isinstance(key, str) for key in values.index):
        values = dict(values)  # a pandas Series, as groupby makes, has a sequence of its own
    if not isinstance(values, Mapping):
        return values
    if values.keys() != set(names):
        raise ValueError(
            f"{name} has the names {show(list(values))}, but the sources have "
            f"{show(list(names)) if names else 'none'}; give both the same names"
        )
    return [number(f"{name}[{key!r}]", values[key], most=sys.float_info.max) for key in names]


def holdable(name: str, samples: int) -> None:
    if samples > MAX_HELD:
        raise ValueError(
            f"{name} has {samples:,} items in an epoch, but at most 2**31 - 1 can be planned at "
            "once; make the epochs shorter, as order.cycle(10_000_000) does without losing any"
        )


def _limit(value: float) -> str:
    return "2**62" if value == MAX_SIZE else str(value)
