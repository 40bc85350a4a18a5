"""A report's public face."""

from __future__ import annotations

import dataclasses
from os import PathLike
from typing import TYPE_CHECKING, Any

from croupier.reporting import tables
from croupier.reporting.extras import from_extra
from croupier.reporting.figures import Figures

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Report(Figures):
    """What all ranks do in one epoch. Make one with `report`.

    Shares are fractions. A figure is `None` where it needs lengths, or has nothing to measure.
    Of an epoch too long to walk, only `steps`, `samples`, `sources` and `stages` are known.

    Attributes:
        epoch: The epoch described.
        world_size: The number of ranks.
        samples: The samples dealt, apart from those in `repeated`.
        distinct: How many different ones they are.
        batches: The batches, packs or micro-batches dealt.
        steps: The steps of the job.
        batch_size: The `min`, `median`, `mean` and `max` of the samples in a batch.
        padding: The share of the batches' cost that is padding. A pack costs the sum of its
            lengths, and any other batch its size times its longest length.
        fill: The share of the budget or capacity that real data takes. If the plan has neither,
            the costliest batch stands for it.
        waiting: The share of the ranks' time spent waiting for the slowest, if time goes by cost.
            Without lengths, each sample costs 1. Under a split, they meet at each micro-batch.
        skipped: The samples that `oversize="skip"` leaves out.
        dropped: The samples that `remainder="drop"` and `drop_last` leave out. It is `None` for
            `drop_last` under `cycle` or `mix_batches`, or in a changed plan.
        repeated: The repeats that fill up the last step, or under a split any step.
        mates_kept: The mean share of a sample's batch-mates that it has again in the next epoch.
        reads: For shards in lanes, how many ranks read a block, on average.
        memory: The most bytes of their blocks that a rank has open, which `Loader` needs. Both
            are from the first million samples, even of an epoch that is too long to walk.
        costliest: The `step` and `rank` with the highest cost, and that `value`. Under a split it
            is of one micro-batch.
        longest: Likewise for the longest sample.
        largest: Likewise for the most samples.
        labels: For each label its `name`, `size`, `draws`, and `passes`, which is draws ÷ size.
        sources: Likewise for each source of a mix. What `plan.skip` leaves out does not count.
        stages: For a changed plan, each stretch between its changes: its first `position` and
            `step`, its `steps`, `samples` and `sources`, its `batch_size` under `order.batch`, and
            the items that a `skip` leaves out just before it.
    """

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values, ready for JSON. Only a changed plan has `stages`, and
        only one in lanes `reads` and `memory`."""
        plain = dataclasses.asdict(self)
        hidden = {"_curves", "_shares", *([] if self.stages else ["stages"])}
        hidden |= set() if self.reads else {"reads", "memory"}
        return {name: value for name, value in plain.items() if name not in hidden}

    def plot(self, path: str | PathLike[str] | None = None) -> Figure:
        """Draws the report, and returns the matplotlib figure. It needs the extra `plot`.

        Args:
            path: Where to save it; the suffix chooses the format. Without it, the figure is
                pyplot's, so that a notebook or `plt.show()` shows it.
        """
        with from_extra("plot"):
            from croupier.reporting.plots import draw
        return draw({"this plan": self}, path)

    def __repr__(self) -> str:
        return "\n\n".join(map(tables.as_text, tables.grids({"": self})))

    def _repr_html_(self) -> str:
        return "\n".join(map(tables.as_html, tables.grids({"": self})))
