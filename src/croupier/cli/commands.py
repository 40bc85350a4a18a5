"""The commands `plan`, `show` and `find`."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

import croupier as cr
from croupier._base.checks import printable
from croupier.cli import rows, saved, steps, terminal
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
        int | None,
        Option(metavar="N", min=0, help="From 0 in the epoch; else the one after --state."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the samples that each rank gets in one step."""
    if step is None and (job.epoch is not None or not job.state):
        raise ValueError(
            "say which step with --step; or for the one after --state, leave out --epoch"
        )
    with terminal.progress() as announce:
        run = _run(job, announce)
        sampler, split = run.sampler, run.sampler.options.split
        found = steps.after_state(sampler) if step is None else steps.numbered(sampler, step)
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
    sample: Annotated[
        int | None, Option(metavar="ROW", min=0, help="Its row or index, from 0.")
    ] = None,
    document: Annotated[
        int | None, Option(metavar="N", min=0, help="Of token files, from 0.")
    ] = None,
    corpus: Annotated[
        str | None, Option(metavar="NAME", help="The document's, or its number.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Tell the steps and the ranks at which a sample or a document comes."""
    if (sample is None) == (document is None):
        raise ValueError("say what to find, with either --sample or --document")
    with terminal.progress() as announce:
        run = _run(job, announce)
        if run.files and (sample or 0) >= run.files.size:
            raise ValueError(
                f"--sample is {sample}, but the manifest has {run.files.size:,} rows, from 0"
            )
        announce("Searching the epoch")
        deal = run.sampler.deal(epoch := run.sampler.epoch)
        samples = [sample or 0] if document is None else saved.holders(run, document, corpus)
        places = sorted(place for each in samples for place in deal.places_of(each))
        row = rows.rows_of(run, samples)[0] if document is None and run.claims and places else {}
    kind, number = ("sample", sample) if document is None else ("document", document)
    if as_json:
        found = [{"step": step, "rank": rank} for step, rank in places]
        terminal.say_json({kind: number, "epoch": epoch, "places": found, **row})
        return
    what = f"{kind.title()} {number}" + f" {printable(row, None)}" * bool(row)
    for step, rank in places:
        terminal.say(f"{what} comes in epoch {epoch} at step {step} on rank {rank}.")
    if not places:
        is_skipped = sample in getattr(run.sampler.plan, "skipped", ())
        terminal.say(
            f"{what} does not come in epoch {epoch}{', since it is too long' * is_skipped}."
        )


def _fixed_size(job: Job, report: Report) -> int:
    """The size of batches that are about as many as the plan's."""
    if job.step_size and report.batches:  # rounded up, since only a short last step lowers the mean
        return -(-report.samples // report.batches)
    return max(report.samples // (report.steps * report.world_size), 1)


def _run(job: Job, announce: Callable[[str], None]) -> Run:
    build = from_options if job.plan is None else from_function
    run = (saved.from_text(job) if job.is_saved else build(job, announce))._replace(root=job.root)
    if job.state:
        saved.load(run.sampler, job.state)
        if job.epoch is not None:
            run.sampler.seek(0)
            run.sampler.set_epoch(job.epoch)
    return run
