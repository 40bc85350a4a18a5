"""Kills examples/jobs/pretraining.py twice, and compares it with an uninterrupted run.

As a script, this file is one rank of that job, which logs what its model is fed.
"""

import ast
import json
import os
import re
import signal
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import croupier as cr
from croupier import tokens
from examples.jobs import pretraining as job
from tests.launch import launch, run


def watched_rank(folder, micro_batches, dies_at):
    from torch.nn.modules.module import register_module_forward_pre_hook
    from torch.optim.optimizer import register_optimizer_step_post_hook

    rank, ranks, fed = int(os.environ["RANK"]), os.environ["WORLD_SIZE"], []

    def before_forward(module, inputs):
        if isinstance(module, job.Model) and torch.is_grad_enabled():
            fed.extend(inputs[0]["input_ids"].tolist())

    def after_update(optimizer, *_):
        done = int(next(iter(optimizer.state.values()))["step"])
        with (folder / f"{rank}-of-{ranks}.jsonl").open("a") as log:
            print(json.dumps([done, fed]), file=log)
        fed.clear()
        if (done, rank) == (dies_at, 0):
            os.kill(os.getpid(), signal.SIGKILL)

    register_module_forward_pre_hook(before_forward)
    register_optimizer_step_post_hook(after_update)
    job.main(folder, None, 256, micro_batches)


def updates_of(folder, ranks):
    """Each update's sequences, in the order of the ranks, by its number from 1."""
    updates = defaultdict(list)
    for rank in range(ranks):
        for line in (folder / f"{rank}-of-{ranks}.jsonl").read_text().split("\n")[:-1]:
            done, sequences = json.loads(line)
            updates[done] += sequences
    return dict(updates)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    output = run(1, __file__, folder, 1, 0)
    saved = torch.load(folder / "checkpoint.pt")
    corpora = {name: tokens.read(folder / f"{name}-train.ds") for name in ("code", "docstrings")}
    reports = re.findall(r"step (\d+): losses ({.*?})", output)
    return SimpleNamespace(
        losses={int(step): ast.literal_eval(losses) for step, losses in reports},
        updates=updates_of(folder, 1),
        folder=folder,
        saved=saved,
        plan=cr.loads(saved["loader"]["plan"]),
        data=tokens.Sequences(corpora, job.LENGTH, overlap=1),
    )


def test_two_kills_change_no_update_and_no_weight(whole, tmp_path):
    updates = {}
    # The first resume is from the ramp's own step, and the second from between two replans.
    for ranks, micro_batches, dies_at, first in [(3, 2, 27, 1), (1, 3, 56, 21), (2, 1, 0, 51)]:
        status, output = launch(ranks, __file__, tmp_path, micro_batches, dies_at)
        assert status == (-signal.SIGKILL if dies_at else 0), output
        assert "CroupierWarning" not in output
        own = updates_of(tmp_path, ranks)
        assert min(own) == first
        updates |= own
    assert updates == whole.updates
    saved = torch.load(tmp_path / "checkpoint.pt")
    text = saved["loader"]["plan"].replace(str(tmp_path), str(whole.folder))
    assert saved["loader"] | {"plan": text} == whole.saved["loader"]
    torch.testing.assert_close(saved["model"], whole.saved["model"], rtol=0, atol=1e-4)


def test_the_model_is_fed_the_saved_plan(whole):
    batches = whole.plan.tolist()
    assert [len(batch) for batch in batches] == [16] * 20 + [32] * 85  # and 5 were skipped
    planned = [[whole.data[index]["input_ids"].tolist() for index in batch] for batch in batches]
    assert list(whole.updates.values()) == planned
    assert len({index for batch in batches for index in batch}) == job.SEQUENCES - 5 * 32


def test_the_weights_follow_the_loss_and_then_anneal_up_to_the_cap(whole):
    assert max(whole.losses[105].values()) < min(whole.losses[10].values()) - 0.3
    sources = {name: part.shuffle() for name, part in whole.data.parts.items()}
    sampler = cr.Sampler(job.first_plan(sources), split=cr.Split())
    for done, _ in enumerate(sampler, 1):
        if done in (30, 40, 50, 60, 70):
            job.reweight(sampler, sources, whole.losses[done] if done < 70 else [1, 9])
    assert sampler.plan == whole.plan
    small = sources["docstrings"]
    assert sampler.passes()["docstrings"] * len(small) == pytest.approx(2 * len(small), abs=3)

    sampler = cr.Sampler(job.first_plan(sources), split=cr.Split())
    sampler.seek(30)
    job.reweight(sampler, sources, [3.0, 1.0])
    corpora = [whole.data.spans(index)[0] == "docstrings" for batch in sampler for index in batch]
    assert np.mean(corpora) == pytest.approx(0.25, abs=0.01)


if __name__ == "__main__":
    watched_rank(Path(sys.argv[1]), *map(int, sys.argv[2:]))
