"""Stop it at any time, and run it again on any number of processes:

torchrun --nproc-per-node 2 stateful_dataloader.py
"""

from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import TensorDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import croupier as cr


def train():
    torch.manual_seed(0)
    inputs = torch.randn(100, 4)
    dataset = TensorDataset(inputs, inputs.sum(1, keepdim=True))
    model = DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    sampler = cr.Sampler(cr.indices(dataset).shuffle(seed=0), batch_size=4)
    loader = StatefulDataLoader(dataset, batch_sampler=sampler, num_workers=2)

    if Path("checkpoint.pt").exists():
        checkpoint = torch.load("checkpoint.pt")
        model.load_state_dict(checkpoint["model"])
        loader.load_state_dict(checkpoint["loader"])

    for _ in sampler.epochs(2):
        for step, (inputs, targets) in enumerate(loader, 1):
            torch.nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()
            optimizer.zero_grad()
            if step % 5 == 0 and dist.get_rank() == 0:
                state = {"model": model.state_dict(), "loader": loader.state_dict()}
                torch.save(state, "checkpoint.pt")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train()  # it frees the model: freed after its group, DDP can hang in gloo
    dist.destroy_process_group()
