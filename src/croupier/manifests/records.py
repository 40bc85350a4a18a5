"""JSON and JSON Lines."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from jiter import from_json

from croupier._base.checks import show
from croupier.manifests import text
from croupier.manifests.table import Table


def read(path: Path, format: str) -> Table:
    """The first record's keys are the columns. A bare value is the column `value`."""
    if format == "json" and not _is_lines(text.read(path, 2**24)):
        values = _listed(text.read(path))
    else:
        values = _lines(path)
        top = [*islice(values, 2)]
        if len(top) == 1 and (isinstance(top[0], list) or _is_keyed(top[0])):
            raise ValueError("its one line seems to hold all the samples; pass --format json")
        if format == "json" and isinstance(top[0], list):
            raise ValueError("it holds several arrays; join them, or pass --format jsonl")
        values = chain(top, values)
    records = _records(values)
    if (first := next(records, None)) is None:
        raise ValueError("it has no samples")
    return Table([*first], chain([first], records))


def _is_lines(head: bytes) -> bool:
    """NeMo names JSON Lines `.json`."""
    with suppress(ValueError):
        first, _ = islice(filter(bytes.strip, head.splitlines()), 2)
        return from_json(first) is not None
    return False


def _lines(path: Path) -> Iterator[Any]:
    for at, line in enumerate(map(bytes.rstrip, text.lines(path)), 1):
        try:
            if line:
                yield from_json(line, cache_mode="keys")
        except ValueError as error:
            cause = str(error).replace(" at line 1 ", f" at line {at} ")
            raise _malformed(cause, "for one array or object pass --format json") from None


def _malformed(cause: object, other: str) -> ValueError:
    return ValueError(
        f"bad JSON: {cause}; mend it there, as UTF-8 with no lone surrogate in a hex escape, copy "
        f"it again if it is cut off, or {other}"
    )


def _listed(json: bytes) -> Iterator[Any]:
    """The samples of an array, or of an object with a record for each id."""
    try:
        whole = from_json(json, cache_mode="keys", catch_duplicate_keys=json.lstrip()[:1] == b"{")
    except ValueError as error:
        raise _malformed(error, "for a record on each line pass --format jsonl") from None
    if isinstance(whole, list):
        return iter(whole)
    if not _is_keyed(whole) or _is_keyed(first := next(iter(whole.values()))):
        raise ValueError(
            f"it holds {show(whole)}, not a record for each id; save a list of the samples as a "
            "file of its own, or if this line is the only sample, pass --format jsonl"
        )
    if first and all(map(str.isdigit, first)):
        raise ValueError(f"{show([*whole])} seem to be columns; use to_json(orient='records')")
    name = "key" if "id" in first else "id"
    return ({name: key, **record} for key, record in whole.items())


def _is_keyed(value: Any) -> bool:
    return isinstance(value, dict) and {*map(type, value.values())} == {dict}


def _records(values: Iterator[Any]) -> Iterator[dict[str, Any]]:
    for value in values:
        record = value if type(value) is dict else {"value": value}
        if "tracks" in record:
            with suppress(LookupError, TypeError, ValueError):  # then it has no duration
                record["duration"] = _duration(record)
        yield record


def _duration(cut: Any) -> Any:
    """Lhotse stores none for a MixedCut: it lasts until its last audible track ends."""
    if "duration" in cut or cut["type"] != "MixedCut":
        return cut["duration"]
    audible = (track for track in cut["tracks"] if "mute" not in track or not track["mute"])
    return round(max(float(each["offset"]) + float(_duration(each["cut"])) for each in audible), 8)
