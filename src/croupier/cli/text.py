"""One pass over a text file, for what DuckDB takes on trust."""

import gzip
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

_BLOCK = 2**18


class Text(NamedTuple):
    size: int  # in bytes, unpacked
    longest: int  # no line has more bytes
    first: bytes  # the first character that is not blank
    last: bytes


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def survey(path: Path) -> Text:
    """Refuses a damaged file, which DuckDB may read with other values or fewer rows."""
    size = unbroken = longest = 0
    first = last = b""
    for number, block in enumerate(_blocks(path)):
        if (place := block.find(b"\0")) >= 0:
            above = sum(each.count(b"\n") for each in islice(_blocks(path), number))
            line = above + block.count(b"\n", 0, place) + 1
            raise ValueError(
                f"{path}: line {line} holds a NUL byte, so the file is damaged or is not UTF-8 "
                "text; copy it again, save it as UTF-8, or if it is gzipped, name it .gz"
            )
        first = first or block.removeprefix(BOM_UTF8).lstrip()[:1]
        last = block.rstrip()[-1:] or last
        size += len(block)
        unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
        longest = max(longest, unbroken)
    return Text(size, longest + 2 * _BLOCK, first, last)


def _blocks(path: Path) -> Iterator[bytes]:
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
            while block := file.read(_BLOCK):
                yield block
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(
            f"{path}: it is damaged, or is no GZIP file ({error}); copy it again, "
            "or if it is plain text, take .gz off its name"
        ) from None
