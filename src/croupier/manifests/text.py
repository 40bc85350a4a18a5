"""The bytes of a text file, which may be gzipped."""

import gzip
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any


def read(path: Path, most: int = -1) -> bytes:
    with _opened(path) as file:
        return bytes(file.read(most)).removeprefix(BOM_UTF8)


def lines(path: Path) -> Iterator[bytes]:
    """Each is UTF-8, and has its end."""
    return chain.from_iterable(block.splitlines(keepends=True) for block in _blocks(path))


def _blocks(path: Path) -> Iterator[bytes]:
    above = 0
    with _opened(path) as file:
        while block := file.read(2**16) + file.readline():
            try:
                block.replace(b"\0", b"\xff").decode()  # zeros, as a crash leaves, join lines
            except UnicodeDecodeError as error:
                line = above + block.count(b"\n", 0, error.start) + 1
                raise ValueError(
                    f"line {line} is not UTF-8, or holds a NUL byte; save the file as UTF-8, copy "
                    "it again if it is damaged, or name it .gz if it is gzipped"
                ) from None
            above += block.count(b"\n")
            # Python's csv.writer ends lines so on Windows, unless told otherwise.
            block = block.replace(b"\r\r\n", b"\n") if b"\r" in block else block
            yield block.removeprefix(BOM_UTF8)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"it is damaged ({error}); copy it again, or check its suffix") from None
