"""What the commands look at, and what the ways to make it share."""

from typing import Any, NamedTuple

import croupier as cr
from croupier.cli.job import Job
from croupier.cli.terminal import announce
from croupier.manifests.files import Files
from croupier.public import AnyPlan
from croupier.reporting.extras import from_extra


class Run(NamedTuple):
    sampler: cr.Sampler
    python: list[str]  # the lines that build it
    files: Files | None
    plain: cr.Order | None = None  # whose fixed-size batches it is compared with
    dataset: Any = None


def manifests(job: Job, **columns: Any) -> Files:
    with from_extra("cli"):
        return Files(job.manifests or [], job.format, not job.no_header, announce, **columns)


def seated(made: AnyPlan | cr.Sampler, job: Job, **options: Any) -> cr.Sampler:
    """Rank 0 of the job, in its epoch. A plan gets the job's options, or these."""
    if not isinstance(made, cr.Sampler):
        options = {"batch_size": job.batch_size, "remainder": job.remainder or "spread"} | options
        made = cr.Sampler(made, **options)
    seat = made.options._replace(rank=0, world_size=job.ranks or made.options.world_size or 1)
    sampler = cr.Sampler(made.plan, **seat._asdict())
    sampler.set_epoch(made.epoch if job.epoch is None else job.epoch)
    return sampler


def sampler_line(job: Job, split: str | None = None) -> str:
    remainder = None if job.remainder == "spread" else job.remainder
    arguments = f"plan, split={split}" if split else "plan"
    return call("sampler = cr.Sampler", arguments, batch_size=job.batch_size, remainder=remainder)


def call(function: str, *arguments: str, **options: object) -> str:
    """Python for a call. The arguments are Python already, and `None` leaves an option out."""
    named = (f"{name}={value!r}" for name, value in options.items() if value is not None)
    return f"{function}({', '.join([*arguments, *named])})"
