"""Which reader a file gets."""

import re
from collections.abc import Sequence
from pathlib import Path

from croupier._base import checks
from croupier.manifests import arrays, lists, records, spreadsheets
from croupier.manifests.table import Table

FORMATS = {  # and the names of their files
    "csv": r".*\.csv",
    "tsv": r".*\.tsv",
    "jsonl": r".*\.(jsonl|ndjson)",
    "json": r".*\.json",
    "parquet": r".*\.(parquet|pq)",
    "npy": r".*\.npy",
    "kaldi": r"(utt|reco)2[^.]*",
    "segments": "segments",
    "espnet": r".*_shape(\.\w+)?",
    "fairseq": "",
}


def open_table(path: Path, format: str | None, header: bool, wanted: Sequence[str]) -> Table:
    name = path.name.lower().removesuffix(".gz")
    named = (each for each in FORMATS if re.fullmatch(FORMATS[each], name, re.DOTALL))
    if (format := format or next(named, None)) is None:
        raise ValueError(f"its name hides the format; pass --format, one of {', '.join(FORMATS)}")
    if checks.choice("format", format, [*FORMATS]) in ("csv", "tsv"):
        return spreadsheets.read(path, format, wanted, checks.flag("header", header))
    if not header:
        raise ValueError(f"--no-header is for csv and tsv, not for {format}; leave it out")
    if format in ("parquet", "npy"):
        return arrays.Parquet(path) if format == "parquet" else arrays.Npy(path)
    return records.read(path, format) if "json" in format else lists.read(path, format)
