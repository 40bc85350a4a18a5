"""A plan as text: a line for each call, and then for each change."""

import json
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import numpy as np

from croupier._base import graph
from croupier._base.arrays import Numbers, chunks
from croupier._base.call import Call
from croupier.changes.legs import Change

FORMAT = 2
_LONGEST_ARRAY = 1000
_WEIGHTS = ("weights", "phases")  # of sources, which are listed one by one anyway


class Writer:
    """It only adds lines or takes the last ones back, so a long run is not written anew."""

    def __init__(self, base: Call, changes: Iterable[Change] = ()) -> None:
        self._lines: list[str] = []
        self._ids: dict[str, str] = {}  # equal calls share a line
        self._written: dict[Call, str] = {}
        self._digests: dict[int, tuple[Numbers, str]] = {}
        self._sizes: list[tuple[int, int, int]] = []  # of the first three, before each change
        self._head = f'{{"format": {FORMAT}, "plan": "{self._id_of(base)}", "calls": [\n'
        for change in changes:
            self.add(change)

    def text(self, **notes: Any) -> str:
        more = "".join(f', "{key}": {json.dumps(note)}' for key, note in notes.items() if note)
        lines = [self._head + self._lines[0], *self._lines[1:]]
        lines[-1] += f"\n]{more}}}"
        return ",\n".join(lines)

    def add(self, change: Change, **marks: bool) -> None:
        self._sizes.append((len(self._lines), len(self._ids), len(self._written)))
        new, marks = change.new, {mark: True for mark in marks if marks[mark]}
        what = {"then": self._id_of(new.call)} if new else {"skip": change.skip}
        self._lines.append(" " + json.dumps({**what, "at": change.at, **marks}))

    def keep(self, changes: int) -> None:
        """Takes back all but the first so many."""
        if changes < len(self._sizes):
            lines, ids, written = self._sizes[changes]
            del self._lines[lines:], self._sizes[changes:]
            while len(self._ids) > ids:
                self._ids.popitem()
            while len(self._written) > written:
                self._written.popitem()

    def _id_of(self, root: Call) -> str:
        def unwritten(call: Call) -> list[Call]:
            return [each for each in call.inputs if each not in self._written]

        for call in graph.bottom_up(root, unwritten) if root not in self._written else ():
            body = json.dumps({"call": call.name, **self._arguments(call)})
            if body not in self._ids:
                self._ids[body] = f"#{len(self._ids) + 1}"
                self._lines.append(f' {{"id": "{self._ids[body]}", {body[1:]}')
            self._written[call] = self._ids[body]
        return self._written[root]

    def _arguments(self, call: Call) -> dict[str, Any]:
        is_mix = call.name.startswith("mix")

        def plain(value: Any, name: str) -> Any:
            is_by_source = is_mix and name in _WEIGHTS
            if isinstance(value, dict):
                return {key: plain(each, name) for key, each in value.items()}
            if isinstance(value, np.ndarray) and is_by_source:
                return call.named(value.tolist())
            if isinstance(value, np.ndarray):
                return value.tolist() if value.size <= _LONGEST_ARRAY else self._digest(value)
            if isinstance(value, list):
                return call.named([plain(each, name) for each in value])
            if isinstance(value, slice):
                return [value.start, value.stop, value.step]
            if callable(value):
                return function_text(value)
            return self._written[value] if isinstance(value, Call) else value

        given = {"of" if name == "self" else name: value for name, value in call.arguments.items()}
        return {name: plain(value, name) for name, value in given.items()} | call.notes

    def _digest(self, array: Numbers) -> str:
        if id(array) not in self._digests:
            self._digests[id(array)] = array, array_text(array)
        return self._digests[id(array)][1]


def array_text(array: Numbers) -> str:
    digest, dtype = sha256(), "<f8" if array.dtype.kind == "f" else "<i8"
    for chunk in chunks(len(array)):
        digest.update(array[chunk].astype(dtype).tobytes())
    shape = " x ".join(f"{size:,}" for size in array.shape)
    return f"<{shape} values, digest {digest.hexdigest()[:32]}>"


def function_text(function: object) -> str:
    return f"<function {getattr(function, '__name__', type(function).__name__)}>"
