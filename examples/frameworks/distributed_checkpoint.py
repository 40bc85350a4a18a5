"""Stop it at any time, and run it again on any number of processes:

torchrun --nproc-per-node 2 distributed_checkpoint.py
"""

from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import TensorDataset

import croupier as cr
from croupier.frameworks.torch import Loader


def train():
    torch.manual_seed(0)
    inputs = torch.randn(100, 4)
    dataset = TensorDataset(inputs, inputs.sum(1, keepdim=True))
    model = DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    sampler = cr.Sampler(cr.indices(dataset).shuffle(seed=0), batch_size=4)
    loader = Loader(dataset, sampler, num_workers=2)

    state = {"model": model, "loader": loader}
    if Path("checkpoint").exists():
        dcp.load(state, checkpoint_id="checkpoint")

    for _ in sampler.epochs(2):
        for step, (inputs, targets) in enumerate(loader, 1):
            torch.nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()
            optimizer.zero_grad()
            if step % 5 == 0:
                dcp.save(state, checkpoint_id="checkpoint")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train()  # it frees the model: freed after its group, DDP can hang in gloo
    dist.destroy_process_group()
