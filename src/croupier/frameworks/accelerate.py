"""A loader for accelerate that is sharded once. Tested with accelerate 1.16.0."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import accelerate
from accelerate import Accelerator
from accelerate.utils import send_to_device

from croupier._base import checks
from croupier.frameworks._loaders import require_data_parallel, require_version, sampler_of
from croupier.sampler.sampler import Sampler, progress_of
from croupier.sampler.tracking import Tracked

__all__ = ["prepare"]

_T = TypeVar("_T")

require_version(accelerate, "1.10")  # for parallelism_config


def prepare(accelerator: Accelerator, loader: Iterable[_T], *, strict: bool = True) -> Tracked[_T]:
    """Takes the place of `accelerator.prepare(loader)`, which would shard it a second time.

    Batches arrive on the accelerator's device, `accumulate` steps at the last batch of an epoch,
    and `save_state` and `load_state` cover the sampler.

    The loader's length is that of one rank, but a scheduler from `accelerator.prepare` steps once
    for each process. Multiply its steps by `accelerator.num_processes`, or it will end too soon.

    Args:
        accelerator: The job's `Accelerator`.
        loader: A plain `DataLoader` whose `batch_sampler` or `sampler` is a `Sampler`.
        strict: If false, `load_state` accepts another plan's state, as `Sampler.load_state_dict`.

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
    prepared = _Prepared(sampler, loader, accelerator, checks.flag("strict", strict))
    accelerator.register_for_checkpointing(prepared)
    return prepared


class _Prepared(Tracked[_T]):
    """accelerate's own wrapper will not do, even unsharded: it forgets the sampler of a loader with
    `batch_size=None`, and has `gather_for_metrics` trim real samples."""

    # What accelerate asks of the loader that is running.
    end_of_dataloader = False
    remainder = -1

    def __init__(
        self, sampler: Sampler, loader: Iterable[_T], accelerator: Accelerator, strict: bool
    ) -> None:
        super().__init__(sampler, loader)
        self._accelerator, self._strict = accelerator, strict

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        super().load_state_dict(state, strict=strict and self._strict)
        # No checkpoint holds a partial gradient, and ranks that are new load no count at all.
        self._accelerator.step = 0

    def __iter__(self) -> Iterator[_T]:
        accelerator = self._accelerator
        accelerator.gradient_state._add_dataloader(self)
        try:
            for batch in super().__iter__():
                self.end_of_dataloader = progress_of(self.sampler).is_at_end
                if accelerator.device_placement:
                    batch = send_to_device(batch, accelerator.device, accelerator.non_blocking)
                yield batch
        finally:
            accelerator.gradient_state._remove_dataloader(self)
