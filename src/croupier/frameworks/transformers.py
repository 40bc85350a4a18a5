"""Plans for the transformers `Trainer` and its subclasses. Tested with transformers 5.27.1."""

import sys
from collections.abc import Callable
from functools import partial
from inspect import Parameter, signature
from typing import Any

import transformers
from accelerate import DistributedType
from accelerate.data_loader import BatchSamplerShard
from torch.nn import Module
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler
from transformers import (
    PreTrainedModel,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from transformers.trainer_callback import ExportableState

from croupier._base import checks
from croupier._base.errors import StateError, warn
from croupier._base.plan import Plan, first_beyond
from croupier.frameworks._loaders import length_in, require_length, require_version
from croupier.frameworks.torch import collate_packed
from croupier.sampler.sampler import Sampler, progress_of
from croupier.sampler.tracking import Tracked

__all__ = ["PlanMixin"]

_PASS_A_FUNCTION = "pass a function that makes the plan from the final dataset"
_START_OVER = "set ignore_data_skip=True to let the Trainer pick an epoch and run all of it"
_LOADER_OPTIONS = (
    "collate_fn",
    "in_order",
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "pin_memory",
    "prefetch_factor",
    "worker_init_fn",
)

require_version(transformers, "5.25")  # for get_resumed_dataloader


class PlanMixin:
    """Makes a trainer follow a plan. List it first: `class PlanTrainer(PlanMixin, Trainer)`.

    An `Order` is dealt in batches of `per_device_train_batch_size`. Of `Batches`, each rank takes
    one batch or pack at a time, whatever that option says. Evaluation is sampled as usual.

    Args:
        *args: For the trainer.
        plan: An `Order` or `Batches` over the training dataset, or a function that makes one from
            it, for trainers that tokenize or filter the dataset first.
        strict_plan: If false, a checkpoint may be another plan's, as in `Sampler.load_state_dict`.
        **kwargs: For the trainer.
    """

    args: TrainingArguments
    train_dataset: Any

    def __init__(
        self,
        *args: Any,
        plan: Plan | Callable[[Any], Plan],
        strict_plan: bool = True,
        **kwargs: Any,
    ) -> None:
        if not callable(plan):
            checks.instance("plan", plan, Plan, "pass one, or a function of the dataset")
        callback = CroupierCallback(strict=checks.flag("strict_plan", strict_plan))
        super().__init__(*args, **kwargs)
        _refuse_other_loaders(self)
        _keep_packs_apart(self)
        if not callable(plan):
            _warn_of_moved_rows(self.args)
        self._make_plan = plan if callable(plan) else lambda dataset: plan
        self.add_callback(callback)  # type: ignore[attr-defined]

    def get_train_dataloader(self) -> Tracked[Any]:
        """The trainer's own loader, with the plan in place of its sampler."""
        if _is_from_datasets(self.train_dataset, "DatasetDict"):
            raise TypeError(
                "train_dataset is a DatasetDict, but a plan indexes one dataset; join them with "
                "datasets.concatenate_datasets, and plan over cr.parts of their sizes"
            )
        usual = super().get_train_dataloader()  # type: ignore[misc]
        batcher, rank, world_size = usual.batch_sampler, 0, 1
        if isinstance(batcher, BatchSamplerShard):  # it knows which ranks are data-parallel
            rank, world_size = batcher.process_index, batcher.num_processes
            batcher = batcher.batch_sampler
        _require_default_sampling(self.args, getattr(batcher, "sampler", batcher))
        plan = self._make_plan(_with_all_columns(usual.dataset, self.train_dataset))
        _require_rows(plan, usual.dataset)
        sampler = Sampler(
            plan,
            batch_size=None if plan._is_batched else batcher.batch_size,
            rank=rank,
            world_size=world_size,
            remainder="drop" if self.args.dataloader_drop_last else "spread",
        )
        options = {name: getattr(usual, name) for name in _LOADER_OPTIONS}
        return sampler.track(DataLoader(usual.dataset, batch_sampler=sampler, **options))

    def get_resumed_dataloader(self, dataloader: Tracked[Any], num_batches: int) -> Tracked[Any]:
        """Skips nothing, since the sampler has its position from the checkpoint."""
        return dataloader


class CroupierCallback(TrainerCallback, ExportableState):
    """Keeps the sampler's state in `trainer_state.json`, under the name of this class."""

    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._saved: dict[str, Any] = {}
        self._length = 0

    def state(self) -> dict[str, Any]:
        return {"args": {"strict": self._strict}, "attributes": {}, **self._saved}

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        loader, accumulation = kwargs["train_dataloader"], args.gradient_accumulation_steps
        self._length = len(loader)
        # This is all that the Trainer knows of where it stands.
        epoch, updates = divmod(state.global_step, max(-(-self._length // accumulation), 1))
        if epoch + 1 < state.num_train_epochs:  # better now than after an epoch of training
            require_length("the Trainer", self._length, epoch + 1, length_in(loader, epoch + 1))
        saved = state.stateful_callbacks.setdefault(type(self).__name__, {})  # type: ignore[union-attr]
        if state.global_step and not args.ignore_data_skip:
            self._restore(loader.sampler, saved, args, (epoch, updates * accumulation))

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        loader = kwargs["train_dataloader"]
        require_length("the Trainer", self._length, loader.sampler.epoch, len(loader))

    def on_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Not at the step's end, where an earlier callback may already have saved."""
        sampler = kwargs["train_dataloader"].sampler
        self._saved = {"sampler": sampler.state_dict(), "per_update": _per_update(sampler, args)}

    def _restore(
        self,
        sampler: Sampler,
        saved: dict[str, Any],
        args: TrainingArguments,
        assumed: tuple[int, int],
    ) -> None:
        if "sampler" not in saved:
            raise StateError(f"the checkpoint holds no sampler state; {_START_OVER}")
        sampler.load_state_dict(saved["sampler"], strict=self._strict)
        self._saved = {key: saved[key] for key in ("sampler", "per_update")}  # for an early save
        epoch, left = sampler.epoch, sampler.remaining
        actual = (epoch, len(sampler) - left) if left else (epoch + 1, 0)
        if actual != assumed:
            before, now = saved["per_update"], _per_update(sampler, args)
            remedy = (
                f"an update took {before} of the plan's items and now takes {now}, so make ranks × "
                f"gradient_accumulation_steps (× the batch size, for an Order) {before} again"
                if before != now
                else "resume on as many ranks as before, unless an epoch was once cut or restarted"
            )
            raise StateError(
                f"the checkpoint is at batch {actual[1]} of epoch {actual[0]}, but the Trainer "
                f"would carry on at batch {assumed[1]} of epoch {assumed[0]}; {remedy}; "
                f"or {_START_OVER}"
            )


def _per_update(sampler: Sampler, args: TrainingArguments) -> int:
    per_step = progress_of(sampler).layout.items_per_step(sampler.world_size)
    return per_step * args.gradient_accumulation_steps


def _require_default_sampling(args: TrainingArguments, sampler: object) -> None:
    for option in ("split_batches", "dispatch_batches"):
        if getattr(args.accelerator_config, option):
            raise ValueError(
                f"accelerator_config has {option}=True, but a plan gives each rank batches of its "
                "own; turn it off"
            )
    if not isinstance(sampler, RandomSampler | SequentialSampler):
        raise ValueError(
            f"this trainer samples with a {type(sampler).__name__}, which the plan would replace; "
            "leave train_sampling_strategy or batch_sampler at its default, and use a dataset "
            "with a length and a trainer with no sampler of its own"
        )


def _refuse_other_loaders(trainer: Any) -> None:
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


def _keep_packs_apart(trainer: Any) -> None:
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


def _warn_of_moved_rows(args: TrainingArguments) -> None:
    """TRL's `SFTTrainer` has both options."""
    if not hasattr(args, "packing"):
        return
    is_left_alone = (getattr(args, "dataset_kwargs", None) or {}).get("skip_prepare_dataset")
    moving = [option for option in ("packing", "shuffle_dataset") if getattr(args, option, False)]
    if moving and not is_left_alone:
        warn(
            f"with {moving[0]}=True the trainer moves the dataset's rows, so this plan's indices "
            f"name other rows than it was made for; {_PASS_A_FUNCTION}"
        )


def _is_from_datasets(value: object, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("datasets"), kind, ()))


def _with_all_columns(loaded: Any, given: Any) -> Any:
    """The Trainer loads a copy without the columns that the model does not take."""
    is_copy = (
        all(_is_from_datasets(each, "Dataset") for each in (loaded, given))
        and len(loaded) == len(given)
        and set(loaded.column_names) < set(given.column_names)
    )
    return given if is_copy else loaded


def _require_rows(plan: Plan, dataset: Any) -> None:
    """Other datasets, such as `tokens.Sequences`, may take indices beyond their length."""
    if isinstance(dataset, list | tuple) or _is_from_datasets(dataset, "Dataset"):
        for samples in plan._possible_samples():
            if (index := first_beyond(len(dataset), samples)) is not None:
                raise ValueError(
                    f"the plan draws index {index}, but the trainer's dataset has {len(dataset):,} "
                    f"rows, perhaps since it was filtered or packed; {_PASS_A_FUNCTION}"
                )
