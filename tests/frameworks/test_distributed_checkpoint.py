from itertools import pairwise

import pytest

from tests.frameworks.harness import LENGTHS, Proof, Run, outcomes_of, the_proof
from tests.frameworks.whole_steps import check_example, check_updates, in_steps

RESUMES = {f"from {count}": Run(resume=("fixed", count)) for count in (5, 6, 8)}
BUDGET = {"budget": 20}
# These are sharded by FSDP2, and their checkpoints are named by the updates before them.
SHARDED = {
    "example in steps": Run(options={"example": True, "file": "fsdp_split.py"}),
    "in a budget": in_steps("small steps", split=BUDGET, saves=[2, 4]),
    "ramp added": in_steps("ramp", 1, 3, resume=("in a budget", 2), saves=[2]),
    "beyond the ramp": in_steps("ramp", split=BUDGET, resume=("ramp added", 2)),
    "ramp added late": in_steps("ramp", resume=("in a budget", 4)),
    "replanned": in_steps("small steps", replan=[2, "ramp"], saves=[4]),
    "replan restored": in_steps("small steps", 1, resume=("replanned", 4)),
}
RUNS = {**the_proof(), **RESUMES, **SHARDED, "other plan": Run("reseeded", resume=("fixed", 2))}
outcomes = outcomes_of("with_dcp", RUNS)


class TestProof(Proof):
    pass


@pytest.mark.parametrize("name", RESUMES)
def test_it_resumes_around_the_end_of_an_epoch(outcomes, name):
    outcomes.check_unbroken(name)


@pytest.mark.parametrize("name", ["other plan", "ramp added late"])
def test_a_checkpoint_with_another_past_is_refused(outcomes, name):
    assert "StateError" in outcomes.error(name)


def test_under_fsdp_all_ranks_run_as_many_micro_batches_in_each_step(outcomes):
    check_updates(outcomes, "in a budget", "small steps")
    ends = [
        [update["batches"] for update in outcomes.report("in a budget", rank)["notes"]["updates"]]
        for rank in range(2)
    ]
    assert ends[0] == ends[1]
    assert len({stop - start for start, stop in pairwise(ends[0])}) > 1
    micro_batches = [batch for step in outcomes.steps("in a budget") for batch in step]
    assert max(sum(LENGTHS[i] for i in batch) for batch in micro_batches) <= BUDGET["budget"]


def test_a_sharded_checkpoint_resumes_before_and_beyond_a_change_of_plan(outcomes):
    check_updates(outcomes, "ramp added", "ramp", start=2)
    check_updates(outcomes, "beyond the ramp", "ramp", start=4)


def test_a_checkpoint_may_hold_the_plan(outcomes):
    check_updates(outcomes, "replanned", "ramp")
    check_updates(outcomes, "replan restored", "ramp", start=4)


def test_the_sharded_example_resumes_to_the_same_weights(outcomes):
    check_example(outcomes)
