import pytest

from tests.frameworks.harness import Proof, Run, outcomes_of, the_proof


def run(*args, resume=None, batch_size=4, workers=0, options=None, **training_arguments):
    options = {**(options or {}), "args": training_arguments}
    return Run(*args, resume=resume, batch_size=batch_size, workers=workers, options=options)


RESUMES = {
    "before the last step": run(resume=("fixed", 5)),
    "before a split step": run("budget", resume=("budget", 5)),
    "at epoch end": run(resume=("fixed", 6)),
    "in epoch 1": run(resume=("fixed", 8)),
    "saved by epoch": run(resume=("by epoch", 6)),
    "packs resumed": run("packs", resume=("packs", 3)),
    "accumulate resumed": run(resume=("accumulate", 4), gradient_accumulation_steps=4),
    "max_steps": run(resume=("fixed", 8), max_steps=12),
    "callbacks rebuilt": run(resume=("fixed", 2), restore_callback_states_from_checkpoint=True),
    "callbacks rebuilt, again": run(resume=("callbacks rebuilt", 1)),
    **{
        name: run(resume=resume, options={"save_at": event}, save_strategy="no")
        for name, resume, event in [
            ("saves as a step ends", ("fixed", 2), "on_step_end"),
            ("saves as a step begins", ("saves as a step ends", 1), "on_step_begin"),
        ]
    },
    "saved before the first update": run(resume=("saves as a step begins", 0)),
    "persistent": run(resume=("fixed", 2), workers=2, dataloader_persistent_workers=True),
}
OTHER_UPDATES = {
    "larger batches on 1": run("fixed", 1, resume=("fixed", 2), batch_size=8),
    "before the last step on 1": run(
        "fixed", 1, resume=("fixed", 5), batch_size=2, gradient_accumulation_steps=4
    ),
    "packs on 1": run("packs", 1, resume=("packs", 3), gradient_accumulation_steps=4),
    "within an update": run(resume=("fixed", 2), batch_size=3, gradient_accumulation_steps=5),
}
TRAPS = {
    "the same data, seed, options and changes": run("reseeded", resume=("fixed", 2)),
    "no sampler state; set ignore_data_skip=True": run(resume=("no mixin", 8)),
    "use in_order=True": run(workers=1, dataloader_in_order=False),
    "split_batches=True": run(accelerator_config={"split_batches": True}),
    "dispatch_batches=True": run(accelerator_config={"dispatch_batches": True}),
    "samples with a SubsetRandomSampler": run(options={"own_sampler": True}),
}
RUNS = {
    **the_proof(),
    "by epoch": run(save_strategy="epoch"),
    "packs": run("packs"),
    "accumulate": run(gradient_accumulation_steps=4),
    "no mixin": run(options={"no_mixin": True}),
    **RESUMES,
    **TRAPS,
    **OTHER_UPDATES,
    "start over": run(resume=("no mixin", 8), ignore_data_skip=True),
    "drop": run(dataloader_drop_last=True),
    "three packs": run("three", num_train_epochs=1),
    "late": run("late", num_train_epochs=3),
    "subclass": run("sixteen", batch_size=2, num_train_epochs=1, options={"keep": 8}),
}
outcomes = outcomes_of("with_transformers", RUNS)


class TestProof(Proof):
    pass


@pytest.mark.parametrize("name", RESUMES)
def test_it_resumes(outcomes, name):
    outcomes.check_unbroken(name)


@pytest.mark.parametrize("name", OTHER_UPDATES)
def test_it_resumes_with_updates_of_another_size(outcomes, name):
    outcomes.check_exact(name)


@pytest.mark.parametrize("message", TRAPS)
def test_a_trap_is_refused_before_the_first_step(outcomes, message):
    assert message in outcomes.error(message)
    assert not outcomes.report(message)["batches"]


def test_ignore_data_skip_runs_the_epoch_from_its_start(outcomes):
    assert outcomes.steps("start over") == outcomes.steps("fixed")[6:10]


def test_drop_last_leaves_only_full_steps(outcomes):
    assert [[len(batch) for batch in step] for step in outcomes.steps("drop")] == 10 * [[4, 4]]


def test_a_rank_that_would_get_nothing_repeats_a_sample(outcomes):
    assert outcomes.steps("three packs") == [[[0], [1]], [[2], [0]]]


def test_epochs_may_differ_in_length(outcomes):
    steps = [[[first], [first + 1]] for size in (8, 8, 12) for first in range(0, size, 2)]
    assert outcomes.steps("late") == steps


def test_a_subclass_gets_a_plan_of_the_dataset_that_it_made(outcomes):
    assert outcomes.steps("subclass") == [[[0, 2], [1, 3]], [[4, 6], [5, 7]]]
