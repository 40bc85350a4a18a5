import pytest

from tests.frameworks.harness import SIZE, Proof, Run, outcomes_of, the_proof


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
RUNS = {
    **the_proof(),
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
    "no callback": run(no_callback=True, save="epoch end"),
    "no state": run(resume=("no callback", 6)),
    "other plan": run("reseeded", resume=("fixed", 2)),
    "not strict": run("renamed", resume=("fixed", 2), strict=False),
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
    "late": run("late", trainer={"max_epochs": 3}),
    "growing, reloaded": run(
        "growing", reload_sets_epoch=True, trainer={"reload_dataloaders_every_n_epochs": 1}
    ),
}
outcomes = outcomes_of("with_lightning", RUNS)


class TestProof(Proof):
    pass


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


def test_a_checkpoint_without_a_state_warns(outcomes):
    assert outcomes.steps("no state") == outcomes.steps("fixed")[6:]
    assert "no sampler state, so epoch 1 runs" in outcomes.report("no state")["warnings"][0]


def test_another_plans_checkpoint_is_refused_unless_strict_is_off(outcomes):
    assert "StateError" in outcomes.error("other plan")
    outcomes.check_unbroken("not strict")


@pytest.mark.parametrize("name", ["sixteen", "sixteen, batched by the loader"])
def test_sixteen_samples_are_sharded_once(outcomes, name):
    assert outcomes.steps(name) == [[[i, i + 2], [i + 1, i + 3]] for i in (0, 4, 8, 12)]


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("untracked training", "sampler.track(loader)"),
        ("untracked validation", "sampler.track(loader)"),
        ("tensor parallel", "mesh_rank"),
        *[(f"tensor parallel {stage}", "mesh_rank") for stage in STAGES],
        ("growing", "plan.cycle(len(plan))"),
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


def test_a_later_epoch_of_another_length_is_refused_as_it_starts(outcomes):
    assert "epoch 2 of this plan has 6 steps, but Lightning runs 4" in outcomes.error("late")
    assert len(outcomes.report("late")["batches"]) == 8


def test_epochs_may_differ_in_length_if_the_loader_is_reloaded(outcomes):
    assert len(outcomes.steps("growing, reloaded")) == 4 + 6
