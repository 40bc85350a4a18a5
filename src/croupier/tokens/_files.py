"""A file that is read at any place, by any thread or forked process, and knows if it has changed.

It is not mapped: a map of a file that is cut short kills the process with SIGBUS.
"""

import collections
import os
import stat
import weakref
import zlib
from pathlib import Path

from croupier._kernels._tokens import read_at, stamp_of

MOST_OPEN = 64
_SAMPLE = 4096  # bytes at each end that stand for the contents


class _Handle:
    """Closes with its last reference, and so never under a thread that is still reading."""

    descriptor = -1
    _close = staticmethod(os.close)  # the module may be gone when the interpreter exits

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)

    def __del__(self) -> None:
        if self.descriptor >= 0:
            self._close(self.descriptor)


class File:
    """Only the last few to be opened stay open, in the whole process."""

    def __init__(self, path: str) -> None:
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise ValueError(f"{path} is not a file; for a folder, give a pattern like '*.idx'")
        handle = _Handle(path)
        self._stamp, status = stamp_of(handle.descriptor), os.fstat(handle.descriptor)
        self.path, self.size, self._inode = path, status.st_size, status.st_ino
        self.checksum = self._sample(handle)  # saved corpora hold it
        self._keep(handle)

    def read(self, *reads: tuple[int, int], handle: _Handle | None = None) -> bytes:
        """The bytes of each size and place, as they were when the file was first opened."""
        handle = handle or self._handle or self._reopen()
        try:
            data = read_at(handle.descriptor, reads, self._stamp)
        except OSError as error:
            error.filename = self.path
            raise
        if data is None:
            raise changed(self.path)
        return data

    def _reopen(self) -> _Handle:
        handle = _Handle(self.path)
        # Some file systems renumber their files, so another number alone proves nothing.
        is_other = os.fstat(handle.descriptor).st_ino != self._inode
        if is_other and self._sample(handle) != self.checksum:
            raise changed(self.path)
        self._keep(handle)
        return handle

    def _keep(self, handle: _Handle) -> None:
        self._handle: _Handle | None = handle
        _opened.append(weakref.ref(self))
        if len(_opened) > MOST_OPEN and (oldest := _opened.popleft()()):
            oldest._handle = None

    def _sample(self, handle: _Handle) -> int:
        size = min(self.size, _SAMPLE)
        return zlib.crc32(self.read((size, 0), (size, self.size - size), handle=handle))


_opened = collections.deque[weakref.ref[File]]()


def changed(name: str) -> ValueError:
    return ValueError(
        f"{name} has changed since tokens.read opened it; put it back as it was, and read it again"
    )
