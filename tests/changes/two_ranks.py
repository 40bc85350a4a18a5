"""A job on two ranks that replans within a tracked loader."""

import pytest
import torch.distributed as dist
from torch.utils.data import DataLoader

import croupier as cr
from croupier.frameworks.torch import check_ranks

dist.init_process_group("gloo")
order = cr.indices(40).shuffle()
sampler, steps = (
    cr.Sampler(order.batch(4), split=cr.Split(), rank=dist.get_rank(), world_size=2),
    [],
)
options = {"collate_fn": list, "num_workers": 1, "persistent_workers": True}
for part in sampler.track(DataLoader(range(40), batch_sampler=sampler, **options)):
    parts = [None, None]
    dist.all_gather_object(parts, part)
    steps.append(parts[0] + parts[1])
    if len(steps) == 2:
        plan, state = sampler.plan, sampler.state_dict()
        sampler.replan(plan.then(order.batch(8 + sampler.rank), at=state))
        with pytest.raises(RuntimeError, match="ranks disagree on the plan"):
            check_ranks(sampler)  # though their states are still equal
        sampler.replan(plan.then(order.batch(8), at=state))
        check_ranks(sampler)
assert steps == order.batch(4).then(order.batch(8), at=2).tolist()
dist.destroy_process_group()
print("all held")
