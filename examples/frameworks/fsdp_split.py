"""A sharded model, a token budget and a batch-size ramp. Resume it on any number of processes:

torchrun --nproc-per-node 2 fsdp_split.py
"""

from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import croupier as cr
from croupier.frameworks.torch import Loader

if __name__ == "__main__":
    if not dist.is_initialized():
        dist.init_process_group("gloo")

    torch.manual_seed(0)
    lengths = torch.randint(1, 40, (100,)).tolist()
    dataset = [torch.randn(length, 4) for length in lengths]
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = fully_shard(torch.nn.Linear(4, 4), mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    order = cr.indices(dataset).shuffle(seed=0)
    plan = order.batch(8).then(order.batch(16), at=6)
    sampler = cr.Sampler(plan, split=cr.Split(lengths, budget=64))
    loader = Loader(dataset, sampler, collate_fn=torch.cat)

    state = {"model": model, "loader": loader}
    if Path("checkpoint").exists():
        dcp.load(state, checkpoint_id="checkpoint")

    for _ in sampler.epochs(2):
        for step, micro_batches in enumerate(loader, 1):
            for tokens, scale in zip(micro_batches, sampler.loss_scales(lengths), strict=True):
                ((model(tokens) - tokens).square().sum() * scale).backward()
            optimizer.step()
            optimizer.zero_grad()
            if step % 5 == 0:
                dcp.save(state, checkpoint_id="checkpoint")
