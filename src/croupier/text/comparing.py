"""The first argument in which a state's plan differs from the script's."""

from typing import Any

from croupier._base import checks
from croupier.text.parsing import Line

_ADD_LAST = "new files go in a last source of their own"


def difference(saved: Line, ours: Line, alike: set[tuple[Line, Line]]) -> str:
    """Empty if there is none. Names of sources, of functions and of files do not count."""
    waiting, seen = [("", saved, ours)], set()
    while waiting:
        path, a, b = waiting.pop()
        if (a, b) in alike or (a, b) in seen:
            continue
        seen.add((a, b))
        if a.name != b.name:
            return f"{path}{a.name}(...) in the state, {b.name}(...) here"
        if found := _files(a.arguments.get("files"), b.arguments.get("files")):
            return path + found
        inputs = []
        for key in a.arguments | b.arguments:
            for where, was, now in _pairs(key, a.arguments.get(key), b.arguments.get(key)):
                if isinstance(was, Line) and isinstance(now, Line):
                    source = where[len(key) + 1 : -1] if where.endswith('"]') else where
                    inputs.append((path + f"{source}: " * (where != key), was, now))
                elif was != now:
                    values = f"{_shown(was)} in the state, {_shown(now)} here"
                    name = a.name.replace("tokens._part", "the corpus")
                    return f"{path}{name}'s {where} is {values}"
        waiting += reversed(inputs)
    alike |= seen
    return ""


def _pairs(key: str, was: Any, now: Any) -> list[tuple[str, Any, Any]]:
    """The values of an argument side by side; those of a list one by one, by name if it has any."""
    if key in ("files", "make", "row_bytes"):
        return []
    if key == "phases" and all(isinstance(each, dict) for each in (was, now)):
        epochs = {**was, **now}
        return [p for e in epochs for p in _pairs(f"phases[{e}]", was.get(e), now.get(e))]
    if key == "batch_size" or not all(isinstance(each, list | dict) for each in (was, now)):
        return [(key, was, now)]
    names = [[*each] for each in (was, now) if isinstance(each, dict)]
    if len(was) != len(now):
        if len(names) == 2:
            return [(f"list of {key}", names[0], names[1])]
        return [(f"number of {key}", len(was), len(now))]
    has_names = names and names[0] == names[-1]  # or else a name would stand for two sources
    labels = [f'"{checks.printable(name)}"' for name in names[0]] if has_names else range(len(now))
    values = (each.values() if isinstance(each, dict) else each for each in (was, now))
    return [(f"{key}[{at}]", a, b) for at, a, b in zip(labels, *values, strict=True)]


def _files(was: Any, now: Any) -> str:
    """A plan that was given only the data's length, or that 0.2 pickled, does not know its own."""
    for old, new in zip(was, now or (), strict=False) if isinstance(was, list) else ():
        if not isinstance(old, dict) or (digest := str(old.get("digest"))) == new["digest"]:
            continue
        if (count := old.get("count")) != new["count"]:
            return f"{checks.show(count)} files in the state, {new['count']} here; {_ADD_LAST}"
        if digest[:32] == new["digest"][:32]:  # the ends of a slice follow the files' digest
            had, has = (_shown(each[32:] or "[all]") for each in (digest, new["digest"]))
            return f"documents {had} in the state, {has} here"
        paths = _shown(old.get("paths") or "the data")
        return f"{paths} in the state, other files or another sequence here"
    return ""


def _shown(value: Any) -> str:
    if value is None:
        return "the default"
    return checks.printable(value, 100) if isinstance(value, str) else checks.show(value)
