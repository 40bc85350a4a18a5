"""Stop it at any time, and run it again on any number of processes:

torchrun --nproc-per-node 2 lightning_fabric.py
"""

import os
from pathlib import Path

import torch
from lightning import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment
from torch.utils.data import TensorDataset

import croupier as cr
from croupier.frameworks.torch import Loader

if __name__ == "__main__":
    devices = int(os.environ.get("WORLD_SIZE", 1))
    fabric = Fabric(accelerator="cpu", devices=devices, plugins=LightningEnvironment())
    fabric.launch()

    torch.manual_seed(0)
    inputs = torch.randn(100, 4)
    dataset = TensorDataset(inputs, inputs.sum(1, keepdim=True))
    model = torch.nn.Linear(4, 1)
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=0.05))

    sampler = cr.Sampler(cr.indices(dataset).shuffle(seed=0), batch_size=4)
    loader = Loader(dataset, sampler, num_workers=2)

    state = {"model": model, "optimizer": optimizer, "loader": loader}
    if Path("checkpoint.pt").exists():
        fabric.load("checkpoint.pt", state)

    for _ in sampler.epochs(2):
        for step, batch in enumerate(loader, 1):
            inputs, targets = fabric.to_device(batch)
            fabric.backward(torch.nn.functional.mse_loss(model(inputs), targets))
            optimizer.step()
            optimizer.zero_grad()
            if step % 5 == 0:
                fabric.save("checkpoint.pt", state)
