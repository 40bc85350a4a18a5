"""What the commands look at."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import croupier as cr
from croupier._base.claims import Claim
from croupier._base.plan import Plan
from croupier.cli.job import Job
from croupier.manifests.files import Files
from croupier.public import AnyPlan, plan_of, wrap


class Run(NamedTuple):
    sampler: cr.Sampler
    python: str  # the lines that build it
    files: Files | None
    parts: Mapping[AnyPlan, str]  # each one's name
    plain: cr.Order | None = None  # whose fixed-size batches it is compared with
    dataset: Any = None
    root: str | None = None  # where its files have moved

    @property
    def claims(self) -> Sequence[Claim]:
        return plan_of("plan", self.sampler.plan).facts.claims

    @property
    def corpus_names(self) -> list[str | int]:
        """For each claim, the name of its source, or else its number."""
        names = plan_of("plan", self.sampler.plan).facts.names
        by_start = {it.start: names[source] for source in names for it in source.facts.claims}
        return [by_start.get(claim.start, at) for at, claim in enumerate(self.claims)]

    def name(self, source: Plan) -> str:
        part: Plan | None = source
        while part is not None and wrap(part) not in self.parts:
            part = part.inner
        return repr(source) if part is None else self.parts[wrap(part)]


def seated(sampler: cr.Sampler, job: Job) -> cr.Sampler:
    """The same sampler, as rank 0 of the job and in its epoch."""
    options = sampler.options._replace(
        rank=0, world_size=job.ranks or sampler.options.world_size or 1
    )
    ours = cr.Sampler(sampler.plan, **options._asdict())
    ours.set_epoch(sampler.epoch if job.epoch is None else job.epoch)
    return ours


def sampler_lines(job: Job, split: str | None = None) -> list[str]:
    remainder = None if job.remainder == "spread" else job.remainder
    arguments = ["plan", *([f"split={split}"] if split else [])]
    made = call("cr.Sampler", *arguments, batch_size=job.batch_size, remainder=remainder)
    comment = f"  # on each of {job.ranks} ranks" * ((job.ranks or 1) > 1)
    return [f"sampler = {made}{comment}", *[f"sampler.set_epoch({job.epoch})"] * bool(job.epoch)]


def call(function: str, *arguments: str, **options: object) -> str:
    """Python for a call. The arguments are Python already, and `None` leaves an option out."""
    named = (f"{name}={value!r}" for name, value in options.items() if value is not None)
    return f"{function}({', '.join([*arguments, *named])})"
