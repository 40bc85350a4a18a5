"""Lengths and labels from a column's cells: a list of anything, or an array of numbers."""

import math
import re
from array import array
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from croupier._base.checks import show
from croupier.manifests.table import Table

_MAYBE_THOUSANDS = re.compile(r" *(\d{1,3}|[1-9]\d{0,2}([.,]\d{3})+) *")


def lengths(table: Table, name: str, cells: Any) -> NDArray[np.float64]:
    if table.separator == ";":  # as spreadsheets save it where the comma marks decimals
        marked = (row for row, cell in enumerate(cells) if "." in cell or "," in cell)
        if all(map(_MAYBE_THOUSANDS.fullmatch, cells)) and (row := next(marked, -1)) >= 0:
            raise _bad(name, cells, row, "it may have thousands; save it with commas between cells")
        if "." not in "".join(cells):
            cells = [cell.replace(",", ".") for cell in cells]
    found = _numbers(cells) if isinstance(cells, list) else np.asarray(cells, np.float64)
    if not 0 <= found.min() <= found.max() < np.inf:
        row = int((np.isfinite(found) & (found >= 0)).argmin())
        raise _bad(name, cells, row, f"write a number, 0 or more, with no comma{table.length_hint}")
    if table.separator and np.count_nonzero(found) > 8 and math.isclose(2 * found[-1], found.sum()):
        raise _bad(name, cells, len(cells) - 1, "it is the total of the others; delete or move it")
    return found


def labels(name: str, cells: Any) -> list[str]:
    cells = cells if isinstance(cells, list) else cells.tolist()
    if {list, dict}.isdisjoint(map(type, cells)):
        texts = {cell: _text(cell) for cell in set(cells)}
        if all(texts.values()):
            return [*map(texts.__getitem__, cells)]
    row = [*map(_text, cells)].index("")
    raise _bad(name, cells, row, "each sample needs one label")


def classes(labels: list[str]) -> NDArray[Any]:
    """Ints if that loses nothing: as text, 10 would sort before 9, which makes another plan."""
    distinct = dict.fromkeys(labels)
    if all(re.fullmatch(r"0|-?[1-9][0-9]*", each) and abs(int(each)) < 2**63 for each in distinct):
        return np.fromiter(map({each: int(each) for each in distinct}.get, labels), np.int64)
    # An accent may be part of its letter or follow it, and no table shows which.
    forms: dict[str, str] = {}
    first = {label: forms.setdefault(normalize("NFC", label), label) for label in distinct}
    return np.fromiter(map(first.get, labels), object)


def _numbers(cells: list[Any]) -> NDArray[np.float64]:
    """They end with NaN at the first cell that is no number."""
    found = array("d")
    try:
        found.extend(map(float, map(str, cells) if bool in {*map(type, cells)} else cells))
    except (TypeError, ValueError, OverflowError):
        found.append(math.nan)
    return np.asarray(found)


def _text(cell: Any) -> str:
    """Empty if it is no label."""
    if cell is None or cell != cell or isinstance(cell, list | dict):
        return ""
    return str(cell).lower() if isinstance(cell, bool) else str(cell).strip()


def _bad(name: str, cells: Any, row: int, remedy: str) -> ValueError:
    shown = "empty" if cells[row] in (None, "") else show(cells[row])
    return ValueError(f"{name!r} is {shown} in row {row} (samples count from 0); {remedy}")
