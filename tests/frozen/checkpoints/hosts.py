"""A tiny job for each host that stores a sampler's state, and the recorder of their checkpoints.

Run it with a release's own Python to record that release, in a folder of the given name:

    python tests/frozen/checkpoints/hosts.py 0.2

Each job trains for three epochs, and saves once, in the middle of the second. `remaining.json`
holds the batches that came after the save. Hosts are slow to import, so each job does that itself.
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader

import croupier as cr

HERE = Path(__file__).resolve().parent
SAVED = "checkpoint"
# These are most of a checkpoint's bytes, and no resume needs them to find its place.
LEFT_OUT = ("rng_state*", "random_states*", "training_args.bin", "tokenizer*", "*config.json")

EPOCHS = 3
ROWS = [{"index": index} for index in range(22)]
ORDER = cr.indices(ROWS).shuffle(seed=0)  # 6 batches of 4
RAMP = ORDER.batch(2).then(ORDER.batch(4), at=3)  # 7 steps, and then 6 in each epoch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(2))
        self.batches, self.saved_after = [], None

    def forward(self, index):
        self.batches.append(index.tolist())
        return {"loss": self.weight.square().sum()}

    def is_due(self, batches=9):
        """Whether to save now."""
        if len(self.batches) == batches:
            self.saved_after = batches
        return len(self.batches) == batches


def lightning(model, resume):
    import lightning as L
    from lightning.pytorch.plugins.environments import LightningEnvironment

    from croupier.frameworks.lightning import SamplerCallback

    class Module(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(**batch)

        def on_train_batch_end(self, *_):
            if not resume and model.is_due():
                self.trainer.save_checkpoint(SAVED)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    sampler = cr.Sampler(RAMP, split=cr.Split())
    L.Trainer(
        accelerator="cpu",
        plugins=LightningEnvironment(),
        callbacks=[SamplerCallback()],
        max_epochs=EPOCHS,
        barebones=True,
    ).fit(Module(), sampler.track(DataLoader(ROWS, batch_sampler=sampler)), ckpt_path=resume)


def accelerate(model, resume):
    from accelerate import Accelerator

    from croupier.frameworks.accelerate import prepare

    accelerator, sampler = Accelerator(cpu=True), cr.Sampler(ORDER, batch_size=4)
    loader = prepare(accelerator, DataLoader(ROWS, batch_sampler=sampler))
    accelerator.prepare(model)
    if resume:
        accelerator.load_state(resume)
    for _ in sampler.epochs(EPOCHS):
        for batch in loader:
            model(**batch)
            if not resume and model.is_due():
                accelerator.save_state(SAVED)


def distributed_checkpoint(model, resume):
    import torch.distributed.checkpoint as dcp

    sampler = cr.Sampler(RAMP, split=cr.Split())
    loader = sampler.track(DataLoader(ROWS, batch_sampler=sampler))
    state = {"model": model, "sampler": sampler}
    if resume:
        dcp.load(state, checkpoint_id=resume)
    for _ in sampler.epochs(EPOCHS):
        for batch in loader:
            model(**batch)
            if not resume and model.is_due():
                dcp.save(state, checkpoint_id=SAVED)


def torchdata(model, resume):
    from torchdata.stateful_dataloader import StatefulDataLoader

    sampler, first = cr.Sampler(ORDER, batch_size=4), 0
    loader = StatefulDataLoader(ROWS, batch_sampler=sampler, num_workers=2)
    if resume:
        first, state = torch.load(resume)
        loader.load_state_dict(state)
    for epoch in range(first, EPOCHS):
        sampler.set_epoch(epoch)
        for batch in loader:
            model(**batch)
            if not resume and model.is_due():
                torch.save((epoch, loader.state_dict()), SAVED)


def mmengine(model, resume):
    from mmengine.hooks import Hook
    from mmengine.model import BaseModel
    from mmengine.runner import Runner

    import croupier.frameworks.mmengine  # noqa: F401

    class Wrapped(BaseModel):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, index, mode):
            return self.model(index)

    class Save(Hook):
        def after_train_iter(self, runner, **_):
            if not resume and model.is_due():
                runner.save_checkpoint(".", SAVED, by_epoch=False)

    class Rows(list, torch.utils.data.Dataset):
        pass

    Runner(
        model=Wrapped(),
        work_dir="logs",
        train_dataloader={
            "dataset": Rows(ROWS),
            "collate_fn": {"type": "default_collate"},
            "batch_size": 4,
            "sampler": {"type": "DefaultSampler", "shuffle": True},
            "batch_sampler": {"type": "PlanBatchSampler"},
        },
        train_cfg={"by_epoch": True, "max_epochs": EPOCHS},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.01}},
        load_from=resume,
        resume=bool(resume),
        randomness={"seed": 0 if resume else 5},  # the checkpoint's seed wins
        default_hooks={"logger": None, "checkpoint": None},
        custom_hooks=[{"type": "SamplerHook"}, Save()],
        log_level="ERROR",
    ).train()


def trainer(model, resume, *, plan=ORDER, split=None, saved_after=10, **options):
    from transformers import Trainer, TrainingArguments

    from croupier.frameworks.transformers import PlanMixin

    class PlanTrainer(PlanMixin, Trainer):
        pass

    args = _arguments(TrainingArguments, per_device_train_batch_size=4, **options)
    made = PlanTrainer(model, args, train_dataset=ROWS, plan=plan, split=split)
    _train(made, resume, partial(model.is_due, saved_after))


def grpo(model, resume, **options):
    """Its batches are the prompts of each generation, and it saves after one's last update."""
    from datasets import Dataset
    from tokenizers import Tokenizer, models
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
    from trl import GRPOConfig, GRPOTrainer

    from croupier.frameworks.trl import GRPOPlanMixin

    class PlanTrainer(GRPOPlanMixin, GRPOTrainer):
        pass

    def reward(prompts, index, **_):
        model.batches.append(index)
        return [float(each % 2) for each in range(len(prompts))]

    words = Tokenizer(models.WordLevel({"<pad>": 0, "<eos>": 1, "a": 2}, "<pad>"))
    sizes = {"hidden_size": 2, "intermediate_size": 2, "num_attention_heads": 1}
    generating = {"num_generations": 2, "max_completion_length": 1}
    made = PlanTrainer(
        LlamaForCausalLM(LlamaConfig(vocab_size=3, num_hidden_layers=1, **sizes)),
        reward,
        _arguments(GRPOConfig, per_device_train_batch_size=7, **generating, **options),
        Dataset.from_list([{"prompt": "a", **row} for row in ROWS]),
        processing_class=PreTrainedTokenizerFast(
            tokenizer_object=words, pad_token="<pad>", eos_token="<eos>"
        ),
        plan=ORDER,
    )
    _train(made, resume, partial(model.is_due, 4))


def _arguments(kind, **options):
    quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no"}
    plain = {"use_cpu": True, "bf16": False, "optim": "sgd", "save_strategy": "no"}
    return kind(
        "out", num_train_epochs=EPOCHS, gradient_accumulation_steps=2, **quiet, **plain, **options
    )


def _train(trainer, resume, is_due):
    from transformers import TrainerCallback

    class Save(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_save = not resume and is_due()

        def on_save(self, args, state, control, **_):
            Path(f"out/checkpoint-{state.global_step}").rename(SAVED)

    trainer.add_callback(Save)
    trainer.train(resume_from_checkpoint=resume)


JOBS = {
    "lightning": lightning,
    "accelerate": accelerate,
    "distributed_checkpoint": distributed_checkpoint,
    "torchdata": torchdata,
    "mmengine": mmengine,
    "trainer": trainer,
    "trainer_split": partial(trainer, plan=RAMP, split=cr.Split(), saved_after=18),
    "trainer_grpo": grpo,
}


def run(name, resume=None, **options):
    """Trains in the current folder, and returns the model, which has noted its batches."""
    from accelerate.state import AcceleratorState, GradientState

    model = Model()
    try:
        JOBS[name](model, resume and str(resume), **options)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
        GradientState._reset_state()
    return model


def record(name, folder):
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        model = run(name)
        if Path(SAVED).is_dir():
            shutil.copytree(SAVED, folder / SAVED, ignore=shutil.ignore_patterns(*LEFT_OUT))
        else:
            shutil.copy(SAVED, folder)
    (folder / "remaining.json").write_text(json.dumps(model.batches[model.saved_after :]) + "\n")


if __name__ == "__main__":
    for name in JOBS:
        if not (folder := HERE / sys.argv[1] / name).exists():  # a record is never changed
            record(name, folder)
