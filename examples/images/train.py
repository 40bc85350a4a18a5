"""An image job, straight from tar and Parquet shards. `kill_and_resume.py` runs it on an S3 server.

torchrun --nproc-per-node 2 train.py s3://bucket FOLDER
"""

import io
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from PIL import Image
from torch import nn

import croupier as cr
from croupier import shards
from croupier.frameworks.torch import Loader

SIZE = 1008  # the samples of the run
RAMP, REPLAN = 6, 12  # the steps at which the batch doubles, and at which the weights may change


def decode(row):
    """A random crop and flip. The loader has seeded it."""
    image = torch.from_numpy(np.array(Image.open(io.BytesIO(row["jpg"])))).permute(2, 0, 1) / 255
    top, left, is_flipped = *torch.randint(5, (2,)), torch.rand(()) < 0.5
    image = image[:, top : top + 12, left : left + 12]
    return image.flip(2) if is_flipped else image, int(row["cls"])


def train(url, folder, *, workers=2, new_weights=None, after_step=lambda step: None):
    dist.init_process_group("gloo")
    paths = {"photos": f"{url}/photos/*.tar", "scans": f"{url}/scans/*.parquet"}
    data = shards.read(paths, transform=decode)
    sources = {name: data.shuffle(part, seed=0) for name, part in data.parts.items()}
    even = cr.mix(sources, {"photos": 1, "scans": 1}, size=SIZE)
    sampler = cr.Sampler(even.batch(24).then(even.batch(48), at=RAMP), split=cr.Split())
    loader = Loader(data, sampler, num_workers=workers)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2), nn.Tanh(), nn.Flatten(), nn.Linear(200, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if (checkpoint := folder / "checkpoint.pt").exists():
        for name, saved in torch.load(checkpoint).items():
            parts[name].load_state_dict(saved)

    parallel = nn.parallel.DistributedDataParallel(model)
    for _ in sampler.epochs(1):
        for images, labels in loader:
            loss = nn.functional.cross_entropy(parallel(images), labels, reduction="sum")
            (loss * sampler.loss_scales()[0]).backward()
            optimizer.step()
            optimizer.zero_grad()
            if (step := loader.state_dict()["position"]) == REPLAN and new_weights:
                new = cr.mix(sources, new_weights, size=SIZE).batch(48)
                sampler.replan(sampler.plan.then(new, at=step))
            if dist.get_rank() == 0:
                torch.save(
                    {name: each.state_dict() for name, each in parts.items()}, folder / "new.pt"
                )
                (folder / "new.pt").replace(checkpoint)  # a kill leaves the old one whole
            after_step(step)
    del parallel  # freed after its group, DDP can hang in gloo
    dist.destroy_process_group()


if __name__ == "__main__":
    train(sys.argv[1], Path(sys.argv[2]))
