"""The same updates and rates on any number of processes, with any accumulation:

torchrun --nproc-per-node 2 accelerate_split.py
"""

from pathlib import Path

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import TensorDataset

import croupier as cr
from croupier.frameworks.accelerate import prepare
from croupier.frameworks.torch import Loader

ACCUMULATION = 2

if __name__ == "__main__":
    accelerator = Accelerator(
        cpu=True,
        gradient_accumulation_steps=ACCUMULATION,
        dataloader_config=DataLoaderConfiguration(split_batches=True),  # for the scheduler
    )

    torch.manual_seed(0)
    inputs = torch.randn(100, 4)
    dataset = TensorDataset(inputs, inputs.sum(1, keepdim=True))

    plan = cr.indices(dataset).shuffle(seed=0).batch(16)  # samples in an update, on all ranks
    sampler = cr.Sampler(plan, split=cr.Split(micro_batches=ACCUMULATION))
    loader = prepare(accelerator, Loader(dataset, sampler, flat=True))

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    scheduler = LambdaLR(optimizer, lambda update: 1 - update / (2 * len(plan)))
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
    if Path("checkpoint").exists():
        accelerator.load_state("checkpoint")

    for _ in sampler.epochs(2):
        for number, (inputs, targets) in enumerate(loader):
            with accelerator.accumulate(model):
                summed = torch.nn.functional.mse_loss(model(inputs), targets, reduction="sum")
                scale = sampler.loss_scales()[number % ACCUMULATION]
                accelerator.backward(summed * scale * ACCUMULATION)  # which divides by it
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients and scheduler.scheduler.last_epoch % 5 == 0:
                accelerator.save_state("checkpoint")
