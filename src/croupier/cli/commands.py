"""The commands `plan`, `show` and `find`."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

import croupier as cr
from croupier.cli import rows, steps, terminal
from croupier.cli.function import from_function
from croupier.cli.job import Job
from croupier.cli.run import Run, seated
from croupier.cli.script import from_options
from croupier.reporting.extras import from_extra
from croupier.reporting.presenting import Report
from croupier.reporting.report import measure
from croupier.reporting.tables import grids
from croupier.reporting.walk import timeline_of

app = Typer(
    help="See what a sampling plan will do, and which samples come when.",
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
    with terminal.progress() as announce:
        run = _run(job, announce)
        announce("Walking two epochs")
        sampler, columns = run.sampler, run.files.lengths if run.files else []
        lengths, labels = columns[0] if columns else None, run.files.labels if run.files else None
        if len(columns) > 1:
            lengths = timeline_of(sampler).facts.limit.lengths
        is_batched = timeline_of(sampler).facts.is_batched
        report = measure(sampler, None if is_batched else lengths, labels, run.name)
        reports, fixed = {"this plan": report}, None
        if run.plain is not None and report.batches:
            announce("Comparing with fixed-size batches")
            size = _fixed_size(job, report) if is_batched else job.batch_size
            plain = cr.Sampler(run.plain, batch_size=size, remainder=job.remainder or "spread")
            fixed = measure(seated(plain, job), lengths, labels, run.name)
            reports[f"fixed batches of {size}"] = fixed
    if plot:
        draw(reports, plot)
    if as_json:
        beside = {"fixed": fixed and fixed.to_dict(), "python": run.python}
        terminal.say_json(report.to_dict() | beside)
        return
    for grid in grids(reports):
        terminal.say_figures(grid)
        terminal.say()
    terminal.say(run.python)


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
    """List the samples that each rank gets in one step."""
    if (step is None) == (state is None):
        raise ValueError("say which step, with either --step or --state")
    if state and job.epoch:
        raise ValueError("a state names its own epoch; leave out --epoch")
    with terminal.progress() as announce:
        run = _run(job, announce)
        sampler, split = run.sampler, run.sampler.options.split
        found = steps.after_state(sampler, state) if state else steps.numbered(sampler, step or 0)
        announce("Reading the rows")
        ranks = rows.by_rank(run, found.hands, nests=bool(split and split.nests))
    if as_json:
        terminal.say_json({"epoch": found.epoch, "step": found.number, "ranks": ranks})
        return
    which = "the step after the state" if found.number is None else f"step {found.number}"
    terminal.say(f"Epoch {found.epoch}, {which}\n")
    terminal.say_rows(rows.as_grid(ranks))


@_command
def find(
    job: Job,
    *,
    sample: Annotated[int, Option(metavar="ROW", min=0, help="Its row or index, counted from 0.")],
    as_json: AsJson = False,
) -> None:
    """Tell the step and the rank at which a sample comes."""
    with terminal.progress() as announce:
        run = _run(job, announce)
        if run.files and sample >= run.files.size:
            raise ValueError(
                f"--sample is {sample}, but the manifest has {run.files.size:,} rows, from 0"
            )
        plan, epoch = run.sampler.plan, run.sampler.epoch
        announce("Searching the epoch")
        places = list(run.sampler.deal(epoch).places_of(sample))
    if as_json:
        found = [{"step": step, "rank": rank} for step, rank in places]
        terminal.say_json({"sample": sample, "epoch": epoch, "places": found})
        return
    for step, rank in places:
        terminal.say(f"Sample {sample} comes in epoch {epoch} at step {step} on rank {rank}.")
    if not places:
        cause = ", since it is too long" if sample in getattr(plan, "skipped", ()) else ""
        terminal.say(f"Sample {sample} does not come in epoch {epoch}{cause}.")


def _fixed_size(job: Job, report: Report) -> int:
    """The size of batches that are about as many as the plan's."""
    if job.step_size and report.batches:  # rounded up, since only a short last step lowers the mean
        return -(-report.samples // report.batches)
    return max(report.samples // (report.steps * report.world_size), 1)


def _run(job: Job, announce: Callable[[str], None]) -> Run:
    return (from_options if job.plan is None else from_function)(job, announce)
