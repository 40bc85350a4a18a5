"""Trains tiny models under a split, or by GRPO, and writes down each update.

As a script it plays the runs that it is given, on two ranks.
"""

import json
import os
import runpy
import sys
from contextlib import chdir, suppress
from pathlib import Path

import sentence_transformers as st
import torch
import torch.distributed as dist
from datasets import Dataset, DatasetDict
from sentence_transformers.sentence_transformer import losses, modules
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from croupier.frameworks.torch import collate_packed
from croupier.frameworks.transformers import PlanMixin
from croupier.frameworks.trl import GRPOPlanMixin
from tests.frameworks.jobs.ranks import on_ranks
from tests.frameworks.trainer_plans import LENGTHS, PAIRS, PLANS, PROMPTS, SCORED, SPLITS
from tests.launch import ROOT

FIRST = 2  # a sample's first token is its index plus this
ROWS = [
    [FIRST + (index + 7 * place) % 60 for place in range(length)]
    for index, length in enumerate(LENGTHS)
]
COMMON = {
    "use_cpu": True,
    "bf16": False,
    "report_to": "none",
    "num_train_epochs": 2,
    "save_steps": 1,
    "logging_steps": 1,
    "dataloader_pin_memory": False,
    # Adam and clipping would hide a gradient of the wrong size.
    "optim": "sgd",
    "max_grad_norm": 0,
    "learning_rate": 0.5,
    "warmup_steps": 2,
}


class Crash(Exception):
    pass


def tokenizer():
    vocabulary = {"<pad>": 0, "<eos>": 1} | {str(word): FIRST + word for word in range(62)}
    words = Tokenizer(models.WordLevel(vocabulary, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")


def llama():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=64, num_hidden_layers=1, **sizes))


def embedder():
    return st.SentenceTransformer(modules=[modules.StaticEmbedding(tokenizer(), embedding_dim=8)])


class Recording:
    """Beneath the mixin, it sees what the host is given."""

    def training_step(self, model, inputs, num_items_in_batch):
        self.record.micro_batches.append(self.samples_of(inputs))
        if "no_sync" in dir(model):
            self.record.syncs += model.require_backward_grad_sync
        return super().training_step(model, inputs, num_items_in_batch)

    def samples_of(self, inputs):
        if isinstance(inputs, list):
            return [int(row["prompt"]) for row in inputs]
        if "anchor_input_ids" in inputs:
            return (inputs["anchor_input_ids"] - FIRST).tolist()
        ids, positions = inputs["input_ids"], inputs.get("position_ids")
        return ((ids[:, 0] if positions is None else ids[positions == 0]) - FIRST).tolist()


class Record(TrainerCallback):
    def __init__(self, stop, replan):
        self.updates, self.micro_batches, self.generations, self.syncs = [], [], [], 0
        self._stop, self._replan = stop, replan

    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == self._stop:
            raise Crash
        torch.manual_seed(state.global_step)  # a stock loader draws from it as each epoch begins

    def on_pre_optimizer_step(self, args, state, control, optimizer, **kwargs):
        rate = optimizer.param_groups[0]["lr"]
        self.updates.append(
            {"micro_batches": self.micro_batches, "rate": rate, "syncs": self.syncs}
        )
        self.micro_batches, self.syncs = [], 0

    def on_step_end(self, args, state, control, **kwargs):
        self.updates[-1] |= {"epoch": state.epoch, "tokens": state.num_input_tokens_seen}
        if state.global_step == self._replan[0]:
            kwargs["train_dataloader"].sampler.replan(PLANS[self._replan[1]])


class MeanLoss(torch.nn.Module):
    """It takes no `num_items_in_batch`."""

    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.rand(64))

    def forward(self, input_ids):
        return {"loss": self.weights[input_ids[:, 0]].square().mean()}


def causal(record, folder, options):
    args = TrainingArguments(folder, include_num_input_tokens_seen="all", **options)
    rows = [{"input_ids": row} for row in ROWS]
    return Trainer, {
        "model": llama(),
        "args": args,
        "train_dataset": rows,
        "data_collator": collate_packed,
    }


def mean(record, folder, options):
    return Trainer, {
        "model": MeanLoss(),
        "args": TrainingArguments(folder, **options),
        "train_dataset": [{"input_ids": row[:1]} for row in ROWS],
    }


def sft(record, folder, options):
    return SFTTrainer, {
        "model": llama(),
        "args": SFTConfig(folder, include_num_input_tokens_seen="non_padding", **options),
        "train_dataset": Dataset.from_dict({"input_ids": ROWS}),
        "processing_class": tokenizer(),
    }


def sentences(record, folder, options):
    def columns(pairs):
        anchors, others = ([str(word) for word in column] for column in zip(*pairs, strict=True))
        return {"anchor": anchors, "other": others}

    model, gathers = embedder(), options.pop("gathers", True)
    scores = {"score": [index % 5 / 4 for index in range(len(SCORED))]}
    datasets = {"pairs": columns(PAIRS), "scored": columns(SCORED) | scores}
    return st.SentenceTransformerTrainer, {
        "model": model,
        "args": st.SentenceTransformerTrainingArguments(folder, **options),
        "train_dataset": DatasetDict({k: Dataset.from_dict(v) for k, v in datasets.items()}),
        "loss": {
            "pairs": losses.MultipleNegativesRankingLoss(model, 2, gather_across_devices=gathers),
            "scored": losses.CosineSimilarityLoss(model),
        },
    }


def grpo(record, folder, options):
    def reward(prompts, completion_ids, **kwargs):
        record.generations.append([int(prompt) for prompt in prompts])
        return [float(sum(ids) % 3) for ids in completion_ids]

    options = {"num_generations": 4, "max_completion_length": 2, "shuffle_dataset": False} | options
    return GRPOTrainer, {
        "model": llama(),
        "reward_funcs": reward,
        "args": GRPOConfig(folder, **options),
        "train_dataset": Dataset.from_dict({"prompt": [str(each) for each in range(PROMPTS)]}),
        "processing_class": tokenizer(),
    }


def make(folder, host, plan=None, split=None, *, stop=None, replan=(None, None), **options):
    """A plan or a split may be given by its name. Without a plan, the trainer is the stock one."""
    torch.manual_seed(0)
    record = Record(stop, replan)
    base, kwargs = globals()[host](record, str(folder), COMMON | options)
    bases = (Recording, base)
    if plan is not None:
        bases = (GRPOPlanMixin if host == "grpo" else PlanMixin, *bases)
        kwargs["plan"] = PLANS.get(plan, plan)
    if split is not None:
        kwargs["split"] = SPLITS.get(split, split)
    return type("PlanTrainer", bases, {"record": record})(**kwargs, callbacks=[record])


def play(folder, *args, resume=None, **options):
    """Trains, and returns what this rank saw."""
    trainer, bars = make(folder, *args, **options), []
    for bar in trainer.callback_handler.callbacks:
        if isinstance(bar, ProgressCallback) and trainer.is_world_process_zero():
            bar.on_train_end = lambda *_, bar=bar, **__: bars.append(bar.training_bar)
    with suppress(Crash):
        trainer.train(resume_from_checkpoint=resume and str(resume))
    return {
        "updates": trainer.record.updates,
        "generations": trainer.record.generations,
        "weights": torch.nn.utils.parameters_to_vector(trainer.model.parameters()).tolist(),
        "logs": trainer.state.log_history,
        "flos": trainer.state.total_flos,
        "bar": [[bar.n, bar.total] for bar in bars],
    }


def try_example(folder, name):
    """Counts its updates in each of two runs. The models that it names are tiny, and lie here."""
    if not dist.get_rank():
        for part in (llama(), tokenizer()):
            part.save_pretrained(folder / "HuggingFaceTB/SmolLM2-135M-Instruct")
        embedder().save(str(folder / "sentence-transformers/all-MiniLM-L6-v2"))
    updates = []

    def count(*_):
        updates[-1] += 1

    for _ in range(2):
        updates.append(0)
        dist.barrier()
        with chdir(folder), register_optimizer_step_pre_hook(count):
            runpy.run_path(f"{ROOT}/examples/frameworks/{name}.py", run_name="__main__")
    return updates


def refusal(folder, *args, **options):
    try:
        make(folder, *args, **options).train()
    except ValueError as error:
        return str(error)


def play_all(runs):
    for name, (task, args, options) in runs.items():
        folder = Path(name).resolve()
        folder.mkdir(exist_ok=True)
        report = globals()[task](folder, *args, **options)
        (folder / f"rank{os.environ['RANK']}.json").write_text(json.dumps(report))
        dist.barrier()


if __name__ == "__main__":
    on_ranks(2, play_all, json.loads(sys.argv[1]))
