"""What a loop must do under a split: make the updates that plain arithmetic makes of the plan."""

import pytest

from tests.frameworks.harness import EPOCHS, LENGTHS, PLANS, SIZE, Run

MOMENTUM = 0.5
REPLANS = {"ramp": ("small steps", 2), "ramp down": ("steps", 2), "skip": ("steps", 2)}


def rate_of(update):
    return 0.5 / (1 + update)


def in_steps(plan="steps", ranks=2, k=2, *, stop=None, resume=None, workers=0, **options):
    """A run with `k` micro-batches. `stop` and `resume` count those of one rank."""
    options.setdefault("split", {"micro_batches": k})
    return Run(plan, ranks, stop, resume, workers=workers, options=options)


def whole_steps_proof(example, by_hand=None):
    """The runs that `WholeStepsProof` needs. `by_hand` has a job loop over a step by itself."""
    return {
        "example in steps": Run(options={"example": True, "file": example}),
        "steps on 1": in_steps(ranks=1, split={}),
        "steps on 2": in_steps(),
        "steps in a budget": in_steps(split={"budget": 30}, **by_hand or {}),
        "steps stopped": in_steps(stop=5, workers=1),
        "steps resumed": in_steps(ranks=1, k=3, resume=("steps stopped", 4), workers=1),
        "steps resumed within one": in_steps(ranks=1, k=3, resume=("steps stopped", 5)),
        "steps resumed twice": in_steps(k=1, resume=("steps resumed", 9)),
        "small steps": in_steps("small steps", stop=6),
        "ramp added": in_steps("ramp", 1, 3, resume=("small steps", 4)),
        **{
            f"replanned to {new}": in_steps(old, replan=[position, new], workers=1)
            for new, (old, position) in REPLANS.items()
        },
        "other accumulation": in_steps(accumulation=3),
        "accumulated steps": in_steps(split={}, accumulation=2),
    }


def check_updates(outcomes, name, plan, start=0, stop=None):
    """The run made these of the plan's updates, with their samples, rates, tokens and weights."""
    expected, steps = _updates_of(PLANS[plan])[start:stop], outcomes.steps(name)
    for rank in range(outcomes.runs[name].ranks):
        report, first = outcomes.report(name, rank), 0
        assert not report["warnings"]
        for update, (samples, figures) in zip(report["notes"]["updates"], expected, strict=True):
            last = update.pop("batches")
            got = [sample for step in steps[first:last] for batch in step for sample in batch]
            assert sorted(got) == sorted(samples)
            assert update == pytest.approx(figures, abs=1e-5)
            first = last


def check_example(outcomes):
    report = outcomes.report("example in steps")
    assert not report["error"], report["traceback"]
    whole, stopped, resumed = report["notes"]["weights"]
    assert (stopped, resumed) == (whole[:7], whole[5:])
    assert len(set(whole)) == len(whole) > 10


class WholeStepsProof:
    option: str  # the framework's name for its accumulation

    @pytest.mark.parametrize("name", ["steps on 1", "steps on 2", "steps in a budget"])
    def test_each_batch_of_the_plan_is_one_update(self, outcomes, name):
        check_updates(outcomes, name, "steps")

    def test_it_resumes_on_other_ranks_with_another_accumulation(self, outcomes):
        check_updates(outcomes, "steps stopped", "steps", stop=2)
        check_updates(outcomes, "steps resumed", "steps", start=2)
        check_updates(outcomes, "steps resumed twice", "steps", start=5)

    def test_a_checkpoint_within_a_step_replays_it(self, outcomes):
        check_updates(outcomes, "steps resumed within one", "steps", start=2)

    def test_it_resumes_with_a_ramp_added(self, outcomes):
        check_updates(outcomes, "ramp added", "ramp", start=2)

    @pytest.mark.parametrize("plan", REPLANS)
    def test_a_replan_may_change_the_length_of_the_running_epoch(self, outcomes, plan):
        check_updates(outcomes, f"replanned to {plan}", plan)

    @pytest.mark.parametrize("name", ["other accumulation", "accumulated steps"])
    def test_an_update_that_is_not_one_step_is_refused(self, outcomes, name):
        assert f"{self.option} is " in outcomes.error(name)
        assert not outcomes.report(name)["batches"]

    def test_the_example_resumes_to_the_same_weights(self, outcomes):
        check_example(outcomes)


def _updates_of(plan):
    weight, velocity, updates = 1.0, 0.0, []
    for epoch in range(EPOCHS):
        for samples in plan.tolist(epoch):
            tokens, rate = sum(LENGTHS[i] for i in samples), rate_of(len(updates))
            slope = sum(LENGTHS[i] * (weight * i / SIZE - 2) * i / SIZE for i in samples) / tokens
            velocity = MOMENTUM * velocity + slope
            weight -= rate * velocity
            updates.append((samples, {"rate": rate, "tokens": tokens, "weight": weight}))
    return updates
