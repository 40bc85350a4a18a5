import pytest

import croupier as cr
from tests.frameworks.harness import PLANS, SIZE, Proof, Run, outcomes_of, the_proof


def run(*args, resume=None, workers=0, resume_flag=None, **options):
    options |= {} if resume_flag is None else {"resume": resume_flag}
    return Run(*args, resume=resume, workers=workers, options=options)


PERSISTENT = {"persistent_workers": True}
# An epoch of either plan has 6 steps on two ranks, and 11 on one.
RESUMES = {
    "at the last batch": run(resume=("fixed", 6)),
    "in epoch 1": run(resume=("fixed", 8)),
    "saved by epoch": run(resume=("by epoch", 6)),
    "persistent": run(resume=("fixed by iter", 2), workers=2, iterations=12, loader=PERSISTENT),
    **{
        f"{plan} by iter from {count}": run(
            plan, resume=(f"{plan} by iter", count), workers=2, iterations=12
        )
        for plan, count in [("fixed", 2), ("fixed", 6), ("fixed", 8), ("budget", 8)]
    },
}
EVALUATIONS = {
    "in order": {"plan": None},
    "in order, padded": {"plan": None, "remainder": "pad"},
    "shuffled, padded": {"plan": "fixed", "remainder": "pad"},
    "by length": {"plan": "budget"},
}
CHANGED = {"changed by epoch": {}, "changed by iter": {"iterations": 6}}
RUNS = {
    **the_proof(),
    "by epoch": run(save_epochs=True, dump_config=True),
    **{f"{plan} by iter": run(plan, workers=2, iterations=12) for plan in ("fixed", "budget")},
    **{
        f"{plan} by iter on 1": run(
            plan, 1, resume=(f"{plan} by iter", 2), workers=2, iterations=20
        )
        for plan in ("fixed", "budget")
    },
    **RESUMES,
    **{name: run(evaluate=evaluation) for name, evaluation in EVALUATIONS.items()},
    "trained twice": run(iterations=8, go_on_to=12),
    "seed 5": run(default_plan=True, seed=5),
    "no seed": run(resume=("seed 5", 2), default_plan=True, seed=None),
    "weights only": run(resume=("fixed", 2), resume_flag=False),
    "other plan": run("reseeded", resume=("fixed", 2)),
    "growing": run("growing"),
    "small steps": run("small steps", 1, iterations=2),
    **{name: run("ramp", resume=("small steps", 2), **loop) for name, loop in CHANGED.items()},
    "no hook": run(no_hook=True, workers=1, iterations=12),
    "custom sampler": run(custom_sampler=True),
}
outcomes = outcomes_of("with_mmengine", RUNS)


class TestProof(Proof):
    pass


@pytest.mark.parametrize("name", [*RESUMES, "fixed by iter", "budget by iter"])
def test_both_loops_run_and_resume_without_loading_a_past_batch(outcomes, name):
    outcomes.check_unbroken(name)


@pytest.mark.parametrize("plan", ["fixed", "budget"])
def test_the_iteration_loop_resumes_on_another_number_of_ranks(outcomes, plan):
    outcomes.check_exact(f"{plan} by iter on 1")


def test_training_again_carries_on(outcomes):
    assert outcomes.steps("trained twice") == outcomes.steps("fixed by iter")


@pytest.mark.parametrize("name", EVALUATIONS)
def test_a_metric_gets_each_result_once_in_the_datasets_order(outcomes, name):
    outcomes.check_unbroken(name)
    assert outcomes.report(name)["notes"]["evaluations"] == 3 * [list(range(SIZE))]


def test_the_plan_takes_the_runners_seed_and_on_resuming_the_checkpoints(outcomes):
    first = cr.indices(SIZE).shuffle(seed=5).to_numpy()[:8].tolist()
    assert outcomes.steps("seed 5")[0] == [first[::2], first[1::2]]
    assert outcomes.history("no seed") == outcomes.steps("seed 5")


def test_loading_only_the_weights_starts_at_the_beginning(outcomes):
    assert outcomes.steps("weights only") == outcomes.steps("fixed")


@pytest.mark.parametrize("name", CHANGED)
def test_it_resumes_with_a_changed_plan(outcomes, name):
    outcomes.check_exact(name)
    assert outcomes.history(name)[2] == PLANS["ramp"].tolist()[2:4]  # one batch from either stage


def test_epochs_may_differ_in_length(outcomes):
    assert len(outcomes.steps("growing")) == 4 + 6


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("other plan", "use plan.then(new, at=state)"),
        ("no hook", "SamplerHook"),
        ("custom sampler", "make those choices in the plan"),
    ],
)
def test_a_trap_is_refused_before_the_first_step(outcomes, name, remedy):
    assert remedy in outcomes.error(name)
    assert not outcomes.report(name)["batches"]
