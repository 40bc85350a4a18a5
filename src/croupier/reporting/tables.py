"""Reports as tables, for the terminal and the notebook."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from croupier._base.checks import printable
from croupier.reporting.figures import Exposure, Figures, Peak, Stage

Grid: TypeAlias = list[list[str]]  # the first row is the header

T = TypeVar("T")

_MOST_ROWS, _MOST_STAGES = 24, 12


def grids(reports: Mapping[str, Figures]) -> list[Grid]:
    """The figures of these reports side by side, and the first one's other tables."""
    first = next(iter(reports.values()))
    figures = [[heading(first), *reports]]
    for title, attribute, write in _ROWS:
        values = [getattr(each, attribute) for each in reports.values()]
        if values[0] is not None:
            figures.append([title, *("–" if value is None else write(value) for value in values)])
    exposures = {"Label": first.labels, "Source": first.sources}
    tables = [_exposures(title, rows) for title, rows in exposures.items() if rows]
    return [figures, *tables, *([_stages(first.stages)] if first.stages else [])]


def heading(report: Figures) -> str:
    ranks = "1 rank" if report.world_size == 1 else f"{report.world_size:,} ranks"
    return f"Epoch {report.epoch} on {ranks}"


def as_text(grid: Grid) -> str:
    first, *others = (max(map(len, column)) for column in zip(*grid, strict=True))
    return "\n".join(
        "   ".join([title.ljust(first), *map(str.rjust, cells, others)]).rstrip()
        for title, *cells in grid
    )


def as_html(grid: Grid) -> str:
    from html import escape

    def row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(row(cells, "td") for cells in grid[1:])
    # The classes keep a notebook from reading dollar signs as mathematics.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<thead>{row(grid[0], 'th')}</thead><tbody>{body}</tbody></table>"
    )


def _exposures(title: str, exposures: list[Exposure]) -> Grid:
    total = sum(each.draws for each in exposures) or 1

    def rows(each: Exposure) -> Grid:
        counts = f"{each.size:,}", f"{each.draws:,}", f"{each.draws / total:.1%}"
        return [[printable(each.name), *counts, _amount(each.passes)]]

    if len(exposures) > _MOST_ROWS:
        exposures = sorted(exposures, key=lambda each: -each.passes)
    return [[title, "Size", "Draws", "Share", "Passes"], *_ends(exposures, _MOST_ROWS, rows)]


def _stages(stages: Sequence[Stage]) -> Grid:
    def rows(stage: Stage) -> Grid:
        size = "" if stage.batch_size is None else f"{stage.batch_size:,}"
        own = [f"from step {stage.step}", f"{stage.steps:,}", f"{stage.samples:,}", size, *[""] * 3]
        skip = [[f"skip of {stage.skip:,}", *[""] * 6]] if stage.skip else []
        sources = _exposures("", stage.sources)[1:]
        return [*skip, own, *([f"  {name}", "", "", "", *figures] for name, _, *figures in sources)]

    header = ["Stage", "Steps", "Samples", "Batch size", "Draws", "Share", "Passes"]
    columns = [*zip(header, *_ends(stages, _MOST_STAGES, rows), strict=True)]
    return [*map(list, zip(*(each for each in columns if any(each[1:])), strict=True))]


def _ends(items: Sequence[T], most: int, rows: Callable[[T], Grid]) -> Grid:
    """The rows of all, or if they are too many, of the first and the last five."""
    if len(items) <= most:
        return [row for item in items for row in rows(item)]
    first, last = _ends(items[:5], most, rows), _ends(items[-5:], most, rows)
    return [*first, [f"… {len(items) - 10:,} more", *[""] * (len(first[0]) - 1)], *last]


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def _peak(peak: Peak) -> str:
    return f"{_amount(peak.value)} (step {peak.step}, rank {peak.rank})"


_count, _percent = "{:,}".format, "{:.1%}".format
_ROWS: list[tuple[str, str, Callable[[Any], str]]] = [
    ("Samples", "samples", _count),
    ("  distinct", "distinct", _count),
    ("Batches", "batches", _count),
    ("Steps", "steps", _count),
    ("Batch size", "batch_size", "{0.min:,} to {0.max:,}, mean {0.mean:,.1f}".format),
    ("Padding", "padding", _percent),
    ("Fill", "fill", _percent),
    ("Ranks waiting", "waiting", _percent),
    ("Batch-mates kept", "mates_kept", _percent),
    ("Skipped", "skipped", _count),
    ("Dropped", "dropped", _count),
    ("Repeated", "repeated", _count),
    ("Reads of a block", "reads", "{:.2f}".format),
    ("Memory of a rank", "memory", lambda size: f"{_amount(size / 2**20)} MiB"),
    ("Costliest batch", "costliest", _peak),
    ("Longest sample", "longest", _peak),
    ("Largest batch", "largest", _peak),
]
