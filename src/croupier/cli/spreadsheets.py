"""CSV and TSV. Every line is accounted for: as a title, the header, an empty row or a sample."""

import re
from collections.abc import Sequence
from contextlib import suppress

from croupier._base import checks
from croupier._base.errors import warn
from croupier.cli.database import Column, Database

_DIALECTS = {
    "csv": """quote = '"', escape = '"'""",  # DuckDB finds the separator
    "tsv": "quote = '', escape = '', delim = '\t'",  # a transcript may leave a quote open
}
_MOST_TITLES = 10


def read_table(database: Database, format: str, wanted: Sequence[str]) -> list[Column]:
    skipped, separator = _load(database, _DIALECTS[format])
    cells = [name for name, *_ in database.run("DESCRIBE lines")]
    is_filled = f"regexp_matches(concat({', '.join(cells)}), '\\S')"
    top = database.run(f"SELECT rowid, * FROM lines WHERE {is_filled} LIMIT {_MOST_TITLES}")
    if not top:
        raise database.fault("it is empty")
    # A spreadsheet pads a title with empty cells.
    header, *row = next((each for each in top if any(each[2:])), top[0])
    names = [re.sub(r'^"(.*)"$', r"\1", (name or "").strip()) for name in row]
    if not {name.casefold() for name in names} & {name.strip().casefold() for name in wanted}:
        _require_names(database, names)
    if above := skipped + header:
        warn(
            f"{database.path}: the header is {checks.show(names)}; rows above it, ignored: {above}"
        )

    [(last, filled)] = database.run(
        f"SELECT max(rowid), count(*) FROM lines WHERE rowid > {header} AND {is_filled}"
    )
    # In a single column, an empty row may as well be a sample without a value. It stays, to fail.
    is_sample = is_filled if len(cells) > 1 else f"rowid <= {last or 0}"
    if len(cells) > 1 and filled and (empty := last - header - filled):
        warn(f"{database.path}: empty rows, which are not counted as samples: {empty:,}")
    database.run(f"CREATE VIEW samples AS FROM lines WHERE rowid > {header} AND {is_sample}")
    return [
        Column(name, cell, may_group_by_points=separator == ";", may_keep_quotes=format == "tsv")
        for name, cell in zip(names, cells, strict=True)
    ]


def _load(database: Database, dialect: str) -> tuple[int, str]:
    """Makes the table `lines`. Returns how many narrower ones come before, and the separator."""
    options = f"{database.text_file}, {dialect}, header = false, all_varchar = true, comment = ''"
    skipped, separator = 0, ""
    with suppress(ValueError):  # reading it will say more
        [(found, separator)] = database.run(f"SELECT SkipRows, Delimiter FROM sniff_csv({options})")
        skipped = found if found <= _MOST_TITLES else 0
    database.run(f"""
        CREATE TABLE lines AS FROM read_csv({options}, skip = {skipped}, store_rejects = true)
    """)
    for line, kind, text in database.run(r"""
        SELECT line, error_type, trim(csv_line, e'\r\n') FROM reject_errors
        WHERE regexp_matches(csv_line, '[^\s,;]')
        ORDER BY error_type != 'INVALID ENCODING', line LIMIT 1
    """):
        raise database.fault(f"line {line}, {checks.show(text)}, {_FAULTS.get(kind, kind.lower())}")
    return skipped, separator


def _require_names(database: Database, names: list[str]) -> None:
    """No column asked for vouches for this header, so it must at least look like one."""
    if any(re.fullmatch(r"[-+]?[\d.,]+", name) for name in names):
        raise database.fault(
            f"the header would be {checks.show(names)}, which looks like a sample; add a header, "
            "or for lines of an id and a value pass --format kaldi, or below a root folder fairseq"
        )
    if len(names) == 1 and re.search("[,;\t]", names[0]):
        raise database.fault(
            f"the header would be the one cell {checks.show(names[0])}; delete any title, close "
            "any open quote, and if the separator is not a tab, pass --format csv"
        )
    if not all(names[1:]):  # pandas leaves the first one empty
        raise database.fault(
            f"the header would be {checks.show(names)}, which leaves a column unnamed; "
            "name it, or if this is a title, delete it"
        )


_FAULTS = {
    "INVALID ENCODING": "is not UTF-8; save the file as UTF-8",
    "MISSING COLUMNS": "has fewer cells than the first; complete it, or if it is a note, delete it",
    "TOO MANY COLUMNS": "has more cells than the first; quote cells that hold the separator, as "
    "decimal commas may, and delete any title",
    "UNQUOTED VALUE": "has a stray quote; double each quote within a quoted cell",
}
