"""Plans for the transformers `Trainer` and its subclasses.

Tested with transformers 5.27.1, trl 1.21.0 and sentence-transformers 6.3.0.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from accelerate.data_loader import BatchSamplerShard
from torch.utils.data import ConcatDataset, RandomSampler, SequentialSampler

from croupier._base import checks
from croupier.frameworks import _trainer_options as options
from croupier.frameworks import sentence_transformers
from croupier.frameworks._torch_loader import options_of
from croupier.frameworks._updates import CroupierCallback, Updates, UpdatesMixin
from croupier.public import AnyPlan, plan_of
from croupier.sampler.sampler import Sampler
from croupier.sampler.split import Split

__all__ = ["PlanMixin"]

_T = TypeVar("_T")


class PlanMixin(UpdatesMixin):
    """Makes a trainer follow a plan. List it first: `class PlanTrainer(PlanMixin, Trainer)`.

    With a `split`, each batch of the plan is one update of the whole job. Without one, an `Order`
    is dealt in batches of `per_device_train_batch_size`, and `Batches` one to each rank at a time.

    Args:
        *args: For the trainer.
        plan: A plan over the training dataset, or a function that makes one from it, for trainers
            that tokenize or filter the dataset first.
        split: A `Split`, or such a function. `gradient_accumulation_steps` becomes its
            `micro_batches`, and must be 1 if it has a `budget`.
        **kwargs: For the trainer.
    """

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
        if not callable(plan) or (isinstance(split, Split) and split.lengths is not None):
            datasets = (each for each in args if options.is_from_datasets(each, "Dataset"))
            given = next(datasets, kwargs.get("train_dataset"))
            options.require_same_rows(self, given, "split" if callable(plan) else "plan")
        self._given_plan, self._given_split = plan, split
        self.add_callback(CroupierCallback())

    def get_train_dataloader(self) -> Updates:
        """The trainer's own loader, with the plan in place of its sampler."""
        if self._given_split is not None:
            sentence_transformers.require_support(self)
        usual = super().get_train_dataloader()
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
        deal = partial(Sampler, plan, rank=rank, world_size=world_size)
        if self._given_split is None:
            return self._unsplit(plan, deal, usual, batcher.batch_size)
        split = options.fitted(_made("split", self._given_split, Split, dataset), self)
        loader = Updates(usual.dataset, deal(split=split), self.args, **options_of(usual))
        loader.check = sentence_transformers.check_of(self, loader)
        return loader

    def _unsplit(self, plan: AnyPlan, deal: partial[Sampler], usual: Any, size: int) -> Updates:
        sampler = deal(
            batch_size=None if plan_of("plan", plan).facts.is_batched else size,
            remainder="drop" if self.args.dataloader_drop_last else "spread",
        )
        return Updates(usual.dataset, sampler, self.args, **options_of(usual))

    def _begin_epoch(self, model: Any) -> None:
        if not self._samples_seen:
            options.probe_packs(self, model)


def _made(name: str, given: _T | Callable[[Any], _T], kind: Any, dataset: Any) -> _T:
    made = given(dataset) if callable(given) else given
    checks.instance(name, made, kind, "have its function return one")
    return made
