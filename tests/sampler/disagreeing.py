"""A job on two ranks that disagree in each way, and that only look as if they did."""

from itertools import islice

import pytest
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

import croupier as cr
from croupier.frameworks.torch import mesh_rank

dist.init_process_group("gloo")
rank, order = dist.get_rank(), cr.indices(40).shuffle()
state = {**cr.Sampler(order).state_dict(), "position": 6}


def train(sampler, at_step_3=lambda: None):
    """Rank 0 goes first, so that rank 1 is the one to find out."""
    if rank:
        dist.barrier()
    try:
        for number, _ in enumerate(sampler):
            if number == 3:
                at_step_3()
    finally:
        if not rank:
            dist.barrier()


def refused(cause, *args):
    if rank:
        with pytest.raises(RuntimeError, match=cause):
            train(*args)
    else:
        train(*args)


refused("same seed", cr.Sampler(cr.indices(40).shuffle(rank)))

sampler = cr.Sampler(order)
if not rank:
    sampler.load_state_dict(state)
refused(r"\(0, 0\), but rank 0 from \(0, 6\)", sampler)

sampler = cr.Sampler(order)
refused("other changes", sampler, lambda: sampler.replan(order.skip(1 + rank, at=20)))

sampler = cr.Sampler(order)
if not rank:
    next(iter(sampler))
    list(islice(sampler, 5))
    list(cr.Sampler(order.shuffle(), rank=0, world_size=1))
sampler.load_state_dict(state)
for epoch in sampler.epochs(3):
    train(sampler, lambda epoch=epoch: sampler.replan(sampler.plan.skip(2, at=(epoch, 30))))

kept = init_device_mesh("cpu", (1, 2), mesh_dim_names=("replicate", "shard"))
train(cr.Sampler(order))
mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp"))
with pytest.raises(RuntimeError, match=r"'tp'.*mesh_rank"):
    next(iter(cr.Sampler(order)))
own, ranks = mesh_rank(mesh, "dp")
assert list(cr.Sampler(order, rank=own, world_size=ranks)) == order.tolist()
dist.barrier()
dist.destroy_process_group()
print("all held")
