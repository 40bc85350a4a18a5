"""A plan as text: a line for each call, and then for each change."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np

from croupier._base.arrays import Numbers, chunks
from croupier._base.call import Call, replaced
from croupier.changes.legs import Change, alike_from_start

FORMAT = 2
_LONGEST_ARRAY = 1000
_WEIGHTS = ("weights", "phases")  # of sources, which are listed one by one anyway


class Writer:
    """It keeps the lines of the changes that it wrote last, so a long run is not written anew."""

    def __init__(self, base: Call, script: Iterable[Change]) -> None:
        """A change that is not one of the `script`'s is marked as a replan."""
        self._unwritten = Counter(script)
        self._lines: list[str] = []
        self._ids: dict[str, str] = {}  # by the line's text, so that equal calls share one
        self._written: dict[Call, str] = {}
        self._digests: dict[int, tuple[Numbers, str]] = {}
        self._changes: list[Change] = []
        self._sizes: list[tuple[int, int]] = []  # of the lines and the ids, before each change
        self._head = f'{{"format": {FORMAT}, "plan": "{self._id_of(base)}", "calls": [\n'

    def text(self, changes: list[Change], removed: Iterable[Change] = (), made: Any = ()) -> str:
        self._keep(alike_from_start(changes, self._changes))
        for change in changes[len(self._changes) :]:
            self._add(change, {} if self._unwritten[change] > 0 else {"replan": True})
        for change in removed:
            self._add(change, {"removed": True})
        lines = [self._head + self._lines[0], *self._lines[1:]]
        lines[-1] += f'\n], "made": {_json(made)}}}' if made else "\n]}"
        self._keep(len(changes))
        return ",\n".join(lines)

    def _add(self, change: Change, marks: dict[str, bool]) -> None:
        self._sizes.append((len(self._lines), len(self._ids)))
        what = {"then": self._id_of(change.new.call)} if change.new else {"skip": change.skip}
        self._lines.append(" " + _json({**what, "at": change.at, **marks}))
        self._changes.append(change)
        self._unwritten[change] -= 1

    def _keep(self, changes: int) -> None:
        """Takes back all but the first so many."""
        while len(self._changes) > changes:
            self._unwritten[self._changes.pop()] += 1
            lines, ids = self._sizes.pop()
            del self._lines[lines:]
            while len(self._ids) > ids:
                self._ids.popitem()
            self._written.clear()

    def _id_of(self, root: Call) -> str:
        for call in root.walk(self._written.__contains__):
            line = {"call": call.name}
            for name, value in call.arguments.items():
                plain = replaced(value, object, partial(self._plain, call, name))
                line["of" if name == "self" else name] = plain
            body = _json(line | call.notes)
            if body not in self._ids:
                self._ids[body] = f"#{len(self._ids) + 1}"
                self._lines.append(f' {{"id": "{self._ids[body]}", {body[1:]}')
            self._written[call] = self._ids[body]
        return self._written[root]

    def _plain(self, call: Call, name: str, value: Any) -> Any:
        if isinstance(value, Call):
            return self._written[value]
        if isinstance(value, slice):
            return [value.start, value.stop, value.step]
        if not isinstance(value, np.ndarray):
            return function_text(value) if callable(value) else value
        if call.name.startswith("mix") and name in _WEIGHTS:
            return call.named(value.tolist())
        if value.size <= _LONGEST_ARRAY:
            return value.tolist()
        if id(value) not in self._digests:
            self._digests[id(value)] = value, array_text(value)
        return self._digests[id(value)][1]


def _json(value: Any) -> str:
    import json  # which `import croupier` does without

    return json.dumps(value)


def array_text(array: Numbers) -> str:
    digest, dtype = sha256(), "<f8" if array.dtype.kind == "f" else "<i8"
    for chunk in chunks(len(array)):
        digest.update(array[chunk].astype(dtype).tobytes())
    shape = " x ".join(f"{size:,}" for size in array.shape)
    return f"<{shape} values, digest {digest.hexdigest()[:32]}>"


def function_text(function: object) -> str:
    return f"<function {getattr(function, '__name__', type(function).__name__)}>"
