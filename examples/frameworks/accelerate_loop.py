"""Stop it at any time, and run it again on any number of processes:

torchrun --nproc-per-node 2 accelerate_loop.py
"""

import math
from pathlib import Path

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import TensorDataset

import croupier as cr
from croupier.frameworks.accelerate import prepare
from croupier.frameworks.torch import Loader

if __name__ == "__main__":
    accelerator = Accelerator(
        cpu=True,
        gradient_accumulation_steps=2,
        dataloader_config=DataLoaderConfiguration(split_batches=True),  # for the scheduler
    )

    torch.manual_seed(0)
    inputs = torch.randn(100, 4)
    dataset = TensorDataset(inputs, inputs.sum(1, keepdim=True))
    model = torch.nn.Linear(4, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.05))

    sampler = cr.Sampler(cr.indices(dataset).shuffle(seed=0), batch_size=2)
    loader = prepare(accelerator, Loader(dataset, sampler, num_workers=2))

    updates = 2 * math.ceil(len(loader) / accelerator.gradient_accumulation_steps)
    scheduler = accelerator.prepare(LambdaLR(optimizer, lambda step: max(1 - step / updates, 0)))

    if Path("checkpoint").exists():
        accelerator.load_state("checkpoint")

    for _ in sampler.epochs(2):
        for step, (inputs, targets) in enumerate(loader, 1):
            with accelerator.accumulate(model):
                accelerator.backward(torch.nn.functional.mse_loss(model(inputs), targets))
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            if step % 10 == 0:
                accelerator.save_state("checkpoint")
