"""The commands `plan`, `show` and `find`."""

import inspect
import json
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

import croupier as cr
from croupier.cli import steps, terminal
from croupier.cli.job import Job
from croupier.cli.script import script
from croupier.reporting.extras import from_extra
from croupier.reporting.tables import grids, printable
from croupier.reporting.walk import Walk

app = Typer(
    help="See what a sampling plan will do with a manifest, and which samples come when.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
AsJson = Annotated[bool, Option("--json", help="Print only JSON.")]


def _command(function: Callable[..., None]) -> Callable[..., None]:
    """Registers it, with the fields of `Job` as options in place of its first argument."""
    shared = inspect.signature(Job).parameters
    _, *own = inspect.signature(function).parameters.values()

    @wraps(function)
    def run(**options: Any) -> None:
        with terminal.complaints():
            function(Job(**{name: options.pop(name) for name in shared}), **options)

    parameters = [*shared.values(), *own]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return app.command()(run)


@_command
def plan(
    job: Job,
    *,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Save a plot, as PNG, SVG or PDF.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Report on a plan, beside fixed-size batches, and print the Python that builds it."""
    if plot:
        with from_extra("plot"):
            from croupier.reporting.plots import draw
    with terminal.progress(3) as begin:
        begin("Reading the manifest")
        lengths, labels = job.lengths, job.labels
        begin("Planning two epochs")
        sampler = job.sampler(job.plan, job.batch_size)
        is_batched = isinstance(job.plan, cr.Batches)
        report = cr.report(sampler, lengths=None if is_batched else lengths, labels=labels)
        reports, fixed = {"this plan": report}, None
        if report.steps and (is_batched or labels is not None):
            begin("Comparing with fixed-size batches")
            mean = max(report.samples // (report.steps * job.ranks), 1)  # gives as many steps
            size = mean if is_batched else job.batch_size
            fixed = cr.report(job.sampler(job.shuffled, size), lengths=lengths, labels=labels)
            reports[f"fixed batches of {size}"] = fixed
    if plot:
        draw(reports, plot)
    if as_json:
        beside = {"fixed": fixed and fixed.to_dict(), "python": script(job)}
        terminal.say_json(report.to_dict() | beside)
        return
    for grid in grids(reports):
        terminal.say_figures(grid)
        terminal.say()
    terminal.say(script(job))


@_command
def show(
    job: Job,
    *,
    step: Annotated[
        int | None, Option(metavar="N", min=0, help="Counted from 0 in the epoch.")
    ] = None,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="A state as JSON: show the step after it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the manifest's rows that each rank gets in one step."""
    if (step is None) == (state is None):
        raise ValueError("say which step, with either --step or --state")
    if state and job.epoch:
        raise ValueError("a state names its own epoch; leave out --epoch")
    with terminal.progress(2) as begin:
        begin("Planning")
        sampler = job.sampler(job.plan, job.batch_size)
        found = steps.after_state(sampler, state) if state else steps.numbered(sampler, step or 0)
        begin("Reading the rows")
        rows = job.table.rows([sample for samples in found.ranks for sample in samples])
    if as_json:
        ranks = [
            {"rank": rank, "samples": samples, "rows": [rows[sample] for sample in samples]}
            for rank, samples in enumerate(found.ranks)
        ]
        terminal.say_json({"epoch": found.epoch, "step": found.number, "ranks": ranks})
        return
    which = "the step after the state" if found.number is None else f"step {found.number}"
    terminal.say(f"Epoch {found.epoch}, {which}\n")
    grid = [["Rank", "Sample", *map(_cell, next(iter(rows.values())))]]
    for rank, samples in enumerate(found.ranks):
        grid += [[str(rank), str(each), *map(_cell, rows[each].values())] for each in samples]
    terminal.say_rows(grid)


@_command
def find(
    job: Job,
    *,
    sample: Annotated[int, Option(metavar="ROW", min=0, help="Its row, counted from 0.")],
    as_json: AsJson = False,
) -> None:
    """Tell the step and the rank at which a row comes."""
    with terminal.progress(2) as begin:
        begin("Reading the manifest")
        if sample >= job.table.size:
            raise ValueError(
                f"--sample is {sample}, but the manifest has {job.table.size:,} rows, from 0"
            )
        begin("Planning")
        places = Walk(job.sampler(job.plan, job.batch_size), job.epoch).places_of(sample)
    if as_json:
        found = [{"step": step, "rank": rank} for step, rank in places]
        terminal.say_json({"sample": sample, "epoch": job.epoch, "places": found})
        return
    for step, rank in places:
        terminal.say(f"Sample {sample} comes in epoch {job.epoch} at step {step} on rank {rank}.")
    if not places:
        is_skipped = isinstance(job.plan, cr.Batches) and sample in job.plan.skipped
        cause = ", since it is too long" if is_skipped else ""
        terminal.say(f"Sample {sample} does not come in epoch {job.epoch}{cause}.")


def _cell(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "" if value is None else printable(text, 200)
