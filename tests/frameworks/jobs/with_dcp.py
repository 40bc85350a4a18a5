import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.nn.parallel import DistributedDataParallel

from tests.frameworks.harness import EPOCHS
from tests.frameworks.jobs.trial import Model, main


def train(trial):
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


dist.init_process_group("gloo")
main(train, "distributed_checkpoint.py")
