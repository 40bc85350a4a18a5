"""What `PlanMixin` checks of a sentence-transformers trainer with a split. Tested with 6.3.0."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from croupier._base.table import Table
from croupier.frameworks._loaders import require_host
from croupier.frameworks._updates import Updates
from croupier.sampler.deal import blocks

__all__: list[str] = []

_GATHERS = "a loss with gather_across_devices=True needs equally many samples on every rank"


def require_support(trainer: Any) -> None:
    if not hasattr(trainer.args, "multi_dataset_batch_sampler"):  # another library's trainer
        return
    require_host(sys.modules["sentence_transformers"], "6.3")
    defaults = {"batch_sampler": ("batch_sampler", "cr.batch_distinct or cr.class_batches")}
    if isinstance(trainer.train_dataset, dict):
        defaults["multi_dataset_batch_sampler"] = ("proportional", "cr.mix_batches")
    for option, (default, instead) in defaults.items():
        if (value := getattr(trainer.args, option)) != default:
            raise ValueError(
                f"{option} is {value}, which the plan would replace; leave it at its default, "
                f"and plan with {instead}"
            )


def check_of(trainer: Any, loader: Updates) -> Callable[[int, range], None]:
    """A function that refuses those steps of an epoch on which the ranks would hang."""
    datasets = trainer.train_dataset if isinstance(trainer.train_dataset, dict) else {}
    rows = [dataset[0] for dataset in datasets.values()]
    marks = [(list(row), row.get("dataset_name")) for row in rows]
    kinds, ranks = np.array([marks.index(mark) for mark in marks]), loader.sampler.world_size
    parts = ranks * loader.accumulation if ranks > 1 and _gathers(trainer) else 0
    if parts and (loader.is_nested or loader.sampler.options.split.padded):
        raise ValueError(f"{_GATHERS}; use a split without padded or budget")

    def check(epoch: int, steps: range) -> None:
        plan = loader.cursor.plan
        for block in blocks(steps if parts or kinds.any() else range(0), plan.facts.read_ahead):
            table = plan.table(np.arange(block.start, block.stop, dtype=np.int64), epoch)
            if parts and (is_odd := table.sizes % parts > 0).any():
                raise ValueError(
                    f"{_GATHERS}, but step {block[is_odd.argmax()]:,} of epoch {epoch} has "
                    f"{table.sizes[is_odd][0]} samples for {parts} micro-batches; give the plan "
                    f"drop_last, and a batch size that is a multiple of {parts}"
                )
            if kinds.any():
                _require_one_dataset(datasets, kinds, table, block, epoch)

    return check


def _gathers(trainer: Any) -> bool:
    loss: Any = getattr(trainer, "loss", {})
    losses = loss.values() if isinstance(loss, dict) else [loss]
    modules = (module for each in losses if hasattr(each, "modules") for module in each.modules())
    return any(getattr(module, "gather_across_devices", False) for module in modules)


def _require_one_dataset(datasets: Any, kinds: Any, table: Table, block: range, epoch: int) -> None:
    """A batch's first row chooses its columns, prompts and loss. Datasets that are treated alike
    can share a step."""
    names, ends = list(datasets), np.cumsum([len(dataset) for dataset in datasets.values()])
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
