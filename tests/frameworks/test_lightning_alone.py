"""What needs no second process."""

import pytest
import torch
from torch.utils.data import DataLoader

import croupier as cr


def trainer_in(folder, **options):
    import lightning as L  # slow, so not while tests are collected
    from lightning.pytorch.plugins.environments import LightningEnvironment

    return L.Trainer(
        accelerator="cpu", plugins=LightningEnvironment(), default_root_dir=folder, **options
    )


@pytest.mark.filterwarnings("ignore:Couldn't infer the batch indices")
@pytest.mark.parametrize("stage", ["validate", "test", "predict"])
def test_lightning_evaluates_a_tracked_loader_whole_each_time(stage, tmp_path):
    import lightning as L

    seen = []

    class Module(L.LightningModule):
        def validation_step(self, batch):
            seen.append(batch.tolist())
            return batch.sum()

        test_step = predict_step = validation_step

    sampler = cr.Sampler(cr.indices(5), batch_size=2)
    loader = sampler.track(DataLoader(range(5), batch_sampler=sampler))
    trainer = trainer_in(tmp_path, barebones=True)
    for _ in range(2):
        getattr(trainer, stage)(Module(), loader)
    assert seen == 2 * [[0, 1], [2, 3], [4]]


@pytest.mark.filterwarnings("error:Couldn't infer the batch indices")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_prediction_writer_gets_the_indices_of_each_batch(workers, tmp_path):
    import lightning as L
    from lightning.pytorch.callbacks import BasePredictionWriter

    from croupier.frameworks.lightning import SamplerCallback
    from croupier.frameworks.torch import MicroBatches

    batches, epochs = [], []

    class Module(L.LightningModule):
        def predict_step(self, batch, batch_idx, dataloader_idx):
            return batch.tolist()

    class Writer(BasePredictionWriter):
        def write_on_batch_end(self, trainer, module, prediction, indices, *_):
            batches.append(indices)

        def write_on_epoch_end(self, trainer, module, predictions, indices):
            epochs.append(indices)

    def tracked(plan, batch_size=None, loader_batches=None):
        sampler = cr.Sampler(plan, batch_size=batch_size, rank=1, world_size=2)
        how = {"sampler": sampler, "batch_size": loader_batches}
        how = how if loader_batches else {"batch_sampler": sampler}
        return sampler.track(DataLoader(range(11), num_workers=workers, **how))

    def in_micro_batches(plan, count):
        sampler = cr.Sampler(plan, split=cr.Split(micro_batches=count), rank=1, world_size=2)
        dataset = MicroBatches(range(11), torch.tensor)
        loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=list, num_workers=workers)
        return sampler.track(loader, flat=True)

    order = cr.indices(11).shuffle()
    loaders = [
        in_micro_batches(order.batch(8), 1),
        in_micro_batches(order.batch(11), 2),
        tracked(order, batch_size=2),
        tracked(order, loader_batches=4),
        tracked(order, loader_batches=1),
        tracked(cr.batch_by_length(order, range(1, 12), 20)),
    ]
    callbacks = [Writer("batch_and_epoch"), SamplerCallback()]
    trainer = trainer_in(tmp_path, barebones=True, callbacks=callbacks)
    predictions = [trainer.predict(Module(), loaders) for _ in range(2)]
    assert epochs == predictions
    assert batches == [batch for run in predictions for loader in run for batch in loader]


def test_the_deepspeed_strategy_finds_the_batch_size(tmp_path):
    import lightning as L
    from lightning.pytorch.strategies import DeepSpeedStrategy

    class Module(L.LightningModule):
        def train_dataloader(self):
            sampler = cr.Sampler(cr.indices(6), batch_size=3)
            return sampler.track(DataLoader(range(6), batch_sampler=sampler))

    trainer, module = trainer_in(tmp_path, barebones=True), Module()
    trainer.strategy.connect(module)
    trainer._data_connector.attach_data(module)
    assert DeepSpeedStrategy._auto_select_batch_size(trainer.strategy) == 3  # it needs no GPU


class TestAReplanAfterABatch:
    """It is the epoch's last by the old plan, or becomes so by the new one."""

    whole = cr.indices(6).batch(2)
    cut = whole.skip(1, at=2)

    def fit(self, folder, old, new):
        import lightning as L

        from croupier.frameworks.lightning import SamplerCallback

        sampler, seen = cr.Sampler(old), []

        class Module(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.ones(1))

            def training_step(self, batch):
                seen.append((batch[0].item(), self.optimizers().param_groups[0]["lr"]))
                return self.weight.sum()

            def on_train_batch_end(self, *_):
                if len(seen) == 2:
                    sampler.replan(new)

            def validation_step(self, batch):
                if not self.trainer.sanity_checking:
                    seen.append("validation")

            def configure_optimizers(self):
                optimizer = torch.optim.SGD(self.parameters(), lr=1)
                return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

        trainer = trainer_in(folder, barebones=True, max_epochs=2, callbacks=[SamplerCallback()])
        trainer.fit(Module(), sampler.track(DataLoader(range(6), batch_sampler=sampler)), [0])
        return seen

    def test_may_end_the_epoch_which_is_then_validated_and_steps_the_schedule(self, tmp_path):
        seen = self.fit(tmp_path, self.whole, self.cut)
        assert seen == [(0, 1), (2, 1), "validation", (0, 0.5), (2, 0.5), (4, 0.5), "validation"]

    def test_cannot_reopen_the_epoch(self, tmp_path):
        with pytest.raises(RuntimeError, match="replan has made epoch 0 longer"):
            self.fit(tmp_path, self.cut, self.whole)
