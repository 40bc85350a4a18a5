"""The Trainer, TRL and sentence-transformers by whole steps.

One job of two ranks plays all its runs. What needs one rank runs here, and imports the hosts late.
"""

import gc
import json
from typing import NamedTuple

import numpy as np
import pytest
import torch

import croupier as cr
from croupier import tokens
from tests import launch
from tests.frameworks.harness import QUIET
from tests.frameworks.trainer_plans import LENGTHS, PAIRS, PLANS, PROMPTS
from tests.plans import flat

K = "gradient_accumulation_steps"
SAVED_BY_0_1 = {
    "args": {"strict": True},
    "attributes": {},
    "per_update": 8,
    "sampler": {
        "epoch": 0,
        "format": 1,
        "plan": "6fb8808d00f40810a40d3fa42d996f22",
        "position": 16,
    },
}


class Case(NamedTuple):
    """It trains on two ranks up to `stop`, and goes on with one."""

    host: str
    plan: str
    split: str
    stop: int
    accumulations: tuple[int, int, int]  # uninterrupted, before the stop, and after it
    options: dict = {}  # noqa: RUF012
    first_plan: str = ""  # before the stop, if the change is made only at the resume


CASES = {
    "Trainer": Case("causal", "odd", "even", 2, (1, 2, 3)),
    "Adam, with workers": Case(
        "causal",
        "steady",
        "runs",
        5,
        (2, 1, 4),
        {"optim": "adamw_torch", "learning_rate": 1e-3, "dataloader_num_workers": 1},
    ),
    "budget": Case("causal", "odd", "budget", 3, (1, 1, 1)),
    "at an epoch's end": Case("causal", "steady", "runs", 4, (1, 2, 3)),
    "a mean loss": Case("mean", "steady", "runs", 3, (1, 2, 4)),
    "a mean loss of unequal parts": Case("mean", "odd", "runs", 3, (1, 2, 4)),
    "repeats": Case("causal", "a last step of 2", "runs", 4, (1, 2, 3)),
    "repeats, with a mean loss": Case("mean", "a last step of 2", "even", 4, (1, 2, 3)),
    "a mean loss by budget": Case("mean", "steady", "ones", 3, (1, 1, 1)),
    "a ramp made at the resume": Case(
        "causal", "ramp", "even", 3, (1, 2, 3), {"max_steps": 13}, "before the ramp"
    ),
    "a ramp by epochs": Case("causal", "ramp", "budget", 7, (1, 1, 1), {"num_train_epochs": 2.5}),
    "SFT": Case("sft", "odd", "padded, of the dataset", 2, (1, 2, 3)),
    "SFT by budget, with a ramp": Case(
        "sft", "ramp", "budget", 4, (1, 1, 1), {"max_steps": 12}, "before the ramp"
    ),
    "sentences": Case("sentences", "tasks", "runs", 3, (1, 1, 1)),
    "sentences, with a ramp": Case(
        "sentences", "pairs ramp", "runs", 4, (1, 1, 1), {"max_steps": 11}, "pairs before the ramp"
    ),
}


def generating(per_device, steps, accumulation, iterations=1, **options):
    sizes = {"per_device_train_batch_size": per_device, "steps_per_generation": steps}
    return {**sizes, K: accumulation, "num_iterations": iterations, **options}


# A step has 2 prompts: the options on two ranks, the update to stop at, and the options on one.
GRPO = {
    "an update to a step": (generating(2, 2, 2), 2, generating(2, 4, 4)),
    "at an epoch's end": (generating(2, 2, 2), 3, generating(8, 1, 1)),
    "four updates to a step": (generating(2, 2, 1, 2), 5, generating(2, 4, 2, 2)),
    "two steps to an update": (generating(4, 1, 2), 1, generating(4, 2, 4)),
    "updates across steps": (generating(4, 1, 2, 3), 7, generating(4, 2, 4, 3)),
}
# The host, the script's plan, the split, the update after which to replan and to what, and options.
REPLANS = {
    "shorter": ("mean", "before the ramp", "runs", (3, "ramp"), {K: 2}),
    "longer": ("mean", "steady", "runs", (4, "slower later"), {K: 2}),
    "with more epochs": ("mean", "before the ramp", "ones", (2, "ramp"), {"max_steps": 16}),
}
EXAMPLES = {"trl_sft": 10, "trl_grpo": 6, "sentence_transformers_trainer": 30}  # their updates
ON_TWO = {
    **{
        name: (
            "play",
            [case.host, case.first_plan or case.plan, case.split],
            {K: case.accumulations[1], "stop": case.stop, **case.options},
        )
        for name, case in CASES.items()
    },
    "resumed on two": ("play", ["causal", "ramp", "even"], {K: 2, "resume": "one/checkpoint-5"}),
    "sentences, accumulated": ("play", ["sentences", "tasks", "runs"], {K: 2}),
    "drop": ("play", ["causal", "odd", "runs"], {K: 2, "dataloader_drop_last": True}),
    "no split": ("play", ["causal", "steady"], {"stop": 1}),
    "three packs": ("play", ["causal", "three"], {}),
    "unequal gather": ("refusal", ["sentences", "pairs by 7", "runs"], {}),
    "padded gather": ("refusal", ["sentences", "tasks", "ones"], {}),
    "short gather": ("play", ["sentences", "pairs by 10", "runs"], {}),
    "unequal, not gathered": ("play", ["sentences", "pairs by 7", "runs"], {"gathers": False}),
    **{
        f"replanned {name}": ("play", [host, plan, split], {**options, "replan": replan, "stop": 5})
        for name, (host, plan, split, replan, options) in REPLANS.items()
    },
    **{
        f"{name}, {kind}": ("play", ["grpo", plan], options)
        for name, (options, _, _) in GRPO.items()
        for kind, plan in [("stock", None), ("as stored", "prompts as stored")]
    },
    "prompts": ("play", ["grpo", "prompts"], generating(2, 2, 2, max_steps=6, stop=1)),
    **{name: ("try_example", [name], {}) for name in EXAMPLES},
}


def forget_accelerator():
    from accelerate.state import AcceleratorState, GradientState

    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.fixture(scope="module")
def job():
    from tests.frameworks.jobs import with_trainers

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    gc.freeze()  # the Trainer collects often, and each time would go through all that is imported
    yield with_trainers
    gc.unfreeze()
    torch.set_num_threads(threads)
    forget_accelerator()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, job):
    """What the two ranks have written."""
    folder = tmp_path_factory.mktemp("trainers")
    one = job.play(folder / "one", "causal", "ramp", "runs")
    (folder / "one" / "rank0.json").write_text(json.dumps(one))
    launch.run(1, job.__file__, json.dumps(ON_TWO), cwd=folder, env=QUIET, timeout=600)
    return folder


def reports(folder, name):
    return [json.loads(path.read_text()) for path in sorted((folder / name).glob("rank*.json"))]


def samples(*ranks):
    """Those of each update, sorted."""
    steps = zip(*(rank["updates"] for rank in ranks), strict=True)
    return [
        sorted(index for update in step for batch in update["micro_batches"] for index in batch)
        for step in steps
    ]


def column(key, *runs):
    return [update[key] for run in runs for update in run["updates"]]


def groups(*ranks):
    """The prompts of each generation, as TRL gathers them."""
    steps = zip(*(rank["generations"] for rank in ranks), strict=True)
    return [[prompt for share in step for prompt in share] for step in steps]


def losses(run):
    return [entry["loss"] for entry in run["logs"] if "loss" in entry]


@pytest.mark.parametrize("name", CASES)
def test_two_ranks_and_then_one_train_as_one_uninterrupted_rank(name, folder, job, tmp_path):
    host, plan, split, stop, (alone, _, after), options, _ = CASES[name]
    options = {**options, "save_strategy": "no"}
    whole = job.play(tmp_path, host, plan, split, **{K: alone}, **options)
    stopped = reports(folder, name)
    checkpoint = folder / name / f"checkpoint-{stop}"
    resumed = job.play(tmp_path, host, plan, split, resume=checkpoint, **{K: after}, **options)

    planned = [sorted(step) for epoch in range(4) for step in PLANS[plan].tolist(epoch)]
    epochs = options.get("num_train_epochs", 2)
    steps = options.get("max_steps", 12 if epochs == 2.5 else 2 * len(PLANS[plan]))
    assert samples(whole) == planned[:steps]
    assert list(map(set, samples(*stopped) + samples(resumed))) == list(map(set, samples(whole)))
    has_repeats = samples(*stopped) + samples(resumed) != samples(whole)
    assert has_repeats == ("repeats" in name)
    for key in ["rate"] if has_repeats else ["rate", "tokens"]:
        assert column(key, stopped[0], resumed) == column(key, whole)
    assert column("epoch", resumed) == column("epoch", whole)[stop:]
    assert whole["bar"] == resumed["bar"] == [[steps, steps]]
    np.testing.assert_allclose(losses(resumed), losses(whole), atol=1e-4)
    np.testing.assert_allclose(resumed["weights"], whole["weights"], rtol=0, atol=1e-5)
    assert not np.allclose(stopped[0]["weights"], whole["weights"], rtol=0, atol=1e-4)
    if host in ("causal", "sft"):
        counts = [sum(LENGTHS[index] for index in step) for step in planned[:steps]]
        assert column("tokens", whole) == np.cumsum(counts).tolist()
    if host == "causal" and not has_repeats:
        assert resumed["flos"] == whole["flos"] > 0


def test_one_rank_resumes_on_two_beyond_a_change(folder):
    (whole,), resumed = reports(folder, "one"), reports(folder, "resumed on two")
    assert samples(*resumed) == samples(whole)[5:]
    assert column("rate", resumed[0]) == column("rate", whole)[5:]
    assert column("epoch", resumed[0]) == [1, 1.25, 1.5, 1.75, 2]
    np.testing.assert_allclose(resumed[0]["weights"], whole["weights"], rtol=0, atol=1e-5)


def test_a_budget_holds_and_gradients_are_exchanged_once_an_update(folder):
    for rank in reports(folder, "budget"):
        steps = column("micro_batches", rank)
        assert all(len(step) > 1 for step in steps)
        assert all(sum(LENGTHS[i] for i in batch) <= 24 for step in steps for batch in step)
        assert set(column("syncs", rank)) == {1}


def test_drop_last_leaves_out_only_a_short_last_step(folder, job, tmp_path):
    def planned(plan, stop):
        return [sorted(step) for epoch in range(2) for step in PLANS[plan].tolist(epoch)[:stop]]

    assert samples(*reports(folder, "drop")) == planned("odd", 3)
    assert samples(*reports(folder, "short gather")) == planned("pairs by 10", 2)
    assert samples(*reports(folder, "unequal, not gathered")) == planned("pairs by 7", 3)
    options = {"dataloader_drop_last": True, "resume": folder / "drop/checkpoint-3"}
    assert (
        samples(job.play(tmp_path, "causal", "odd", "budget", **options)) == planned("odd", 3)[3:]
    )
    whole = job.play(tmp_path, "mean", cr.indices(44).batch(11), "runs", dataloader_drop_last=True)
    assert len(samples(whole)) == 8


def test_without_a_split_a_repeated_pack_weighs_nothing(folder, job, tmp_path):
    ranks, alone = reports(folder, "three packs"), job.play(tmp_path, "causal", "three", **{K: 2})
    assert list(map(len, samples(*ranks))) == [2, 2, 2, 2]
    np.testing.assert_allclose(ranks[0]["weights"], alone["weights"], rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", REPLANS)
def test_a_replan_may_change_the_runs_length_and_comes_back_on_other_ranks(
    name, folder, job, tmp_path
):
    host, plan, split, (step, new), options = REPLANS[name]
    whole = job.play(tmp_path, host, plan, split, replan=(step, new), save_strategy="no", **options)
    planned = [sorted(step) for epoch in range(5) for step in PLANS[new].tolist(epoch)]
    count = options.get("max_steps") or len(PLANS[new].tolist(0) + PLANS[new].tolist(1))
    assert samples(whole) == planned[:count]
    assert column("epoch", whole)[-1] == {"with more epochs": 3.5}.get(name, 2)
    assert column("rate", whole)[-1] == pytest.approx(0.5 / (count - 2))
    checkpoint = folder / f"replanned {name}" / f"checkpoint-{step}"
    resumed = job.play(
        tmp_path, host, plan, split, resume=checkpoint, save_strategy="no", **options
    )
    assert samples(resumed) == samples(whole)[step:]
    np.testing.assert_allclose(resumed["weights"], whole["weights"], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("first", "step", "plan"),
    [("cut late", 6, "steady"), ("steady", 6, "cut late"), ("steady", 2, "cut early")],
)
def test_a_replan_may_move_an_end_from_or_to_here(first, step, plan, job, tmp_path):
    run = job.play(tmp_path, "mean", first, "runs", replan=(step, plan), save_strategy="no")
    assert samples(run) == [sorted(each) for e in range(2) for each in PLANS[plan].tolist(e)]


def test_grpo_brings_back_a_replan_from_within_a_step(job, tmp_path):
    options = generating(4, 2, 2, 2, max_steps=8)
    whole = job.play(tmp_path, "grpo", "prompts", replan=(1, "prompts skipped"), **options)
    resumed = job.play(tmp_path, "grpo", "prompts", resume=tmp_path / "checkpoint-1", **options)
    first, second = (PLANS["prompts"].tolist(epoch) for epoch in range(2))
    assert (
        groups(resumed)
        == groups(whole)
        == np.repeat(first[:4] + second[:4], 4).reshape(4, 8).tolist()
    )


@pytest.mark.parametrize("split", [None, "runs"])
def test_a_job_that_is_killed_at_any_batch_trains_each_sample_once(split, job, tmp_path):
    """It saves as each batch ends, as it may on a signal."""
    plan, options = cr.indices(10).shuffle().batch(4 if split else 2), {K: 2, "save_strategy": "no"}
    trainer, saved = job.make(tmp_path, "mean", plan, split, **options), []

    def save(args, state, control, **_):
        trainer._save_checkpoint(trainer.model, None)
        folder = tmp_path / f"checkpoint-{state.global_step}"
        saved.append((state.global_step, folder.rename(tmp_path / f"after-{len(saved)}")))

    saver = job.TrainerCallback()
    saver.on_substep_end = saver.on_step_end = save
    trainer.add_callback(saver)
    trainer.train()
    whole = samples(vars(trainer.record))
    assert sorted(flat(whole)) == sorted(2 * list(range(10)))
    assert len(saved) == (12 if split else 10)
    for step, checkpoint in saved:
        resumed = job.play(tmp_path, "mean", plan, split, resume=checkpoint, **options)
        assert samples(resumed) == whole[step:]


def test_a_checkpoint_without_a_state_resumes_from_an_epochs_end(job, tmp_path):
    job.play(tmp_path, "mean", per_device_train_batch_size=12)
    resumed = job.play(tmp_path, "mean", "steady", "runs", resume=tmp_path / "checkpoint-4")
    assert samples(resumed) == list(map(sorted, PLANS["steady"].tolist(1)))


def test_a_step_of_sentences_has_one_dataset_and_no_pair_shares_a_text(folder):
    steps = samples(*reports(folder, "sentences, accumulated"))
    assert steps == [sorted(step) for e in range(2) for step in PLANS["tasks"].tolist(e)]
    assert {(step[0] < len(PAIRS), step[-1] < len(PAIRS)) for step in steps} == {(0, 0), (1, 1)}
    assert all(len({PAIRS[i][1] for i in step}) == 8 for step in steps if step[0] < len(PAIRS))


def test_a_gather_of_unequal_parts_is_refused(folder):
    assert all("has 7 samples for 2" in each for each in reports(folder, "unequal gather"))
    assert all("without padded or budget" in each for each in reports(folder, "padded gather"))


@pytest.mark.parametrize("name", GRPO)
def test_grpo_trains_as_stock_trl_does(name, folder):
    stock, ours = (reports(folder, f"{name}, {kind}") for kind in ("stock", "as stored"))
    assert groups(*ours) == groups(*stock) == 2 * [[n] * 4 + [n + 1] * 4 for n in (0, 2, 4)]
    assert [rank["updates"] for rank in ours] == [rank["updates"] for rank in stock]
    assert ours[0]["bar"] == stock[0]["bar"]
    np.testing.assert_allclose(ours[0]["weights"], stock[0]["weights"], rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", GRPO)
def test_grpo_resumes_on_one_rank(name, folder, job, tmp_path):
    before, stop, after = GRPO[name]
    whole = reports(folder, f"{name}, as stored")
    checkpoint = folder / f"{name}, as stored" / f"checkpoint-{stop}"
    resumed = job.play(tmp_path, "grpo", "prompts as stored", resume=checkpoint, **after)
    repeats = before["steps_per_generation"] * before["num_iterations"]
    finished = sum(map(len, column("micro_batches", whole[0])[:stop])) // repeats
    assert groups(resumed) == groups(*whole)[finished:]  # an unfinished one is generated again
    assert list(map(set, samples(resumed))) == list(map(set, samples(*whole)[stop:]))
    for key in ("rate", "epoch"):
        assert column(key, resumed) == column(key, whole[0])[stop:]


def test_grpo_resumes_with_a_changed_order_and_every_prompt_once(folder, job, tmp_path):
    checkpoint, options = folder / "prompts/checkpoint-1", generating(4, 2, 2, max_steps=6)
    resumed = job.play(tmp_path, "grpo", "prompts skipped", resume=checkpoint, **options)
    first, second, third = (PLANS["prompts"].to_numpy(epoch).tolist() for epoch in range(3))
    prompts = first[:4] + second[:6] + third[:2]
    steps = groups(*reports(folder, "prompts")) + groups(resumed)
    assert steps == np.repeat(prompts, 4).reshape(6, 8).tolist()
    assert resumed["bar"] == [[6, 6]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (generating(2, 2, 2), "had 2 prompts and 1 updates and now has 1 prompts"),
        (generating(4, 2, 1), "now has 2 prompts and 2 updates.*gradient_accumulation_steps"),
    ],
)
def test_grpo_refuses_a_resume_with_other_steps(options, message, folder, job, tmp_path):
    with pytest.raises(cr.StateError, match=message):
        job.play(tmp_path, "grpo", "prompts", resume=folder / "prompts/checkpoint-1", **options)


def test_a_split_may_be_added_at_a_resume(folder, job, tmp_path):
    resumed = job.play(
        tmp_path, "causal", "steady", "runs", resume=folder / "no split/checkpoint-1"
    )
    planned = [sorted(step) for epoch in range(2) for step in PLANS["steady"].tolist(epoch)]
    assert samples(resumed) == planned[2:]


@pytest.mark.parametrize("stop", [1, 4, 5])
@pytest.mark.parametrize(("size", "accumulation"), [(3, 5), (5, 1), (44, 2)])
def test_without_a_split_updates_may_change_size_at_a_resume(
    stop, size, accumulation, job, tmp_path
):
    """The schedule spans the updates that are made, and a second resume keeps it."""
    order = cr.indices(LENGTHS).shuffle(seed=0)
    before = {"per_device_train_batch_size": 6, K: 2, "warmup_steps": 0}
    after = before | {"per_device_train_batch_size": size, K: accumulation}
    stopped = job.play(tmp_path, "mean", order, stop=stop, **before)
    resumed = job.play(tmp_path, "mean", order, resume=tmp_path / f"checkpoint-{stop}", **after)
    updates = column("micro_batches", stopped, resumed)
    seen = [index for update in updates for batch in update for index in batch]
    assert seen == [*order.to_numpy(0), *order.to_numpy(1)]
    assert resumed["bar"] == [[len(updates), len(updates)]]
    rates = [0.5 * (1 - step / len(updates)) for step in range(stop + 1, len(updates))]
    assert column("rate", resumed)[1:] == pytest.approx(rates)
    assert column("epoch", resumed)[-1] == 2
    again = job.play(tmp_path, "mean", order, resume=tmp_path / f"checkpoint-{stop + 1}", **after)
    assert again["updates"] == resumed["updates"][1:]


@pytest.mark.parametrize("options", [{}, {"num_train_epochs": 2.1}, {"max_steps": 13}])
def test_without_a_split_the_schedule_is_that_of_the_stock_trainer(options, job, tmp_path):
    options = {"per_device_train_batch_size": 2, K: 2, "save_strategy": "no", **options}
    stock, ours = (
        job.make(tmp_path, "mean", plan, **options) for plan in (None, cr.indices(40).shuffle())
    )
    for trainer in (stock, ours):
        trainer.train_dataset = trainer.train_dataset[:40]
        trainer.train()
    for key in ("rate", "epoch"):
        assert column(key, vars(ours.record)) == column(key, vars(stock.record))


def test_a_resume_gives_up_what_drop_last_now_leaves_out(job, tmp_path):
    order = cr.indices(LENGTHS).shuffle(seed=0)
    job.play(tmp_path, "mean", order, stop=5)
    options = {"per_device_train_batch_size": 22, "dataloader_drop_last": True}
    resumed = job.play(tmp_path, "mean", order, resume=tmp_path / "checkpoint-5", **options)
    assert samples(resumed) == list(map(sorted, order.batch(22).tolist(1)))


def test_another_plans_checkpoint_is_refused(folder, job, tmp_path):
    checkpoint = folder / "Trainer/checkpoint-2"
    with pytest.raises(cr.StateError, match="then"):
        job.play(tmp_path, "causal", "steady", "runs", resume=checkpoint)


def test_ignore_data_skip_starts_the_epoch_over_and_later_resumes_are_exact(folder, job, tmp_path):
    def resume(checkpoint, **options):
        return samples(job.play(tmp_path, "causal", "ramp", "runs", resume=checkpoint, **options))

    again = resume(folder / "one/checkpoint-7", ignore_data_skip=True)
    assert again == samples(*reports(folder, "one"))[6:9]
    assert (
        resume(tmp_path / "checkpoint-8", restore_callback_states_from_checkpoint=True) == again[1:]
    )


@pytest.mark.parametrize("event", ["on_epoch_begin", "on_step_begin", "on_step_end"])
def test_a_save_on_a_signal_resumes_in_the_right_place(event, job, tmp_path):
    """As `enable_jit_checkpoint` saves, before any later callback has run."""
    trainer = job.make(tmp_path, "mean", "ramp", "runs", save_strategy="no", **{K: 2})
    saver = job.TrainerCallback()
    setattr(saver, event, lambda *_, **__: trainer._save_checkpoint(trainer.model, None))
    trainer.callback_handler.callbacks.insert(0, saver)
    trainer.train()
    resumed = job.play(tmp_path, "mean", "ramp", "runs", resume=tmp_path / "checkpoint-6")
    assert samples(resumed) == samples(vars(trainer.record))[6:]


def test_evaluation_and_an_epoch_cut_short_leave_later_resumes_exact(job, tmp_path):
    def cut(args, state, control, **kwargs):
        control.should_epoch_stop = state.global_step == 2

    trainer = job.make(tmp_path, "causal", "ramp", "budget")
    trainer.eval_dataset, trainer.args.eval_strategy = trainer.train_dataset[:4], "epoch"
    trainer.record.on_step_end = cut
    trainer.train()
    whole = samples(vars(trainer.record))
    assert whole[2:] == list(map(sorted, PLANS["ramp"].tolist(1)))
    assert sum("eval_loss" in entry for entry in trainer.state.log_history) == 2
    resumed = job.play(tmp_path, "causal", "ramp", "budget", resume=tmp_path / "checkpoint-3")
    assert samples(resumed) == whole[3:]
    assert column("rate", resumed) == column("rate", vars(trainer.record))[3:]


def test_a_long_ramp_over_a_token_stream_starts_at_once(job, tmp_path):
    data = tokens.Sequences(tokens.Corpus(np.arange(600) % 64, np.arange(0, 601, 5)), 8)
    order = cr.mix([data.parts[0].shuffle()], [1], size=10**8)
    plan = order.batch(2).then(order.batch(4), at=2)
    trainer = job.make(tmp_path, "causal", plan, "runs", max_steps=10**7, stop=4, **{K: 2})
    trainer.train_dataset = data
    with pytest.raises(job.Crash):
        trainer.train()
    assert column("tokens", vars(trainer.record)) == [16, 32, 64, 96]


def test_a_finished_job_trains_no_further(job, tmp_path):
    job.play(tmp_path, "mean", "steady", "runs", max_steps=3)
    again = job.play(
        tmp_path, "mean", "steady", "runs", max_steps=3, resume=tmp_path / "checkpoint-3"
    )
    assert not again["updates"]


def test_the_speed_counts_the_samples_that_were_trained_on(job, tmp_path):
    last = job.play(tmp_path, "mean", "ramp", "runs", save_strategy="no")["logs"][-1]
    per_step = last["train_samples_per_second"] / last["train_steps_per_second"]
    assert per_step == pytest.approx(2 * len(LENGTHS) / 10, rel=0.01)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_trains_and_then_finds_its_checkpoint(name, folder):
    for rank in reports(folder, name):
        assert rank == [EXAMPLES[name], 0]


def test_a_checkpoint_of_the_first_release_resumes(job, tmp_path):
    order = cr.indices(LENGTHS).shuffle(seed=0)
    whole = job.play(tmp_path, "mean", order)
    path = tmp_path / "checkpoint-2/trainer_state.json"
    state = json.loads(path.read_text())
    state["stateful_callbacks"]["CroupierCallback"] = SAVED_BY_0_1
    path.write_text(json.dumps(state))
    assert samples(job.play(tmp_path, "mean", order, resume=path.parent)) == samples(whole)[2:]


def test_the_state_in_a_checkpoint_places_a_change(folder, job, tmp_path):
    checkpoint = folder / "Trainer/checkpoint-2"
    saved = json.loads((checkpoint / "trainer_state.json").read_text())["stateful_callbacks"]
    order = cr.indices(LENGTHS).shuffle(seed=0)
    plan = PLANS["odd"].then(order.batch(22), at=saved["CroupierCallback"]["sampler"])
    resumed = job.play(tmp_path, "causal", plan, "runs", resume=checkpoint)
    assert list(map(len, samples(resumed))) == [18, 22, 22]
    assert resumed["bar"] == [[5, 5]]


def test_datasets_that_are_treated_alike_may_share_a_step(job, tmp_path):
    trainer = job.make(tmp_path, "sentences", cr.indices(48).batch(16), "runs", save_strategy="no")
    pairs = trainer.train_dataset["pairs"]
    trainer.train_dataset["scored"] = pairs
    assert trainer.train().global_step == 2 * 3


def test_a_ready_split_is_refused_for_rows_that_trl_moves(job, tmp_path):
    with pytest.raises(ValueError, match=r"shuffled.*makes the split"):
        job.make(tmp_path, "sft", lambda rows: PLANS["steady"], "even", shuffle_dataset=True)


def test_grpo_points_to_its_own_mixin(job, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "GRPOPlanMixin", job.PlanMixin)
    with pytest.raises(ValueError, match=r"RepeatSampler.*GRPOPlanMixin"):
        job.play(tmp_path, "grpo", "prompts")


def test_grpo_refuses_a_stream(job, tmp_path):
    trainer = job.make(tmp_path, "grpo", "prompts", max_steps=1)
    trainer.train_dataset = trainer.train_dataset.to_iterable_dataset()
    with pytest.raises(ValueError, match="a dataset with a length"):
        trainer.train()


def test_a_budget_is_refused_under_deepspeed(job, tmp_path):
    trainer = job.make(tmp_path, "mean", "steady", "ones")
    trainer.is_deepspeed_enabled = True
    with pytest.raises(ValueError, match=r"deepspeed.*leave budget out"):
        trainer.get_train_dataloader()


def test_a_host_that_is_too_old_is_refused(job, tmp_path, monkeypatch):
    monkeypatch.setattr("sentence_transformers.__version__", "5.1.0")
    with pytest.raises(ImportError, match=r"needs sentence_transformers 6\.3 or later"):
        job.play(tmp_path, "sentences", "tasks", "runs")


def test_grpo_refuses_a_trl_that_keeps_its_place_by_another_name(job, tmp_path, monkeypatch):
    init = job.GRPOTrainer.__init__

    def renaming(self, *args, **kwargs):
        init(self, *args, **kwargs)
        self._batch = vars(self).pop("_step")

    monkeypatch.setattr(job.GRPOTrainer, "__init__", renaming)
    with pytest.raises(ImportError, match="relies on _step, which trl "):
        job.make(tmp_path, "grpo", "prompts")


ORDER = cr.indices(40)
LATE_MIX = cr.batches_from(lambda epoch: [[0, 1], [24 - epoch, 25]], name="mixed in epoch 1")
REFUSED = {
    "micro_batches=2, but gradient_acc": (["mean", "steady", cr.Split(micro_batches=2)], {}),
    "gradient_accumulation_steps is 2": (["mean", "steady", "ones"], {K: 2}),
    "auto_find_batch_size": (["mean", "steady", "runs"], {"auto_find_batch_size": True}),
    "split needs a plan of batches": (["mean", ORDER, "runs"], {}),
    "split must be .*Split.*pass one": (["mean", "steady", 2], {}),
    "split must be .*Split.*return one": (["mean", "steady", len], {}),
    "epoch 1 of the plan has no step": (
        ["mean", ORDER.batch(8).skip(5, at=(1, 0)), "runs"],
        {"max_steps": 9},
    ),
    "batch_sampler is .*cr.batch_distinct": (
        ["sentences", "tasks", "runs"],
        {"batch_sampler": "no_duplicates"},
    ),
    "multi_dataset_batch_sampler is .*cr.mix_batches": (
        ["sentences", "tasks", "runs"],
        {"multi_dataset_batch_sampler": "round_robin"},
    ),
    "DatasetDict.*pass split": (["sentences", "tasks"], {}),
    "step 1 of epoch 1 has rows of both 'pairs' and 'scored'": (
        ["sentences", LATE_MIX, "runs"],
        {},
    ),
    "index 40, but .* 40 samples": (["sentences", cr.indices(41).batch(4), "runs"], {}),
    "leave split out": (["grpo", "prompts", "runs"], {}),
    "pass an order of prompts": (["grpo", cr.indices(PROMPTS).batch(2)], {}),
    "7 prompts, but a generation takes 8": (["grpo", "prompts"], {"generation_batch_size": 32}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_work_is_refused_before_the_first_step(message, job, tmp_path):
    args, options = REFUSED[message]
    with pytest.raises((TypeError, ValueError), match=message):
        job.play(tmp_path, *args, stop=0, **options)
