"""What reaches Lightning's weights. A sampler that is given a rank stands for one of a job's."""

import gc
from contextlib import suppress

import pytest
import torch

import croupier as cr
from croupier.frameworks.torch import Loader
from tests.plans import flat

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")
ORDER, EPOCHS = cr.indices(10).shuffle(), 2
WHOLE = flat([ORDER.tolist(epoch) for epoch in range(EPOCHS)])


class Crash(Exception):
    pass


def plain(plan=ORDER, batch_size=2, **options):
    return Loader(range(10), cr.Sampler(plan, batch_size=batch_size, **options))


def in_micro_batches(plan=None, **options):
    sampler = cr.Sampler(plan or ORDER.batch(4), split=cr.Split(micro_batches=2), **options)
    return Loader(range(10), sampler, flat=True)


@pytest.fixture
def job(tmp_path):
    import lightning as L  # slow, so not while tests are collected
    from lightning.pytorch.plugins.environments import LightningEnvironment

    from croupier.frameworks.lightning import SamplerCallback

    class Job(L.LightningModule):
        """Each sample has a weight of its own, which counts how often it was learnt."""

        def __init__(self, accumulation=2, callbacks=None, hooks=(), **options):
            super().__init__()
            self.counts, self.saved = torch.nn.Parameter(torch.zeros(10)), []
            self.batches, self.crash = 0, None
            self.runner = L.Trainer(
                accelerator="cpu",
                plugins=LightningEnvironment(),
                default_root_dir=tmp_path,
                accumulate_grad_batches=accumulation,
                callbacks=[SamplerCallback()] if callbacks is None else callbacks,
                **{"max_epochs": EPOCHS, "num_sanity_val_steps": 0, **options},
                logger=False,
                enable_checkpointing=any("Checkpoint" in repr(each) for each in callbacks or ()),
                enable_progress_bar=False,
                enable_model_summary=False,
            )
            for hook in hooks:
                setattr(self, hook, self.save)

        def training_step(self, batch):
            if self.batches == self.crash:
                raise Crash
            self.batches += 1
            return -self.counts[batch].sum() * self.runner.accumulate_grad_batches

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1)

        def save(self, *_, **__):
            self.saved.append(tmp_path / f"{id(self)}-{len(self.saved)}.ckpt")
            self.runner.save_checkpoint(self.saved[-1])

        def fit(self, loader, checkpoint=None):
            with suppress(Crash):
                self.runner.fit(self, loader, [0], ckpt_path=checkpoint)
            return self

        @property
        def learnt(self):
            return [round(count) for count in self.counts.tolist()]

    gc.freeze()  # Lightning collects often, and each time would go through all that is imported
    yield Job
    gc.unfreeze()


@pytest.mark.parametrize(
    ("hook", "loader"),
    [
        ("on_train_batch_start", plain),  # as a signal from SLURM may
        ("on_after_backward", plain),
        ("on_train_batch_end", plain),
        ("on_validation_end", plain),
        ("on_after_backward", in_micro_batches),
        ("on_validation_end", in_micro_batches),
    ],
)
def test_a_checkpoint_from_any_batch_gives_each_sample_once_an_epoch(job, hook, loader):
    options = {"val_check_interval": 1} if "validation" in hook else {}
    whole = job(hooks=[hook], **options).fit(loader())
    assert whole.learnt == 10 * [EPOCHS]
    assert len(whole.saved) == whole.batches
    for checkpoint in whole.saved:
        assert job(**options).fit(loader(), checkpoint).learnt == 10 * [EPOCHS]


@pytest.mark.parametrize("crash", range(7))
def test_so_does_one_that_is_saved_on_an_exception(job, crash, tmp_path):
    from lightning.pytorch.callbacks import OnExceptionCheckpoint

    from croupier.frameworks.lightning import SamplerCallback

    first = job(3, [OnExceptionCheckpoint(tmp_path, "crash"), SamplerCallback()])
    first.crash = crash
    assert first.fit(plain()).batches == crash
    assert job(3).fit(plain(), tmp_path / "crash.ckpt").learnt == 10 * [EPOCHS]


def test_so_does_one_from_the_first_batch_after_a_resume(job, tmp_path):
    from lightning.pytorch.callbacks import ModelCheckpoint

    from croupier.frameworks.lightning import SamplerCallback

    for crash in (3, 1, None):
        saver = ModelCheckpoint(tmp_path, every_n_train_steps=1, save_last=True)
        last = job(2, [SamplerCallback(), saver])
        last.crash = crash
        last.fit(plain(), "last")
    assert last.learnt == 10 * [EPOCHS]


@pytest.mark.parametrize("at", [2, 3])  # after an update, and within an accumulation
def test_a_replan_comes_back_on_other_ranks(job, at):
    first, loader = job(hooks=["on_validation_end"], val_check_interval=1), plain(batch_size=1)
    first.crash, changed = 3, ORDER.skip(2, at=at)

    def replan(*_):
        if first.batches == at:
            loader.sampler.replan(changed)

    first.on_train_batch_end = replan
    first.fit(loader)
    ranks = [
        job(max_epochs=1).fit(plain(batch_size=1, rank=rank, world_size=2), first.saved[at - 1])
        for rank in range(2)
    ]
    counts = ranks[0].counts + ranks[1].counts - first.counts
    assert counts.tolist() == [sample in changed.tolist() for sample in range(10)]


@pytest.mark.parametrize("steps", [1, 3, 4])
@pytest.mark.parametrize("is_made_again", [False, True])
def test_a_second_fit_goes_on(job, steps, is_made_again):
    model = job(max_steps=steps, max_epochs=-1).fit(loader := plain())
    model.runner.fit_loop.epoch_loop.max_steps = 6
    assert model.fit(plain() if is_made_again else loader).learnt == 10 * [EPOCHS]


def test_also_with_more_epochs_or_other_data(job):
    model = job(max_epochs=1).fit(loader := plain())
    model.runner.fit_loop.max_epochs = 2
    assert model.fit(loader).learnt == 10 * [2]
    model.runner.fit_loop.max_epochs = 3
    assert model.fit(plain(cr.indices(4))).learnt == 4 * [3] + 6 * [2]


def test_a_search_for_the_learning_rate_is_no_resume(job):
    from lightning.pytorch.tuner import Tuner

    model, loader = job(1), plain()
    Tuner(model.runner).lr_find(model, loader, [0], num_training=4, update_attr=False)
    assert model.fit(loader).learnt == 10 * [EPOCHS]


@pytest.mark.parametrize(
    "loader",
    [
        lambda **seat: plain(batch_size=1, **seat),
        lambda **seat: in_micro_batches(ORDER.batch(8), **seat),
    ],
)
def test_a_batch_of_repeats_moves_no_weight(job, loader):
    ranks = [job().fit(loader(rank=rank, world_size=3)) for rank in range(3)]
    assert sum(rank.counts for rank in ranks).tolist() == 10 * [EPOCHS]


class TestWithoutTheCallback:
    def test_a_resume_is_refused_and_works_once_it_is_added(self, job):
        first = job(1, [], ["on_train_batch_end"]).fit(plain())
        assert first.learnt == 10 * [EPOCHS]
        with pytest.raises(RuntimeError, match="SamplerCallback"):
            job(1, []).fit(plain(), first.saved[6])
        assert job(1).fit(plain(), first.saved[6]).learnt == 10 * [EPOCHS]

    def test_a_longer_epoch_is_refused(self, job):
        with pytest.raises(RuntimeError, match=r"another length.*SamplerCallback"):
            job(1, []).fit(plain(ORDER.skip(4, at=2)))

    def test_a_batchs_own_code_may_draw_from_a_sampler(self, job):
        first = job(1, [], ["on_train_epoch_end"]).fit(torch.arange(10).view(5, 2))
        resumed, drawn = job(1, []), []
        resumed.on_train_batch_end = lambda *_: drawn.extend(cr.Sampler(cr.indices(1)))
        resumed.fit(torch.arange(10).view(5, 2), first.saved[0])
        assert drawn == 5 * [0]


def test_a_checkpoint_without_a_state_is_refused_within_an_epoch_only(job):
    hooks = ["on_train_batch_end", "on_train_epoch_end"]
    saved = job(1, [], hooks).fit(torch.tensor(WHOLE[:10]).view(5, 2)).saved
    with pytest.raises(cr.StateError, match=r"no sampler state.*checkpoint\['croupier'\]"):
        job(1).fit(plain(), saved[1])
    for checkpoint in saved[4:6]:
        assert job(1).fit(plain(), checkpoint).learnt == 10 * [EPOCHS]
    torch.save(torch.load(saved[7]) | {"croupier": plain().state_dict()}, saved[7])
    assert sum(job(1).fit(plain(), saved[7]).learnt) == 10 + 4 + 10


@pytest.mark.parametrize("options", [{"batch_size": 1}, {"batch_size": 2, "remainder": "pad"}])
def test_a_prediction_writer_gets_each_sample_once(job, options):
    from lightning.pytorch.callbacks import BasePredictionWriter

    from croupier.frameworks.lightning import SamplerCallback

    written = []

    class Writer(BasePredictionWriter):
        def write_on_epoch_end(self, trainer, module, predictions, indices):
            assert [predictions] == indices
            written.extend(flat(predictions))

    def predict(loader):
        model = job(1, [Writer("epoch"), SamplerCallback()])
        model.predict_step = lambda batch: batch.tolist()
        model.runner.predict(model, loader)

    for rank in range(2):
        loader = plain(cr.indices(5), rank=rank, world_size=2, **options)
        before = loader.sampler.options
        predict(loader)
        assert loader.sampler.options == before
    assert sorted(written) == list(range(5))
    with pytest.raises(ValueError, match=r"repeats.*leave out the split"):
        predict(in_micro_batches(cr.indices(5).batch(4), rank=0, world_size=2))


@pytest.mark.parametrize("stage", ["validate", "test"])
@pytest.mark.parametrize(("size", "expected"), [(5, [4, 2, 4]), (1, [0, 0, 0])])
def test_a_batch_of_repeats_moves_no_metric(job, stage, size, expected):
    from torchmetrics import SumMetric

    def step(batch, batch_idx, dataloader_idx):
        if dataloader_idx:
            model.log("sum", batch.float().sum(), reduce_fx="sum", add_dataloader_idx=False)
            model.log("count", 1.0, reduce_fx="sum", add_dataloader_idx=False)
            model.total.update(batch)

    model = job()
    model.total, model.validation_step, model.test_step = SumMetric(), step, step
    loader = plain(cr.subset([2, 1, 4, 3, 0][:size]), 1, rank=1, world_size=2)
    _, logged = getattr(model.runner, stage)(model, [[0], loader], verbose=False)
    assert [logged["sum"], logged["count"], model.total.compute()] == expected


def test_nor_one_of_training(job):
    model = job(1, max_epochs=1)
    model.on_before_backward = lambda _: model.log("count", 1.0, on_epoch=True, reduce_fx="sum")
    model.fit(plain(cr.indices(5), 1, rank=1, world_size=2))
    assert (model.batches, model.runner.callback_metrics["count_epoch"]) == (3, 2)
