"""Several manifests, whose rows are numbered end to end."""

import glob
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, groupby
from os.path import expanduser
from pathlib import Path
from typing import Any

import numpy as np

from croupier.manifests import values
from croupier.manifests.formats import open_table
from croupier.manifests.table import Table


class Files:
    """Each source is a path, or a pattern for several. Only one file is open at a time.

    It reads the named columns at once. With `lengths=None`, that is the one that can be meant.
    """

    def __init__(
        self,
        sources: Sequence[str],
        format: str | None,
        header: bool,
        announce: Callable[[str], object] = str,
        *,
        lengths: Sequence[str] | None = (),
        labels: str | None = None,
    ) -> None:
        groups = [_matches(source) for source in sources]
        self.paths = [path for group in groups for path in group]
        self.are_several = self.paths != [sources[0]]
        label_names = [] if labels is None else [labels]
        self._options = format, header, [*(lengths or ()), *label_names]
        self._starts, columns, classes = [0], [], []
        for number, path in enumerate(self.paths, 1):
            announce(f"Reading file {number:,} of {len(self.paths):,}")
            with self._open(path) as table:
                lengths = [table.only_length()] if lengths is None else lengths
                size, cells = table.columns([*map(table.place, [*lengths, *label_names])])
                if not size:
                    raise ValueError("it has no samples")
                columns.append([*map(partial(values.lengths, table), lengths, cells)])
                classes += [] if labels is None else values.labels(labels, cells[-1])
            self._starts.append(self._starts[-1] + size)
        self.size, self.length_names = self._starts[-1], list(lengths or ())
        firsts = [self._starts[first] for first in accumulate(map(len, groups), initial=0)]
        self.sizes: list[int] = np.diff(firsts).tolist()  # of the sources
        self.lengths = [np.concatenate(pieces) for pieces in zip(*columns, strict=True)]
        self.labels = values.classes(classes) if classes else None

    def locate(self, sample: int) -> tuple[str, int]:
        """Its file, and its row in that."""
        if sample >= self.size:
            raise ValueError(
                f"the plan draws sample {sample}, but the manifest has {self.size:,} rows, from 0; "
                "give the files of the plan's whole dataset, in its order"
            )
        number = bisect_right(self._starts, sample) - 1
        return self.paths[number], sample - self._starts[number]

    def rows(self, samples: Sequence[int]) -> list[dict[str, Any]]:
        """Each one's cells, by column."""
        places, found = list(map(self.locate, samples)), {}
        for path, own in groupby(sorted(set(places)), key=lambda place: place[0]):
            with self._open(path) as table:
                numbers = [row for _, row in own]
                found[path] = dict(zip(numbers, table.pick(numbers), strict=True))
        return [found[path][row] for path, row in places]

    @contextmanager
    def _open(self, path: str) -> Iterator[Table]:
        try:
            yield open_table(Path(path), *self._options)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def _matches(source: str) -> list[str]:
    if Path(source).is_file():
        return [source]
    found = map(Path, glob.glob(expanduser(source), recursive=True))  # noqa: PTH111, PTH207
    if paths := sorted(path.as_posix() for path in found if path.is_file()):
        return paths
    raise FileNotFoundError(f"{source} is not a file, and matches none in {Path.cwd()}")
