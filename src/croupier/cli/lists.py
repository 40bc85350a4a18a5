"""Lines of an id, a gap and a value, as Kaldi, ESPnet and fairseq write them."""

from croupier._base import checks
from croupier._base.errors import warn
from croupier.cli.database import Column, Database

_NO_SEPARATOR = "\x1f"  # DuckDB needs one, and no text has this
_SEGMENT = r"(\S+)\s+([-\d.e]+)\s+([-\d.e]+)(?:\s+\S)?"  # recording, start, end, any channel
_FEWEST_SHAPES = 3
_ID = Column("id", "id")


def read_kaldi(database: Database) -> list[Column]:
    _load(database)
    _note_shapes(database)
    hints = (
        (_SEGMENT, "for a segment's end minus its start, pass --format segments, or use utt2dur"),
        (r"\d+(,\d+)+", "if it is a shape, pass --format espnet, or else write it without commas"),
    )
    return [_ID, Column("value", "value", hints=hints)]


def read_segments(database: Database) -> list[Column]:
    _load(database)
    _require(database, f"regexp_full_match(value, '{_SEGMENT}')", "a recording, a start and an end")
    recording, start, end = (f"regexp_extract(value, '{_SEGMENT}', {part})" for part in (1, 2, 3))
    # Rounded, so that 9.24 - 5.52 is the 3.72 that utt2dur would hold.
    duration = f"round(TRY_CAST({end} AS DOUBLE) - TRY_CAST({start} AS DOUBLE), 9)"
    hint = "-.*", "it ends before it starts; if -1 stands for the recording's end, use utt2dur"
    return [
        _ID,
        Column("recording", recording),
        Column("start", start),
        Column("end", end),
        Column("duration", duration, "DOUBLE", is_length=True, hints=(hint,)),
    ]


def read_shapes(database: Database) -> list[Column]:
    _load(database)
    _require(database, r"regexp_full_match(value, '\d+(,\d+)*')", "a shape such as 517,80")
    length = Column("length", "split_part(value, ',', 1)", is_length=True)
    return [_ID, length, Column("shape", "value")]


def read_fairseq(database: Database) -> list[Column]:
    _load(database, gap=r"\t", has_root=True)
    return [_ID, Column("value", "value")]


def _load(database: Database, *, gap: str = r"\s", has_root: bool = False) -> None:
    line, pattern = r"trim(line, e' \t\r')", f"^(.*?)(?:{gap}+(.*))?$"
    database.run(f"""
        CREATE TABLE lines AS SELECT regexp_extract({line}, '{pattern}', ['id', 'value']) AS pair
        FROM read_csv(
            {database.csv_file()}, auto_detect = false, columns = {{line: 'VARCHAR'}},
            header = false, delim = '{_NO_SEPARATOR}', quote = '', escape = '',
            strict_mode = false  -- allows mixed line ends
        )
        WHERE {line} != '';
        CREATE VIEW samples AS SELECT pair.* FROM lines OFFSET {int(has_root)}
    """)
    if has_root and database.run("SELECT pair.value = '' FROM lines LIMIT 1") == [(False,)]:
        raise database.fault("the first line is a sample, not a root folder; try --format kaldi")
    _require(database, "value != ''", "a value")


def _note_shapes(database: Database) -> None:
    """Decimals would differ from row to row, unless they are zeros."""
    for (end,) in database.run(
        r"SELECT regexp_extract(value, ',\d*[1-9]\d*$') FROM samples LIMIT 1"
    ):
        if end and database.run(f"""
            SELECT bool_and(regexp_full_match(value, '\\d+{end}'))
                AND count(DISTINCT value) >= {_FEWEST_SHAPES}
            FROM samples
        """) == [(True,)]:
            warn(
                f"{database.path}: every value ends in {end!r}; if these are shapes and not "
                "decimals, pass --format espnet"
            )


def _require(database: Database, condition: str, value: str) -> None:
    if not (is_whole := database.array(condition)).all():
        row = int(is_whole.argmin())
        [(text,)] = database.run(
            f"SELECT trim(id || ' ' || value) FROM samples LIMIT 1 OFFSET {row}"
        )
        raise database.fault(
            f"row {row} is {checks.show(text)}, but each needs an id and {value}; "
            "complete it, delete it if it is no sample, or check --format"
        )
