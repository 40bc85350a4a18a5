"""The formats of manifests.

A reader makes the relation `samples`, with a row for each sample in order, and lists its columns.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from croupier._base import checks
from croupier.cli.database import Column, Database, literal
from croupier.cli.spreadsheets import read_table

_MIB = 2**20
_NO_SEPARATOR = "\x1f"  # DuckDB needs one, and no text has this


def read(database: Database, format: str | None, wanted: Sequence[str]) -> list[Column]:
    """`wanted` names the columns that will be asked for."""
    format = _by_name(database.path) if format is None else checks.choice("format", format, FORMATS)
    if format in ("csv", "tsv"):
        return read_table(database, format, wanted)
    return _READERS[format](database)


def _by_name(path: Path) -> str:
    name = Path(path.name.lower().removesuffix(".gz"))
    suffix = name.suffix.removeprefix(".")
    if (format := {"ndjson": "jsonl", "pq": "parquet"}.get(suffix, suffix)) in FORMATS:
        return format
    if name.stem.startswith("utt2") and not suffix:
        return "kaldi"
    raise ValueError(
        f"{path}: the name does not settle the format; pass --format with one of "
        f"{', '.join(FORMATS)} (kaldi is any list of `id value` lines without a header)"
    )


def _json_lines(database: Database) -> list[Column]:
    database.run(f"""
        CREATE VIEW samples AS
        FROM read_json_objects({database.text_file}, format = 'newline_delimited')
    """)
    return _keys(database)


def _json(database: Database) -> list[Column]:
    """JSON Lines, an array, or one object keyed by id."""
    # The whole file may be one object, which has to fit in a buffer that each thread has.
    size = database.path.stat().st_size * (32 if database.is_gzipped else 1)
    records = f"""read_json_objects(
        {database.text_file}, format = 'auto',
        maximum_object_size = {min(max(size, 16 * _MIB), 1024 * _MIB)}
    )"""
    database.run(f"SET threads = 1; CREATE TABLE samples AS FROM {records}")
    if database.run("SELECT json_type(json) FROM samples LIMIT 2") != [("OBJECT",)]:
        return _keys(database)
    # SQL's unnest takes quadratic time on one large row, so the entries pass through Python.
    [(ids, entries)] = database.run(
        "SELECT json_keys(json), json_extract(json, '$.*') FROM samples"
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
    return columns or [Column("value", "json", "JSON")]


def _parquet(database: Database) -> list[Column]:
    return _typed(database, f"read_parquet({database.file})")


def _npy(database: Database) -> list[Column]:
    try:
        array = np.lib.format.open_memmap(database.path, mode="r")
    except ValueError as error:
        raise database.fault(f"{error}; save it with np.save, as numbers or strings") from None
    if array.ndim != 1 or array.dtype.kind not in "biufU":
        raise database.fault(
            f"the array has shape {array.shape} and dtype {array.dtype}; "
            "save one number or string for each sample"
        )
    native = {"f": np.dtype(np.float64)}.get(array.dtype.kind, array.dtype.newbyteorder("="))
    database.connection.register("saved", {"value": np.array(array, native)})
    return _typed(database, "saved")


def _typed(database: Database, source: str) -> list[Column]:
    """Numbers the columns, so that their names never enter a query."""
    described = database.run(f"DESCRIBE FROM {source}")
    columns = [Column(name, f"c{i}", type) for i, (name, type, *_) in enumerate(described)]
    database.run(
        f"CREATE VIEW samples ({', '.join(each.sql for each in columns)}) AS FROM {source}"
    )
    return columns


def _list(database: Database, *, gap: str, has_root: bool) -> list[Column]:
    """Lines of an id, a gap and a value."""
    line, pattern = r"trim(line, e' \t\r')", f"^(.*?)(?:{gap}+(.*))?$"
    database.run(f"""
        CREATE TABLE lines AS SELECT regexp_extract({line}, '{pattern}', ['id', 'value']) AS pair
        FROM read_csv(
            {database.text_file}, auto_detect = false, columns = {{line: 'VARCHAR'}},
            header = false, delim = '{_NO_SEPARATOR}', quote = '', escape = '',
            strict_mode = false  -- allows mixed line ends
        )
        WHERE {line} != '';
        CREATE VIEW samples AS SELECT pair.* FROM lines OFFSET {int(has_root)}
    """)
    if has_root and database.run("SELECT pair.value = '' FROM lines LIMIT 1") == [(False,)]:
        raise database.fault("the first line is a sample, not a root folder; try --format kaldi")
    if (is_bare := database.array("value = ''")).any():
        row = int(is_bare.argmax())
        [(text,)] = database.run(f"SELECT id FROM samples LIMIT 1 OFFSET {row}")
        raise database.fault(
            f"row {row} is {checks.show(text)}, but each needs an id and a value; "
            "add the value, or if the line is no sample, delete it"
        )
    return [Column("id", "id"), Column("value", "value")]


_READERS: dict[str, Callable[[Database], list[Column]]] = {
    "jsonl": _json_lines,
    "json": _json,
    "parquet": _parquet,
    "npy": _npy,
    "kaldi": partial(_list, gap=r"\s", has_root=False),
    "fairseq": partial(_list, gap=r"\t", has_root=True),
}
FORMATS = ("csv", "tsv", *_READERS)
