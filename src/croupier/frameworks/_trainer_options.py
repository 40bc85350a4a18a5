"""Fitting a plan to a `Trainer`'s options, model and dataset, and refusing what cannot fit."""

import sys
from functools import partial
from inspect import Parameter, signature
from typing import Any

from accelerate import DistributedType
from torch.nn import Module
from torch.utils.data import ConcatDataset
from transformers import PreTrainedModel, TrainingArguments

from croupier._base.errors import warn
from croupier._base.samples import first_beyond
from croupier.frameworks.torch import collate_packed
from croupier.public import AnyPlan, plan_of
from croupier.sampler.split import Split

_PASS_A_FUNCTION = "pass a function that makes the {} from the final dataset"


def fitted(split: Split, trainer: Any) -> Split:
    """The split with the trainer's accumulation as its micro-batches, unless it has a budget."""
    args, named = trainer.args, split.micro_batches
    accumulation = args.gradient_accumulation_steps
    if args.auto_find_batch_size:
        raise ValueError(
            "auto_find_batch_size=True has no batch size to lower under a split; turn it off, and "
            "raise gradient_accumulation_steps or give the split a budget"
        )
    if args.dataloader_drop_last and (split.padded or split.budget):
        raise ValueError(
            "dataloader_drop_last=True makes all parts equally large, but a split with padded or "
            "budget chooses their sizes; set args.dataloader_drop_last = False, which "
            "sentence-transformers turns on under DDP"
        )
    if not split.budget:
        if named not in (None, accumulation):
            raise ValueError(
                f"the split has micro_batches={named}, but gradient_accumulation_steps is "
                f"{accumulation}; set that option, and leave micro_batches out"
            )
        return split.with_micro_batches(accumulation)
    if accumulation != 1:
        raise ValueError(
            f"gradient_accumulation_steps is {accumulation}, but the split's budget decides the "
            "number of micro-batches; set that option to 1"
        )
    if trainer.is_deepspeed_enabled:
        raise ValueError(
            "deepspeed is set up for one number of micro-batches, but the split's budget varies "
            "it; leave budget out, and set gradient_accumulation_steps"
        )
    return split


def require_default_sampling(
    args: TrainingArguments, sampler: object, defaults: tuple[type, ...]
) -> None:
    for option in ("split_batches", "dispatch_batches"):
        if getattr(args.accelerator_config, option):
            raise ValueError(
                f"accelerator_config has {option}=True, but a plan gives each rank batches of its "
                "own; turn it off"
            )
    if not isinstance(sampler, defaults):
        raise ValueError(
            f"this trainer samples with a {type(sampler).__name__}, which the plan would replace; "
            "leave train_sampling_strategy or batch_sampler at its default, and use a dataset "
            "with a length and a trainer with no sampler of its own; GRPO takes "
            "croupier.frameworks.trl.GRPOPlanMixin"
        )


def refuse_other_loaders(trainer: Any) -> None:
    """Both put a loader of their own around the one that they are given."""
    if (size := trainer.get_sp_size()) > 1:
        raise ValueError(
            f"parallelism_config has sp_size={size}, whose loader a plan cannot follow or resume; "
            "set it to 1, or write the loop with croupier.frameworks.accelerate.prepare"
        )
    if trainer.accelerator.distributed_type == DistributedType.XLA:
        raise ValueError(
            "the Trainer runs on XLA, whose loader a plan cannot replace; write the loop with "
            "croupier.frameworks.accelerate.prepare"
        )


def keep_packs_apart(trainer: Any) -> None:
    collate = trainer.data_collator
    if getattr(collate, "func", collate) is not collate_packed:
        return
    if (size := trainer.get_cp_size()) > 1:
        raise ValueError(
            f"parallelism_config has cp_size={size}, under which attention crosses the samples "
            "that collate_packed joins; set it to 1, or pad batches from cr.batch_by_length"
        )
    models = [each for each in trainer.model.modules() if isinstance(each, PreTrainedModel)]
    if models and not any(map(_sees_boundaries, models)):
        warn(
            f"{type(models[0]).__name__} takes no position_ids, so the samples that collate_packed "
            "joins will see each other; pad batches from cr.batch_by_length instead"
        )
    if models and _accepts(trainer.model, "seq_idx"):
        options = {"seq_idx": True, **getattr(collate, "keywords", {})}
        trainer.data_collator = partial(collate, **options)


def _sees_boundaries(model: PreTrainedModel) -> bool:
    names = signature(model.forward).parameters.keys()
    takes_any = not names.isdisjoint({"position_ids", "cu_seq_lens_q", "seq_idx"})
    return takes_any or model.config.model_type == "mamba2"  # it finds seq_idx in its kwargs


def _accepts(model: Module, name: str) -> bool:
    parameters = signature(model.forward).parameters.values()
    return any(each.name == name or each.kind is Parameter.VAR_KEYWORD for each in parameters)


def warn_of_moved_rows(args: TrainingArguments, name: str) -> None:
    """TRL's `SFTTrainer` has both options."""
    if not hasattr(args, "packing"):
        return
    is_left_alone = (getattr(args, "dataset_kwargs", None) or {}).get("skip_prepare_dataset")
    moving = [option for option in ("packing", "shuffle_dataset") if getattr(args, option, False)]
    if moving and not is_left_alone:
        warn(
            f"with {moving[0]}=True the trainer moves the dataset's rows, so this {name}'s indices "
            f"name other rows than it was made for; {_PASS_A_FUNCTION.format(name)}"
        )


def is_from_datasets(value: object, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("datasets"), kind, ()))


def with_all_columns(loaded: Any, given: Any) -> Any:
    """The Trainer loads a copy without the columns that the model does not take."""
    is_copy = (
        all(is_from_datasets(each, "Dataset") for each in (loaded, given))
        and len(loaded) == len(given)
        and set(loaded.column_names) < set(given.column_names)
    )
    return given if is_copy else loaded


def require_rows(plan: AnyPlan, dataset: Any) -> None:
    """Other datasets, such as `tokens.Sequences`, may take indices beyond their length."""
    if isinstance(dataset, list | tuple | ConcatDataset) or is_from_datasets(dataset, "Dataset"):
        for samples in plan_of("plan", plan).samples():
            if (index := first_beyond(len(dataset), samples)) is not None:
                raise ValueError(
                    f"the plan draws index {index}, but the trainer's dataset has {len(dataset):,} "
                    f"rows, perhaps since it was filtered or packed; "
                    + _PASS_A_FUNCTION.format("plan")
                )
