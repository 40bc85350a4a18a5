"""Replays the cases that were recorded from the upstream systems."""

import json
import os
from itertools import islice
from unittest.mock import patch

import numpy as np
import torch


def as_rank(rank, world_size):
    return patch.dict(os.environ, RANK=str(rank), WORLD_SIZE=str(world_size))


def on_ranks(world_size, make):
    """What `make` returns on each rank."""
    results = []
    for rank in range(world_size):
        with as_rank(rank, world_size):
            results.append(make())
    return results


def check(shared, system, make, corrected, *, start=lambda made, case: made):
    """Holds each exact case to its record, and each upstream bug to `corrected(case)`.

    `make(case)` constructs. `start` gives what is iterated, and its errors count as the pass's.
    """
    cases = json.loads((shared / "vectors" / f"{system}.json").read_text())["cases"]
    assert cases
    for case in cases:
        if case.get("error") == "MXNetError":  # a class that only MXNet has
            case["error"] = "ValueError" if "batch_size" in case["args"] else "TypeError"
        expected = corrected(case) if not case["exact"] else case
        wanted = {key: expected[key] for key in _OUTCOMES if key in expected}
        with patch.dict(os.environ):
            if case.get("world_size", 0) > case.get("rank", 0) >= 0:
                os.environ.update(RANK=str(case["rank"]), WORLD_SIZE=str(case["world_size"]))
            assert _replay(case, wanted, make, start) == wanted, case


def fails(error, at):
    return {"epochs": [], "error": error, "error_at": at}


_OUTCOMES = ("epochs", "error", "error_at", "len", "lens", "len_error")


def _replay(case, wanted, make, start):
    def fresh():
        if "numpy_seed" in case:
            np.random.seed(case["numpy_seed"])
        if "torch_seed" in case:
            torch.manual_seed(case["torch_seed"])
        return make(case)

    outcome, lens, stage = {"epochs": []}, [], "init"
    try:
        made = fresh()
        stage = "iter"
        sampler = start(made, case)
        for epoch in range(len(wanted["epochs"]) + ("error" in wanted)):
            if case.get("set_epoch"):
                sampler.set_epoch(epoch)
            if "lens" in wanted:
                lens.append(len(sampler))
            items = list(islice(sampler, case.get("take")))
            if "batch_prefix" in case:
                items = [batch[: case["batch_prefix"]] for batch in items]
            outcome["epochs"].append(items)
    except Exception as error:
        if "error" not in wanted:
            raise
        outcome["error"] = type(error).__name__
        if "error_at" in wanted:
            outcome["error_at"] = stage
    if "lens" in wanted:
        outcome["lens"] = lens
    if "len" in wanted or "len_error" in wanted:
        try:
            outcome["len"] = len(start(fresh(), case))
        except Exception as error:
            outcome["len_error"] = type(error).__name__
    return outcome
