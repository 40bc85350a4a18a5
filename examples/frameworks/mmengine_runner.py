"""Stop it at any time, and run it again on any number of processes:

TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 torchrun --nproc-per-node 2 mmengine_runner.py
"""

import gc

import torch
import torch.distributed as dist
from mmengine.model import BaseModel, MMDistributedDataParallel
from mmengine.registry import FUNCTIONS
from mmengine.runner import Runner

import croupier as cr
import croupier.frameworks.mmengine  # registers PlanBatchSampler and SamplerHook


class Classifier(BaseModel):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 2)

    def forward(self, inputs, label, mode):
        return {"loss": torch.nn.functional.cross_entropy(self.layer(inputs), label)}


@FUNCTIONS.register_module(force=True)
def class_balanced(dataset, seed, power):
    return cr.balanced([sample["label"] for sample in dataset], power=power, seed=seed)


def train():
    torch.manual_seed(0)
    model = MMDistributedDataParallel(module=Classifier())  # mmengine does so only on GPUs

    runner = Runner(
        model=model,
        work_dir="work",
        launcher="pytorch",
        resume=True,
        randomness={"seed": 0},
        train_dataloader={
            "dataset": [{"inputs": row, "label": int(row[0] > 1)} for row in torch.randn(100, 4)],
            "collate_fn": {"type": "default_collate"},
            "num_workers": 2,
            "batch_size": 4,
            "sampler": {"type": "DefaultSampler"},
            "batch_sampler": {
                "type": "PlanBatchSampler",
                "plan": {"type": "class_balanced", "power": 0.5},
            },
        },
        train_cfg={"by_epoch": False, "max_iters": 26},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.05}},
        default_hooks={"checkpoint": {"type": "CheckpointHook", "by_epoch": False, "interval": 5}},
        custom_hooks=[{"type": "SamplerHook"}],
    )
    runner.train()


if __name__ == "__main__":
    dist.init_process_group("gloo")  # mmengine does so only on GPUs
    train()
    gc.collect()  # the runner's cycles hold the model: freed after its group, DDP can hang in gloo
    dist.destroy_process_group()
