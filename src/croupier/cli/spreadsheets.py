"""CSV and TSV. Every line is accounted for: as a title, the header, an empty row or a sample."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from croupier._base import checks
from croupier._base.errors import warn
from croupier.cli.database import Column, Database, literal

_QUOTED = """quote = '"', escape = '"'"""
_PLAIN = "quote = '', escape = ''"  # a transcript may leave a quote open
_MOST_TITLES = 10


class _Dialect(NamedTuple):
    quotes: str
    separator: str  # empty if DuckDB is to find it while it reads
    skipped: int = 0  # narrower lines at the top
    width: int = 0


def read_table(
    database: Database, format: str, wanted: Sequence[str], has_header: bool
) -> list[Column]:
    dialect = _dialect(database, format, has_header)
    _load(database, dialect)
    cells = [name for name, *_ in database.run("DESCRIBE lines")]
    is_filled = f"regexp_matches(concat({', '.join(cells)}), '\\S')"
    top = database.run(f"SELECT rowid, * FROM lines WHERE {is_filled} LIMIT {_MOST_TITLES}")
    if not top:
        raise database.fault("it is empty")
    if has_header:
        header, names = _header(database, top, dialect.skipped, wanted)
    else:
        header, names = -1, [f"column{place}" for place in range(len(cells))]

    [(last, filled)] = database.run(
        f"SELECT max(rowid), count(*) FROM lines WHERE rowid > {header} AND {is_filled}"
    )
    # In a single column, an empty row may as well be a sample without a value. It stays, to fail.
    is_sample = is_filled if len(cells) > 1 else f"rowid <= {last or 0}"
    if len(cells) > 1 and filled and (empty := last - header - filled):
        warn(f"{database.path}: empty rows, which are not counted as samples: {empty:,}")
    database.run(f"CREATE VIEW samples AS FROM lines WHERE rowid > {header} AND {is_sample}")
    return [
        Column(
            name,
            cell,
            may_group_by_points=dialect.separator == ";",
            may_keep_quotes=dialect.quotes == _PLAIN,
        )
        for name, cell in zip(names, cells, strict=True)
    ]


def _dialect(database: Database, format: str, has_header: bool) -> _Dialect:
    if format == "tsv":
        return _sniff(database, _Dialect(_PLAIN, "\t"), has_header)
    found = _sniff(database, _Dialect(_QUOTED, ""), has_header)
    # Lists such as LJSpeech's are split at each bar, whatever their quotes.
    if not found.separator or (found.separator == "|" and not has_header):
        bars = _sniff(database, _Dialect(_PLAIN, "|"), may_skip=False)
        return bars if bars.width > 1 else found
    return found


def _sniff(database: Database, given: _Dialect, may_skip: bool) -> _Dialect:
    """Completes it, if the lines then have equally many cells."""
    options = _options(database, given) + ("" if may_skip else ", skip = 0")
    try:
        [(separator, skipped, width)] = database.run(
            f"SELECT Delimiter, SkipRows, len(Columns) FROM sniff_csv({options})"
        )
    except ValueError:  # reading it will say more
        return given
    if skipped > _MOST_TITLES:
        return given
    return _Dialect(given.quotes, separator if width > 1 else given.separator, skipped, width)


def _options(database: Database, dialect: _Dialect) -> str:
    options = f"{dialect.quotes}, header = false, all_varchar = true, comment = ''"
    separator = f", delim = {literal(dialect.separator)}" if dialect.separator else ""
    return f"{database.csv_file()}, {options}{separator}"


def _load(database: Database, dialect: _Dialect) -> None:
    """Makes the table `lines`."""
    database.run(f"""
        CREATE TABLE lines AS FROM read_csv(
            {_options(database, dialect)}, skip = {dialect.skipped}, store_rejects = true
        )
    """)
    for line, kind, text in database.run(r"""
        SELECT line, error_type, trim(csv_line, e'\r\n') FROM reject_errors
        WHERE regexp_matches(csv_line, '[^\s,;]')
        ORDER BY error_type != 'INVALID ENCODING', line LIMIT 1
    """):
        raise database.fault(f"line {line}, {checks.show(text)}, {_FAULTS.get(kind, kind.lower())}")


def _header(
    database: Database, top: list[tuple[Any, ...]], skipped: int, wanted: Sequence[str]
) -> tuple[int, list[str]]:
    """Its place in `lines`, and its names. `top` has the first rows, each after its place."""
    # A spreadsheet pads a title with empty cells.
    place, *row = next((each for each in top if any(each[2:])), top[0])
    names = [re.sub(r'^"(.*)"$', r"\1", (name or "").strip()) for name in row]
    if not {name.casefold() for name in names} & {name.strip().casefold() for name in wanted}:
        _require_names(database, names)
        forms = [map(_form, cells) for other, *cells in top if other >= place]
        columns = zip(*forms, strict=True)
        if len(forms) > 1 and any(each[0] and len(set(each)) == 1 for each in columns):
            warn(
                f"{database.path}: the header is {checks.show(names)}, which looks like the rows "
                "below it; if it is a sample, pass --no-header"
            )
    if above := skipped + place:
        warn(
            f"{database.path}: the header is {checks.show(names)}; rows above it, ignored: {above}"
        )
    return place, names


def _form(cell: str | None) -> str:
    """What a column's cells often share: a file's suffix, or an id but for its digits."""
    first = re.split(r"(?<=\d)\s|\|", cell or "")[0]  # in case the line was not split
    suffix = re.search(r"\.[a-z]\w{1,3}$", first, re.IGNORECASE)
    return suffix[0] if suffix else re.sub(r"\d+", "0", first)


def _require_names(database: Database, names: list[str]) -> None:
    """No column asked for vouches for this header, so it must at least look like one."""
    if any(re.fullmatch(r"[-+]?[\d.,]+", name) for name in names):
        raise database.fault(
            f"the header would be {checks.show(names)}, which looks like a sample; pass "
            "--no-header, or for lines of an id and a value --format kaldi, or below a root folder "
            "fairseq"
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
    "UNQUOTED VALUE": "has a stray quote, or ends a cell of over 16 MiB; double each quote within "
    "a quoted cell",
    "LINE SIZE OVER MAXIMUM": "begins a quoted cell of over 16 MiB; close its quote, or shorten it",
}
