"""Counting the batches that a loader has delivered, and not those that it has prefetched."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any, Generic, TypeVar

from croupier._base import checks
from croupier._base.claims import require_dataset
from croupier.sampler.cursor import Cursor
from croupier.sampler.deal import Deal
from croupier.sampler.passes import Handover, Pass

T = TypeVar("T")

_ONE_FOR_ONE = (
    "it must yield one batch for each step of this sampler, in every pass, so a generator serves "
    "only once. If a framework shards it a second time, which loses data, use its adapter in "
    "croupier.frameworks"
)


class Tracked(Generic[T]):
    """What `Sampler.track` returns. It is no DataLoader, so that frameworks leave it alone."""

    _flat = 0  # pickles hold it by this name

    def __init__(self, sampler: Any, loader: Iterable[T], *, flat: bool = False) -> None:
        _require_trackable(loader)
        self.sampler = sampler
        self._loader: Any = loader
        self._require_dataset()
        if checks.flag("flat", flat) or (isinstance(loader, Tracked) and loader.flat):
            split = sampler.options.split
            if not (split and split.micro_batches):
                raise ValueError(
                    "flat=True needs the same number of micro-batches in every step; give the "
                    "sampler split=cr.Split(..., micro_batches=k)"
                )
            self._flat = split.micro_batches

    @property
    def cursor(self) -> Cursor:
        cursor: Cursor = self.sampler._cursor
        return cursor

    @property
    def flat(self) -> int:
        """How many micro-batches it yields singly from each step, or 0 if it yields whole steps."""
        return self._flat

    @property
    def dataset(self) -> Any:
        return self._loader.dataset

    @cached_property
    def batch_sampler(self) -> Any:
        """Lightning reads it from every loader that has a `sampler`, and DeepSpeed its size."""
        per_step = self.sampler.options.batch_size or 1
        return SimpleNamespace(sampler=self.sampler, batch_size=per_step * self._batching()[0])

    @property
    def worker_init_fn(self) -> Any:
        """Lightning sets it, to seed each rank's workers differently."""
        return self._loader.worker_init_fn

    @worker_init_fn.setter
    def worker_init_fn(self, function: Any) -> None:
        self._loader.worker_init_fn = function

    def __len__(self) -> int:
        return self.length_in(self.sampler.epoch)

    def length_in(self, epoch: int) -> int:
        return self.batches_in(self.sampler.deal(epoch).steps_of(self.sampler.rank))

    @property
    def left(self) -> int:
        """How many things it has yet to yield in this epoch, from the start of a step."""
        return self.batches_in(self.sampler.remaining)

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = self.sampler.state_dict()
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.sampler.load_state_dict(state)

    def __iter__(self) -> Iterator[T]:
        if self.cursor.handover:  # it lies within another tracked loader, which counts
            yield from self._loader
            return
        self._check_length()
        yield from self.cursor.run(self._deliver, flat=bool(self._flat))

    def _deliver(self, own: Pass, deal: Deal) -> Iterator[tuple[int, T]]:
        """Each of the loader's batches, after the steps that training has received with it."""
        cursor, steps, own.per_batch = self.cursor, deal.steps_of(own.rank), self._batching()[0]
        self._require_dataset()
        while self._loaded_in(steps - own.done):
            starts = cursor.starts + 1
            for batch in self._load(own, deal):
                yield batch
                if cursor.starts != starts:  # by a look, and persistent workers serve one pass
                    break
        own.done = steps

    def _load(self, own: Pass, deal: Deal) -> Iterator[tuple[int, T]]:
        steps, first, received = deal.steps_of(own.rank), own.done, 0
        expected, handover = self._loaded_in(steps - first), Handover(deal, own.rank, first)
        deal.prepare()  # or each forked worker would keep the last epoch alive
        for received, batch in enumerate(self._start(handover), 1):
            done = min(first + received * own.per_batch, steps)
            if received > expected or done > handover.drawn:
                raise RuntimeError(
                    f"the tracked loader yielded batch {received} after drawing "
                    f"{handover.drawn - first} steps in this pass; {_ONE_FOR_ONE}"
                )
            if self._flat and not (isinstance(batch, list | tuple) and len(batch) == self._flat):
                raise TypeError(
                    f"flat=True needs a list of {self._flat} micro-batches in each step, but the "
                    f"loader gave {checks.show(batch)}; use croupier.frameworks.torch.Loader"
                )
            own.delivered = deal, own.done, done
            yield steps if received == expected else done, batch
        if received < expected:
            raise RuntimeError(
                f"the tracked loader ended after {received} of {expected} batches; {_ONE_FOR_ONE}"
            )

    def _start(self, handover: Handover) -> Iterator[T]:
        """Has the sampler give the loader steps that it does not count. However lazy a loader is,
        it has begun its pass by the time of its first batch."""
        self.cursor.starts += 1
        self.cursor.handover = handover
        try:
            batches = iter(self._loader)
            return chain(iter(list(islice(batches, 1))), batches)
        finally:
            self.cursor.handover = None

    def _batching(self) -> tuple[int, bool]:
        """How many steps the loader itself puts in a batch, and whether it drops a short one."""
        if isinstance(self._loader, Tracked):
            return self._loader._batching()
        batcher: Any = getattr(self._loader, "batch_sampler", None)
        if batcher is not self.sampler and getattr(batcher, "sampler", None) is self.sampler:
            return getattr(batcher, "batch_size", 1), getattr(batcher, "drop_last", False)
        return 1, False

    def batches_in(self, steps: int) -> int:
        """How many things it yields in that many steps."""
        return self._loaded_in(steps) * (self._flat or 1)

    def _loaded_in(self, steps: int) -> int:
        per_batch, drop_last = self._batching()
        return steps // per_batch if drop_last else -(-steps // per_batch)

    def _require_dataset(self) -> None:
        dataset = getattr(self._loader, "dataset", None)
        if type(dataset).__module__.startswith("croupier.frameworks"):  # one of our wrappers
            dataset = getattr(dataset, "dataset", None)
        require_dataset(self.cursor.plan.facts.claims, dataset)

    def _check_length(self) -> None:
        try:
            length = len(self._loader)
        except TypeError:
            return
        if length not in ((expected := self._loaded_in(len(self.sampler))), len(self)):
            raise RuntimeError(
                f"the tracked loader has {length} batches, not {expected}; {_ONE_FOR_ONE}"
            )


def _require_trackable(loader: object) -> None:
    if not isinstance(loader, Iterable):
        raise TypeError(f"loader must be iterable, like a DataLoader; got {type(loader).__name__}")
    if not getattr(loader, "in_order", True):
        raise ValueError(
            "loader has in_order=False, so no count can say which batches have arrived; "
            "use in_order=True"
        )
    torchdata = sys.modules.get("torchdata.stateful_dataloader")
    if torchdata and isinstance(loader, torchdata.StatefulDataLoader):
        raise ValueError(
            "loader is a StatefulDataLoader, which allows for prefetching itself and would repeat "
            "batches under track; save its own state_dict(), or track a plain DataLoader"
        )
