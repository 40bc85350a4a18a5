"""Draws padding against variety: python -m benchmarks.tolerance docs/images/tolerance.png"""

import sys

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, ScalarFormatter

import croupier as cr
from benchmarks.measure import standard_lengths

TOLERANCES = [0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5]


def measure(lengths, tolerance):
    plan = cr.batch_by_length(cr.indices(lengths).shuffle(), lengths, 16_384, tolerance=tolerance)
    report = cr.report(cr.Sampler(plan))
    return report.padding, 100 * report.mates_kept


figure = Figure(figsize=(7, 4), dpi=110, layout="constrained")
axes = figure.subplots()
for count in (10**4, 10**5, 10**6):
    points = [measure(standard_lengths(count), tolerance) for tolerance in TOLERANCES]
    axes.plot(*zip(*points, strict=True), "o-", markersize=4, label=f"{count:,} samples")
for tolerance, point in zip(TOLERANCES, points, strict=True):
    axes.annotate(f"{tolerance}", point, (4, 4), textcoords="offset points")
axes.set(xlabel="Padding", ylabel="Batch-mates kept in the next epoch, %", yscale="log")
axes.set_title("Log-normal lengths, budget 16,384. Each point is a tolerance.", fontsize=10)
axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
axes.yaxis.set_major_formatter(ScalarFormatter())
axes.spines[["top", "right"]].set_visible(False)
axes.grid(alpha=0.3)
axes.legend(frameon=False)
figure.savefig(sys.argv[1])
