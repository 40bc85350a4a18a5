"""Several manifests, whose rows are numbered end to end."""

import glob
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, groupby
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from croupier.cli.manifest import Manifest


class Files:
    """Each source is a path, or a pattern for several. Only one file is open at a time.

    It reads the named columns at once. With `lengths=None`, that is the one that can be meant.
    """

    def __init__(
        self,
        sources: Sequence[str | PathLike[str]],
        format: str | None,
        header: bool,
        *,
        lengths: Sequence[str] | None = (),
        labels: str | None = None,
        announce: Callable[[str], object] = str,
    ) -> None:
        groups = [_matches(fspath(source)) for source in sources]
        self.paths = [path for group in groups for path in group]
        self.are_several = self.paths != [fspath(sources[0])]
        wanted = [*(lengths or ()), *([] if labels is None else [labels])]
        self._open = partial(Manifest, format=format, wanted=wanted, header=header)
        self._last: tuple[str, Manifest] | None = None
        self._starts, columns, classes = [0], [], []
        for number, path in enumerate(self.paths, 1):
            announce(f"Reading file {number:,} of {len(self.paths):,}")
            manifest = self._manifest(path)
            lengths = [_length_name(manifest)] if lengths is None else lengths
            columns.append([manifest.lengths(name) for name in lengths])
            classes += [] if labels is None else [manifest.labels(labels)]
            self._starts.append(self._starts[-1] + manifest.size)
        self.size, self.length_names = self._starts[-1], list(lengths or ())
        firsts = [self._starts[first] for first in accumulate(map(len, groups), initial=0)]
        self.sizes: list[int] = np.diff(firsts).tolist()  # of the sources
        self.lengths = [_joined(pieces) for pieces in zip(*columns, strict=True)]
        self.labels = _joined(classes) if classes else None

    def locate(self, sample: int) -> tuple[str, int]:
        """Its file, and its row in that."""
        if sample >= self.size:
            raise ValueError(
                f"the plan draws sample {sample}, but the manifest has {self.size:,} rows, from 0; "
                "give the files of the plan's whole dataset, in its order"
            )
        number = bisect_right(self._starts, sample) - 1
        return self.paths[number], sample - self._starts[number]

    def describe(self, sample: int) -> str:
        path, row = self.locate(sample)
        return f"row {row} of {path}" if self.are_several else f"row {row}"

    def rows(self, samples: Sequence[int]) -> list[dict[str, Any]]:
        """Each one's cells, by column."""
        places, found = list(map(self.locate, samples)), {}
        for path, own in groupby(sorted(places), key=lambda place: place[0]):
            found[path] = self._manifest(path).rows([row for _, row in own])
        return [found[path][row] for path, row in places]

    def _manifest(self, path: str) -> Manifest:
        if self._last is None or self._last[0] != path:
            self._last = path, self._open(path)
        return self._last[1]


def _matches(source: str) -> list[str]:
    if Path(source).exists() or glob.escape(source) == source:
        return [source]
    found = map(Path, glob.glob(source, recursive=True))  # noqa: PTH207 (it may be absolute)
    if paths := sorted(path.as_posix() for path in found if path.is_file()):
        return paths
    raise FileNotFoundError(f"{source} is not a file, and matches none in {Path.cwd()}")


def _length_name(manifest: Manifest) -> str:
    if (name := manifest.length_name) is None:
        names = ", ".join(map(repr, manifest.names))
        raise ValueError(f"name the lengths with --length: one of {names}")
    return name


def _joined(pieces: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Labels are ints only if those of all files are."""
    if len({piece.dtype for piece in pieces}) > 1:
        pieces = [np.array([*map(str, piece.tolist())], object) for piece in pieces]
    return np.concatenate(pieces) if len(pieces) > 1 else pieces[0]
