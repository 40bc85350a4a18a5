"""WebDataset's tars: neighbouring members whose names agree up to the first dot are a sample.

A sample reaches from the end of the one before it. `tarfile` would take five times as long over
the headers as all the rest of a read.
"""

import base64
import bz2
import contextlib
import functools
import gzip
import io
import itertools
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from croupier._files.file import File
from croupier._files.store import is_url

Member: TypeAlias = tuple[str, str, int]  # its key, its suffix and its size

BLOCK = 2**24  # a block ends with the sample that reaches this size; orders rest on it
_CODECS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}
_NAME = re.compile(r"(?!__[^/]*__(?:$|/))((?:.*/)?[^./]+)\.([^/]*)", re.DOTALL)
_PAX = re.compile(rb"^\d+ (path|size|GNU\.sparse\.\w+)=(.*)$", re.MULTILINE)
_END = bytes(512)
_AGAIN = "write it again, as `tar --sort=name --dereference --hard-dereference` does"


def scan(file: File) -> dict[str, Any]:
    """For each block, it keeps each sample's size, in records of 512 bytes."""
    keys, suffixes, blocks, end = set[str](), set[str](), [list[int]()], 0
    with _opened(file) as (stream, codec):
        start, last, own = 0, None, set[str]()
        for key, suffix, size in _members(stream, checks=True):
            if key != last:
                if key in keys:
                    raise ValueError(f"{key}.{suffix} lies apart from the rest of {key}; {_AGAIN}")
                if end - start >= BLOCK and not codec:
                    start = end
                    blocks.append([])
                last, own = key, set()
                keys.add(key)
                blocks[-1].append(0)
            if suffix in own:
                raise ValueError(f"it holds {key}.{suffix} twice")
            own.add(suffix)
            suffixes.add(suffix)
            stop = stream.tell() + size + -size % 512
            blocks[-1][-1], end = blocks[-1][-1] + (stop - end) // 512, stop
    packed = (zlib.compress(np.array(sizes, "<u4").tobytes()) for sizes in blocks)
    return {
        "rows": [len(sizes) for sizes in blocks],
        "bytes": [512 * sum(sizes) for sizes in blocks],
        "sizes": [base64.b64encode(each).decode() for each in packed],
        "suffixes": sorted(suffixes),
        "is_seekable": not codec,
    }


def load(file: File, found: dict[str, Any], block: int, columns: list[str] | None) -> "Rows":
    if found["is_seekable"]:
        data = file.read((found["bytes"][block], sum(found["bytes"][:block])))
    else:
        with _opened(file) as (stream, _):
            data = stream.read()  # to the end, where its checksum is
    return Rows(file, data, _bounds(found, block), columns)


def take(
    file: File, found: dict[str, Any], block: int, rows: list[int], columns: list[str] | None
) -> list[dict[str, Any]]:
    bounds, start = _bounds(found, block), sum(found["bytes"][:block])
    reads = [(bounds[row + 1] - bounds[row], start + bounds[row]) for row in rows]
    ends = [0, *itertools.accumulate(size for size, _ in reads)]
    samples = Rows(file, file.read(*reads), ends, columns)
    return [samples[at] for at in range(len(rows))]


def column(file: File, name: str) -> Any:
    head, is_field, fields = name.partition("json.")
    wanted, values = f"{head}json" if is_field else name, dict[str, Any]()
    with _opened(file) as (stream, _):
        for key, suffix, size in _members(stream):
            values.setdefault(key, key if name == "__key__" else None)
            if suffix == wanted and is_field:
                within = json.loads(stream.read(size))
                values[key] = functools.reduce(_field, fields.split("."), within)
            elif suffix == wanted:
                text = stream.read(size).decode()
                values[key] = int(text) if suffix == "cls" else text
        found = pa.array(values.values())
    return None if found.null_count == len(found) else found


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


class Rows:
    def __init__(self, file: File, data: bytes, bounds: list[int], columns: list[str] | None):
        self._file, self._data, self._bounds, self._columns = file, data, bounds, columns

    def __getitem__(self, row: int) -> dict[str, Any]:
        stream, stop, sample = io.BytesIO(self._data), self._bounds[row + 1], dict[str, Any]()
        stream.seek(self._bounds[row])
        try:
            for key, suffix, size in _members(stream, stop):
                sample["__key__"] = key
                if not self._columns or suffix in self._columns:
                    sample[suffix] = stream.read(size)
        except ValueError as error:
            raise ValueError(f"{self._file.path} cannot be read: {error}") from None
        return sample


def _bounds(found: dict[str, Any], block: int) -> list[int]:
    sizes = np.frombuffer(zlib.decompress(base64.b64decode(found["sizes"][block])), "<u4")
    return [0, *(512 * sizes.cumsum(dtype=np.int64)).tolist()]


def _members(stream: Any, stop: int = -1, checks: bool = False) -> Iterator[Member]:
    """Each leaves the stream at its data. Folders, hidden files and names with no dot are none."""
    place, header, extra = stream.tell(), b"", dict[bytes, bytes]()
    while place != stop:
        before, header = header, stream.read(512)
        if not header and before == _END:
            return
        if len(header) < 512:
            raise ValueError("it is cut short, or is no tar; copy it again")
        place += 512
        if header == _END:  # another tar may follow
            continue
        if checks and not _is_sound(header):
            hint = "; only gzip, bzip2 and xz are undone" * (place == 512)
            raise ValueError(f"it has no tar's header at byte {place - 512:,}{hint}")
        kind, size = header[156], header[124:136]
        size = int.from_bytes(size[1:]) if size[0] == 128 else int(size.strip(b" \0") or b"0", 8)
        if kind in b"xL":  # the next member's long name or size, as POSIX and GNU write them
            data = stream.read(size)
            extra |= _PAX.findall(data) if kind in b"x" else {b"path": data.rstrip(b"\0")}
        elif kind not in b"gK":
            name = header[:100].partition(b"\0")[0]
            if header[345] and header[257:263] == b"ustar\0":
                name = header[345:500].partition(b"\0")[0] + b"/" + name
            if extra:
                name, size = extra.pop(b"path", name), int(extra.pop(b"size", size))
            if match := _NAME.fullmatch(name.decode(errors="surrogateescape")):
                if extra or kind in b"12S":
                    raise ValueError(f"{match[0]} is a link, or is sparse; {_AGAIN}")
                if kind in b"07\0":
                    yield match[1], match[2].lower(), size
            extra = {}
        place = stream.seek(place + size + -size % 512)


def _is_sound(header: bytes) -> bool:
    total = sum(header[:148] + b" " * 8 + header[156:])
    return header[148:156].strip(b" \0").lstrip(b"0") == b"%o" % total


class _Raw(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._place = file, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, place: int, whence: int = io.SEEK_SET, /) -> int:
        self._place = place + self._place * (whence == io.SEEK_CUR)
        return self._place

    def readinto(self, buffer: Any, /) -> int:
        if size := max(min(len(buffer), self._file.size - self._place), 0):
            buffer[:size] = self._file.read((size, self._place))
        self._place += size
        return size


@contextlib.contextmanager
def _opened(file: File) -> Iterator[tuple[Any, Any]]:
    """The whole tar, and what undoes its compression, if any. Errors name the file."""
    stream = io.BufferedReader(_Raw(file), 2**22 if is_url(file.path) else 2**13)
    head = stream.peek()[:262]
    codec = None if head[257:] == b"ustar" else _CODECS.get(head[:3])
    try:
        yield codec(stream) if codec else stream, codec
    except (ValueError, EOFError, OSError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        if file.path in str(error):
            raise
        raise ValueError(f"{file.path} cannot be read: {error}") from None
