"""A `DataLoader` that is given whole steps to read, and is tracked."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import ExitStack, closing
from itertools import islice, repeat
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate, default_convert

from croupier._base import checks, seeds
from croupier._base.samples import first_beyond
from croupier.changes.timeline import Timeline
from croupier.frameworks._blocks import Blocks, Held, shards_in
from croupier.frameworks._torch_reader import Job, Reader, generators_kept, stacked
from croupier.orders.streams import STRIDE
from croupier.sampler.passes import Handover
from croupier.sampler.sampler import Sampler
from croupier.sampler.tracking import Tracked
from croupier.tokens import Sequences

_CHOOSING = ("batch_size", "shuffle", "sampler", "batch_sampler", "drop_last")


class Loader(Tracked[Any]):
    """Loads a sampler's steps, with the same tensors after any resume, on any ranks and workers.

    It has `len`, `sampler`, `dataset`, `set_epoch`, `state_dict` and `load_state_dict`.

    Args:
        dataset: Anything that takes an index.
        sampler: Its state counts what training has received, not what was prefetched.
        collate_fn: Is called with each batch's or micro-batch's samples. Where a step has
            `batch_size` packs, it is called once, with the list of them.
        seed: From it, each draw gets a seed for Python's, NumPy's and torch's CPU generators. Give
            the same on all ranks, or None to seed nothing.
        flat: Yields each step's micro-batches one by one, for a framework that accumulates by
            itself. The state moves with a step's last. It needs a split with `micro_batches`.
        memory: For `croupier.shards`: the most bytes of blocks that the rank holds.
        **options: For torch's `DataLoader`, such as `num_workers` and `pin_memory`.
    """

    _loader: DataLoader[Any]

    def __init__(
        self,
        dataset: Any,
        sampler: Sampler,
        *,
        collate_fn: Callable[[Any], Any] | None = None,
        seed: seeds.Seed | None = 0,
        flat: bool = False,
        memory: int = 4 * 2**30,
        **options: Any,
    ) -> None:
        checks.instance("sampler", sampler, Sampler, "pass cr.Sampler(plan)")
        if isinstance(dataset, IterableDataset) or not hasattr(type(dataset), "__getitem__"):
            raise TypeError(f"dataset must take an index, but got a {type(dataset).__name__}")
        if not (collate_fn is None or callable(collate_fn)):
            raise TypeError(f"collate_fn must be a function, got {checks.show(collate_fn)}")
        for name in options.keys() & _CHOOSING:
            raise TypeError(
                f"{name} is {checks.show(options[name])}, but the sampler chooses the samples; "
                "leave it out, and shuffle and batch in the plan"
            )
        self.sampler, split = sampler, sampler.options.split
        _require_rows(dataset, plan := self.cursor.plan, self.cursor.now.place)
        is_batch = plan.facts.is_batched != bool(sampler.options.batch_size)
        collate = stacked if type(dataset) is Sequences else default_collate
        self._reader = Reader(
            dataset,
            collate_fn or (collate if is_batch else default_convert),
            None if seed is None else seeds.check_seed(seed),
            bool(split and split.nests),
            options.get("worker_init_fn"),
        )
        memory = checks.count("memory", memory, least=1)
        self._jobs, self._options = _Jobs(sampler, self._reader, memory), options
        super().__init__(sampler, self._data_loader(self._jobs), flat=flat)

    @property
    def dataset(self) -> Any:
        return self._reader.dataset

    @property
    def worker_init_fn(self) -> Any:
        return self._reader.worker_init_fn

    @worker_init_fn.setter
    def worker_init_fn(self, function: Any) -> None:
        self._reader.worker_init_fn = function

    def __iter__(self) -> Iterator[Any]:
        spare = self._jobs.spare = {}
        try:
            yield from super().__iter__()
        finally:
            spare.clear()
            self._jobs.spare = {}

    def peek(self) -> Any:
        """The next step, or if `flat` its first micro-batch. It moves no place and no generator."""
        if not (job := [*islice(_Jobs(self.sampler, self._reader, self._jobs.memory), 1)]):
            raise ValueError(f"{checks.brief(self.sampler)} has no next step")
        workers = min(self._loader.num_workers, 1)  # a dataset may open its files only in one
        with generators_kept():
            [step] = self._data_loader(job, num_workers=workers, generator=None)
        return step[0] if self.flat else step

    def restart_workers(self) -> None:
        """Gives the next pass new workers, so that persistent ones see a change of the dataset."""
        self._loader = self._data_loader(self._jobs)

    def _data_loader(self, jobs: Any, **changes: Any) -> DataLoader[Any]:
        options = {"generator": self._jobs.generator} | self._options | changes
        options |= {"collate_fn": _as_it_is, "worker_init_fn": self._reader.start_worker}
        return _DataLoader(self._reader, batch_size=None, sampler=jobs, **options)  # type: ignore[arg-type]


def options_of(loader: DataLoader[Any]) -> dict[str, Any]:
    """For `Loader(loader.dataset, sampler, **options_of(loader))`, in place of a host's own."""
    names = inspect.signature(DataLoader).parameters.keys() - {"dataset", "generator", *_CHOOSING}
    return {name: getattr(loader, name) for name in names}


class _DataLoader(DataLoader[Any]):
    def __iter__(self) -> Any:
        with ExitStack() as ending:  # the jobs outlive a broken pass under persistent workers
            if isinstance(self.sampler, _Jobs):
                self.sampler.ending = ending
            if self.num_workers or self.pin_memory:
                yield from super().__iter__()
            else:  # all that torch's would do, but quicker
                yield from map(self.dataset.__getitem__, self.sampler)


class _Jobs:
    """The sampler that torch sees. It stays in the training process."""

    def __init__(self, sampler: Sampler, reader: Reader, memory: int) -> None:
        self._sampler, self._reader, self.memory = sampler, reader, memory
        self.spare: Held = {}  # outlives the jobs that a replan throws away
        self.ending = ExitStack()  # for the next pass to take
        self.generator = torch.Generator()  # torch takes the workers' seeds from it

    def __iter__(self) -> Iterator[Job]:
        steps = self._sampler.handover
        purpose = f"workers {steps.rank} {steps.deal.start} {steps.first}"
        self.generator.manual_seed(seeds.key(torch.initial_seed(), purpose, steps.deal.epoch))
        return self._jobs(steps)

    def _jobs(self, steps: Handover) -> Iterator[Job]:
        deal, rank, is_seeded = steps.deal, steps.rank, self._reader.seed is not None
        _require_rows(self._reader.dataset, deal.plan, (deal.epoch, deal.start))
        done = self._sampler.deal(deal.epoch).steps - deal.steps
        ending, self.ending = self.ending, ExitStack()
        read: Iterator[tuple[Any, Any]] = zip(steps, repeat(None))
        if steps.first < deal.steps_of(rank) and (view := shards_in(self._reader.dataset)):
            blocks = Blocks(view, steps, self.memory, self.spare)
            read = ending.enter_context(closing(iter(blocks)))
        for step, (indices, rows) in enumerate(read, steps.first):
            copies = deal.copies(step, rank) if is_seeded else []
            yield deal.epoch, done + step, indices, deal.positions(step, rank), copies, rows


def _require_rows(dataset: Any, plan: Timeline, place: tuple[int, int]) -> None:
    """A token stream's indices hold their epoch, so only those of its first are checked."""
    if not isinstance(dataset, Sized) or isinstance(dataset, Mapping):
        return
    for each in plan.in_force_from(place):
        for samples in each.samples() if each.facts.bound > len(dataset) else ():
            if (index := first_beyond(len(dataset), samples)) is not None and index < STRIDE:
                raise ValueError(
                    f"the plan draws index {index}, but the dataset has {len(dataset):,} samples; "
                    "make the plan from this dataset, after any filter"
                )


def _as_it_is(step: Any) -> Any:
    return step
