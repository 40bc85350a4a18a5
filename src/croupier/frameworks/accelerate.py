"""A loader for accelerate that is sharded once. Tested with accelerate 1.16.0."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import accelerate
from accelerate import Accelerator
from accelerate.scheduler import AcceleratedScheduler
from accelerate.state import GradientState
from accelerate.utils import send_to_device

from croupier._base import checks
from croupier.frameworks._loaders import (
    require_accumulation,
    require_data_parallel,
    require_names,
    require_version,
    sampler_of,
)
from croupier.sampler.sampler import Sampler
from croupier.sampler.tracking import Tracked

__all__ = ["prepare"]

_T = TypeVar("_T")

require_version(accelerate, "1.10")  # for parallelism_config
require_names(accelerate, GradientState, "_add_dataloader", "_remove_dataloader")


def prepare(accelerator: Accelerator, loader: Iterable[Any], *, flat: bool = False) -> Tracked[Any]:
    """Takes the place of `accelerator.prepare(loader)`, which would shard it a second time.

    Batches arrive on the accelerator's device, `accumulate` steps at the last batch of an epoch,
    and `save_state` and `load_state` cover the sampler.

    The loader's length is that of one rank, but a scheduler from `accelerator.prepare` steps once
    for each process. Multiply its steps by `accelerator.num_processes`, or it will end too soon.
    Under a split, give the accelerator `DataLoaderConfiguration(split_batches=True)` instead.

    Args:
        accelerator: The job's `Accelerator`.
        loader: A plain `DataLoader` whose `batch_sampler` or `sampler` is a `Sampler`.
        flat: Yields each step's micro-batches one by one, as in `Sampler.track`. The split's
            `micro_batches` must equal `gradient_accumulation_steps`, by which `backward` divides.

    Returns:
        A loader like the one from `Sampler.track`.
    """
    if (sampler := sampler_of(loader)) is None:
        raise TypeError(
            f"loader is a {type(loader).__name__} that draws from no croupier Sampler; pass "
            "DataLoader(dataset, batch_sampler=sampler), and keep it from accelerator.prepare"
        )
    # Not sp_size: DeepSpeed's sequence parallelism gathers a different batch from each rank.
    peers = config.tp_size * config.cp_size if (config := accelerator.parallelism_config) else 1
    require_data_parallel(sampler, "accelerate", accelerator.num_processes // peers)
    prepared = _Prepared(sampler, loader, accelerator, checks.flag("flat", flat))
    accelerator.register_for_checkpointing(prepared)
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
        self._accelerator = accelerator
        self._require_whole_steps()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        # No checkpoint holds a partial gradient, and ranks that are new load no count at all.
        self._accelerator.step = 0

    def __iter__(self) -> Iterator[_T]:
        accelerator = self._accelerator
        self._require_whole_steps()  # again, as accelerator.prepare may have been called since
        if self.flat and not self.cursor.now.is_open:  # a step that was broken off begins again
            accelerator.step = 0
        accelerator.gradient_state._add_dataloader(self)
        try:
            for batch in super().__iter__():
                self.end_of_dataloader = self.cursor.is_at_end
                if accelerator.device_placement:
                    batch = send_to_device(batch, accelerator.device, accelerator.non_blocking)
                yield batch
        finally:
            accelerator.gradient_state._remove_dataloader(self)

    def _require_whole_steps(self) -> None:
        accelerator = self._accelerator
        accumulation, processes = accelerator.gradient_accumulation_steps, accelerator.num_processes
        require_accumulation(self, "gradient_accumulation_steps", accumulation)
        steps_for_each_process = any(
            type(each) is AcceleratedScheduler  # DeepSpeed steps its own
            and each.step_with_optimizer
            and not each.split_batches
            for each in accelerator._schedulers
        )
        if self.sampler.options.split and processes > 1 and steps_for_each_process:
            raise ValueError(
                f"a prepared scheduler steps {processes} times in each update, once for each "
                "process, but under a split the updates are the same on any number; give the "
                "Accelerator dataloader_config=DataLoaderConfiguration(split_batches=True)"
            )
