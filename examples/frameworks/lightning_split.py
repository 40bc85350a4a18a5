"""The same updates on any number of processes, with any accumulation:

torchrun --nproc-per-node 2 lightning_split.py
"""

import os

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.utils.data import TensorDataset

import croupier as cr
from croupier.frameworks.lightning import SamplerCallback
from croupier.frameworks.torch import Loader

ACCUMULATION = 2


class Regression(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch, batch_idx):
        inputs, targets = batch
        summed = torch.nn.functional.mse_loss(self.layer(inputs), targets, reduction="sum")
        scales = self.trainer.train_dataloader.sampler.loss_scales()
        return summed * scales[batch_idx % ACCUMULATION] * ACCUMULATION  # Lightning divides by it

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = torch.randn(100, 4)
    dataset = TensorDataset(inputs, inputs.sum(1, keepdim=True))

    plan = cr.indices(dataset).shuffle(seed=0).batch(16)  # samples in an update, on all ranks
    sampler = cr.Sampler(plan, split=cr.Split(micro_batches=ACCUMULATION))

    trainer = L.Trainer(
        accelerator="cpu",
        devices=int(os.environ.get("WORLD_SIZE", 1)),
        max_steps=14,
        accumulate_grad_batches=ACCUMULATION,
        plugins=LightningEnvironment(),
        logger=False,
        callbacks=[
            SamplerCallback(),
            ModelCheckpoint("checkpoints", every_n_train_steps=5, save_last=True),
        ],
    )
    trainer.fit(Regression(), Loader(dataset, sampler, flat=True), ckpt_path="last")
