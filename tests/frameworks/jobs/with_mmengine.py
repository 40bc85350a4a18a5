import os

import torch.distributed as dist
from mmengine.config import Config
from mmengine.dataset import DefaultSampler
from mmengine.evaluator import BaseMetric
from mmengine.hooks import Hook
from mmengine.model import BaseModel, MMDistributedDataParallel
from mmengine.registry import DATASETS, FUNCTIONS, METRICS
from mmengine.runner import Runner

import croupier.frameworks.mmengine  # noqa: F401
from tests.frameworks.harness import EPOCHS, PLANS
from tests.frameworks.jobs.trial import Model, Samples, main

os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # for the checkpoints that this job wrote
DATASETS.register_module(module=Samples)


class Wrapped(BaseModel):
    def __init__(self, trial):
        super().__init__()
        self.model = Model(trial)

    def forward(self, index, mode):
        return self.model(index) if mode == "loss" else [{"index": each} for each in index.tolist()]


@METRICS.register_module()
class Arrivals(BaseMetric):
    default_prefix = "arrivals"

    def process(self, data_batch, data_samples):
        self.results += [sample["index"] for sample in data_samples]

    def compute_metrics(self, results):
        return {"order": " ".join(map(str, results))}


@FUNCTIONS.register_module()
def named_plan(dataset, seed, name):
    return PLANS[name]


class Custom(DefaultSampler):
    pass


class Witness(Hook):
    priority = "LOWEST"

    def __init__(self, trial):
        self._trial = trial

    def after_train_iter(self, runner, **_):
        self._name(f"iter_{runner.iter + 1}.pth")

    def after_train_epoch(self, runner):
        self._name(f"epoch_{runner.epoch + 1}.pth")

    def after_val_epoch(self, runner, metrics):
        self._trial.note("evaluations", [*map(int, metrics["arrivals/order"].split())])

    after_test_epoch = after_val_epoch

    def _name(self, saved):
        if dist.get_rank() == 0 and (self._trial.folder / saved).exists():
            self._trial.checkpoint.symlink_to(saved)


def loader_config(plan, batch_size, *, log=os.devnull, shuffle=True, **batch_sampler):
    return {
        "dataset": {"type": "Samples", "log": str(log)},
        "collate_fn": {"type": "default_collate"},
        "batch_size": batch_size,
        "sampler": {"type": "DefaultSampler", "shuffle": shuffle},
        "batch_sampler": {
            "type": "PlanBatchSampler",
            "plan": plan and {"type": "named_plan", "name": plan},
            **batch_sampler,
        },
    }


def train(trial):
    run, options = trial.run, trial.options
    plan = None if options.get("default_plan") else run.plan
    loader = loader_config(plan, run.batch_size, log=trial.folder / "loaded")
    loader |= {"num_workers": run.workers, **options.get("loader", {})}
    if options.get("custom_sampler"):
        loader["sampler"] = {"type": Custom}
    iterations = options.get("iterations")
    config = {
        "train_dataloader": loader,
        "train_cfg": (
            {"by_epoch": False, "max_iters": iterations}
            if iterations
            else {"by_epoch": True, "max_epochs": EPOCHS}
        ),
        "optim_wrapper": {"optimizer": {"type": "SGD", "lr": 0.01}},
    }
    if evaluation := options.get("evaluate"):
        for stage in ("val", "test"):
            config[f"{stage}_dataloader"] = loader_config(batch_size=4, shuffle=False, **evaluation)
            config[f"{stage}_evaluator"] = {"type": "Arrivals"}
            config[f"{stage}_cfg"] = {}
    hooks = [] if options.get("no_hook") else [{"type": "SamplerHook"}]
    checkpoint = {"type": "CheckpointHook", "interval": 1, "by_epoch": "save_epochs" in options}
    runner = Runner(
        model=MMDistributedDataParallel(module=Wrapped(trial)),
        work_dir=str(trial.folder),
        launcher="pytorch",
        load_from=trial.resume_from and str(trial.resume_from.resolve()),
        resume=options.get("resume", bool(trial.resume_from)),
        randomness={"seed": options.get("seed", 0)},
        default_hooks={"logger": None, "checkpoint": checkpoint},
        custom_hooks=[*hooks, Witness(trial)],
        log_level="ERROR",
        experiment_name=trial.folder.name,
        cfg=Config(config) if options.get("dump_config") else None,
        **config,
    )
    runner.train()
    if total := options.get("go_on_to"):
        runner.train_loop._max_iters = total
        runner.train()
    if evaluation:
        runner.test()


main(train, "mmengine_runner.py", starts_group=True)
