from unittest.mock import patch

import torch
from accelerate import Accelerator, DataLoaderConfiguration, ParallelismConfig
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR, LinearLR, SequentialLR
from torch.utils.data import DataLoader

import croupier as cr
from croupier.frameworks.accelerate import prepare
from croupier.frameworks.torch import Loader
from tests.frameworks.harness import EPOCHS, LENGTHS, SIZE
from tests.frameworks.jobs.learner import Learner
from tests.frameworks.jobs.trial import Model, main

UNEVEN = DataLoaderConfiguration(even_batches=False)  # or 1.10 takes no such batch sampler
FIVE = cr.indices(5)
GATHERED = [
    (FIVE, {"batch_size": 1}),
    (FIVE, {"batch_size": 2}),
    (FIVE, {"batch_size": 4, "remainder": "pad"}),
    (FIVE.batch(3), {"split": cr.Split(LENGTHS, micro_batches=1), "min_size": 2}),
]
SCHEDULES = {
    "linear": lambda optimizer, steps: LambdaLR(optimizer, lambda k: max(1 - k / steps, 0)),
    "floor": lambda optimizer, steps: LambdaLR(optimizer, lambda k: max(2 - k / steps, 1) / 2),
    "cosine": CosineAnnealingLR,
    "sequence": lambda optimizer, steps: SequentialLR(
        optimizer, [LinearLR(optimizer, 1, 1, 2), LinearLR(optimizer, 1, 0, steps - 2)], [2]
    ),
    "warm-up": lambda optimizer, steps: LinearLR(optimizer, total_iters=steps),
}
SCHEDULES["range"] = SCHEDULES["linear"]


def loader_of(trial, accelerator):
    sampler, options = trial.run.sampler(), trial.options
    if options.get("loader_batches"):
        sampler = cr.Sampler(sampler.plan)
        loader = DataLoader(trial.dataset, sampler=sampler, batch_size=trial.run.batch_size)
    else:
        loader = trial.loader(sampler)
    if options.get("shard_again"):
        loader = accelerator.prepare(loader)
    if options.get("only_track"):
        return sampler.track(loader)
    # On the CPU, accelerate prepares no model under such a config.
    sizes = options.get("parallelism")
    with patch.object(
        accelerator.state, "parallelism_config", sizes and ParallelismConfig(**sizes)
    ):
        return prepare(accelerator, loader)


def train_in_whole_steps(trial):
    options, learner = trial.options, Learner(trial)
    accelerator = Accelerator(
        cpu=True,
        gradient_accumulation_steps=learner.accumulation,
        dataloader_config=DataLoaderConfiguration(split_batches=options.get("split_batches", True)),
    )
    loader = prepare(accelerator, learner.loader(), flat=learner.is_flat)
    model, optimizer, scheduler = accelerator.prepare(learner, *learner.optimizers())
    if trial.resume_from:
        accelerator.load_state(trial.resume_from)
    if options.get("peek"):
        for _ in loader:
            with accelerator.accumulate(model):
                break
    for _ in learner.sampler.epochs(EPOCHS):
        for batch in loader:
            with accelerator.accumulate(model):
                for micro_batch in batch if "budget" in options["split"] else [batch]:
                    accelerator.backward(model(**micro_batch) * learner.accumulation)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            accelerator.save_state(trial.checkpoint)
            learner.replan_if_due()


def draw_untracked(trial):
    accelerator = Accelerator(cpu=True, dataloader_config=UNEVEN)
    loader = trial.loader(trial.run.sampler(**trial.options.get("seat", {})))
    for batch in accelerator.prepare(loader):
        trial.receive(batch["index"].tolist())


def evaluate(trial):
    accelerator = Accelerator(cpu=True)
    for plan, options in GATHERED:
        sampler = cr.Sampler(plan, **options)
        tensors, objects = [], []
        loader = Loader(range(SIZE), sampler, flat="split" in options)
        for batch in prepare(accelerator, loader):
            tensors += accelerator.gather_for_metrics({"index": batch})["index"].tolist()
            objects += accelerator.gather_for_metrics(batch.tolist())
            assert len(accelerator.gather_for_metrics(batch.sum())) in (1, 2)
        trial.note("gathered", [sorted(tensors), sorted(objects)])
    trial.note("stock", accelerator.gather_for_metrics(torch.ones(1)).tolist())


def follow_schedule(trial):
    accelerator, options = Accelerator(cpu=True), trial.options
    sampler = trial.run.sampler()
    loader = prepare(accelerator, trial.loader(sampler))
    held_out = prepare(accelerator, Loader(range(8), cr.Sampler(cr.indices(8))))
    optimizer = torch.optim.SGD(Model(trial).parameters(), lr=1)
    steps = options["epochs' worth"] * len(loader)
    scheduler = SCHEDULES[options["schedule"]](optimizer, steps)
    optimizer, scheduler = accelerator.prepare(optimizer, scheduler)
    for _ in range(EPOCHS) if options["schedule"] == "range" else sampler.epochs(EPOCHS):
        for _ in loader:
            trial.note("rates", scheduler.get_last_lr()[0])
            optimizer.step()
            scheduler.step()
        list(held_out)


def train(trial):
    if task := trial.options.get("task"):
        return globals()[task](trial)
    if "split" in trial.options:
        return train_in_whole_steps(trial)
    accumulation = trial.options.get("accumulation", 1)
    accelerator = Accelerator(
        cpu=True, gradient_accumulation_steps=accumulation, dataloader_config=UNEVEN
    )
    model = Model(trial)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader_of(trial, accelerator))
    if trial.resume_from:
        accelerator.load_state(trial.resume_from)
    for _ in loader.sampler.epochs(trial.options.get("epochs", EPOCHS)):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch)["loss"])
                optimizer.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                trial.note("updates", len(trial.batches))
                accelerator.save_state(trial.checkpoint)


main(train, "accelerate_loop.py")
