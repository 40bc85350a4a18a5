"""A loader for accelerate that is sharded once. Tested with accelerate 1.16.0."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any, TypeVar

import accelerate
import torch
from accelerate import Accelerator
from accelerate.scheduler import AcceleratedScheduler
from accelerate.state import GradientState
from accelerate.utils import gather_object, recursively_apply, send_to_device

from croupier.frameworks._loaders import (
    repeats_in,
    require_accumulation,
    require_data_parallel,
    require_host,
    rewound,
    sampler_of,
)
from croupier.sampler.sampler import Sampler
from croupier.sampler.tracking import Tracked

__all__ = ["prepare"]

_T = TypeVar("_T")

require_host(accelerate, "1.10", GradientState, "_add_dataloader", "_remove_dataloader")


def prepare(accelerator: Accelerator, loader: Iterable[Any], *, flat: bool = False) -> Tracked[Any]:
    """Takes the place of `accelerator.prepare(loader)`, which would shard it a second time.

    `loader` is a `Loader`, or a plain `DataLoader` that draws from a `Sampler`; `flat` is as for a
    `Loader`, with as many `micro_batches` as `gradient_accumulation_steps`.

    Batches arrive on the accelerator's device, `accumulate` steps at the last batch of an epoch,
    `gather_for_metrics` gives each sample once, and `save_state` holds the last update's place.
    """
    if (sampler := sampler_of(loader)) is None:
        raise TypeError(
            f"loader is a {type(loader).__name__} that draws from no croupier Sampler; pass "
            "Loader(dataset, sampler), and keep it from accelerator.prepare"
        )
    # Not sp_size: DeepSpeed's sequence parallelism gathers a different batch from each rank.
    peers = config.tp_size * config.cp_size if (config := accelerator.parallelism_config) else 1
    require_data_parallel(sampler, "accelerate", accelerator.num_processes // peers)
    prepared = _Prepared(sampler, loader, accelerator, flat)
    accelerator.register_for_checkpointing(prepared)
    accelerator.gather_for_metrics = partial(_gather_for_metrics, accelerator)
    return prepared


class _Prepared(Tracked[_T]):
    """accelerate's own wrapper will not do, even unsharded: it forgets the sampler of a loader with
    `batch_size=None`, and has `gather_for_metrics` trim real samples."""

    # What accelerate asks of the loader that is running.
    end_of_dataloader = False
    remainder = -1

    def __init__(
        self, sampler: Sampler, loader: Iterable[_T], accelerator: Accelerator, flat: bool
    ) -> None:
        super().__init__(sampler, loader, flat=flat)
        self._accelerator, self._settled = accelerator, (0, 0)
        self.number = 0  # of the batch last delivered, in its pass
        self._require_whole_steps()

    def state_dict(self) -> dict[str, Any]:
        is_settled = self._accelerator.sync_gradients
        return super().state_dict() if is_settled else rewound(self, self._settled)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        # The state is that of an update, and ranks that are new load no count at all.
        self._accelerator.step, self._accelerator.sync_gradients = 0, True

    def __iter__(self) -> Iterator[_T]:
        accelerator = self._accelerator
        self._require_whole_steps()  # again, as accelerator.prepare may have been called since
        if self.flat and not self.cursor.now.is_open:  # a step that was broken off begins again
            accelerator.step = 0
        unmoved = {each: each.last_epoch for each in _stepped_by_each_process(accelerator)}
        accelerator.gradient_state._add_dataloader(self)
        try:
            for number, batch in enumerate(super().__iter__()):
                self.number, self.end_of_dataloader = number, self.cursor.is_at_end
                if accelerator.sync_gradients and (delivered := self.cursor.now.delivered):
                    deal, first, _ = delivered
                    self._settled = deal.epoch, deal.position_after(first, self.sampler.rank)
                if accelerator.device_placement:
                    batch = send_to_device(batch, accelerator.device, accelerator.non_blocking)
                yield batch
                for scheduler in [each for each in unmoved if each.last_epoch != unmoved[each]]:
                    del unmoved[scheduler]  # so this is the loader that it follows
                    self._require_long_schedule(scheduler)
        finally:
            accelerator.gradient_state._remove_dataloader(self)

    def _require_whole_steps(self) -> None:
        accumulation = self._accelerator.gradient_accumulation_steps
        require_accumulation(self, "gradient_accumulation_steps", accumulation)
        if self.sampler.options.split and _stepped_by_each_process(self._accelerator):
            raise self._stepped_too_often("under a split the updates are the same on any number")

    def _require_long_schedule(self, scheduler: Any) -> None:
        """Refuses one that is as long as one process's epochs, and would end before they do."""
        accelerator, stop = self._accelerator, self.cursor.stop
        updates = len(self) / accelerator.gradient_accumulation_steps
        begun = accelerator.num_processes * (self.sampler.epoch + 1)
        for epochs in (1, stop) if stop else range(1, begun):
            for steps in (int(epochs * updates), epochs * math.ceil(updates)):
                if steps and _ends_at(scheduler, steps):
                    raise self._stepped_too_often(f"it ends after {steps:,} steps, too soon")

    def _stepped_too_often(self, cause: str) -> ValueError:
        return ValueError(
            f"a prepared scheduler steps {self._accelerator.num_processes} times in each update, "
            f"once for each process, but {cause}; give the Accelerator "
            "dataloader_config=DataLoaderConfiguration(split_batches=True)"
        )


def _stepped_by_each_process(accelerator: Accelerator) -> list[Any]:
    return [
        each.scheduler
        for each in accelerator._schedulers
        if type(each) is AcceleratedScheduler  # DeepSpeed steps its own
        and each.step_with_optimizer
        and not (each.split_batches or accelerator.num_processes == 1)
    ]


def _ends_at(scheduler: Any, step: int) -> bool:
    """Whether it falls up to that step, and no further."""
    if parts := getattr(scheduler, "_schedulers", None):  # in sequence, or all at once
        start = max(getattr(scheduler, "_milestones", [0]))
        return step > start and _ends_at(parts[-1], step - start)
    for rate in getattr(scheduler, "lr_lambdas", ()):
        with suppress(LookupError):  # a function that reads a table
            before, last, end = map(rate, (max(step - 2, 0), step - 1, step))
            if end <= 0 < last or before > last > end == rate(step + 1):
                return True
    is_warm_up = getattr(scheduler, "start_factor", 1) < getattr(scheduler, "end_factor", 0)
    ends = (getattr(scheduler, name, None) for name in ("total_steps", "T_max", "total_iters"))
    return step in ends and not (is_warm_up or hasattr(scheduler, "factor"))


def _gather_for_metrics(
    accelerator: Accelerator, input_data: Any, use_gather_object: bool = False
) -> Any:
    """accelerate's own needs equal batches, and takes the repeats to come last in rank order."""
    loader = accelerator.gradient_state.active_dataloader
    repeats = repeats_in(loader, loader.number) if isinstance(loader, _Prepared) else []
    if not (any(repeats) or (repeats and accelerator.num_processes > 1)):
        return Accelerator.gather_for_metrics(accelerator, input_data, use_gather_object)

    def marks(values: Any) -> list[bool]:
        is_by_sample = len(values) == len(repeats)
        return [not each for each in (repeats if is_by_sample else len(values) * [all(repeats)])]

    def gather(tensor: Any) -> Any:
        rows = tensor if tensor.ndim else tensor[None]
        marked = [rows, rows.new_tensor(marks(rows), dtype=torch.uint8)]
        rows, is_real = accelerator.gather(accelerator.pad_across_processes(marked))
        return rows[is_real.bool()]

    if not use_gather_object:
        with suppress(TypeError):  # not all are tensors
            return recursively_apply(gather, input_data, error_on_other_type=True)
    return gather_object(list(compress(input_data, marks(input_data))))
