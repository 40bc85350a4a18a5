"""Parquet files. A block is a row group."""

import base64
import contextlib
import copy
import functools
import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from croupier._files.file import File

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}  # others take 8 bytes, or what they are stored in
_HEAVY = 512  # bytes of the mean value, beside which those of its Python object count for little
_SMALL = 2**20  # bytes of a block that costs less to decode than its thread's turns at the GIL do


def scan(file: File, columns: list[str] | None) -> dict[str, Any]:
    footer = _footer(file)
    schema, groups = footer.schema.to_arrow_schema(), range(footer.num_row_groups)
    if not footer.num_rows or footer.row_group(0).column(0).file_path:  # as in Dask's `_metadata`
        return {"rows": [], "bytes": []}
    for name in set(columns or []) - set(schema.names):
        raise ValueError(f"{file.path} has no column {name!r}, but only {schema.names}")
    plain = {name: _plain(schema.field(name).type) for name in columns or schema.names}
    return {
        "rows": [footer.row_group(at).num_rows for at in groups],
        "bytes": [_bytes(_chunks(footer, at, columns)) for at in groups],
        "schema": base64.b64encode(pa.schema(plain).serialize()).decode(),
    }


def require_alike(paths: dict[str, str]) -> None:
    """Given a file for each schema. Types may differ where their values are alike in Python."""
    first, whole = next(iter(paths.values()), ""), None
    for text, path in paths.items():
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
        whole = whole or schema
        try:
            if odd := set(schema.names) ^ set(whole.names):
                raise pa.ArrowInvalid(f"only one has {sorted(odd)}")
            whole = pa.unify_schemas([whole, schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise ValueError(
                f"{path} has other columns than {first}: {error}; give columns=, or read it as a "
                "source of its own"
            ) from None


def load(file: File, found: dict[str, Any], block: int, columns: list[str] | None) -> Any:
    chunks, size = _chunks(_footer(file), block, columns), found["bytes"][block]
    decode = functools.partial(_Fetched(file, chunks.values()).decode, [block], columns)
    rows = functools.partial(_rows, decode, chunks, size)
    return rows() if size > _SMALL else _Later(rows)


def _rows(decode: Callable[..., Any], chunks: dict[int, Any], size: int) -> Any:
    """Repeated strings stay in their dictionary, or the block could be far larger than was said.

    That is slow for long ones and in a heavy block, so those are first tried without. A heavy block
    grows little in Python, and is converted at once, which is quicker.
    """
    is_heavy = size > _HEAVY * sum(each.num_values for each in chunks.values())
    for longest in (0 if is_heavy else 1024, math.inf):  # of the mean string that stays coded
        coded = [
            leaf
            for leaf, chunk in chunks.items()
            if chunk.total_uncompressed_size < longest * chunk.num_values
            and chunk.physical_type == "BYTE_ARRAY"
            and any(name.endswith("DICTIONARY") for name in chunk.encodings)
            and not any(name.startswith("DELTA") for name in chunk.encodings)
        ]
        table = decode(read_dictionary=coded)
        if table.get_total_buffer_size() <= 2 * size + 2**16:
            break
    return table.to_pylist() if is_heavy and not coded else Rows(table)


def column(file: File, name: str) -> Any:
    groups = range((footer := _footer(file)).num_row_groups)
    chunks = [chunk for at in groups for chunk in _chunks(footer, at, [name]).values()]
    table = _Fetched(file, chunks).decode(groups, [name])
    for _ in range(name.count(".")):
        table = table if name in table.column_names else table.flatten()
    if name not in table.column_names:
        return None
    return table[name].cast(_plain(table[name].type))


class Rows:
    """A row becomes Python's only when it is taken, since a list of ints would grow tenfold."""

    def __init__(self, table: Any) -> None:
        self._columns = list(zip(table.column_names, table.columns, strict=True))

    def __getitem__(self, row: int) -> dict[str, Any]:
        return {name: values[row].as_py() for name, values in self._columns}


class _Later:
    """Rows that are decoded at their first use."""

    def __init__(self, decode: Callable[[], Any]) -> None:
        self._rows: Any = decode

    def __getitem__(self, row: int) -> Any:
        if callable(rows := self._rows):
            rows = self._rows = rows()
        return rows[row]


class _Fetched(io.BytesIO):
    """Stands for a file whose wanted chunks were fetched together.

    Old writers understate a chunk's size, so pyarrow may ask for more, and gets that from the file.
    """

    def __init__(self, file: File, chunks: Iterable[Any]) -> None:
        reads = [
            (each.total_compressed_size, each.dictionary_page_offset or each.data_page_offset)
            for each in chunks
        ]
        self._file, self._footer = file, _footer(file)
        data, self._parts = memoryview(file.read(*reads)), {}
        for size, place in reads:
            self._parts[size, place], data = data[:size], data[size:]

    def seek(self, place: int, whence: int = 0, /) -> int:
        return super().seek(place + self._file.size * (whence == io.SEEK_END))

    def read(self, size: Any = None, /) -> Any:
        wanted = size, self.tell()
        return self._parts.get(wanted) or self._file.read(wanted)

    def decode(self, groups: Sequence[int], columns: list[str] | None, **options: Any) -> Any:
        """In this thread: pyarrow's own are not safe after a fork, nor at the interpreter's end."""
        options |= {"pre_buffer": False, "page_checksum_verification": True}
        try:
            with _decoding(self._file):
                reader = pq.ParquetFile(copy.copy(self), metadata=self._footer, **options)
                return reader.read_row_groups(groups, columns, use_threads=False)
        except ValueError:
            self._parts = {}  # so that another try reads the file again
            raise


@contextlib.contextmanager
def _decoding(file: File) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{file.path} is damaged: {error}") from None


@functools.lru_cache(maxsize=256)
def _footer(file: File) -> Any:
    end = file.read((min(file.size, 8), max(file.size - 8, 0)))
    size = int.from_bytes(end[:4], "little") + 8
    if end[4:] != b"PAR1" or size > file.size:
        raise ValueError(
            f"{file.path} does not end as a Parquet file does, and is not named as a tar is; if a "
            "copy broke off, copy it again, or else leave it out of paths"
        )
    data = file.read((size, file.size - size))
    with _decoding(file):
        return pq.read_metadata(pa.BufferReader(data))


def _plain(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _chunks(footer: Any, block: int, columns: list[str] | None) -> dict[int, Any]:
    group, starts = footer.row_group(block), tuple(f"{name}." for name in columns or [])
    chunks = ((leaf, group.column(leaf)) for leaf in range(group.num_columns))
    return {at: it for at, it in chunks if not starts or f"{it.path_in_schema}.".startswith(starts)}


def _bytes(chunks: dict[int, Any]) -> int:
    return sum(
        each.num_values * _WIDTHS.get(each.physical_type, 8)
        + each.total_uncompressed_size * each.physical_type.endswith("BYTE_ARRAY")
        for each in chunks.values()
    )
