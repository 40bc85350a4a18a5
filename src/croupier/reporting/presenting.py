"""A report's public face."""

from __future__ import annotations

import dataclasses
from os import PathLike
from typing import TYPE_CHECKING, Any

from croupier.reporting import tables
from croupier.reporting.extras import from_extra
from croupier.reporting.figures import Figures

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Report(Figures):
    """What all ranks do in one epoch. Make one with `report`.

    [The manual](../reports.md#the-figures) says what each attribute means.
    """

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values, ready for JSON. Only a changed plan has `stages`, and
        only one in lanes `reads` and `memory`."""
        plain = dataclasses.asdict(self)
        hidden = {"_curves", "_shares", *([] if self.stages else ["stages"])}
        hidden |= set() if self.reads else {"reads", "memory"}
        return {name: value for name, value in plain.items() if name not in hidden}

    def plot(self, path: str | PathLike[str] | None = None) -> Figure:
        """Draws the report, and returns the matplotlib figure. It needs the extra `plot`.

        Args:
            path: Where to save it; the suffix chooses the format. Without it, the figure is
                pyplot's, so that a notebook or `plt.show()` shows it.
        """
        with from_extra("plot"):
            from croupier.reporting.plots import draw
        return draw({"this plan": self}, path)

    def __repr__(self) -> str:
        return "\n\n".join(map(tables.as_text, tables.grids({"": self})))

    def _repr_html_(self) -> str:
        return "\n".join(map(tables.as_html, tables.grids({"": self})))
