"""Plans for the transformers `Trainer` and its subclasses.

Tested with transformers 5.27.1, trl 1.20.0 and sentence-transformers 6.3.0.
"""

import sys
from collections.abc import Callable
from functools import partial
from inspect import Parameter, signature
from typing import Any, NamedTuple, TypeVar

import transformers
from accelerate import DistributedType
from accelerate.data_loader import BatchSamplerShard
from torch.nn import Module
from torch.utils.data import ConcatDataset, DataLoader, RandomSampler, SequentialSampler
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
from croupier.frameworks import sentence_transformers
from croupier.frameworks._loaders import length_in, require_length, require_version
from croupier.frameworks._updates import CALLBACK, START_OVER, Updates, UpdatesMixin, saved_in
from croupier.frameworks.torch import MicroBatches, collate_packed
from croupier.sampler.sampler import Sampler, progress_of
from croupier.sampler.split import Split
from croupier.sampler.tracking import Tracked

__all__ = ["PlanMixin"]

_T = TypeVar("_T")
_PASS_A_FUNCTION = "pass a function that makes the {} from the final dataset"
_LOADER_OPTIONS = (
    "in_order",
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "pin_memory",
    "prefetch_factor",
    "worker_init_fn",
)

require_version(transformers, "5.25")  # for get_resumed_dataloader


class _Host(NamedTuple):
    """What the trainer's own loader is made of."""

    dataset: Any  # as the functions for the plan and the split see it
    rows: Any  # as it is loaded
    collate: Callable[[list[Any]], Any]
    batch_size: int
    load: Callable[..., DataLoader[Any]]


class PlanMixin(UpdatesMixin):
    """Makes a trainer follow a plan. List it first: `class PlanTrainer(PlanMixin, Trainer)`.

    With a `split`, each batch of the plan is one update of the whole job, which may resume with any
    number of ranks and any accumulation. Without one, an `Order` is dealt in batches of
    `per_device_train_batch_size`, and of `Batches` each rank takes one batch or pack at a time.
    Evaluation is sampled as usual.

    Args:
        *args: For the trainer.
        plan: A plan over the training dataset, or a function that makes one from it, for trainers
            that tokenize or filter the dataset first.
        split: A `Split`, or such a function. `gradient_accumulation_steps` becomes its
            `micro_batches`, and must be 1 if it has a `budget`.
        strict_plan: If false, a checkpoint may be another plan's, as in `Sampler.load_state_dict`.
        **kwargs: For the trainer.
    """

    train_dataset: Any
    _replaces: tuple[type, ...] = (RandomSampler, SequentialSampler)

    def __init__(
        self,
        *args: Any,
        plan: Plan | Callable[[Any], Plan],
        split: Split | Callable[[Any], Split] | None = None,
        strict_plan: bool = True,
        **kwargs: Any,
    ) -> None:
        if not callable(plan):
            checks.instance("plan", plan, Plan, "pass one, or a function of the dataset")
        if not (split is None or callable(split)):
            checks.instance("split", split, Split, "pass one, or a function of the dataset")
        self._strict_plan = checks.flag("strict_plan", strict_plan)
        super().__init__(*args, **kwargs)
        _refuse_other_loaders(self)
        _keep_packs_apart(self)
        if not callable(plan):
            _warn_of_moved_rows(self.args, "plan")
        elif isinstance(split, Split) and split._lengths is not None:
            _warn_of_moved_rows(self.args, "split")
        self._given_plan, self._given_split = plan, split
        self.add_callback(CroupierCallback(strict=self._strict_plan))  # type: ignore[attr-defined]

    def get_train_dataloader(self) -> Tracked[Any]:
        """The trainer's own loader, with the plan in place of its sampler."""
        if self._given_split is not None:
            sentence_transformers.require_support(self)
        usual = super().get_train_dataloader()  # type: ignore[misc]
        dataset = _with_all_columns(usual.dataset, self.train_dataset)
        if _is_from_datasets(self.train_dataset, "DatasetDict"):
            if self._given_split is None or not isinstance(usual.dataset, ConcatDataset):
                raise TypeError(
                    "train_dataset is a DatasetDict, which only sentence-transformers takes, and "
                    "only with a split, lest ranks train on different datasets at once; pass "
                    "split=cr.Split(), or join them with datasets.concatenate_datasets"
                )
            dataset = self.train_dataset
        batcher, rank, world_size = usual.batch_sampler, 0, 1
        if isinstance(batcher, BatchSamplerShard):  # it knows which ranks are data-parallel
            rank, world_size = batcher.process_index, batcher.num_processes
            batcher = batcher.batch_sampler
        batcher = getattr(batcher, "batch_samplers", [batcher])[0]  # of a DatasetDict
        _require_default_sampling(self.args, getattr(batcher, "sampler", batcher), self._replaces)
        plan = _made("plan", self._given_plan, Plan, dataset)
        _require_rows(plan, usual.dataset)
        load = partial(DataLoader, **{name: getattr(usual, name) for name in _LOADER_OPTIONS})
        host = _Host(dataset, usual.dataset, usual.collate_fn, batcher.batch_size, load)
        return self._deal(plan, host, rank, world_size)

    def _deal(self, plan: Plan, host: _Host, rank: int, world_size: int) -> Tracked[Any]:
        remainder = "drop" if self.args.dataloader_drop_last else "spread"
        deal = partial(Sampler, plan, rank=rank, world_size=world_size, remainder=remainder)
        if self._given_split is None:
            sampler = deal(batch_size=None if plan._is_batched else host.batch_size)
            return sampler.track(
                host.load(host.rows, batch_sampler=sampler, collate_fn=host.collate)
            )
        split = _fitted(_made("split", self._given_split, Split, host.dataset), self)
        sampler = deal(split=split)
        micro_batches = MicroBatches(host.rows, host.collate)
        loader = Updates(
            sampler,
            host.load(micro_batches, batch_sampler=sampler, collate_fn=list),
            self.args.gradient_accumulation_steps,
            flat=not split._budget,
            is_nested=bool(split._budget),
        )
        if _is_from_datasets(host.dataset, "DatasetDict"):
            loader.check = partial(sentence_transformers.require_one_dataset, host.dataset, plan)
        return loader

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
        state.stateful_callbacks.setdefault(CALLBACK, {})  # type: ignore[union-attr]
        if isinstance(loader, Updates):
            self._saved = loader.save()
            return
        self._length = len(loader)
        # This is all that the Trainer knows of where it stands.
        epoch, updates = divmod(state.global_step, max(-(-self._length // accumulation), 1))
        if epoch + 1 < state.num_train_epochs:  # better now than after an epoch of training
            self._require_length(loader, epoch + 1)
        if state.global_step and not args.ignore_data_skip:
            self._restore(loader.sampler, saved_in(state), args, (epoch, updates * accumulation))

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if not isinstance(loader := kwargs["train_dataloader"], Updates):
            self._require_length(loader, loader.sampler.epoch)

    def on_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Not at the step's end, where an earlier callback may already have saved."""
        if isinstance(loader := kwargs["train_dataloader"], Updates):
            self._saved = loader.save()
        else:
            per_update = _per_update(loader.sampler, args)
            self._saved = {"sampler": loader.state_dict(), "per_update": per_update}

    def _require_length(self, loader: Tracked[Any], epoch: int) -> None:
        length, otherwise = length_in(loader, epoch), "pass a split, under which they may differ"
        require_length("the Trainer", self._length, epoch, length, otherwise=otherwise)

    def _restore(
        self,
        sampler: Sampler,
        saved: dict[str, Any],
        args: TrainingArguments,
        assumed: tuple[int, int],
    ) -> None:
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
                f"or {START_OVER}"
            )


def _per_update(sampler: Sampler, args: TrainingArguments) -> int:
    per_step = progress_of(sampler).layout.items_per_step(sampler.world_size)
    return per_step * args.gradient_accumulation_steps


def _made(name: str, given: _T | Callable[[Any], _T], kind: Any, dataset: Any) -> _T:
    made = given(dataset) if callable(given) else given
    checks.instance(name, made, kind, "have its function return one")
    return made


def _fitted(split: Split, trainer: Any) -> Split:
    """The split with the trainer's accumulation as its micro-batches, unless it has a budget."""
    args, named = trainer.args, split._micro_batches
    accumulation = args.gradient_accumulation_steps
    if args.auto_find_batch_size:
        raise ValueError(
            "auto_find_batch_size=True has no batch size to lower under a split; turn it off, and "
            "raise gradient_accumulation_steps or give the split a budget"
        )
    if args.dataloader_drop_last and (split._padded or split._budget):
        raise ValueError(
            "dataloader_drop_last=True makes all parts equally large, but a split with padded or "
            "budget chooses their sizes; set args.dataloader_drop_last = False, which "
            "sentence-transformers turns on under DDP"
        )
    if not split._budget:
        if named not in (None, accumulation):
            raise ValueError(
                f"the split has micro_batches={named}, but gradient_accumulation_steps is "
                f"{accumulation}; set that option, and leave micro_batches out"
            )
        return Split(*split._call.args, **{**split._call.options, "micro_batches": accumulation})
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


def _require_default_sampling(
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


def _warn_of_moved_rows(args: TrainingArguments, name: str) -> None:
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
    if isinstance(dataset, list | tuple | ConcatDataset) or _is_from_datasets(dataset, "Dataset"):
        for samples in plan._possible_samples():
            if (index := first_beyond(len(dataset), samples)) is not None:
                raise ValueError(
                    f"the plan draws index {index}, but the trainer's dataset has {len(dataset):,} "
                    f"rows, perhaps since it was filtered or packed; "
                    + _PASS_A_FUNCTION.format("plan")
                )
