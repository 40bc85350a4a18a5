"""A file that is read at any place, by any thread or forked process, and knows if it has changed.

Its size and a sample of its bytes stand for it. They are compared again whenever its version has
moved, so a file that was only touched or copied goes on. It is not mapped: a map of a file that is
cut short kills the process with SIGBUS.
"""

import collections
import functools
import os
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from croupier._files.store import Listed, Options, is_url, look_up, reaching
from croupier._kernels._tokens import read_at, stamp_of

Reads: TypeAlias = tuple[tuple[int, int], ...]  # each size and place

MOST_OPEN = 64
_SAMPLE, _PAGE, _TRIES = 4096, 2**16, 3


class _Handle:
    """Closes with its last reference, and so never under a thread that is still reading."""

    descriptor = -1
    _close = staticmethod(os.close)  # the module may be gone when the interpreter exits

    def __init__(self, path: str) -> None:
        self.path, self.descriptor = path, os.open(path, os.O_RDONLY)
        self.stamp, self.status = stamp_of(self.descriptor), os.fstat(self.descriptor)

    def read(self, reads: Reads) -> bytes | None:
        """None if the file has been written to, touched or deleted since it was opened."""
        return read_at(self.descriptor, reads, self.stamp, self.path)

    def __del__(self) -> None:
        if self.descriptor >= 0:
            self._close(self.descriptor)


class File:
    """One on disk. Only the last few to be opened stay open, in the whole process."""

    _handle: _Handle | None = None
    _trusted = (0, 0)  # the stamp and inode under which it was last sampled

    def __init__(self, listed: Listed, options: Options) -> None:
        (self.path, self.size, self._version, self._checksum), self._options = listed, options

    @property
    def listed(self) -> Listed:
        if self._checksum is None:
            self.read()
        return Listed(self.path, self.size, self._version, self._checksum)

    def read(self, *reads: tuple[int, int], gap: int = 0) -> bytes:
        """The bytes of each size and place, joined. A request may span `gap` unwanted bytes."""
        if (handle := self._handle) and (data := handle.read(reads)) is not None:
            return data
        for _ in range(_TRIES):
            handle = _Handle(self.path)
            seen, size = (handle.stamp, handle.status.st_ino), handle.status.st_size
            if seen == self._trusted or (size == self.size and self._is_same(handle.read)):
                self._handle, self._trusted = handle, seen
                _opened.append(weakref.ref(self))
                if len(_opened) > MOST_OPEN and (oldest := _opened.popleft()()):
                    oldest._handle = None
                if (data := handle.read(reads)) is not None:
                    return data
        raise changed(self.path)

    peek = read  # for a few bytes whose neighbours will be wanted too

    def _is_same(self, read: Callable[[Reads], bytes | None]) -> bool:
        """Corpora pickled by 0.2 hold the checksum's low 32 bits, and states rest on all 64."""
        size = min(self.size, _SAMPLE)
        data = read(tuple((size, (self.size - size) * at // 3) for at in (0, 3, 1, 2)))
        if data is None:
            return False
        found = zlib.crc32(data[: 2 * size]) | zlib.crc32(data[2 * size :]) << 32
        if self._checksum is None:
            self._checksum = found
        return found == self._checksum


class _Remote(File):
    def read(self, *reads: tuple[int, int], gap: int = 0) -> bytes:
        if self._checksum is None:
            self._is_same(self._fetch)
        for _ in range(_TRIES):
            version = self._version
            try:
                data = self._fetch(reads, gap)
            finally:  # a failure too may come from a change, which is the better thing to say
                now = look_up(self.path, self._options)
                if not now or now.size != self.size:
                    raise changed(self.path)
            if now.version == version and data is not None:
                return data
            if not self._is_same(self._fetch):
                break
            self._version = now.version
        raise changed(self.path)

    def peek(self, *reads: tuple[int, int], gap: int = 0) -> bytes:
        [(size, place)] = reads
        if size > _PAGE:
            return self.read(*reads)
        pages = (_page(self, at) for at in range(place - place % _PAGE, place + size, _PAGE))
        return b"".join(pages)[place % _PAGE :][:size]

    def _fetch(self, reads: Reads, gap: int = _SAMPLE) -> bytes | None:
        """All at once. None if the file lacks them."""
        wanted, starts, stops = [each for each in reads if each[0]], list[int](), list[int]()
        for size, place in sorted(wanted, key=lambda each: each[1]):
            if not stops or place > stops[-1] + gap:
                starts.append(place)
                stops.append(place)
            stops[-1] = max(stops[-1], place + size)
        with reaching(self.path, self._options) as (system, path):
            found = system.cat_ranges([path] * len(starts), starts, stops, on_error="raise")
            parts = [memoryview(part) for part in found]
        if sum(map(len, parts)) != sum(stops) - sum(starts):
            return None
        homes = ((bisect_right(starts, place) - 1, size, place) for size, place in wanted)
        return b"".join(parts[at][place - starts[at] :][:size] for at, size, place in homes)


_opened = collections.deque[weakref.ref[File]]()


@functools.lru_cache(maxsize=1024)
def _page(file: File, place: int) -> bytes:
    return file.read((min(_PAGE, file.size - place), place))


def open_file(listed: Sequence[Any], options: Options) -> File:
    """From the values of a `Listed`. It reads nothing yet."""
    return (_Remote if is_url(listed[0]) else File)(Listed(*listed), options)


def changed(name: str) -> ValueError:
    return ValueError(
        f"{name} has changed since it was first read; put it back as it was, or read the files "
        "again, without their old index"
    )
