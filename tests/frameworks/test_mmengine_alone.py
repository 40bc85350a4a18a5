"""What reaches mmengine's weights. `RANK` makes a sampler stand for one of a job's."""

import gc
from itertools import count

import pytest
import torch

import croupier as cr
from tests.plans import flat

pytestmark = pytest.mark.filterwarnings("ignore:Environment variable TORCH_FORCE")
ORDER = cr.indices(10).shuffle()
GROWING = ORDER.skip(4, at=2)  # 3 batches of 2, and then 5 in each epoch
BY_EPOCH, BY_ITER = {"by_epoch": True, "max_epochs": 2}, {"by_epoch": False, "max_iters": 10}


class Rows(torch.utils.data.Dataset):
    pipeline = 0

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return {"index": index, "pipeline": self.pipeline, "noise": torch.rand(())}


@pytest.fixture
def train(tmp_path, monkeypatch):
    from mmengine.hooks import Hook
    from mmengine.model import BaseModel
    from mmengine.runner import Runner

    import croupier.frameworks.mmengine  # noqa: F401

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    numbers = count()

    class Counter(BaseModel):
        """Each sample has a weight of its own, which moves whenever it is learnt."""

        def __init__(self):
            super().__init__()
            self.weights, self.batches = torch.nn.Parameter(torch.zeros(10)), []

        def forward(self, mode, **batch):
            self.batches.append({name: values.tolist() for name, values in batch.items()})
            return {"loss": -self.weights[batch["index"]].sum()}

    class Quick(Runner):
        def _log_env(self, env_cfg):
            """It would run the compiler, to ask for its version."""

    def train(plan=ORDER, loop=BY_EPOCH, counts=1, resume=None, saves=None, **options):
        folder, hooks = tmp_path / str(next(numbers)), options.pop("hooks", {})
        loader = {
            "dataset": Rows(),
            "collate_fn": {"type": "default_collate"},
            "batch_size": 2,
            "sampler": {"type": "DefaultSampler"},
            "batch_sampler": plan and {"type": "PlanBatchSampler", "plan": plan},
        }
        saver = saves and {"type": "CheckpointHook", "interval": 1, "by_epoch": saves == "epochs"}
        runner = Quick(
            model=Counter(),
            work_dir=str(folder),
            train_dataloader=loader | options.pop("loader", {}),
            train_cfg=dict(loop),
            optim_wrapper={"optimizer": {"type": "SGD", "lr": 1}, "accumulative_counts": counts},
            load_from=resume and str(resume),
            resume=bool(resume),
            randomness={"seed": 0},
            default_hooks={"logger": None, "checkpoint": saver},
            custom_hooks=[{"type": "SamplerHook"}, type("Own", (Hook,), hooks)()],
            log_level="ERROR",
            experiment_name=f"{tmp_path.name}-{folder.name}",
            **options,
        )
        runner.train()
        runner.saved = sorted(folder.glob("*.pth"), key=lambda path: int(path.stem.split("_")[1]))
        runner.weights = runner.model.weights.tolist()
        return runner

    gc.freeze()
    yield train
    gc.unfreeze()


@pytest.mark.parametrize(
    ("loop", "saves"), [(BY_EPOCH, "batches"), (BY_EPOCH, "epochs"), (BY_ITER, "batches")]
)
def test_a_checkpoint_from_any_batch_gives_each_sample_once_and_the_same_draws(train, loop, saves):
    whole = train(ORDER, loop, 2, saves=saves)
    assert whole.weights == 10 * [1]  # twice, and halved by the accumulation
    assert len(whole.saved) == (2 if saves == "epochs" else 10)
    for checkpoint in whole.saved:
        resumed = train(ORDER, loop, 2, checkpoint)
        assert resumed.weights == whole.weights
        assert resumed.model.batches == whole.model.batches[10 - len(resumed.model.batches) :]


@pytest.mark.parametrize("loop", [BY_EPOCH, BY_ITER])
def test_a_schedule_by_iteration_goes_back_to_the_last_update_too(train, loop):
    schedule = {"type": "ExponentialLR", "by_epoch": False, "gamma": 0.5}
    whole = train(ORDER, loop, 3, saves="batches", param_scheduler=schedule)
    for checkpoint in whole.saved[:5]:
        assert train(ORDER, loop, 3, checkpoint, param_scheduler=schedule).weights == whole.weights


def on_two_ranks(monkeypatch, train, *args, **options):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        yield train(*args, **options)


def test_a_replan_comes_back_on_other_ranks_and_the_last_update_is_made(train, monkeypatch):
    def replan(self, runner, **_):
        runner.train_dataloader.sampler.replan(GROWING)

    whole = train(counts=2, saves="batches", hooks={"after_train_iter": replan})
    assert whole.max_iters == len(whole.model.batches) == 8
    assert train(counts=2, resume=whole.saved[0]).model.batches == whole.model.batches
    ranks = list(on_two_ranks(monkeypatch, train, counts=2, resume=whole.saved[1]))
    assert [rank.max_iters for rank in ranks] == [2 + 1 + 3] * 2
    seen = [batch["index"] for rank in ranks for batch in rank.model.batches]
    assert sorted(flat(seen)) == sorted(GROWING.tolist()[4:] + GROWING.tolist(1))


def test_a_schedule_that_would_end_at_the_wrong_iteration_is_refused(train, monkeypatch):
    spanning = {"type": "CosineAnnealingLR", "convert_to_iter_based": True}
    with pytest.raises(ValueError, match=r"has 8 iterations.*ends after 6.*end=8"):
        train(GROWING, param_scheduler=spanning)
    for end in (2, 8):
        schedule = {"type": "LinearLR", "by_epoch": False, "end": end}
        assert train(GROWING, param_scheduler=schedule).iter == 8
    saved = train(saves="epochs", param_scheduler=spanning).saved[0]
    assert train(resume=saved, param_scheduler=spanning).iter == 10
    with pytest.raises(ValueError, match=r"has 8 iterations.*ends after 10"):
        list(on_two_ranks(monkeypatch, train, resume=saved, param_scheduler=spanning))


def test_a_batch_of_repeats_moves_no_weight(train, monkeypatch):
    ranks = on_two_ranks(monkeypatch, train, cr.indices(5), loader={"batch_size": 1})
    assert sum(rank.model.weights for rank in ranks).tolist() == 5 * [2] + 5 * [0]


def test_a_checkpoint_without_a_state_is_refused_within_an_epoch_only(train):
    with pytest.raises(cr.StateError, match="no sampler state"):
        train(resume=train(None, saves="batches").saved[6])
    resumed = train(resume=train(None, saves="epochs").saved[0])
    assert flat([batch["index"] for batch in resumed.model.batches]) == ORDER.tolist(1)


def test_a_hook_may_restart_persistent_workers(train):
    def switch(self, runner):
        loader = runner.train_dataloader
        loader.dataset.pipeline = runner.epoch
        if getattr(loader, "persistent_workers", False) is True:
            loader._DataLoader__initialized, loader._iterator = False, None

    workers = {"num_workers": 1, "persistent_workers": True}
    batches = train(loader=workers, hooks={"before_train_epoch": switch}).model.batches
    assert flat([batch["pipeline"] for batch in batches]) == 10 * [0] + 10 * [1]
