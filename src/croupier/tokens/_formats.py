"""The token files that `read` opens. Each is checked by its ends and its size alone."""

# ruff: noqa: PTH110, PTH113 (a Path is slower, and a corpus may have 10,000 files)
import io
import os
import struct
from typing import Any, TypeAlias

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from croupier._base.arrays import Ints
from croupier._kernels._tokens import ascends, follow, stretches
from croupier.tokens._files import File
from croupier.tokens._shards import Piece, Shard

Dtype: TypeAlias = np.dtype[Any]

_INT64 = np.dtype("<i8")
_MEGATRON_MAGIC, _MEGATRON_HEADER = b"MMIDIDX\0\0", struct.Struct("<9sQBQQ")
_MEGATRON_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2"}
_LLMC_HEADER = 1024
_LLMC_KINDS = {20240520: (1, "<u2"), 20240801: (7, "<u4")}  # by magic, its version and dtype


class Stored(Shard):
    """Tokens from byte `origin` to the end of a file. Without an index, they are one document."""

    documents = 1
    path: str  # what `open_shard` was given

    def __init__(self, file: File, dtype: Dtype, tokens: int, origin: int, index: File) -> None:
        if dtype.kind not in "iu":
            raise ValueError(f"{index.path} has tokens of {dtype}, but tokens must be integers")
        if file.size != (size := origin + tokens * dtype.itemsize):
            raise ValueError(
                f"{file.path} has {file.size:,} bytes, but "
                f"{'its header' if index is file else index.path} says {tokens:,} tokens of "
                f"{dtype}, which make {size:,}; if a copy broke off, copy it again"
            )
        self._file, self._origin, self._index = file, origin, index
        self.dtype, self.tokens = dtype, tokens
        self.tokens_name, self.offsets_name = file.path, index.path
        self.checksum = file.checksum if index is file else file.checksum << 32 | index.checksum

    def _offsets(self, first: int, last: int) -> Ints:
        return np.array([0, self.tokens][first : last + 1], np.int64)

    def _read(self, pieces: list[Piece], start: int) -> NDArray[Any]:
        data = self._file.read(*stretches(pieces, start, self.dtype.itemsize, self._origin))
        return np.frombuffer(data, self.dtype)


class Bare(Stored):
    def __init__(self, file: File, dtype: Dtype | None) -> None:
        if dtype is None:
            is_bin = file.path.endswith(".bin")
            remedy = f"restore {file.path[:-4]}.idx" if is_bin else "leave it out of paths"
            raise ValueError(
                f"{file.path} has no known header or index; "
                f"give dtype if it holds bare tokens, or else {remedy}"
            )
        if file.size % dtype.itemsize:
            raise ValueError(
                f"{file.path} has {file.size:,} bytes, which is no whole number of {dtype}; "
                "correct dtype, or copy the file again"
            )
        super().__init__(file, dtype, file.size // dtype.itemsize, 0, file)


class Datatrove(Stored):
    def __init__(self, path: str) -> None:
        file, index = _pair(path, f"{path}.index")
        self.documents, rest = divmod(index.size, 8)
        if rest:
            raise ValueError(f"{index.path} has {index.size:,} bytes, which is no multiple of 8")
        tokens = _number(index, index.size - 8) if self.documents else 0
        width = 4 if file.size > 2 * tokens else 2
        if os.path.exists(f"{path}.metadata"):
            tokenizer = _head(File(f"{path}.metadata")).partition(b"\n")[0].rstrip()
            width = {b"|2": 2, b"|4": 4}.get(tokenizer[-2:], width)
        super().__init__(file, np.dtype(f"<u{width}"), tokens, 0, index)

    def offset(self, document: int) -> int:
        return _number(self._index, 8 * document - 8) if document else 0

    def _offsets(self, first: int, last: int) -> Ints:
        if first:
            data = self._index.read((8 * (last - first + 1), 8 * first - 8))
        else:
            data = bytes(8) + self._index.read((8 * last, 0))
        return np.frombuffer(data, _INT64)


class Megatron(Stored):
    """A document points to its first row, which Megatron calls a sequence, and that to a byte."""

    def __init__(self, path: str) -> None:
        index, file = _pair(path, f"{path.removesuffix('.idx')}.bin")
        header = _head(index).ljust(_MEGATRON_HEADER.size, b"\0")
        magic, version, code, self._rows, bounds = _MEGATRON_HEADER.unpack_from(header)
        if magic != _MEGATRON_MAGIC:
            raise ValueError(f"{path} is no index of Megatron's: it does not start with MMIDIDX")
        if version != 1:
            raise ValueError(f"{path} has version {version}, but only version 1 is known")
        if code not in _MEGATRON_DTYPES:
            raise ValueError(f"{path} has tokens of the unknown type {code}")
        dtype, self.documents = np.dtype(_MEGATRON_DTYPES[code]), bounds - 1
        self._pointers = _MEGATRON_HEADER.size + 4 * self._rows
        self._firsts = self._pointers + 8 * self._rows
        size = self._firsts + 8 * bounds
        if not bounds or index.size not in (size, size + self._rows):
            raise ValueError(
                f"{path} has {index.size:,} bytes, but its header says {self._rows:,} sequences "
                f"and {self.documents:,} documents, which make {size:,}; "
                "if a copy broke off, copy it again"
            )
        if (_number(index, self._firsts), _number(index, size - 8)) != (0, self._rows):
            raise ValueError(f"{path} is damaged: its documents do not cover its sequences")
        tokens = 0
        if self._rows:
            tokens, rest = divmod(_number(index, self._firsts - 8), dtype.itemsize)
            tokens += _number(index, self._pointers - 4, size=4)
            if dtype.kind != "f" and (rest or _number(index, self._pointers)):
                raise ValueError(f"{path} is damaged: its sequences miss the tokens")
        self._shift = dtype.itemsize.bit_length() - 1
        super().__init__(file, dtype, tokens, 0, index)

    def offset(self, document: int) -> int:
        row = _number(self._index, self._firsts + 8 * document)
        if row >= self._rows:
            return self.tokens
        return _number(self._index, self._pointers + 8 * row) >> self._shift

    def _offsets(self, first: int, last: int) -> Ints:
        index = self._index
        rows = np.frombuffer(index.read((8 * (last - first + 1), self._firsts + 8 * first)), _INT64)
        if not ascends(rows, self._rows):
            raise self.disorder(first, last)
        low, high = rows.item(0), rows.item(-1)
        data = index.read((8 * (high - low + 1), self._pointers + 8 * low))
        if high == self._rows:  # the end has no pointer
            data = data[:-8] + self._file.size.to_bytes(8, "little")
        found = follow(rows, np.frombuffer(data, _INT64), self._shift)
        if found is None:
            raise self.disorder(first, last)
        return found


def main_file(path: str) -> str:
    """The one path that stands for a shard, from that of any of its files."""
    if path.endswith((".ds.index", ".ds.metadata")):
        return path.rpartition(".")[0]
    if path.endswith(".bin") and os.path.lexists(f"{path[:-4]}.idx"):
        return f"{path[:-4]}.idx"
    if not os.path.isfile(path) and any(os.path.exists(path + end) for end in (".idx", ".bin")):
        return f"{path}.idx"
    return path


def open_shard(path: str, dtype: Dtype | None) -> Stored:
    shard: Stored
    if path.endswith(".idx"):
        shard = Megatron(path)
    elif path.endswith(".ds"):
        shard = Datatrove(path)
    else:
        file = File(path)
        if (head := _head(file)).startswith(_MEGATRON_MAGIC):
            raise ValueError(f"{path} is an index of Megatron's; end its pair in .idx and .bin")
        shard = _numpy(file, head) or _llmc(file, head) or Bare(file, dtype)
    if dtype is not None and shard.tokens and dtype != shard.dtype:
        raise ValueError(f"dtype is {dtype}, but {path} has {shard.dtype}; leave dtype out")
    shard.path = path
    return shard


def _numpy(file: File, head: bytes) -> Stored | None:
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
        raise ValueError(f"{file.path} has the shape {shape}, but tokens must be a flat array")
    return Stored(file, dtype, shape[0], stream.tell(), file)


def _llmc(file: File, head: bytes) -> Stored | None:
    magic, version, tokens = struct.unpack_from("<3I", head.ljust(12, b"\0"))
    if magic not in _LLMC_KINDS:
        return None
    known, dtype = _LLMC_KINDS[magic]
    if version != known:
        raise ValueError(f"{file.path} has version {version}, but only version {known} is known")
    return Stored(file, np.dtype(dtype), tokens, _LLMC_HEADER, file)


def _pair(main: str, other: str) -> tuple[File, File]:
    for path, partner in [(main, other), (other, main)]:
        if os.path.exists(partner) and not os.path.exists(path):
            raise FileNotFoundError(f"{path} is missing, and {partner} cannot be read without it")
    return File(main), File(other)


def _head(file: File) -> bytes:
    return file.read((min(file.size, 4096), 0))


def _number(file: File, place: int, size: int = 8) -> int:
    """Unsigned, so that a negative one is out of every range."""
    return int.from_bytes(file.read((size, place)), "little")
