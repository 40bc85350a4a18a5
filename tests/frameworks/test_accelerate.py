import pytest
import torch
from torch.utils.data import DataLoader

import croupier as cr
from croupier.frameworks.torch import Loader
from tests.frameworks.harness import Proof, Run, outcomes_of, the_proof
from tests.frameworks.whole_steps import WholeStepsProof, check_updates, in_steps, whole_steps_proof
from tests.plans import flat

SCHEDULES = ["linear", "floor", "cosine", "sequence", "range"]
RUNS = {
    **the_proof(),
    **whole_steps_proof("accelerate_split.py"),
    "after a break within a step": in_steps(peek=True),
    "a scheduler for each process": in_steps(split_batches=False),
    "at epoch end": Run(resume=("fixed", 6)),
    "in epoch 1": Run(resume=("fixed", 8)),
    "accumulate": Run(options={"accumulation": 4}),
    "accumulate resumed": Run(resume=("accumulate", 4), options={"accumulation": 4}),
    "accumulate 3 on 1": Run(ranks=1, options={"accumulation": 3}),
    "accumulate 2 on 2": Run(resume=("accumulate 3 on 1", 3), options={"accumulation": 2}),
    "other plan": Run("reseeded", resume=("fixed", 2)),
    "sixteen": Run("sixteen", batch_size=2, options={"epochs": 1}),
    "sixteen, batched by the loader": Run(
        "sixteen", batch_size=2, options={"epochs": 1, "loader_batches": True}
    ),
    "sharded again": Run(options={"shard_again": True}),
    "sharded again and tracked": Run(options={"shard_again": True, "only_track": True}),
    "untracked": Run(options={"task": "draw_untracked"}),
    "left to accelerate": Run(
        "sixteen", options={"task": "draw_untracked", "seat": {"rank": 0, "world_size": 1}}
    ),
    "gathered": Run(options={"task": "evaluate"}),
    **{
        f"{name}, for {worth}": Run(
            options={"task": "follow_schedule", "epochs' worth": worth, "schedule": name}
        )
        for name in SCHEDULES
        for worth in (1, 2, 4)
    },
    "warm-up": Run(options={"task": "follow_schedule", "epochs' worth": 1, "schedule": "warm-up"}),
    "sequence parallel": Run(options={"parallelism": {"sp_size": 2}}),
    "tensor parallel": Run(options={"parallelism": {"tp_size": 2}}),
}
outcomes = outcomes_of("with_accelerate", RUNS)


class TestProof(Proof):
    pass


class TestWholeSteps(WholeStepsProof):
    option = "gradient_accumulation_steps"

    def test_a_step_that_was_broken_off_is_counted_from_its_start(self, outcomes):
        check_updates(outcomes, "after a break within a step", "steps")

    def test_a_schedule_that_depends_on_the_ranks_is_refused(self, outcomes):
        assert "split_batches=True" in outcomes.error("a scheduler for each process")
        assert not outcomes.report("a scheduler for each process")["batches"]


@pytest.mark.parametrize("name", ["at epoch end", "in epoch 1", "accumulate resumed"])
def test_it_resumes(outcomes, name):
    outcomes.check_unbroken(name)


def test_the_last_batch_of_an_epoch_is_an_update(outcomes):
    assert outcomes.report("accumulate")["notes"]["updates"] == [4, 6, 10, 12]
    assert outcomes.report("accumulate resumed")["notes"]["updates"] == [2, 6, 8]


def test_a_new_rank_accumulates_in_step_with_an_old_one(outcomes):
    outcomes.check_exact("accumulate 2 on 2")
    for rank in range(2):
        assert outcomes.report("accumulate 2 on 2", rank)["notes"]["updates"] == [2, 4, 6, 8, 10]


def test_another_plans_checkpoint_is_refused(outcomes):
    assert "StateError" in outcomes.error("other plan")


@pytest.mark.parametrize("name", ["sixteen", "sixteen, batched by the loader"])
def test_sixteen_samples_are_sharded_once(outcomes, name):
    assert outcomes.steps(name) == [[[i, i + 2], [i + 1, i + 3]] for i in (0, 4, 8, 12)]


def test_a_second_sharding_is_refused(outcomes):
    assert "keep it from accelerator.prepare" in outcomes.error("sharded again")
    assert "use its adapter" in outcomes.error("sharded again and tracked")
    assert "shards this sampler a second time" in outcomes.error("untracked")


def test_accelerate_may_shard_a_sampler_that_does_not(outcomes):
    assert flat(outcomes.steps("left to accelerate")) == list(range(16))


def test_gather_for_metrics_gives_each_sample_once(outcomes):
    outcomes.steps("gathered")
    notes = outcomes.report("gathered")["notes"]
    assert notes == {"gathered": 4 * [2 * [[0, 1, 2, 3, 4]]], "stock": [[1, 1]]}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_that_would_end_too_soon_is_refused(outcomes, name):
    for worth in (1, 2):
        assert "too soon" in outcomes.error(f"{name}, for {worth}")
    assert outcomes.report(f"{name}, for 1")["notes"]["rates"] == [1]
    if name != "range":  # where nothing says that a second epoch will come
        assert outcomes.report(f"{name}, for 2")["notes"]["rates"] == [1]
    outcomes.steps(f"{name}, for 4")
    assert min(outcomes.report(f"{name}, for 4")["notes"]["rates"]) > 0


def test_a_warm_up_may_be_as_long_as_an_epoch(outcomes):
    assert outcomes.steps("warm-up") == []


def test_the_examples_schedule_spans_the_run(outcomes):
    notes = outcomes.report("example")["notes"]
    updates = len(notes["weights"][0])
    expected = [0.05 * (1 - update / updates) for update in range(updates)]
    assert notes["rates"][:updates] == pytest.approx(expected)


def test_under_sequence_parallelism_each_rank_has_batches_of_its_own(outcomes):
    pytest.importorskip("accelerate", "1.16")  # 1.10 has none
    outcomes.check_unbroken("sequence parallel")


def test_under_tensor_parallelism_the_global_rank_is_refused(outcomes):
    assert "found 2 ranks, but accelerate has 1" in outcomes.error("tensor parallel")


class TestInOneProcess:
    @pytest.fixture
    def accelerator(self, monkeypatch):
        from accelerate import Accelerator
        from accelerate.state import AcceleratorState, GradientState

        monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "meta")  # a device that is not the CPU
        yield Accelerator
        AcceleratorState._reset_state(reset_partial_state=True)
        GradientState._reset_state()

    @pytest.fixture
    def prepare(self):
        from croupier.frameworks.accelerate import prepare

        return prepare

    @pytest.fixture
    def sampler(self):
        return cr.Sampler(cr.subset([4, 2, 0, 3, 1]), batch_size=2)

    @pytest.mark.parametrize(("placement", "device"), [(True, "meta"), (False, "cpu")])
    def test_batches_go_to_the_device(self, accelerator, prepare, sampler, placement, device):
        loader = DataLoader(range(5), batch_sampler=sampler)
        loader = prepare(accelerator(device_placement=placement), loader)
        assert [batch.device.type for batch in loader] == 3 * [device]

    def test_a_loader_that_does_not_batch_keeps_its_sampler(self, accelerator, prepare, sampler):
        loader = DataLoader(torch.arange(5), sampler=sampler, batch_size=None)
        loader = prepare(accelerator(device_placement=False), loader)
        assert [batch.tolist() for batch in loader] == [[4, 2], [0, 3], [1]]

    def test_a_break_leaves_no_loader_running(self, accelerator, prepare, sampler):
        accelerator = accelerator()
        for _ in prepare(accelerator, DataLoader(range(5), batch_sampler=sampler)):
            assert accelerator.gradient_state.in_dataloader
            break
        assert not accelerator.gradient_state.in_dataloader

    def test_other_ranks_than_the_accelerators_are_refused(
        self, accelerator, prepare, sampler, monkeypatch
    ):
        accelerator = accelerator()
        monkeypatch.setenv("RANK", "1")
        monkeypatch.setenv("WORLD_SIZE", "2")
        with pytest.raises(ValueError, match="found 2 ranks, but accelerate has 1"):
            prepare(accelerator, DataLoader(range(5), batch_sampler=sampler))

    @pytest.mark.parametrize("is_split", [False, True])
    def test_a_checkpoint_from_any_batch_gives_each_sample_once_and_keeps_a_replan(
        self, accelerator, prepare, is_split, tmp_path, monkeypatch
    ):
        monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "cpu")
        plan = cr.indices(12).shuffle().batch(3 if is_split else 2)
        changed = plan.skip(1, at=(1, 2))

        def train(checkpoint=None):
            host = accelerator(cpu=True, gradient_accumulation_steps=3)
            sampler = cr.Sampler(plan, split=cr.Split(micro_batches=3) if is_split else None)
            model = torch.nn.ParameterList([torch.zeros(12)])  # how often each sample was learnt
            model, optimizer = host.prepare(model, torch.optim.SGD(model.parameters(), lr=3))
            loader = prepare(host, Loader(range(12), sampler, flat=is_split))
            if checkpoint:
                host.load_state(checkpoint)
            for epoch in sampler.epochs(2):
                for number, batch in enumerate(loader):
                    with host.accumulate(model):
                        host.backward(-model[0][batch].sum())
                        optimizer.step()
                        optimizer.zero_grad()
                    if not checkpoint:
                        sampler.replan(changed)
                        host.save_state(tmp_path / f"{epoch}-{number}")
            return model[0].round().tolist()

        expected = [flat([changed.tolist(0), changed.tolist(1)]).count(i) for i in range(12)]
        assert train() == expected
        assert len(saved := list(tmp_path.iterdir())) == (21 if is_split else 11)
        assert all(train(checkpoint) == expected for checkpoint in saved)

    def test_a_loader_out_of_order_is_refused(self, accelerator, prepare, sampler):
        loader = DataLoader(range(5), batch_sampler=sampler, num_workers=1, in_order=False)
        with pytest.raises(ValueError, match="use in_order=True"):
            prepare(accelerator(), loader)
