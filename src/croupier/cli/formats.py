"""The formats of manifests.

A reader makes the relation `samples`, with a row for each sample in order, and lists its columns.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from croupier._base import checks
from croupier.cli import lists, records
from croupier.cli.database import Column, Database
from croupier.cli.spreadsheets import read_table


def read(
    database: Database, format: str | None, wanted: Sequence[str], header: bool
) -> list[Column]:
    """`wanted` names the columns that will be asked for."""
    format = _by_name(database.path) if format is None else checks.choice("format", format, FORMATS)
    if format in ("csv", "tsv"):
        return read_table(database, format, wanted, header)
    if not header:
        raise ValueError(
            f"--no-header is for csv and tsv, but the format is {format}; leave it out"
        )
    return _READERS[format](database)


def _by_name(path: Path) -> str:
    name = Path(path.name.lower().removesuffix(".gz"))
    suffix = name.suffix.removeprefix(".")
    if (format := {"ndjson": "jsonl", "pq": "parquet"}.get(suffix, suffix)) in FORMATS:
        return format
    if name.stem.startswith("utt2") and not suffix:
        return "kaldi"
    if name.name == "segments":
        return "segments"
    if name.stem.endswith("_shape"):  # also text_shape.bpe
        return "espnet"
    raise ValueError(
        f"{path}: the name does not settle the format; pass --format with one of "
        f"{', '.join(FORMATS)} (kaldi is any list of `id value` lines without a header)"
    )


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


_READERS: dict[str, Callable[[Database], list[Column]]] = {
    "jsonl": records.read_lines,
    "json": records.read_json,
    "parquet": _parquet,
    "npy": _npy,
    "kaldi": lists.read_kaldi,
    "segments": lists.read_segments,
    "espnet": lists.read_shapes,
    "fairseq": lists.read_fairseq,
}
FORMATS = ("csv", "tsv", *_READERS)
