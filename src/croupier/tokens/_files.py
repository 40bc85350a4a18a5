"""A file that is read at any place, by any thread or forked process, and knows if it has changed.

It is not mapped: a map of a file that is cut short kills the process with SIGBUS.
"""

# ruff: noqa: PTH116 (a Path is slower, and each sequence checks its files)
import collections
import os
import stat
import weakref
import zlib

from croupier._kernels._tokens import read_at

MOST_OPEN = 64
_SAMPLE = 4096  # bytes at each end that stand for the contents


class _Handle:
    """Closes with its last reference, and so never under a thread that is still reading."""

    descriptor = -1
    _close = staticmethod(os.close)  # the module may be gone when the interpreter exits

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))

    def __del__(self) -> None:
        if self.descriptor >= 0:
            self._close(self.descriptor)


class File:
    """Only the last few to be opened stay open, in the whole process."""

    checksum = -1  # of its two ends; saved corpora hold it

    def __init__(self, path: str) -> None:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{path} is not a file; for a folder, give a pattern like '*.idx'")
        self.path, self.size = path, status.st_size
        self._modified, self._inode = status.st_mtime_ns, status.st_ino
        self._handle: _Handle | None = None
        self.checksum = self._sample(self._open())

    def read(self, *reads: tuple[int, int], handle: _Handle | None = None) -> bytes:
        """The bytes of each size and place. They can be trusted once `check` has passed."""
        handle = handle or self._handle or self._open()
        try:
            data = read_at(handle.descriptor, reads)
        except OSError as error:
            error.filename = self.path
            raise
        if data is None:
            raise changed(self.path)
        return data

    def check(self) -> None:
        self._compare(os.stat(self.path))

    def _open(self) -> _Handle:
        handle = _Handle(self.path)
        self._compare(status := os.fstat(handle.descriptor))
        # Some file systems renumber their files, so another number alone proves nothing.
        if status.st_ino != self._inode and self._sample(handle) != self.checksum:
            raise changed(self.path)
        self._handle = handle
        _opened.append(weakref.ref(self))
        if len(_opened) > MOST_OPEN and (oldest := _opened.popleft()()):
            oldest._handle = None
        return handle

    def _sample(self, handle: _Handle) -> int:
        size = min(self.size, _SAMPLE)
        return zlib.crc32(self.read((size, 0), (size, self.size - size), handle=handle))

    def _compare(self, status: os.stat_result) -> None:
        if status.st_size != self.size or status.st_mtime_ns != self._modified:
            raise changed(self.path)


_opened = collections.deque[weakref.ref[File]]()


def changed(name: str) -> ValueError:
    return ValueError(
        f"{name} has changed since tokens.read opened it; put it back as it was, and read it again"
    )
