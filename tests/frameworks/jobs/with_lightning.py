import os
from unittest.mock import patch

import lightning as L
import torch
from lightning.pytorch.callbacks import (
    GradientAccumulationScheduler,
    RichProgressBar,
    TQDMProgressBar,
)
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from torch.utils.data import DataLoader, Dataset

import croupier as cr
from croupier.frameworks.lightning import SamplerCallback
from tests.frameworks.harness import EPOCHS, SIZE
from tests.frameworks.jobs.learner import Learner
from tests.frameworks.jobs.trial import Model, Samples, main

OTHER_CALLBACKS = {
    "tqdm": TQDMProgressBar,
    "rich": RichProgressBar,
    "accumulation": lambda: GradientAccumulationScheduler({1: 2}),
}


class Module(L.LightningModule):
    def __init__(self, trial):
        super().__init__()
        self.model, self.trial, self.options = Model(trial), trial, trial.options

    def train_dataloader(self):
        sampler = self.trial.run.sampler()
        if self.options.get("reload_sets_epoch"):
            sampler.set_epoch(self.current_epoch)
        if self.options.get("untracked") == "training":
            return DataLoader(self.trial.dataset, sampler=cr.Sampler(sampler.plan), batch_size=2)
        if self.options.get("loader_batches"):
            sampler = cr.Sampler(sampler.plan)
            return sampler.track(DataLoader(self.trial.dataset, sampler=sampler, batch_size=2))
        return sampler.track(self.trial.loader(sampler))

    def val_dataloader(self):
        sampler = cr.Sampler(cr.indices(SIZE), batch_size=4)
        if self.options.get("untracked") == "validation":
            return DataLoader(Samples(), sampler=cr.Sampler(sampler.plan), batch_size=4)
        return sampler.track(DataLoader(Samples(), batch_sampler=sampler))

    def training_step(self, batch):
        return self.model(**batch)

    def on_validation_start(self):
        self.validated = []

    def validation_step(self, batch):
        self.validated += batch["index"].tolist()

    def configure_optimizers(self):
        if self.options.get("estimate"):
            self.trial.note("estimate", self.trainer.estimated_stepping_batches)
        return torch.optim.SGD(self.parameters(), lr=0.01)

    def on_train_epoch_start(self):
        self.save("epoch start")

    def on_train_batch_end(self, *_):
        self.save("batch end")

    def on_validation_end(self):
        self.trial.note("validations", [len(self.trial.batches), self.validated])
        if not self.trainer.sanity_checking:
            self.save("validation end")

    def on_train_epoch_end(self):
        self.save("epoch end")

    def save(self, moment):
        if moment == self.options.get("save", "batch end"):
            self.trainer.save_checkpoint(self.trial.checkpoint)


class InWholeSteps(Module):
    def __init__(self, trial):
        super().__init__(trial)
        self.model = Learner(trial)
        self.automatic_optimization = not self.options.get("manual")

    def train_dataloader(self):
        return self.model.sampler.track(self.model.loader(), flat=self.model.is_flat)

    def training_step(self, batch):
        if self.automatic_optimization:
            return self.model(**batch) * self.trainer.accumulate_grad_batches
        for micro_batch in batch:
            self.manual_backward(self.model(**micro_batch))
        self.optimizers().step()
        self.optimizers().zero_grad()
        self.lr_schedulers().step()

    def configure_optimizers(self):
        if self.options.get("estimate"):
            self.trial.note("estimate", self.trainer.estimated_stepping_batches)
        optimizer, scheduler = self.model.optimizers()
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def on_train_batch_end(self, outputs, batch, index):
        super().on_train_batch_end()
        self.model.replan_if_due()


class TensorParallel(DDPStrategy):
    @property
    def distributed_sampler_kwargs(self):
        return {"num_replicas": 1, "rank": 0}


class Noise(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.rand(())


class Evaluated(L.LightningModule):
    def __init__(self, trial):
        super().__init__()
        self.trial = trial

    def configure_model(self):
        pass

    def validation_step(self, batch):
        self.trial.receive(batch.tolist())
        if self.trial.options.get("logged"):
            self.log("mean", batch.float().mean(), batch_size=len(batch), sync_dist=True)

    test_step = predict_step = validation_step


def evaluate(trial, stage, dataset, strategy, batch_size=2, **seat):
    sampler = cr.Sampler(cr.indices(dataset), batch_size=batch_size, **seat)
    loader = DataLoader(dataset, batch_sampler=sampler, num_workers=trial.run.workers)
    trainer = L.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=strategy,
        plugins=LightningEnvironment(),
        callbacks=[SamplerCallback()],
        logger=False,
        enable_progress_bar=False,
    )
    getattr(trainer, stage)(Evaluated(trial), sampler.track(loader))
    trial.note("logged", [value.item() for value in trainer.callback_metrics.values()])


def train(trial):
    options = trial.options
    if options.get("seed_workers"):
        with patch.dict(os.environ):
            L.seed_everything(0, workers=True)
            return evaluate(trial, "validate", Noise(), DDPStrategy())
    if size := options.get("logged"):
        return evaluate(trial, "validate", range(1, size + 1), DDPStrategy(), 1)
    if stage := options.get("model_parallel"):
        strategy = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)
        return evaluate(trial, stage, range(4), strategy, **options.get("seat", {}))
    strategy = TensorParallel if options.get("tensor_parallel") else DDPStrategy
    module = (InWholeSteps if "split" in options else Module)(trial)
    others = [OTHER_CALLBACKS[name]() for name in options.get("callbacks", [])]
    defaults = {"max_epochs": EPOCHS, "enable_progress_bar": bool(others)}
    if "split" in options:
        defaults["accumulate_grad_batches"] = module.model.accumulation
    trainer = L.Trainer(
        accelerator="cpu",
        devices=trial.run.ranks,
        strategy=strategy() if trial.run.ranks > 1 else "auto",
        plugins=LightningEnvironment(),
        callbacks=[*others, SamplerCallback()],
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        **defaults | options.get("trainer", {}),
    )
    trainer.fit(module, ckpt_path=trial.resume_from)
    if options.get("save") == "after fit":
        trainer.save_checkpoint(trial.checkpoint)


main(train, "lightning_trainer.py")
