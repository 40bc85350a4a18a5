"""Draws and tabulates the curves that benchmarks/training.py left in build/training:

python -m benchmarks.training_plot docs/images/training.png
"""

import json
import sys

import numpy as np
from matplotlib.figure import Figure

from benchmarks.training import CURVES, EVALUATIONS, FIXED, OURS, goal, mean_curve, time_to

TITLES = {"gpt2": "GPT-2's size on a GPU", "small": "Two layers on a CPU"}
COLOURS = ["black", "grey", "#CC79A7", "#E69F00", "#56B4E9", "#009E73", "#0072B2"]


def draw(title, results, by_time, by_tokens):
    for name, colour in zip(results, COLOURS, strict=True):
        seconds, tokens, losses, *_ = mean_curve(results, name)
        style = {"color": colour, "linestyle": "-" if name in OURS else "--"}
        by_time.plot(seconds, losses, label=name.replace("`", ""), **style)
        by_tokens.plot(tokens / 1e6, losses, **style)
        if reached := time_to(results, name):
            by_time.plot(reached, goal(results), "o", color=colour)
    by_time.set(xlabel="Seconds", ylabel="Held-out loss, nats per byte")
    by_time.set_title(title, loc="left", fontsize=11)
    by_tokens.set(xlabel="Tokens, millions")
    for axes in (by_time, by_tokens):
        axes.axhline(goal(results), color="black", linewidth=0.5)
        axes.set_xlim(left=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)


def tabulate(title, results):
    print(f"\n| {title} | Updates | Padding | Epoch | Its loss (range) | To the goal | Sooner |")
    print("|---" + "|--:" * 6 + "|")
    for name, result in results.items():
        seconds, _, loss, padding, updates = mean_curve(results, name)[:, EVALUATIONS - 1]
        losses = np.array(result["points"])[EVALUATIONS - 1, :, 2]
        reached = time_to(results, name)
        race = (
            f"{reached:.1f} s | {time_to(results, FIXED) / reached:.2f}×" if reached else "never |"
        )
        print(
            f"| {name} | {updates:.0f} | {padding:.0%} | {seconds:.1f} s "
            f"| {loss:.3f} ({losses.min():.3f}–{losses.max():.3f}) | {race} |"
        )


paths = sorted(CURVES.glob("*.json"))
figure = Figure(figsize=(10, 0.5 + 3.5 * len(paths)), dpi=110, layout="constrained")
grid = figure.subplots(len(paths), 2, sharey="row", squeeze=False)
for path, panels in zip(paths, grid, strict=True):
    results = json.loads(path.read_text())
    draw(TITLES[path.stem], results, *panels)
    tabulate(TITLES[path.stem], results)
figure.legend(
    *grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
)
figure.savefig(sys.argv[1])
