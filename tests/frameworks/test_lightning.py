import pytest

from tests.frameworks.harness import SIZE, Proof, Run, outcomes_of, the_proof
from tests.frameworks.whole_steps import WholeStepsProof, check_updates, in_steps, whole_steps_proof


def run(*args, trainer=None, resume=None, batch_size=4, **options):
    options["trainer"] = trainer or {}
    return Run(*args, resume=resume, batch_size=batch_size, options=options)


# An epoch of the fixed plan has 6 steps on two ranks, and 11 on one.
SAVES = {
    "batch end": (run(), [5, 6, 8]),
    "validation end": (run(save="validation end", trainer={"val_check_interval": 0.5}), [3, 6]),
    "epoch end": (run(save="epoch end"), [6]),
    "epoch start": (run(save="epoch start"), [0, 6]),
    "max_steps at epoch end": (run(save="epoch end", trainer={"max_steps": 8}), [8]),
    "max_steps after fit": (run(save="after fit", trainer={"max_steps": 4}), [4]),
}
SETTINGS = {
    "by epochs": {},
    "by steps": {"max_steps": 99},
    "no validation": {"limit_val_batches": 0},
    "by steps, no validation": {"max_steps": 99, "limit_val_batches": 0},
}
RESUMES = {
    f"{source} {count}, {setting}, on {ranks}": run(
        "fixed", ranks, resume=(source, count), trainer=trainer, save=None
    )
    for source, (_, counts) in SAVES.items()
    for count in counts
    for setting, trainer in SETTINGS.items()
    for ranks in (1, 2)
}
ACCUMULATE, LIMIT = {"accumulate_grad_batches": 2}, {"limit_train_batches": 3}
STAGES = ["validate", "test", "predict"]
BY_STEPS = {"max_epochs": None, "max_steps": 9}
# The ramp's epochs have 5 steps and 4, of two micro-batches. Its source saves after each.
RAMPS = {
    f"ramp from {count}, {setting}": in_steps("ramp", 1, 3, resume=("ramp", count), trainer=trainer)
    for count in (1, 8, 9, 10, 11, 14)
    for setting, trainer in [("by epochs", {}), ("by steps", BY_STEPS)]
}
BARS = {
    bar: in_steps(
        "ramp",
        1,
        3,
        resume=("small steps", 4),
        callbacks=[bar],
        estimate=True,
        trainer={**BY_STEPS, "max_steps": 8},
    )
    for bar in ("tqdm", "rich")
}
RUNS = {
    **the_proof(),
    **whole_steps_proof("lightning_split.py", by_hand={"manual": True}),
    **RAMPS,
    **BARS,
    "ramp": in_steps("ramp"),
    "ramp thrice": in_steps("ramp", resume=("ramp from 8, by steps", 4), trainer=BY_STEPS),
    "estimated ramp": in_steps("ramp", resume=("small steps", 4), estimate=True),
    "estimated late ramp": in_steps("late ramp", estimate=True, trainer={"max_epochs": 3}),
    "estimated cycled ramp": in_steps("cycled ramp", estimate=True),
    "rest skipped": in_steps("skip", resume=("steps stopped", 4)),
    "validated within a step": in_steps(
        save="validation end", stop=4, trainer={"val_check_interval": 3}
    ),
    "resumed from that validation": in_steps(ranks=1, k=3, resume=("validated within a step", 3)),
    "automatic budget": in_steps(split={"budget": 30}),
    "automatic lists": in_steps(flat=False, accumulation=1),
    "limit within a step": in_steps(trainer={"limit_train_batches": 3}),
    "limit by share": in_steps(trainer={"limit_train_batches": 0.5}),
    "limit in steps": in_steps(trainer={"limit_train_batches": 4}),
    "growing accumulation": in_steps(k=1, callbacks=["accumulation"]),
    **{name: source for name, (source, _) in SAVES.items()},
    **RESUMES,
    "once": run(resume=("fixed", 6)),
    "twice": run(resume=("once", 2)),
    "twice, at the end": run(resume=("once", 6), trainer={"max_steps": 99}),
    "estimate": run(resume=("fixed", 2), estimate=True),
    "accumulate": run(trainer=ACCUMULATE),
    "accumulate on 1": run("fixed", 1, resume=("accumulate", 4), trainer=ACCUMULATE),
    "limit": run(save="epoch end", trainer=LIMIT),
    "limit resumed": run(resume=("limit", 3), trainer=LIMIT),
    "other plan": run("reseeded", resume=("fixed", 2)),
    "sixteen": run("sixteen", batch_size=2, trainer={"max_epochs": 1}),
    "sixteen, batched by the loader": run(
        "sixteen", loader_batches=True, trainer={"max_epochs": 1}
    ),
    "untracked training": run(untracked="training"),
    "untracked validation": run(untracked="validation"),
    "tensor parallel": run(tensor_parallel=True),
    **{f"tensor parallel {stage}": run(model_parallel=stage) for stage in STAGES},
    "tensor parallel, ranks given": run(model_parallel="test", seat={"rank": 0, "world_size": 1}),
    "seeded workers": Run(workers=1, options={"seed_workers": True}),
    "growing": run("growing"),
    "growing, estimated": run("growing", estimate=True),
    "late": run("late", estimate=True, trainer={"max_epochs": 3}),
    "growing, reloaded": run(
        "growing", reload_sets_epoch=True, trainer={"reload_dataloaders_every_n_epochs": 1}
    ),
    **{f"logged of {size}": Run(options={"logged": size}) for size in (1, 5)},
}
outcomes = outcomes_of("with_lightning", RUNS)


class TestProof(Proof):
    pass


class TestWholeSteps(WholeStepsProof):
    option = "accumulate_grad_batches"

    @pytest.mark.parametrize("name", RAMPS)
    def test_a_ramp_resumes_from_anywhere(self, outcomes, name):
        check_updates(outcomes, name, "ramp", start=RUNS[name].resume[1] // 2)

    def test_a_ramp_resumes_again_from_within_an_epochs_first_step(self, outcomes):
        check_updates(outcomes, "ramp thrice", "ramp", start=5)

    @pytest.mark.parametrize("bar", BARS)
    def test_a_ramp_resumes_under_either_bar_and_keeps_the_estimate(self, outcomes, bar):
        check_updates(outcomes, bar, "ramp", start=2, stop=8)
        assert outcomes.report(bar)["notes"]["estimate"] == [8]

    def test_a_ramp_between_cycled_plans_keeps_the_estimate(self, outcomes):
        check_updates(outcomes, "estimated cycled ramp", "cycled ramp")
        assert outcomes.report("estimated cycled ramp")["notes"]["estimate"] == [8]

    def test_it_resumes_with_the_rest_of_the_epoch_skipped(self, outcomes):
        check_updates(outcomes, "rest skipped", "skip", start=2)

    def test_a_checkpoint_from_a_validation_within_a_step_replays_it(self, outcomes):
        check_updates(outcomes, "resumed from that validation", "steps", start=1)

    @pytest.mark.parametrize(
        ("name", "ends"),
        [("ramp", [10, 18]), ("replanned to ramp", [10, 18]), ("replanned to ramp down", [10, 24])],
    )
    def test_epochs_of_any_length_end_in_validation(self, outcomes, name, ends):
        assert [steps for steps, _ in validations(outcomes, name)] == [0, *ends]

    def test_a_limit_may_end_an_epoch_between_steps(self, outcomes):
        whole = outcomes.steps("steps on 2")
        assert outcomes.steps("limit in steps") == whole[:4] + whole[8:12]


@pytest.mark.parametrize("name", RESUMES)
def test_every_kind_of_checkpoint_resumes(outcomes, name):
    (outcomes.check_unbroken if RUNS[name].ranks == 2 else outcomes.check_exact)(name)


@pytest.mark.parametrize("name", ["twice", "twice, at the end", "estimate"])
def test_it_resumes_where_lightning_would_not_restore_the_loader(outcomes, name):
    outcomes.check_unbroken(name)


def test_it_resumes_with_gradient_accumulation(outcomes):
    outcomes.check_exact("accumulate on 1")


def validations(outcomes, name):
    """For each validation, the training steps before it and the samples of all ranks."""
    ranks = [
        outcomes.report(name, rank)["notes"]["validations"] for rank in range(RUNS[name].ranks)
    ]
    return [
        (parts[0][0], sorted(sample for _, samples in parts for sample in samples))
        for parts in zip(*ranks, strict=True)
    ]


def test_the_sanity_check_takes_nothing_from_validation(outcomes):
    whole = list(range(SIZE))
    assert validations(outcomes, "fixed") == [(0, whole[:16]), (6, whole), (12, whole)]


def test_each_validation_within_an_epoch_is_whole(outcomes):
    assert validations(outcomes, "validation end")[1:] == [
        (steps, list(range(SIZE))) for steps in (3, 6, 9, 12)
    ]


@pytest.mark.parametrize(("name", "ends"), [("fixed on 1", [7, 18]), ("fixed on 1 then 2", [2, 8])])
def test_on_another_number_of_ranks_each_epoch_still_ends_in_validation(outcomes, name, ends):
    assert validations(outcomes, name) == [(steps, list(range(SIZE))) for steps in ends]


def test_limit_train_batches_takes_the_start_of_each_epoch(outcomes):
    whole = outcomes.steps("fixed")
    assert outcomes.steps("limit") == outcomes.history("limit resumed") == whole[:3] + whole[6:9]
    assert not outcomes.report("limit resumed")["warnings"]


def test_another_plans_checkpoint_is_refused(outcomes):
    assert "StateError" in outcomes.error("other plan")


@pytest.mark.parametrize("name", ["sixteen", "sixteen, batched by the loader"])
def test_sixteen_samples_are_sharded_once(outcomes, name):
    assert outcomes.steps(name) == [[[i, i + 2], [i + 1, i + 3]] for i in (0, 4, 8, 12)]


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("untracked training", "torch.Loader"),
        ("untracked validation", "a second time"),
        ("tensor parallel", "mesh_rank"),
        *[(f"tensor parallel {stage}", "mesh_rank") for stage in STAGES],
        ("growing, estimated", "plan.cycle(len(plan))"),
        ("estimated ramp", "max_steps in place of max_epochs"),
        ("estimated late ramp", "epoch 2 of this plan has 10"),
        ("automatic budget", "; set automatic_optimization=False"),
        ("automatic lists", "flat=True"),
        ("limit within a step", "limit_train_batches is 3"),
        ("limit by share", "a multiple of 2"),
        ("growing accumulation", "GradientAccumulationScheduler"),
    ],
)
def test_a_trap_is_refused_before_the_first_step(outcomes, name, remedy):
    assert remedy in outcomes.error(name)
    assert not outcomes.report(name)["batches"]


def test_tensor_parallel_peers_evaluate_the_same_batches(outcomes):
    assert outcomes.steps("tensor parallel, ranks given") == [2 * [[0, 1]], 2 * [[2, 3]]]


def test_seed_everything_gives_each_ranks_workers_numbers_of_their_own(outcomes):
    [(first, second)] = outcomes.steps("seeded workers")
    assert len({*first, *second}) == 4


def test_a_later_epoch_that_belies_the_estimate_is_refused_as_it_starts(outcomes):
    assert "epoch 2 of this plan has 6 steps, but a schedule" in outcomes.error("late")
    assert len(outcomes.report("late")["batches"]) == 8


@pytest.mark.parametrize("name", ["growing", "growing, reloaded"])
def test_epochs_may_differ_in_length(outcomes, name):
    assert len(outcomes.steps(name)) == 4 + 6


@pytest.mark.parametrize("size", [1, 5])
def test_a_logged_mean_counts_each_sample_once(outcomes, size):
    assert len(outcomes.steps(f"logged of {size}")) == (size + 1) // 2
    assert outcomes.report(f"logged of {size}")["notes"]["logged"] == [[(size + 1) / 2]]
