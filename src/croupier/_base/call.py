"""The public call that made a plan. It gives the plan's repr, its fingerprint and its pickle.

None of the three depends on how a plan works inside, so all three outlive a release.
"""

import functools
import importlib
import inspect
import warnings
from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Any

import numpy as np

from croupier._base.arrays import chunks

_LONGEST_SHOWN = 8


class Call:
    """Options at their default are left out, so that a new option changes no fingerprint."""

    def __init__(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> None:
        defaults = _defaults(function)
        self.name = function.__name__
        self.is_method = "self" in defaults
        self.args = args
        self.options = {
            name: value
            for name, value in options.items()
            if name == "seed" or isinstance(value, np.ndarray) or value != defaults[name]
        }

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = sha256()
        for piece in _encode([self.name, self.args, self.options]):
            digest.update(piece)
        return digest.hexdigest()[:32]

    def __repr__(self) -> str:
        args = [_display(value) for value in self.args]
        args += [f"{name}={_display(value)}" for name, value in self.options.items()]
        if self.name == "__getitem__":
            return f"{args[0]}[{args[1]}]"
        receiver = f"{args.pop(0)}." if self.is_method else ""
        return f"{receiver}{self.name}({', '.join(args)})"


def replay(name: str, is_method: bool, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Unpickles a plan. Saved plans name this function, so it must stay here as it is."""
    owner, *rest = args if is_method else (importlib.import_module("croupier"), *args)
    with warnings.catch_warnings(action="ignore"):  # the first call has warned already
        return getattr(owner, name)(*rest, **options)


@functools.cache
def _defaults(function: Callable[..., Any]) -> dict[str, Any]:
    return {name: each.default for name, each in inspect.signature(function).parameters.items()}


def _encode(value: Any) -> Iterator[bytes]:
    """Bytes that tell any two different values apart."""
    if value is None or isinstance(value, int):
        yield b"none;" if value is None else f"int {value:#x};".encode()
    elif isinstance(value, float):
        yield f"float {value.hex()};".encode()
    elif isinstance(value, str):
        yield f"str {value.encode(errors='surrogatepass').hex()};".encode()
    elif isinstance(value, np.ndarray):
        dtype = {"f": "<f8", "b": "|b1"}.get(value.dtype.kind, "<i8")
        yield f"array {dtype} {','.join(map(str, value.shape))};".encode()
        yield from (value[chunk].astype(dtype).tobytes() for chunk in chunks(len(value)))
    elif isinstance(value, slice):
        yield from _encode([value.start, value.stop, value.step])
    elif isinstance(value, dict):
        yield from _encode([[name, value[name]] for name in sorted(value)])
    elif isinstance(value, list | tuple):
        yield f"list {len(value)};".encode()
        for item in value:
            yield from _encode(item)
    elif callable(value):
        yield b"function;"  # the name given beside it stands for it
    else:
        yield f"plan {value._call.fingerprint};".encode()


def _display(value: Any) -> str:
    if isinstance(value, np.ndarray):
        if value.size <= _LONGEST_SHOWN:
            return repr(value.tolist())
        return f"<{' × '.join(f'{size:,}' for size in value.shape)} values>"
    if isinstance(value, list):
        more = [f"<{len(value) - _LONGEST_SHOWN:,} more>"] * (len(value) > _LONGEST_SHOWN)
        return f"[{', '.join([*map(_display, value[:_LONGEST_SHOWN]), *more])}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name!r}: {_display(item)}' for name, item in value.items())}}}"
    if isinstance(value, slice):
        ends = ["" if end is None else str(end) for end in (value.start, value.stop, value.step)]
        return ":".join(ends).removesuffix(":")
    return getattr(value, "__name__", None) or repr(value)
