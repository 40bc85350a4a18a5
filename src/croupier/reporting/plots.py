"""Reports as pictures. Only this module imports matplotlib."""

from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from croupier._base.checks import printable
from croupier.reporting.figures import Exposure, Figures
from croupier.reporting.tables import heading

Reports: TypeAlias = Mapping[str, Figures]

_COLOURS = ("#1f6fb2", "#e08a2e")
_MOST_BARS = 24
# Of the sources with the most draws. The others are grey.
_BANDS = ("#44aa99", "#882255", "#ddcc77", "#332288", "#cc6677", "#117733", "#88ccee", "#aa4499")


def draw(reports: Reports, path: str | PathLike[str] | None) -> Figure:
    """One report, or two on the same axes. The first decides which panels there are."""
    first = next(iter(reports.values()))
    panels: list[Callable[[Axes, Reports], None]] = []
    if first._curves:
        panels += [_sizes] if first.padding is None else [_shapes, _time, _steps]
    if first._shares:
        panels.append(_shares)
    kinds = {"label": first.labels, "source": first.sources}
    panels += [partial(_exposures, kind=kind) for kind, exposures in kinds.items() if exposures]
    if not panels:
        raise ValueError(
            "of an epoch too long to walk only the sources can be plotted, and this plan has none; "
            "plot a shorter one, such as order.cycle(10_000_000) gives"
        )
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = _new_figure(is_shown=path is None)
    figure.set(size_inches=(max(4 * columns, 6), 3.2 * rows + 0.5), layout_engine="constrained")
    for place, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.spines[["top", "right"]].set_visible(False)
        panel(axes, reports)
    figure.suptitle(f"{heading(first)}: {first.samples:,} samples in {first.steps:,} steps")
    if len(reports) > 1:
        keys = [Line2D([], [], color=colour, linewidth=6) for colour in _COLOURS]
        figure.legend(keys, reports, loc="outside lower center", ncols=2, frameon=False)
    if path is not None:
        figure.savefig(path)
    return figure


def _new_figure(*, is_shown: bool) -> Figure:
    if not is_shown:
        return Figure()  # needs no display, and is not kept alive by pyplot
    from matplotlib import pyplot

    return pyplot.figure()


def _layers(reports: Reports) -> list[tuple[Figures, str, float, float]]:
    """Each report, its colour, and the shift and width of its bars. The first is drawn last."""
    width = 0.8 / len(reports)
    return [
        (report, _COLOURS[place], (place + 0.5) * width - 0.4, width)
        for place, report in enumerate(reports.values())
    ][::-1]


def _sizes(axes: Axes, reports: Reports) -> None:
    for report, colour, shift, width in _layers(reports):
        assert report._curves
        sizes, counts = np.unique(report._curves.sizes, return_counts=True)
        axes.bar(sizes + shift, counts / counts.sum(), width, color=colour)
    axes.set(title="Batch sizes", xlabel="samples", ylabel="share of batches", xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _shapes(axes: Axes, reports: Reports) -> None:
    for report, colour, *_ in _layers(reports):
        if report._curves and (longest := report._curves.longest) is not None:
            axes.scatter(longest, report._curves.sizes, s=10, c=colour, alpha=0.5, linewidths=0)
    axes.set(title="Each batch", xlabel="longest sample", ylabel="samples")
    axes.set(xlim=(0, None), ylim=(0, 1.05 * axes.get_ylim()[1]))
    axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True))


def _time(axes: Axes, reports: Reports) -> None:
    for report, colour, shift, width in _layers(reports):
        waiting = report.waiting or 0
        padding = (1 - waiting) * (report.padding or 0)
        shares = [1 - waiting - padding, padding, waiting]
        bars = axes.bar(np.arange(3) + shift, shares, width, color=colour)
        axes.bar_label(bars, fmt="{:.0%}")
    axes.set_xticks(range(3), ["real data", "padding", "waiting"])
    axes.set(title="Where the ranks' time goes", ylim=(0, 1.08))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _steps(axes: Axes, reports: Reports) -> None:
    for report, colour, *_ in _layers(reports):
        if curves := report._curves:
            axes.scatter(curves.steps, curves.slowest, s=6, c=colour, linewidths=0)
    axes.set(title="The slowest rank", xlabel="step", ylabel="cost, with padding")
    axes.set(ylim=(0, 1.1 * axes.get_ylim()[1]))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def _shares(axes: Axes, reports: Reports) -> None:
    report = next(iter(reports.values()))
    assert report._shares
    steps, draws = report._shares
    bands = _bands(report)
    layers = [draws[:, place] for place in bands]
    if len(bands) < draws.shape[1]:
        layers.append(np.delete(draws, list(bands), axis=1).sum(axis=1))
    shares = np.array(layers) / np.maximum(draws.sum(axis=1), 1e-300)
    colours = [*bands.values(), "lightgrey"]
    axes.stackplot(steps, np.hstack([shares, shares[:, -1:]]), colors=colours, step="post", lw=0)
    axes.set(title="Each source's share of the draws", xlabel="step")
    axes.set(xlim=(0, steps[-1]), ylim=(0, 1))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if len(report.sources) > _MOST_BARS:  # or else the bars of the passes are the key
        names = [*(printable(report.sources[place].name, 32) for place in bands), "others"]
        key = axes.legend(axes.collections, names, fontsize=6, loc="upper right", reverse=True)
        for text in key.get_texts():
            text.set(parse_math=False, usetex=False)


def _bands(report: Figures) -> dict[int, str]:
    """The places of the sources with the most draws, and a colour for each."""
    most = np.argsort([-each.draws for each in report.sources], kind="stable")[: len(_BANDS)]
    return dict(zip(sorted(most.tolist()), _BANDS, strict=False))


def _exposures(axes: Axes, reports: Reports, *, kind: str) -> None:
    axes.set_title(f"Passes over each {kind}")
    if kind == "source":  # fixed batches would draw from them alike
        reports = dict([next(iter(reports.items()))])
    for report, colour, shift, width in _layers(reports):
        exposures: list[Exposure] = getattr(report, f"{kind}s")
        passes, places = [each.passes for each in exposures], np.arange(len(exposures))
        if len(exposures) > _MOST_BARS:
            axes.scatter([each.size for each in exposures], passes, s=10, c=colour, linewidths=0)
            axes.set(xscale="log", xlabel=f"size of the {kind}", ylabel="passes")
        else:
            names = [printable(each.name, 32) for each in exposures]
            bands = _bands(report)
            keyed = [bands.get(place, "lightgrey") for place in places.tolist()]
            axes.barh(places + shift, passes, width, color=keyed if kind == "source" else colour)
            axes.set_yticks(places, names, fontsize=8, parse_math=False, usetex=False)
            axes.set(xlabel="passes", ylim=(len(names) - 0.5, -0.5))
