"""Plans for the transformers `Trainer` and its subclasses.

Tested with transformers 5.27.1, trl 1.20.0 and sentence-transformers 6.3.0.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from accelerate.data_loader import BatchSamplerShard
from torch.utils.data import ConcatDataset, DataLoader, RandomSampler, SequentialSampler

from croupier._base import checks
from croupier.frameworks import _trainer_options as options
from croupier.frameworks import sentence_transformers
from croupier.frameworks._updates import CroupierCallback, Updates, UpdatesMixin
from croupier.frameworks.torch import MicroBatches
from croupier.public import AnyPlan, plan_of
from croupier.sampler.sampler import Sampler
from croupier.sampler.split import Split

__all__ = ["PlanMixin"]

_T = TypeVar("_T")
_LOADER_OPTIONS = (
    "in_order",
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "pin_memory",
    "prefetch_factor",
    "worker_init_fn",
)


class _Host(NamedTuple):
    """What the trainer's own loader is made of."""

    dataset: Any  # as the functions for the plan and the split see it
    rows: Any  # as it is loaded
    collate: Callable[[list[Any]], Any]
    batch_size: int
    load: Callable[..., DataLoader[Any]]


class PlanMixin(UpdatesMixin):
    """Makes a trainer follow a plan. List it first: `class PlanTrainer(PlanMixin, Trainer)`.

    The job may resume with any number of ranks and any accumulation. With a `split`, each batch of
    the plan is one update of the whole job. Without one, an `Order` is dealt in batches of
    `per_device_train_batch_size`, and of `Batches` each rank takes one batch or pack at a time.
    Evaluation is sampled as usual.

    Args:
        *args: For the trainer.
        plan: A plan over the training dataset, or a function that makes one from it, for trainers
            that tokenize or filter the dataset first.
        split: A `Split`, or such a function. `gradient_accumulation_steps` becomes its
            `micro_batches`, and must be 1 if it has a `budget`.
        **kwargs: For the trainer.
    """

    train_dataset: Any
    _replaces: tuple[type, ...] = (RandomSampler, SequentialSampler)

    def __init__(
        self,
        *args: Any,
        plan: AnyPlan | Callable[[Any], AnyPlan],
        split: Split | Callable[[Any], Split] | None = None,
        **kwargs: Any,
    ) -> None:
        if not callable(plan):
            checks.instance("plan", plan, AnyPlan, "pass one, or a function of the dataset")
        if not (split is None or callable(split)):
            checks.instance("split", split, Split, "pass one, or a function of the dataset")
        super().__init__(*args, **kwargs)
        options.refuse_other_loaders(self)
        options.keep_packs_apart(self)
        if not callable(plan):
            options.warn_of_moved_rows(self.args, "plan")
        elif isinstance(split, Split) and split.lengths is not None:
            options.warn_of_moved_rows(self.args, "split")
        self._given_plan, self._given_split = plan, split
        self.add_callback(CroupierCallback())  # type: ignore[attr-defined]

    def get_train_dataloader(self) -> Updates:
        """The trainer's own loader, with the plan in place of its sampler."""
        if self._given_split is not None:
            sentence_transformers.require_support(self)
        usual = super().get_train_dataloader()  # type: ignore[misc]
        dataset = options.with_all_columns(usual.dataset, self.train_dataset)
        if options.is_from_datasets(self.train_dataset, "DatasetDict"):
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
        options.require_default_sampling(
            self.args, getattr(batcher, "sampler", batcher), self._replaces
        )
        plan = _made("plan", self._given_plan, AnyPlan, dataset)
        options.require_rows(plan, usual.dataset)
        load = partial(DataLoader, **{name: getattr(usual, name) for name in _LOADER_OPTIONS})
        host = _Host(dataset, usual.dataset, usual.collate_fn, batcher.batch_size, load)
        return self._deal(plan, host, rank, world_size)

    def _deal(self, plan: AnyPlan, host: _Host, rank: int, world_size: int) -> Updates:
        remainder = "drop" if self.args.dataloader_drop_last else "spread"
        deal = partial(Sampler, plan, rank=rank, world_size=world_size, remainder=remainder)
        accumulation = self.args.gradient_accumulation_steps
        if self._given_split is None:
            sampler = deal(
                batch_size=None if plan_of("plan", plan).facts.is_batched else host.batch_size
            )
            batches = host.load(host.rows, batch_sampler=sampler, collate_fn=host.collate)
            return Updates(sampler, batches, accumulation)
        split = options.fitted(_made("split", self._given_split, Split, host.dataset), self)
        sampler, micro_batches = deal(split=split), MicroBatches(host.rows, host.collate)
        steps = host.load(micro_batches, batch_sampler=sampler, collate_fn=list)
        loader = Updates(sampler, steps, accumulation, split)
        if options.is_from_datasets(host.dataset, "DatasetDict"):
            loader.check = partial(
                sentence_transformers.require_one_dataset, host.dataset, plan_of("plan", plan)
            )
        return loader


def _made(name: str, given: _T | Callable[[Any], _T], kind: Any, dataset: Any) -> _T:
    made = given(dataset) if callable(given) else given
    checks.instance(name, made, kind, "have its function return one")
    return made
