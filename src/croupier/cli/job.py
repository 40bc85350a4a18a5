"""The options that all commands share, and the sampler that they describe."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from typer import Argument, Option

import croupier as cr
from croupier._base import arrays, checks
from croupier._base.arrays import Numbers
from croupier.batches.sorting import OVERSIZE
from croupier.cli.formats import FORMATS
from croupier.cli.manifest import Manifest
from croupier.sampler.deal import REMAINDERS


def _option(panel: str, metavar: str, help: str, **settings: Any) -> Any:
    return Option(metavar=metavar, help=help, rich_help_panel=panel, **settings)


@dataclass
class Job:
    manifest: Annotated[
        Path, Argument(metavar="MANIFEST", help="A file with a row for each sample.")
    ]
    length: Annotated[
        str | None, _option("Manifest", "COLUMN", "The lengths: seconds, tokens or any cost.")
    ] = None
    format: Annotated[
        str | None, _option("Manifest", "NAME", f"If the name hides it: {', '.join(FORMATS)}.")
    ] = None
    no_header: Annotated[
        bool,
        Option(
            "--no-header",
            help="A CSV or TSV begins with a sample; its columns are column0, column1, ...",
            rich_help_panel="Manifest",
        ),
    ] = False
    budget: Annotated[
        float | None, _option("Plan", "NUMBER", "Padded batches, with size × longest within this.")
    ] = None
    pack: Annotated[
        int | None, _option("Plan", "CAPACITY", "Packs, whose lengths sum to at most this.", min=1)
    ] = None
    batch_size: Annotated[
        int | None, _option("Plan", "N", "A rank's samples in a step; with --pack, packs.", min=1)
    ] = None
    max_size: Annotated[
        int | None, _option("Plan", "N", "The most samples under a budget or in a pack.", min=1)
    ] = None
    oversize: Annotated[
        str, _option("Plan", "RULE", f"For a sample that is too long: {', '.join(OVERSIZE)}.")
    ] = "error"
    balance_by: Annotated[
        str | None, _option("Plan", "COLUMN", "Draw each label in this column equally often.")
    ] = None
    seed: Annotated[int, _option("Plan", "N", "Decides the order.")] = 0
    ranks: Annotated[int, _option("Job", "N", "The world size.", min=1)] = 1
    epoch: Annotated[int, _option("Job", "N", "The epoch to look at.", min=0)] = 0
    remainder: Annotated[
        str, _option("Job", "RULE", f"For a short last step: {', '.join(REMAINDERS)}.")
    ] = "spread"

    def __post_init__(self) -> None:
        checks.choice("--oversize", self.oversize, OVERSIZE)
        checks.choice("--remainder", self.remainder, REMAINDERS)
        if self.budget is None:
            if not self.pack and not self.batch_size:
                raise ValueError("say how to batch, with --budget, --pack or --batch-size")
            if not self.pack and (self.max_size or self.oversize != "error"):
                raise ValueError("--max-size and --oversize need --budget or --pack")
        elif self.pack:
            raise ValueError("--budget makes padded batches and --pack makes packs; choose one")
        elif self.batch_size:
            raise ValueError("--budget decides each batch's size; to cap it, pass --max-size")
        else:
            self.budget = checks.positive("--budget", self.budget)

    @cached_property
    def table(self) -> Manifest:
        wanted = [name for name in (self.length, self.balance_by) if name is not None]
        return Manifest(self.manifest, self.format, wanted, header=not self.no_header)

    @cached_property
    def length_column(self) -> str | None:
        if self.length is not None or not (self.budget or self.pack):
            return self.length
        if (name := self.table.length_name) is not None:
            return name
        names = ", ".join(map(repr, self.table.names))
        raise ValueError(f"name the lengths with --length: one of {names}")

    @cached_property
    def lengths(self) -> Numbers | None:
        column = self.length_column
        return None if column is None else arrays.amounts("lengths", self.table.lengths(column))

    @cached_property
    def labels(self) -> NDArray[Any] | None:
        return None if self.balance_by is None else self.table.labels(self.balance_by)

    @cached_property
    def plan(self) -> cr.Order | cr.Batches:
        order = self.shuffled if self.labels is None else cr.balanced(self.labels, seed=self.seed)
        limit = self.budget or self.pack
        if self.lengths is None or not limit:
            return order
        self._require_fit(self.lengths, limit)
        batch: Any = cr.pack if self.pack else cr.batch_by_length
        with warnings.catch_warnings(action="ignore"):  # of skipping, which the user asked for
            plan: cr.Batches = batch(
                order, self.lengths, limit, max_size=self.max_size, oversize=self.oversize
            )
        return plan

    @property
    def shuffled(self) -> cr.Order:
        return cr.indices(self.table.size).shuffle(seed=self.seed)

    def sampler(self, plan: cr.Order | cr.Batches, batch_size: int | None) -> cr.Sampler:
        sampler = cr.Sampler(
            plan, batch_size=batch_size, rank=0, world_size=self.ranks, remainder=self.remainder
        )
        sampler.set_epoch(self.epoch)
        return sampler

    def _require_fit(self, lengths: Numbers, limit: float) -> None:
        """The plan would refuse too, but in terms of Python and not of the command."""
        if self.pack and (is_broken := lengths != np.floor(lengths)).any():
            row = is_broken.argmax()
            raise ValueError(
                f"--pack needs whole lengths, but row {row} has {lengths[row]}; "
                "use a column of tokens or frames, or --budget"
            )
        if self.oversize == "error" and lengths[row := lengths.argmax()] > limit:
            flag = "--pack" if self.pack else "--budget"
            raise ValueError(
                f"{flag} is {limit}, but row {row} has length {lengths[row]} (rows above it: "
                f"{(lengths > limit).sum():,}); raise it, or pass --oversize skip or alone"
            )
