"""The token files that `read` opens. Each is checked by its ends and its size alone."""

import io
import re
import struct
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib import format as npy

from croupier._files.file import File

Dtype: TypeAlias = np.dtype[Any]

_MEGATRON, _TORCHNET = b"MMIDIDX\0\0", b"TNTIDX\0\0"
_CODES = dict(enumerate(["u1", "i1", "<i2", "<i4", "<i8", "<f8", "<f4", "<u2", "<u4", "<u8"], 1))
_LLMC = {20240520: (1, "<u2"), 20240801: (7, "<u4")}  # by magic, its version and dtype
_OTHERS = {  # how files start that are no bare tokens
    "a Parquet file": rb"PAR1",
    "an Arrow file": rb"ARROW1|\xff{4}..\0\0\x10\0\0\0",
    "an HDF5 file": rb"\x89HDF",
    "a pickle": rb"\x80[\x04\x05]\x95.{4}\0{4}",
    "an archive": rb"\x1f\x8b\x08|PK\x03\x04|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh.1AY|.{257}ustar",
    "an index, whose pair must end in .idx and .bin": rb"MMIDIDX|TNTIDX",
    "a mask": rb"(?=.*\x01{4})[\0\x01]{256,}\Z",
    "text": rb"(?=.*\s)([\s\x1b -~]{8,}|[\s\x1b -\xff]{256,})\Z|\xff\xfe([\s -~]\0){2}",
}


class Layout(NamedTuple):
    """Where a shard keeps what. Pickles hold its values, so a new one goes last.

    A document is one or more rows, which Megatron calls sequences. With no rows, it is the shard.
    """

    dtype: str
    tokens: int
    documents: int = 1
    rows: int = 0
    starts: int | None = None  # the byte of the index at which each row's start is listed
    shift: int = 0  # turns such a start into tokens
    firsts: int | None = None  # the same for each document's first row, unless each is one row
    origin: int = 0  # the byte of the first token
    bias: int = 0  # what the writer added to each token


def layout_of(file: File, index: File | None, notes: File | None, dtype: Dtype | None) -> Layout:
    """`notes` is datatrove's metadata."""
    head = _head(file)
    if index is None:
        layout = _numpy(file, head) or _llmc(file, head) or _bare(file, head, dtype)
    elif index.path.endswith(".idx"):
        layout = _indexed(index)
    else:
        layout = _datatrove(file, head, index, notes)
    kind, source = np.dtype(layout.dtype), (index or file).path
    if kind.kind not in "iu":
        raise ValueError(f"{source} has tokens of {kind}, but tokens must be integers")
    size = layout.origin + layout.tokens * kind.itemsize
    claim = f"{layout.tokens:,} tokens of {kind}"
    _require_size(file, size, source if index else "its header", claim)
    if dtype is not None and layout.tokens and dtype != kind:
        raise ValueError(f"dtype is {dtype}, but {file.path} has {kind}; leave dtype out")
    return layout


def check_mask(mask: File, file: File, tokens: int) -> None:
    """Its flags are its last bytes, whether or not it has NumPy's header."""
    origin = header.origin if (header := _numpy(mask, _head(mask))) else 0
    _require_size(mask, origin + tokens, file.path, f"{tokens:,} tokens, with one flag for each")


def number(file: File, place: int, size: int = 8) -> int:
    """Unsigned, so that a negative one is out of every range."""
    return int.from_bytes(file.peek((size, place)), "little")


def _bare(file: File, head: bytes, dtype: Dtype | None) -> Layout:
    for kind, start in _OTHERS.items():
        is_bytewise = kind in ("text", "a mask") and dtype is not None and dtype.itemsize == 1
        if re.match(start, head, re.DOTALL) and not is_bytewise:
            raise ValueError(
                f"{file.path} holds no bare tokens: it is {kind}. Leave it out of paths, or load "
                "its tokens and give them to tokens.Corpus"
            )
    if dtype is None:
        partners = {"bin": f"{file.path[:-4]}.idx", "ds": f"{file.path}.index"}
        lost = partners.get(file.path.rpartition(".")[2])
        raise ValueError(
            f"{file.path} has no known header or index; give dtype if it holds bare tokens, or "
            f"else {f'restore {lost}' if lost else 'leave it out of paths'}"
        )
    if file.size % dtype.itemsize:
        raise ValueError(
            f"{file.path} has {file.size:,} bytes, which is no whole number of {dtype}; "
            "correct dtype, or copy the file again"
        )
    _check_width(file, head, dtype, "correct dtype")
    return Layout(dtype.str, file.size // dtype.itemsize)


def _check_width(file: File, head: bytes, dtype: Dtype, remedy: str) -> None:
    """The high half of a wide token is almost nothing, while two narrow tokens look alike."""
    values = np.frombuffer(head, dtype, len(head) // dtype.itemsize)
    if len(values) < 8:
        return
    top, bits = int(values[::2].max()), 4 * dtype.itemsize
    if top > 0 and 0 <= values[1::2].min() <= values[1::2].max() <= top >> 12:
        raise ValueError(f"{file.path} has wider tokens than {dtype}: {values[:6]} …; {remedy}")
    if bits >= 16 and 2 * (values >> bits).max() > (values % 2**bits).max():
        raise ValueError(f"{file.path} has narrower tokens than {dtype}: {values[:3]} …; {remedy}")


def _datatrove(file: File, head: bytes, index: File, notes: File | None) -> Layout:
    """Its index lists the ends, which are the starts from the second on."""
    documents, rest = divmod(index.size, 8)
    if rest:
        raise ValueError(f"{index.path} has {index.size:,} bytes, which is no multiple of 8")
    tokens = number(index, index.size - 8) if documents else 0
    dtype = np.dtype("<u4" if file.size > 2 * tokens else "<u2")
    if notes and (width := re.match(rb".*\|([24])\s*$", _head(notes), re.MULTILINE)):
        dtype = np.dtype(f"<u{int(width[1])}")
    elif file.size == tokens * dtype.itemsize:
        _check_width(file, head, dtype, f"if it or {index.path} was cut short, copy it again")
    return Layout(dtype.str, tokens, documents, documents, starts=-8)


def _indexed(index: File) -> Layout:
    """Megatron's index and fairseq's two."""
    path, head = index.path, _head(index).ljust(48, b"\0")
    if not head.startswith((_MEGATRON, _TORCHNET)):
        raise ValueError(f"{path} is no index of Megatron's or fairseq's: it lacks their header")
    is_old = head.startswith(_TORCHNET)
    version, code, rows, bounds = struct.unpack_from("<8x2Q8x2Q" if is_old else "<9xQB2Q", head)
    if version != 1:
        raise ValueError(f"{path} has version {version}, but only version 1 is known")
    if code not in _CODES:
        raise ValueError(f"{path} has tokens of the unknown type {code}")
    if is_old:
        _require_size(index, 64 + 24 * rows, "its header", f"{rows:,} sequences")
        tokens = number(index, 56 + 16 * rows)
        return Layout(_CODES[code], tokens, rows, rows, starts=56 + 8 * rows, bias=1)
    is_fairseq = index.size == 26 + 12 * rows  # which has no documents, nor their count
    starts, dtype = (26 if is_fairseq else 34) + 4 * rows, np.dtype(_CODES[code])
    end, documents, firsts = starts + 8 * rows, rows, None
    if not is_fairseq:
        size = end + 8 * max(bounds, 1)
        if index.size != size + rows:  # with a modality for each
            claim = f"{rows:,} sequences and {bounds - 1:,} documents"
            _require_size(index, size, "its header", claim)
        if bounds != 1:  # or a merge has lost the documents
            documents, firsts = bounds - 1, end
        if not bounds or number(index, end) or (firsts and number(index, size - 8) != rows):
            raise ValueError(f"{path} is damaged: its documents do not cover its sequences")
    tokens = 0
    if rows:
        tokens, rest = divmod(number(index, end - 8), dtype.itemsize)
        tokens += number(index, starts - 4, size=4)
        if dtype.kind != "f" and (rest or number(index, starts)):
            raise ValueError(f"{path} is damaged: its sequences miss the tokens")
    shift = dtype.itemsize.bit_length() - 1
    return Layout(dtype.str, tokens, documents, rows, starts, shift, firsts)


def _numpy(file: File, head: bytes) -> Layout | None:
    if not head.startswith(npy.MAGIC_PREFIX):
        return None
    stream = io.BytesIO(head)
    try:
        version = npy.read_magic(stream)
        if version not in [(1, 0), (2, 0), (3, 0)]:
            raise ValueError(f"version {version[0]}.{version[1]} is unknown")
        parse = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = parse(stream)
    except Exception as error:  # the header is Python's source, and fails in as many ways
        raise ValueError(f"{file.path} has a NumPy header that cannot be read: {error}") from None
    if len(shape) != 1 or shape[0] < 0:
        raise ValueError(f"{file.path} has the shape {shape}, but it must be a flat array")
    return Layout(dtype.str, shape[0], origin=stream.tell())


def _llmc(file: File, head: bytes) -> Layout | None:
    magic, version, tokens = struct.unpack_from("<3I", head.ljust(12, b"\0"))
    if magic not in _LLMC:
        return None
    known, dtype = _LLMC[magic]
    if version != known:
        raise ValueError(f"{file.path} has version {version}, but only version {known} is known")
    return Layout(dtype, tokens, origin=1024)


def _require_size(file: File, size: int, source: str, claim: str) -> None:
    if file.size != size:
        raise ValueError(
            f"{file.path} has {file.size:,} bytes, but {source} says {claim}, which make "
            f"{size:,}; if a copy broke off, copy it again"
        )


def _head(file: File) -> bytes:
    return file.read((min(file.size, 4096), 0))
