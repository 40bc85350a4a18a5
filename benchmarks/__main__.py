"""Prints one table of croupier against its peers: python -m benchmarks [PART ...]"""

import importlib
import sys

PARTS = [
    "shuffling",
    "batching",
    "batchers",
    "choosing",
    "mixing",
    "sharing",
    "changing",
    "states",
    "tokens",
]
PARTS += ["shards", "loading", "compat", "cli", "training"]

print("| Work | Measured | Target | |\n|---|--:|--:|---|")
for part in sys.argv[1:] or PARTS:
    for row in importlib.import_module(f"benchmarks.{part}").rows():
        target = f"{row.sign} {row.target:,}{row.unit}" if row.sign else ""
        if row.value is None:
            value, verdict = "", "not measured"
        else:
            figure = f"{row.value:,.0f}" if row.value >= 1000 else f"{row.value:.4g}"
            value, verdict = figure + row.unit, "" if row.holds else "**short**"
        print(f"| {row.work} | {value} | {target} | {verdict} |", flush=True)
