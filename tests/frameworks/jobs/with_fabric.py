import torch
from lightning import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment
from torch.utils.data import DataLoader

import croupier as cr
from tests.frameworks.harness import EPOCHS
from tests.frameworks.jobs.trial import Model, main


def train(trial):
    fabric = Fabric(accelerator="cpu", devices=trial.run.ranks, plugins=LightningEnvironment())
    fabric.launch()
    model = Model(trial)
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=0.01))
    sampler = trial.run.sampler()
    if trial.options.get("shard_again"):
        sampler = cr.Sampler(sampler.plan, **trial.options.get("seat", {}))
        loader = fabric.setup_dataloaders(DataLoader(trial.dataset, sampler=sampler, batch_size=2))
    else:
        loader = fabric.setup_dataloaders(trial.loader(sampler), use_distributed_sampler=False)
    if not trial.options.get("untracked"):
        loader = sampler.track(loader)
    state = {"model": model, "optimizer": optimizer, "sampler": sampler}
    if trial.resume_from:
        fabric.load(trial.resume_from, state)
    for _ in sampler.epochs(EPOCHS):
        for batch in loader:
            fabric.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if not trial.options.get("untracked"):
                fabric.save(trial.checkpoint, state)


main(train, "lightning_fabric.py")
