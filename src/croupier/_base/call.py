"""The public call that made a plan. It gives the plan's repr, its fingerprint and its pickle.

None of the three depends on how a plan works inside, so all three outlive a release.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from operator import attrgetter
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from croupier._base import graph
from croupier._base.arrays import chunks
from croupier._base.errors import replaying

_LONGEST_SHOWN = 8
_NO_NOTES: dict[str, Any] = {}
_VIEWS = itertools.count()
_Text: TypeAlias = Iterator["str | Call"]
_Step: TypeAlias = tuple[str, bool, tuple[Any, ...], dict[str, Any]]
_F = TypeVar("_F", bound=Callable[..., Any])

OPERATIONS: dict[str, Callable[..., Any]] = {}  # all that a saved plan may call
LOADERS: dict[str, Callable[[str], object]] = {}  # each enters one that is not imported yet
_NAMES: dict[Callable[..., Any], str] = {}


def operation(function: _F, name: str = "") -> _F:
    """Enters a public function or method that makes a plan in the table."""
    _NAMES[function] = name or function.__name__
    OPERATIONS[_NAMES[function]] = function
    return function


def operation_named(name: str) -> Callable[..., Any] | None:
    if name not in OPERATIONS and name in LOADERS:
        LOADERS[name](name)
    return OPERATIONS.get(name)


class Call:
    """Options at their default are left out, so that a new option changes no fingerprint.

    Plans are given as their calls, among the positional arguments, by themselves or in lists.
    The `names` of those in a list, and `notes`, which are further options, are saved with the call
    but are not in its fingerprint.
    """

    __slots__ = ("_fingerprint", "args", "function", "names", "notes", "options")

    def __init__(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> None:
        defaults = _defaults(function)
        self.function, self.args, self._fingerprint = function, args, ""
        self.names: Sequence[str] = ()
        self.notes: dict[str, Any] = _NO_NOTES
        self.options = {
            name: value
            for name, value in options.items()
            if name == "seed" or isinstance(value, np.ndarray) or value != defaults[name]
        }

    @staticmethod
    def of_view() -> Call:
        """For a plan that no user holds. It equals no other, and cannot be saved."""
        call = Call(_view)
        call._fingerprint = f"view {next(_VIEWS)}"
        return call

    @property
    def name(self) -> str:
        return _NAMES.get(self.function, "view")

    @property
    def is_method(self) -> bool:
        return "self" in _defaults(self.function)

    @property
    def given(self) -> list[Any]:
        """`args` as they were given: sources that have names are in a dict."""
        return [self.named(each) if isinstance(each, list) else each for each in self.args]

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(zip(_defaults(self.function), self.given, strict=False)) | self.options

    def option(self, name: str) -> Any:
        return self.options.get(name, _defaults(self.function)[name])

    def named(self, values: list[Any]) -> Any:
        """One for each source: by name, if they have names."""
        return dict(zip(self.names, values, strict=True)) if self.names else values

    @property
    def inputs(self) -> list[Call]:
        """The plans among the arguments."""
        values = [each for arg in self.args for each in (arg if isinstance(arg, list) else [arg])]
        return [value for value in values if isinstance(value, Call)]

    def walk(self, is_done: Callable[[Call], object] = lambda _: False) -> Iterator[Call]:
        """Each call beneath this one that is not done, after its inputs; and then this one."""
        return graph.bottom_up(self, lambda call: itertools.filterfalse(is_done, call.inputs))

    @property
    def fingerprint(self) -> str:
        if not self._fingerprint:
            for call in self.walk(attrgetter("_fingerprint")):
                digest = sha256()
                _encode([call.name, call.args, call.options], digest.update)
                call._fingerprint = digest.hexdigest()[:32]
        return self._fingerprint

    def on(self, first: Call) -> Call:
        """With another first argument."""
        return Call(self.function, first, *self.args[1:], **self.options)

    def again(self, first: Any) -> Any:
        """What the call makes with another first argument."""
        return replay(self.name, self.is_method, (first, *self.args[1:]), self.options)

    def steps(self) -> list[_Step]:
        """This call and all those beneath it, as a flat list for `rebuild`."""
        places = {call: Earlier(place) for place, call in enumerate(self.walk())}
        steps: list[_Step] = []
        for call in places:
            options = call.options | call.notes if call.notes else call.options
            args = tuple(replaced(call.given, Call, places.get))
            steps.append((call.name, call.is_method, args, options))
        return steps

    def __repr__(self) -> str:
        root: str | Call = self
        pieces = graph.leaves(root, lambda piece: None if isinstance(piece, str) else piece._text())
        return "".join(map(str, pieces))

    def _text(self) -> _Text:
        args = [_display(each) for each in self.given]
        args += [_display(value, f"{name}=") for name, value in self.options.items()]
        if self.is_method:
            yield from args.pop(0)
        if self.name == "__getitem__":
            yield from _joined("[", args, "]")
        else:
            yield from _joined(f"{'.' * self.is_method}{self.name}(", args, ")")


class Value:
    """It never changes, so the call that made it is all there is to show, compare or copy."""

    __slots__ = ()
    _call: Call

    def __repr__(self) -> str:
        return repr(self._call)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._call.fingerprint == other._call.fingerprint

    def __hash__(self) -> int:
        return hash(self._call.fingerprint)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def replaced(value: Any, kind: Any, by: Callable[[Any], Any]) -> Any:
    """With `by(each)` for each value of that kind, also within lists and dicts."""
    if isinstance(value, list):
        return [replaced(each, kind, by) for each in value]
    if isinstance(value, dict):
        return {key: replaced(each, kind, by) for key, each in value.items()}
    return by(value) if isinstance(value, kind) else value


# Saved plans name the next three, so they must stay here as they are.


class Earlier(int):
    """Stands for the plan that an earlier step made."""


def rebuild(steps: list[_Step]) -> Any:
    plans: list[Any] = []
    for name, is_method, args, options in steps:
        given = replaced([*args], Earlier, plans.__getitem__)
        plans.append(replay(name, is_method, given, options))
    return plans[-1]


def replay(name: str, is_method: bool, args: Sequence[Any], options: dict[str, Any]) -> Any:
    with replaying():
        if not (function := operation_named(name)):
            raise ValueError(f"this release has no plan called {name!r}; upgrade croupier")
        if is_method != ("self" in _defaults(function)):
            raise TypeError("it takes no plan as `of`" if is_method else "it needs a plan as `of`")
        if is_method:  # orders and batches each have their own `cycle`
            function, args = getattr(args[0], name), args[1:]
        made = function(*args, **{key: options[key] for key in options if key != "files"})
        return made._with_files(options["files"]) if "files" in options else made


def _view() -> None: ...


@functools.cache
def _defaults(function: Callable[..., Any]) -> dict[str, Any]:
    return {name: each.default for name, each in inspect.signature(function).parameters.items()}


def _encode(value: Any, write: Callable[[bytes], object]) -> None:
    """Writes bytes that tell any two different values apart."""
    if isinstance(value, Call):
        write(f"plan {value.fingerprint};".encode())
    elif isinstance(value, list | tuple):
        write(f"list {len(value)};".encode())
        for item in value:
            _encode(item, write)
    elif value is None or isinstance(value, int):
        write(b"none;" if value is None else f"int {value:#x};".encode())
    elif isinstance(value, float):
        write(f"float {value.hex()};".encode())
    elif isinstance(value, str):
        write(f"str {value.encode(errors='surrogatepass').hex()};".encode())
    elif isinstance(value, np.ndarray):
        dtype = {"f": "<f8", "b": "|b1"}.get(value.dtype.kind, "<i8")
        write(f"array {dtype} {','.join(map(str, value.shape))};".encode())
        for chunk in chunks(len(value)):
            write(value[chunk].astype(dtype).tobytes())
    elif isinstance(value, slice):
        _encode([value.start, value.stop, value.step], write)
    elif isinstance(value, dict):
        _encode([[name, value[name]] for name in sorted(value)], write)
    else:
        write(b"function;")  # the name given beside it stands for it


def _display(value: Any, prefix: str = "") -> _Text:
    yield prefix
    if isinstance(value, np.ndarray):
        shape = " × ".join(f"{size:,}" for size in value.shape)
        yield repr(value.tolist()) if value.size <= _LONGEST_SHOWN else f"<{shape} values>"
    elif isinstance(value, list | dict):
        start, end = "[]" if isinstance(value, list) else "{}"
        more = len(value) - _LONGEST_SHOWN
        shown = itertools.islice(value, _LONGEST_SHOWN)
        texts = (_display(e) if start == "[" else _display(value[e], f"{e!r}: ") for e in shown)
        yield from _joined(start, texts, f", <{more:,} more>" * (more > 0) + end)
    elif isinstance(value, slice):
        ends = ["" if end is None else str(end) for end in (value.start, value.stop, value.step)]
        yield ":".join(ends).removesuffix(":")
    else:
        yield value if isinstance(value, Call) else getattr(value, "__name__", None) or repr(value)


def _joined(start: str, texts: Iterable[_Text], end: str) -> _Text:
    yield start
    for place, text in enumerate(texts):
        yield ", " * bool(place)
        yield from text
    yield end
