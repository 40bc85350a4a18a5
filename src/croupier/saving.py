"""Plans to text and back."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from croupier._base import arrays, checks, errors, graph
from croupier._base.call import replaced, replay
from croupier._base.plan import Plan
from croupier.changes.legs import Change
from croupier.changes.timeline import Timeline
from croupier.public import AnyPlan, plan_of, timeline_of, wrap
from croupier.text.parsing import PLANS, Line, Text
from croupier.text.writing import Writer, array_text, function_text

_MOST_DEPTH, _MOST_CALLS = 100, 10**6


def dumps(plan: AnyPlan) -> str:
    """JSON text of the calls that made a plan, which a person can read and edit.

    Arrays of more than 1,000 values stand there by digest, and functions by name.
    """
    timeline = timeline_of(plan)
    return Writer(timeline.base.call, timeline.changes).text(timeline.changes)


def loads(text: str, *, given: Iterable[Any] = ()) -> AnyPlan:
    """The plan of a text from `dumps`, or of a state's `"plan"`.

    It calls only croupier's own operations, and opens, imports and unpickles nothing.

    Args:
        text: At most 2**26 characters, of a plan at most 100 deep and of a million calls.
        given: The large arrays and the functions that the text names, or plans that hold them.
            In a dict, a function may stand under the `name` that it was given.

    Raises:
        ValueError: The text is not one of a plan, or something is not given. It says where.
    """
    if not isinstance(text, str):
        raise TypeError(f"text must be a string, such as state['plan']; got {checks.show(text)}")
    parsed, builder = Text(text), Builder(given)
    changes = [line.change for line in parsed.changes if not line.is_removed]
    return wrap(builder.changed(timeline_of(builder.plan(parsed.base)), changes))


class Builder:
    """Makes the plans of lines, each once."""

    def __init__(self, given: Iterable[Any], remedy: str = "pass it in given") -> None:
        self._plans: dict[Line, AnyPlan] = {}
        self._named = dict(given) if isinstance(given, Mapping) else {}
        values = given.values() if isinstance(given, Mapping) else checks.listed("given", given)
        self._unread, self._remedy = self._texts(values), remedy
        self._found: dict[str, list[Any]] = {}

    def changed(self, timeline: Timeline, changes: Iterable[Change]) -> Timeline:
        """With these in place of its own. Their `new` may be a line."""
        made = [each._replace(new=replaced(each.new, Line, self._inside)) for each in changes]
        try:
            with errors.replaying():
                return timeline.with_changes(made)
        except (ArithmeticError, MemoryError, RecursionError) as error:
            raise ValueError(f"the changes are too large to make: {error!r}") from None

    def _inside(self, line: Line) -> Plan:
        return plan_of("then", self.plan(line))

    def plan(self, root: Line) -> AnyPlan:
        if root.depth > _MOST_DEPTH or root.calls > _MOST_CALLS:
            raise ValueError(
                f"{checks.show(root.label)} nests {root.depth:,} deep and is made of "
                f"{root.calls:,} calls, but the limits are {_MOST_DEPTH} and {_MOST_CALLS:,}"
            )
        unmade = graph.bottom_up(root, lambda line: () if line in self._plans else line.inputs)
        for line in (each for each in unmade if each not in self._plans):
            try:
                options = {key: self._value(line, key) for key in line.arguments}
                first = [options.pop("of")] if "of" in options else []
                self._plans[line] = replay(line.name, bool(first), first, options)
            except Exception as error:  # the arguments may be anything
                cause = checks.printable(str(error) or repr(error), 1000)
                raise ValueError(f"{checks.show(line.label)} ({line.name}): {cause}") from None
        return self._plans[root]

    def _value(self, line: Line, key: str) -> Any:
        value = line.arguments[key]
        if key in PLANS:
            return replaced(value, Line, self._plans.get)
        if key in ("phases", "batch_size") and isinstance(value, dict):
            return {int(number): each for number, each in value.items()}
        if key != "name" and isinstance(value, str) and value.startswith("<"):
            return self._given(key, value, line.arguments.get("name"))
        return tuple(value) if key == "seed" and isinstance(value, list) else value

    def _given(self, key: str, text: str, name: Any) -> Any:
        for each, value in self._unread:
            self._found.setdefault(each, []).append(value)
        if key == "make" and callable(function := self._named.get(name)):
            return function
        found = self._found.get(text, [])
        if key == "make" and len(set(map(id, found))) > 1:
            raise ValueError(f"several are {text}; give a dict, as given={{{name!r}: function}}")
        if not found:
            raise ValueError(f"{key} is {text}, which the text does not hold; {self._remedy}")
        return found[0]

    def _texts(self, values: Iterable[Any]) -> Iterator[tuple[str, Any]]:
        """Each as it would stand in a text. An array may be numbers there, or labels' codes."""
        for value in values:
            if isinstance(value, AnyPlan):
                calls = [*plan_of("given", value).call.walk()]
                self._named |= {c.options["name"]: c.args[0] for c in calls if "name" in c.options}
                held = {id(each): each for call in calls for each in call.arguments.values()}
                yield from ((array_text(a), a) for a in held.values() if isinstance(a, np.ndarray))
            elif callable(value):
                yield function_text(value), value
            elif not checks.is_many(value):
                raise ValueError(f"given holds {checks.show(value)}; write given=[array]")
            else:
                with suppress(TypeError, ValueError):
                    numbers = arrays.amounts("given", value, ndim=np.ndim(value))
                    yield array_text(numbers), numbers
                with suppress(TypeError, ValueError):
                    codes = arrays.label_rows("given", value)[1]
                    yield array_text(codes[:, 0] if codes.shape[1:] == (1,) else codes), codes
