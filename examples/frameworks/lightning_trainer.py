"""Stop it at any time, and run it again on any number of processes:

torchrun --nproc-per-node 2 lightning_trainer.py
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


class Regression(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        inputs, targets = batch
        return torch.nn.functional.mse_loss(self.layer(inputs), targets)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = torch.randn(100, 4)
    dataset = TensorDataset(inputs, inputs.sum(1, keepdim=True))

    sampler = cr.Sampler(cr.indices(dataset).shuffle(seed=0), batch_size=4)
    loader = Loader(dataset, sampler, num_workers=2)

    trainer = L.Trainer(
        accelerator="cpu",
        devices=int(os.environ.get("WORLD_SIZE", 1)),
        max_epochs=2,
        plugins=LightningEnvironment(),
        logger=False,
        callbacks=[
            SamplerCallback(),
            ModelCheckpoint("checkpoints", every_n_train_steps=5, save_last=True),
        ],
    )
    trainer.fit(Regression(), loader, ckpt_path="last")
