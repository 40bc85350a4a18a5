"""Fitting a plan to a `Trainer`'s options, model and dataset, and refusing what cannot fit."""

import sys
from collections.abc import Mapping
from functools import partial
from inspect import Parameter, signature
from typing import Any

import torch
from accelerate import DistributedType
from torch.nn import Module
from transformers import PreTrainedModel, TrainingArguments

from croupier.frameworks.torch import collate_packed
from croupier.sampler.split import Split

_PAD = "pad batches from cr.batch_by_length"


def fitted(split: Split, trainer: Any) -> Split:
    """The split with the trainer's accumulation as its micro-batches, unless it has a budget."""
    args, named = trainer.args, split.micro_batches
    accumulation = args.gradient_accumulation_steps
    if args.auto_find_batch_size:
        raise ValueError(
            "auto_find_batch_size=True has no batch size to lower under a split; turn it off, and "
            "raise gradient_accumulation_steps or give the split a budget"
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
    """Those that would wrap the loader in their own, or that rely on its sequence."""
    if getattr(trainer, "calculate_KL", False):
        raise ValueError(
            "KTO pairs each row with its neighbours in a batch, which a plan would part; use the "
            "trainer without a plan, or with loss_type='apo_zero_unpaired'"
        )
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
    if not _joins_packs(trainer):
        return
    if (size := trainer.get_cp_size()) > 1:
        raise ValueError(
            f"parallelism_config has cp_size={size}, under which attention crosses the samples "
            f"that collate_packed joins; set it to 1, or {_PAD}"
        )
    if _accepts(trainer.model, "seq_idx"):
        options = {"seq_idx": True, **getattr(trainer.data_collator, "keywords", {})}
        trainer.data_collator = partial(trainer.data_collator, **options)


def probe_packs(trainer: Any, model: Module) -> None:
    """A sample's logits must not change when its neighbours swap places. As the pack keeps its
    samples, each expert of a mixture keeps its load, and so its rounding."""
    if not _joins_packs(trainer):
        return
    pack, collate = [[2, 3], [4, 5], [6, 7]], trainer.data_collator
    model.eval()
    with torch.no_grad():
        outputs = [model(**trainer._prepare_inputs(collate(each))) for each in (pack, pack[::-1])]
    model.train()
    if isinstance(outputs[0], Mapping) and outputs[0].get("logits") is not None:
        one, other = (each["logits"][0, 2] for each in outputs)
        is_rough = one.dtype.itemsize < 4 or trainer.accelerator.mixed_precision != "no"
        if (one - other).std() > one.std() * (0.05 if is_rough else 0.001):
            raise ValueError(
                f"in this {type(trainer.model).__name__}, the samples that collate_packed joins "
                f"see each other; {_PAD}"
            )


def _joins_packs(trainer: Any) -> bool:
    is_packed = getattr(trainer.data_collator, "func", trainer.data_collator) is collate_packed
    return is_packed and any(isinstance(each, PreTrainedModel) for each in trainer.model.modules())


def _accepts(model: Module, name: str) -> bool:
    parameters = signature(model.forward).parameters.values()
    return any(each.name == name or each.kind is Parameter.VAR_KEYWORD for each in parameters)


def require_same_rows(trainer: Any, given: Any, name: str) -> None:
    """For a plan or a split that was made before the trainer prepared its dataset, as TRL's do."""
    args, final = trainer.args, trainer.train_dataset
    is_left_alone = (getattr(args, "dataset_kwargs", None) or {}).get("skip_prepare_dataset")
    shuffles = hasattr(args, "packing") and (args.packing or getattr(args, "shuffle_dataset", 0))
    shuffles = (shuffles and not is_left_alone) or hasattr(trainer, "calculate_KL")
    if shuffles or (is_from_datasets(given, "Dataset") and len(given) != len(final)):
        raise ValueError(
            f"the trainer has dropped, packed or shuffled the dataset's rows, so this {name}'s "
            "indices name other rows than it was made for; pass a function that makes the "
            f"{name} from the final dataset"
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
