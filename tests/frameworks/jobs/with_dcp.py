import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from tests.frameworks.harness import EPOCHS
from tests.frameworks.jobs.learner import Learner
from tests.frameworks.jobs.trial import Model, main


def train_sharded(trial):
    model = fully_shard(Learner(trial), mesh=init_device_mesh("cpu", (trial.run.ranks,)))
    (optimizer, scheduler), sampler = model.optimizers(), model.sampler

    def state():
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "scheduler": scheduler, "sampler": sampler}

    if trial.resume_from:
        dcp.load(saved := state(), checkpoint_id=trial.resume_from)
        set_state_dict(
            model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
        )
    loader = sampler.track(model.loader())
    for _ in sampler.epochs(EPOCHS):
        for step in loader:
            for micro_batch in step:
                model(**micro_batch).backward()
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            model.replan_if_due()
            updates = len(trial.notes["updates"])
            if updates in trial.options.get("saves", []):
                dcp.save(state(), checkpoint_id=trial.folder / f"after{updates}")


def train(trial):
    if "split" in trial.options:
        return train_sharded(trial)
    model = DistributedDataParallel(Model(trial))
    sampler = trial.run.sampler()
    loader = sampler.track(trial.loader(sampler))
    state = {"model": model, "sampler": sampler}
    if trial.resume_from:
        dcp.load(state, checkpoint_id=trial.resume_from)
    for _ in sampler.epochs(EPOCHS):
        for batch in loader:
            model(**batch)["loss"].backward()
            dcp.save(state, checkpoint_id=trial.checkpoint)


main(train, "distributed_checkpoint.py", starts_group=True)
