"""The structure of a plan's text, which may come from anyone. Nothing is called here."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from croupier._base import checks
from croupier._base.call import operation_named, replaced
from croupier.changes.legs import Change
from croupier.changes.stage import Place
from croupier.text.writing import FORMAT

MOST_CHARACTERS = 2**26
PLANS = {"of", "order", "orders", "plans", "batches", "positions"}  # arguments that take plans
_NO_PLANS = ("then", "skip", "Split")


class Line:
    """A call. In its arguments, each plan is the `Line` that makes it."""

    def __init__(self, label: str, name: str, arguments: Any, inputs: list[Line]) -> None:
        self.label, self.name, self.arguments, self.inputs = label, name, arguments, inputs
        self.depth: int = max((each.depth for each in inputs), default=0) + (name != "concat")
        self.calls: int = min(sum(each.calls for each in inputs) + 1, 2**62)  # with repeats

    def __repr__(self) -> str:
        return f"a plan from {self.name}"


class ChangeLine(NamedTuple):
    change: Any  # a `Change` whose `new` is a `Line`
    is_replan: bool
    is_removed: bool  # the script has it, and a replan took it out


class Text:
    """Raises a `ValueError` that says where a text is not one of a plan."""

    def __init__(self, text: str) -> None:
        whole, self._lines = _json(text), dict[str, Line]()
        self.changes: list[ChangeLine] = []
        for number, entry in enumerate(whole["calls"]):
            try:
                self._read(entry)
            except (RecursionError, TypeError, ValueError) as error:
                raise ValueError(f"calls[{number}]: {error}") from None
        self.base, made = self._line("plan", whole.get("plan")), whole.get("made", [])
        try:  # of each function by name, an epoch and its digest
            self.made = {str(name): (checks.count("", at), digest) for name, at, digest in made}
        except (TypeError, ValueError):
            raise ValueError(f"made is {checks.show(made)}, not as a sampler wrote it") from None

    def _read(self, entry: Any) -> None:
        if not isinstance(entry, dict):
            raise ValueError(f"it is {checks.show(entry)}, but must be an object")
        if "call" not in entry:
            return self.changes.append(self._change(entry))
        label, name, inputs = entry.pop("id", None), entry.pop("call"), list[Line]()
        if not isinstance(name, str) or name in _NO_PLANS or not operation_named(name):
            raise ValueError(f"call is {checks.show(name)}, which is none of croupier's plans")
        if not isinstance(label, str) or label in self._lines:
            raise ValueError(f"id is {checks.show(label)}; give each call a string of its own")
        for key in sorted(PLANS & entry.keys()):
            if key == "positions" and isinstance(entry[key], list):
                entry[key] = slice(*entry[key])
            else:
                entry[key] = replaced(entry[key], object, partial(self._line, key))
                replaced(entry[key], Line, inputs.append)
        self._lines[label] = Line(label, name, entry, inputs)

    def _change(self, entry: dict[str, Any]) -> ChangeLine:
        marks = [checks.flag(mark, entry.pop(mark, False)) for mark in ("replan", "removed")]
        if entry.keys() not in ({"then", "at"}, {"skip", "at"}):
            raise ValueError(f"it has {checks.show([*entry])}; give call, or at with then or skip")
        if not isinstance(at := entry["at"], list) or len(at) != 2:
            raise ValueError(f"at is {checks.show(at)}, but must be [epoch, position]")
        new: Any = self._line("then", entry["then"]) if "then" in entry else None
        place = Place(*(checks.count("at", each) for each in at))
        return ChangeLine(Change(place, new, checks.count("skip", entry.get("skip", 0))), *marks)

    def _line(self, key: str, label: Any) -> Line:
        if not isinstance(label, str) or label not in self._lines:
            raise ValueError(f"{key} has {checks.show(label)}, which is the id of no earlier call")
        return self._lines[label]


def _json(text: str) -> dict[str, Any]:
    import json  # which `import croupier` does without

    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"the text has {len(text):,} characters, but at most 2**26 are read")
    try:
        whole = json.loads(text)
    except RecursionError:
        raise ValueError("the text nests too deeply; a plan's has at most 6 levels") from None
    except ValueError as error:
        raise ValueError(f"the text is not JSON: {error}") from None
    if not isinstance(whole, dict) or not isinstance(whole.get("calls"), list):
        raise ValueError("the text has no list of calls at its top; give what cr.dumps returned")
    if whole.get("format") != FORMAT:
        raise ValueError(
            f"the text's format is {checks.show(whole.get('format'))}, but this release reads "
            f"{FORMAT}; for a later one, upgrade croupier"
        )
    return whole
