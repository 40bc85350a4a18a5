"""What the reader of each format gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any


@dataclass
class Table:
    """It is read once, by `columns` or by `pick`."""

    names: list[str]
    rows: Iterator[Any]  # each a sequence, or a dict that may lack names
    length_name: str | None = None  # if the format has a column of lengths
    length_hint: str = ""  # for a cell that is no length
    separator: str = ""  # of a spreadsheet

    def columns(self, places: Sequence[int]) -> tuple[int, Sequence[Any]]:
        """The number of rows, and the cells at each of these places."""
        if not places:
            return sum(1 for _ in self.rows), []
        names = self.names
        cells: list[Any] = [
            row.get(names[at]) if type(row) is dict else row[at]
            for row in self.rows
            for at in places
        ]
        if self.separator in ("\t", "|"):  # quotes are text there, unless they enclose a value
            cells = [cell[1:-1] if cell[:1] == '"' == cell[-1] else cell for cell in cells]
        step = len(places)
        return len(cells) // step, [cells[start::step] for start in range(step)]

    def pick(self, numbers: list[int]) -> list[dict[str, Any]]:
        """The cells of these rows, which ascend, by column."""
        names, wanted = self.names, set(numbers)
        keys = [f"{name}_{at}" if name in names[:at] else name for at, name in enumerate(names)]
        rows = (row for at, row in enumerate(islice(self.rows, numbers[-1] + 1)) if at in wanted)
        return [row if type(row) is dict else dict(zip(keys, row, strict=True)) for row in rows]

    def only_length(self) -> str:
        if self.length_name or len(self.names) == 1 or self.names == ["id", "value"]:
            return self.length_name or self.names[-1]
        raise ValueError(f"name the lengths with --length: one of {str(self.names)[1:-1]}")

    def place(self, name: str) -> int:
        alike = [at for at, own in enumerate(self.names) if folded(own) == folded(name)]
        found = [at for at in alike if self.names[at] == name] or alike
        if len(found) != 1:
            fault = "several columns are" if found else "no column is"
            raise ValueError(f"{fault} named {name!r}; the columns are {str(self.names)[1:-1]}")
        return found[0]


def folded(name: str) -> str:
    return name.strip().casefold()
