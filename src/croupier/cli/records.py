"""JSON and JSON Lines."""

from collections import Counter

import numpy as np

from croupier._base import checks
from croupier._base.errors import warn
from croupier.cli.database import Column, Database, literal

# Lhotse stores no duration for a MixedCut: it lasts until its last audible track ends.
_IS_MIXED = "(json ->> 'type') = 'MixedCut'"
_MIXED_DURATION = """round(list_max([
    coalesce(track.offset + track.cut.duration, 'nan'::DOUBLE)
    FOR track IN from_json(
        json -> 'tracks', '[{"offset": "DOUBLE", "mute": "BOOLEAN", "cut": {"duration": "DOUBLE"}}]'
    )
    IF track.mute IS NOT true
]), 8)"""


def read_lines(database: Database) -> list[Column]:
    database.run(f"CREATE VIEW samples AS FROM {database.json_records('newline_delimited')}")
    if database.text.first == b"[" and _kinds(database) == ["ARRAY"]:
        warn(f"{database.path}: its one array is one sample; if it lists them, pass --format json")
    return _keys(database)


def read_json(database: Database) -> list[Column]:
    """An array, JSON Lines, or one object keyed by id."""
    database.run("SET threads = 1")  # each has a buffer as large as the file
    if database.text.first == b"[":
        return _array(database)
    _load(database, "auto")
    return _keyed(database) if _kinds(database) == ["OBJECT"] else _keys(database)


def _load(database: Database, layout: str) -> None:
    database.run(f"CREATE TABLE samples AS FROM {database.json_records(layout)}")


def _kinds(database: Database) -> list[str]:
    """Of the first two records."""
    return [kind for (kind,) in database.run("SELECT json_type(json) FROM samples LIMIT 2")]


def _array(database: Database) -> list[Column]:
    if database.text.last != b"]":  # DuckDB is content with an end after a comma
        raise database.fault("its array does not end with ]; if it was cut off, copy it again")
    try:
        _load(database, "array")
    except ValueError:
        _load(database, "unstructured")
        if len(_kinds(database)) == 1:
            raise
        warn(
            f"{database.path}: it holds several arrays, and each is read as one sample; if they "
            "list samples, join them, or else pass --format jsonl"
        )
    return _keys(database)


def _keyed(database: Database) -> list[Column]:
    # SQL's unnest takes quadratic time on one large row, so the entries pass through Python.
    [(ids, entries)] = database.run(
        "SELECT json_keys(json), json_extract(json, '$.*') FROM samples"
    )
    if lists := [key for key, entry in zip(ids, entries, strict=True) if entry.startswith("[")]:
        raise database.fault(
            f"it holds one object, with the lists {checks.show(lists)}; save a list of the "
            "samples as a file of its own, or if the whole is the only sample, put it in a list"
        )
    if not ids or not all(entry.startswith("{") for entry in entries):
        raise database.fault(
            "it holds one object, but not one with an object for each id; save a list of the "
            "samples, or if this is the only sample, one line, and pass --format jsonl"
        )
    [(commonest, count)] = Counter(ids).most_common(1)
    if count > 1:
        raise database.fault(f"the id {commonest!r} comes twice, and readers keep one; rename one")
    keyed = {"id": np.array(ids, object), "json": np.array(entries, object)}
    database.connection.register("keyed", keyed)
    database.run("CREATE OR REPLACE TABLE samples AS FROM keyed")
    columns = _keys(database)
    if all(each.name.isdigit() for each in columns) and not any(map(str.isdigit, ids)):
        warn(
            f"{database.path}: {checks.show(ids)} are read as the samples; if they are columns, "
            "save the table with to_json(orient='records')"
        )
    return [Column("key" if any(each.name == "id" for each in columns) else "id", "id"), *columns]


def _keys(database: Database) -> list[Column]:
    """A column for each key of any record. Bare values, as in a list of lengths, are one column."""
    shapes = database.run("""
        SELECT json_keys(json) AS keys FROM samples GROUP BY keys ORDER BY count(*) DESC, keys
    """)
    columns = []
    for key in dict.fromkeys(key for (keys,) in shapes for key in keys):
        pointer = "/" + key.replace("~", "~0").replace("/", "~1")
        columns.append(Column(key, f"json_extract(json, {literal(pointer)})", "JSON"))
    if any(each.name == "tracks" for each in columns) and database.run(
        f"SELECT 1 FROM samples WHERE {_IS_MIXED} LIMIT 1"
    ):
        sql = f"coalesce(json -> 'duration', if({_IS_MIXED}, to_json({_MIXED_DURATION}), NULL))"
        hint = "NaN", "a MixedCut stores none, and one of its tracks has none either; add it"
        columns = [each for each in columns if each.name != "duration"]
        columns.append(Column("duration", sql, "JSON", hints=(hint,)))
    return columns or [Column("value", "json", "JSON")]
