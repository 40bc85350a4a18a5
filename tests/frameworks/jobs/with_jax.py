"""Runs the example whole. Then, in another folder, stops it after 18 saves and reruns it.
Last, it runs the example with buckets."""

import json
import runpy
import sys
from contextlib import chdir, suppress
from pathlib import Path

from tests.launch import ROOT


class Crash(Exception):
    pass


def crash_before_a_save(event, args):
    global saves
    if event == "open" and str(args[0]) == "checkpoint.json" and "w" in args[1]:
        if saves == stop:
            raise Crash
        saves += 1


sys.addaudithook(crash_before_a_save)
report = []
for folder, stop in [("whole", None), ("resumed", 18), ("resumed", None)]:  # noqa: B007
    saves = 0
    Path(folder).mkdir(exist_ok=True)
    with chdir(folder), suppress(Crash):
        names = runpy.run_path(f"{ROOT}/examples/frameworks/jax_loop.py")
        report.append(
            {
                "steps": saves,
                "weights": names["weights"].tolist(),
                "compilations": names["train_step"]._cache_size(),
                "real_in_last_step": int(names["is_real"].sum()),
                "imported_torch": "torch" in sys.modules,
            }
        )
names = runpy.run_path(f"{ROOT}/examples/frameworks/jax_buckets.py")
report.append(
    {
        "weights": names["weights"].tolist(),
        "compilations": names["train_step"]._cache_size(),
        "widths": sorted(shape[1] for shape in names["compiled"]),
        "edges": names["edges"].tolist(),
    }
)
Path("report.json").write_text(json.dumps(report))
