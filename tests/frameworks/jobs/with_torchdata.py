import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.frameworks.harness import EPOCHS
from tests.frameworks.jobs.trial import Model, main


def train(trial):
    model = DistributedDataParallel(Model(trial))
    sampler = trial.run.sampler()
    loader, first_epoch = trial.loader(sampler, StatefulDataLoader), 0
    if trial.options.get("track"):
        loader = sampler.track(loader)
    if trial.resume_from:
        first_epoch, state = torch.load(trial.resume_from)
        loader.load_state_dict(state)
    for epoch in range(first_epoch, EPOCHS):
        sampler.set_epoch(epoch)
        for batch in loader:
            model(**batch)["loss"].backward()
            if dist.get_rank() == 0:
                torch.save((epoch, loader.state_dict()), trial.checkpoint)


main(train, "stateful_dataloader.py", starts_group=True)
