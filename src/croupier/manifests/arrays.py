"""Parquet and NumPy's `.npy`, whose columns are read whole."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from croupier.manifests.table import Table


class Parquet(Table):
    def __init__(self, path: Path) -> None:
        from pyarrow.parquet import ParquetFile  # slow to import, and no other format needs it

        self.file = ParquetFile(path.absolute(), pre_buffer=False)
        self.names = self.file.schema_arrow.names

    def columns(self, places: Sequence[int]) -> tuple[int, Sequence[Any]]:
        columns = (self.file.read([self.names[at]])[self.names[at]] for at in places)
        return self.file.metadata.num_rows, [*map(_cells, columns)]

    def pick(self, numbers: list[int]) -> list[dict[str, Any]]:
        rows, start = [], 0
        for group in range(self.file.num_row_groups):
            stop = start + self.file.metadata.row_group(group).num_rows
            if own := [number - start for number in numbers if start <= number < stop]:
                rows += self.file.read_row_group(group).take(own).to_pylist()
            start = stop
        return rows


def _cells(column: Any) -> Any:
    is_numeric = str(column.type).startswith(("int", "uint", "float", "double"))
    if not is_numeric or column.null_count or not len(column):
        return column.to_pylist()
    return np.concatenate([*map(np.from_dlpack, column.chunks)])  # `to_numpy` would import pandas


class Npy(Table):
    def __init__(self, path: Path) -> None:
        try:
            array = np.lib.format.open_memmap(path, mode="r")
            if array.ndim != 1 or array.dtype.kind not in "biufU":
                raise ValueError(f"it has shape {array.shape} and dtype {array.dtype}")
        except ValueError as error:
            raise ValueError(f"{error}; np.save one number or string for each sample") from None
        self.names, self.rows = ["value"], zip(array, strict=True)
        self.cells = array if array.dtype.kind in "iuf" else array.tolist()

    def columns(self, places: Sequence[int]) -> tuple[int, Sequence[Any]]:
        return len(self.cells), [self.cells for _ in places]
