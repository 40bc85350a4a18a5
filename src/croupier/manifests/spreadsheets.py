"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

from croupier._base.checks import show
from croupier.manifests import text
from croupier.manifests.table import Table, folded

_TOTAL = re.compile(r"\W*((grand )?totals?|sum)\W+\d[\d\W]*", re.IGNORECASE)


def read(path: Path, format: str, wanted: Sequence[str], has_header: bool) -> Table:
    """A header needs no other proof if it has one of the `wanted` names."""
    head = [line.decode() for line in islice(filter(bytes.strip, text.lines(path)), 20)]
    mark = "\t" if format == "tsv" else _separator("".join(head))
    # In the transcripts of Common Voice and LJSpeech, a quote may stay open.
    quote = '"' if format == "csv" and mark != "|" else None
    split = partial(csv.reader, delimiter=mark, quotechar=quote, skipinitialspace=bool(quote))
    csv.field_size_limit(2**31 - 1)  # the default would refuse a long text
    top = [[cell.strip().strip('"') for cell in row] for row in split(head) if "".join(row).strip()]
    if not top:
        raise ValueError("it is empty")
    above, names = 0, [f"column{place}" for place in range(len(top[0]))]
    if has_header:
        above, names = _header(top, {*map(folded, wanted)})
    reader = split(map(bytes.decode, text.lines(path)), strict=True)
    return Table(names, _samples(reader, above, len(names)), separator=mark)


def _separator(head: str) -> str:
    """The one that most lines have outside quotes, and of such the first."""
    bare = re.sub('"[^"]*("|$)', "", head)
    marks: dict[str, None] = dict.fromkeys(re.findall("[,;\t|]", bare + ","))
    return max(marks, key=lambda mark: sum(mark in line for line in bare.splitlines()))


def _samples(reader: Any, above: int, width: int) -> Iterator[list[str]]:
    gap, last, header = 0, [""], None
    try:
        for row in reader:
            if not (row and row[0].strip()) and not "".join(row).strip():
                gap = reader.line_num if width == 1 and not above else 0
            elif above:
                above, header = above - 1, row
            elif gap:  # in a single column, it may as well be a sample without a value
                raise ValueError(f"line {gap} is empty; give it a value, or delete it")
            elif len(row) != width:
                raise csv.Error(f"{show(row)} should have {width} cells, not {len(row)}")
            elif row == header and width > 1 and last != [""]:  # as where files were joined
                raise ValueError(f"line {reader.line_num} is the header again; delete it")
            else:
                yield (last := row)
    except csv.Error as error:
        remedy = "close each quote, and quote" if reader.dialect.quotechar else "mend"
        raise ValueError(
            f"line {reader.line_num}: {error}; delete it if it is no sample, or {remedy} "
            f"cells that hold a line end or {reader.dialect.delimiter!r}"
        ) from None
    if _TOTAL.fullmatch(" ".join(last)):
        raise ValueError(f"the last row, {show(last)}, looks like a total; delete or move it")


def _header(top: list[list[str]], wanted: set[str]) -> tuple[int, list[str]]:
    """The rows up to its end, and its names. A title is narrower, or padded with empty cells."""
    width = mode(map(len, reversed(top)))
    proven = [row for row in top if not wanted.isdisjoint(map(folded, row))]
    wide = (row for row in top if any(row[1:]) and (len(row) >= width or row in proven))
    at = top.index(next(wide, top[0])) if width > 1 else 0
    if top[at] not in proven:
        _require_names(*top[at:])
    return at + 1, top[at]


def _require_names(names: list[str], *below: list[str]) -> None:
    start = f"the header would be {show(names)}, which"
    if len(names) == 1 and re.search("[,;\t]", names[0]):
        raise ValueError(f"{start} is one cell; delete any title, or pass --format csv")
    for place, (name, *cells) in enumerate(zip(names, *below, strict=False)):
        if place and not name and any(cells):  # pandas leaves the first one empty
            raise ValueError(f"{start} leaves a column unnamed; name it, or delete this title")
        is_alike = cells.count(name) > 1 or {*map(_form, cells)} == {_form(name)}
        if re.fullmatch(r"[-+]?[\d.,]+", name) or (name and is_alike):
            raise ValueError(
                f"{start} looks like a sample; rename {name!r}, or pass --no-header, or for lines "
                "of an id and a value --format kaldi, or below a root folder fairseq"
            )


def _form(cell: str) -> str:
    """What a column's cells often share: a file's suffix, or an id but for its digits."""
    suffix = re.search(r"\.[a-z]\w{1,3}(?=\||$)", cell, re.IGNORECASE)
    return suffix[0] if suffix else re.sub(r"\d+", "0", cell)
