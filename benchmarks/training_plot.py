"""Draws and tabulates the curves that benchmarks/training.py left for a setting:

python -m benchmarks.training_plot small docs/images/training.png
"""

import json
import sys

import numpy as np
from matplotlib.figure import Figure

from benchmarks.training import (
    CURVES,
    EVALUATIONS,
    FIXED,
    MOST_EPOCHS,
    OURS,
    WAYS,
    curve,
    goal,
    sooner,
)

COLOURS = ["black", "grey", "#CC79A7", "#E69F00", "#56B4E9", "#009E73", "#0072B2"]


def first_epoch(seeds, name):
    """Seconds, tokens, loss, padding and updates, each by seed and evaluation."""
    return np.stack([curve(points, name)[:, :EVALUATIONS] for points in seeds], axis=1)


def draw(seeds, path):
    figure = Figure(figsize=(10, 3.6), dpi=110, layout="constrained")
    curves, dots = figure.subplots(1, 2)
    for row, (name, colour) in enumerate(zip(WAYS, COLOURS, strict=True)):
        seconds, _, losses, *_ = first_epoch(seeds, name).mean(axis=1)
        curves.plot(seconds, losses, "-" if name in OURS else "--", color=colour)
        reached = [speed for speed in sooner(seeds, name) if speed]
        dots.plot(reached, [row] * len(reached), "o", color=colour, alpha=0.6)
        if missed := len(seeds) - len(reached):
            note = f"{missed} seeds not there after {MOST_EPOCHS} epochs"
            dots.text(0.05, row, note, color=colour, va="center")
    curves.axhline(np.mean([goal(points) for points in seeds]), color="black", linewidth=0.5)
    curves.set(xlabel="Seconds, over one epoch", ylabel="Mean held-out loss, nats per byte")
    dots.set(xlabel="Times sooner than fixed batches, by seed", ylim=(len(WAYS) - 0.5, -0.5))
    dots.set_yticks(range(len(WAYS)), [name.replace("`", "") for name in WAYS])
    for axes in (curves, dots):
        axes.set_xlim(left=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    figure.savefig(path)


def spread(values, form):
    return f"{np.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def tabulate(seeds):
    print("| | Padding | Epoch, × faster | Its loss, % above | To the goal, × sooner |")
    print("|---" + "|--:" * 4 + "|")
    fixed_seconds, _, fixed_loss, *_ = first_epoch(seeds, FIXED)[..., -1]
    for name in WAYS:
        seconds, _, loss, padding, _ = first_epoch(seeds, name)[..., -1]
        speeds = sooner(seeds, name)
        race = spread(speeds, ".2f") if speeds.all() else f"missed in {sum(speeds == 0)} seeds"
        print(
            f"| {name} | {padding.mean():.0%} | {spread(fixed_seconds / seconds, '.2f')} "
            f"| {spread(100 * (loss / fixed_loss - 1), 'z.1f')} | {race} |"
        )
    print(f"\nFixed batches: {spread(fixed_seconds, '.0f')} s, loss {spread(fixed_loss, '.3f')}")


setting, image = sys.argv[1:]
seeds = json.loads((CURVES / f"{setting}.json").read_text())
draw(seeds, image)
tabulate(seeds)
