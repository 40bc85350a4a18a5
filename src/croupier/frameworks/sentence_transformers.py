"""What `PlanMixin` checks of a sentence-transformers trainer with a split. Tested with 6.3.0."""

import sys
from typing import Any

import numpy as np

from croupier._base.plan import Plan
from croupier.frameworks._loaders import require_version
from croupier.sampler.deal import blocks

__all__: list[str] = []


def require_support(trainer: Any) -> None:
    if not hasattr(trainer.args, "multi_dataset_batch_sampler"):  # another library's trainer
        return
    require_version(sys.modules["sentence_transformers"], "6.3")
    _require_default_samplers(trainer)
    _require_equal_parts(trainer)


def _require_default_samplers(trainer: Any) -> None:
    defaults = {"batch_sampler": ("batch_sampler", "cr.batch_distinct or cr.class_batches")}
    if isinstance(trainer.train_dataset, dict):
        defaults["multi_dataset_batch_sampler"] = ("proportional", "cr.mix_batches")
    for option, (default, instead) in defaults.items():
        if (value := getattr(trainer.args, option)) != default:
            raise ValueError(
                f"{option} is {value}, which the plan would replace; leave it at its default, "
                f"and plan with {instead}"
            )


def _require_equal_parts(trainer: Any) -> None:
    """A gather of unequal parts aborts the job."""
    losses = trainer.loss.values() if isinstance(trainer.loss, dict) else [trainer.loss]
    modules = (module for loss in losses for module in loss.modules())
    gathers = any(getattr(module, "gather_across_devices", False) for module in modules)
    if gathers and trainer.args.world_size > 1 and not trainer.args.dataloader_drop_last:
        raise ValueError(
            "a loss has gather_across_devices=True, which needs equally many samples on every "
            "rank; set dataloader_drop_last=True, and use a split without padded or budget"
        )


def require_one_dataset(datasets: dict[str, Any], plan: Plan, epoch: int, steps: int) -> None:
    """A batch's first row chooses its columns, prompts and loss, and ranks that choose differently
    may hang. Datasets that are treated alike can share a step."""
    names, rows = list(datasets), [dataset[0] for dataset in datasets.values()]
    marks = [(list(row), row.get("dataset_name")) for row in rows]
    kinds = np.array([marks.index(mark) for mark in marks])
    ends = np.cumsum([len(dataset) for dataset in datasets.values()])
    for block in blocks(range(steps if kinds.any() else 0), plan.facts.read_ahead):
        table = plan.table(np.arange(block.start, block.stop, dtype=np.int64), epoch)
        homes = np.searchsorted(ends, table.samples, side="right")
        firsts = np.repeat(homes[table.offsets[:-1]], table.sizes)
        if (is_stray := kinds[homes] != kinds[firsts]).any():
            stray = is_stray.argmax()
            step = block[np.searchsorted(table.offsets, stray, side="right") - 1]
            raise ValueError(
                f"step {step:,} of epoch {epoch} has rows of both {names[firsts[stray]]!r} and "
                f"{names[homes[stray]]!r}, whose columns, prompts or losses differ; batch each of "
                "cr.parts by itself, and join them with cr.mix_batches"
            )
