"""The commands `plan`, `show` and `find`."""

# ruff: noqa: B008 (Typer reads the defaults)
import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from typer import Typer

from croupier.cli import rows, saved, sources, terminal
from croupier.cli.function import from_function
from croupier.cli.job import Job, option
from croupier.cli.run import Run, seated
from croupier.cli.script import from_options
from croupier.cli.terminal import announce, say, say_json
from croupier.reporting.extras import from_extra
from croupier.reporting.presenting import Report
from croupier.reporting.report import report as measure
from croupier.reporting.tables import grids
from croupier.reporting.walk import timeline_of

app = Typer(
    help="See what a sampling plan will do, and which samples come when.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_AS_JSON = option(None, None, "Print only JSON.", "--json")


def _command(function: Callable[..., None]) -> Callable[..., None]:
    """Registers it, with the fields of `Job` as options in place of its first argument."""
    shared = inspect.signature(Job).parameters
    _, *own = inspect.signature(function).parameters.values()

    @wraps(function)
    def run(**options: Any) -> None:
        with terminal.attended():
            function(Job(**{name: options.pop(name) for name in shared}), **options)

    parameters = [*shared.values(), *own]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return app.command()(run)


@_command
def plan(
    job: Job,
    plot: Path | None = option(None, "FILE", "Save a plot, as PNG, SVG or PDF."),
    as_json: bool = _AS_JSON,
) -> None:
    """Report on a plan, beside fixed-size batches, and print the Python that builds it."""
    if plot:
        with from_extra("plot"):
            from croupier.reporting.plots import draw
    run = _run(job)
    announce("Walking two epochs")
    columns, labels = (run.files.lengths, run.files.labels) if run.files else ([], None)
    facts = timeline_of(run.sampler).facts
    lengths = columns[0] if len(columns) == 1 else facts.limit.lengths
    report = measure(run.sampler, lengths=None if facts.is_batched else lengths, labels=labels)
    reports, fixed = {"this plan": report}, None
    if run.plain is not None and report.batches:
        announce("Comparing with fixed-size batches")
        size = _fixed_size(job, report) if facts.is_batched else job.batch_size
        fixed = measure(seated(run.plain, job, batch_size=size), lengths=lengths, labels=labels)
        reports[f"fixed batches of {size}"] = fixed
    if plot:
        draw(reports, plot)
    python = "\n".join(run.python)
    python += f"  # on each of {job.ranks} ranks" if (job.ranks or 1) > 1 else ""
    python += "" if job.epoch is None else f"\nsampler.set_epoch({job.epoch})"
    if as_json:
        return say_json(report.to_dict() | {"fixed": fixed and fixed.to_dict(), "python": python})
    for grid in grids(reports):
        terminal.say_figures(grid)
    say(python)


@_command
def show(
    job: Job,
    step: int | None = option(None, "N", "From 0 in the epoch; else that after --state.", min=0),
    as_json: bool = _AS_JSON,
) -> None:
    """List the samples that each rank gets in one step."""
    if step is None and (job.epoch is not None or not job.state):
        raise ValueError("say which step with --step; for the one after --state, leave out --epoch")
    run = _run(job)
    deal, own = rows.step_of(run.sampler, step)
    if step is None:  # it stays so after a resume between two steps, as on other ranks
        step = run.sampler.deal(deal.epoch).step_at(deal.start)
    announce("Reading the rows")
    ranks = rows.by_rank(run, deal, own, job.root)
    if as_json:
        return say_json({"epoch": deal.epoch, "step": step, "ranks": ranks})
    say(f"Epoch {deal.epoch}, {'the step after the state' if step is None else f'step {step}'}\n")
    terminal.say_rows(rows.as_grid(ranks))


@_command
def find(
    job: Job,
    sample: int | None = option(None, "ROW", "Its row or index, from 0.", min=0),
    document: int | None = option(None, "N", "Of token files, from 0.", min=0),
    corpus: str | None = option(None, "NAME", "The document's; if it has none, its number."),
    as_json: bool = _AS_JSON,
) -> None:
    """Tell the steps and the ranks at which a sample or a document comes."""
    kind, number = ("sample", sample) if document is None else ("document", document)
    if number is None or (sample is not None and (document is not None or corpus)):
        raise ValueError("say what to find: either --sample, or --document and any --corpus")
    run, row = _run(job), {}
    announce("Searching the epoch")
    deal, known = run.sampler.deal(run.sampler.epoch), sources.sources_of(run, job.root)
    if sample is None:
        places = sorted(sources.corpus_named(corpus, known).places_of(number, deal))
    elif run.files and sample >= run.files.size:
        raise ValueError(f"--sample is {sample}, but the manifest has {run.files.size:,} rows")
    elif (places := [*deal.places_of(sample)]) and known:
        [row] = rows.rows_of(run, [sample], job.root)
    if as_json:
        found = [{"step": step, "rank": rank} for step, rank in places]
        return say_json(row | {kind: number, "epoch": deal.epoch, "places": found})
    what = f"{kind.title()} {number}"
    for step, rank in places:
        say(f"{what} comes in epoch {deal.epoch} at step {step} on rank {rank}.")
    for name, value in row.items():
        say(f"{name}: {rows.cell(value)}")
    if not places:
        is_skipped = sample in getattr(run.sampler.plan, "skipped", ())
        say(f"{what} does not come in epoch {deal.epoch}{', since it is too long' * is_skipped}.")


def _fixed_size(job: Job, report: Report) -> int:
    """The size of batches that are about as many as the plan's."""
    if job.step_size and report.batches:  # rounded up, since only a short last step lowers the mean
        return -(-report.samples // report.batches)
    return max(report.samples // (report.steps * report.world_size), 1)


def _run(job: Job) -> Run:
    state = saved.read_state(job.state) if job.state else None
    build = from_function if job.plan else from_options
    run = saved.from_text(job, state) if job.is_saved else build(job)
    if run.files and any(source.claim.cut for source in sources.sources_of(run, None)):
        raise ValueError("a manifest does not go with a plan of token sequences, which are no rows")
    if state:
        saved.load(run.sampler, state)
        if job.epoch is not None:
            run.sampler.seek(0)
            run.sampler.set_epoch(job.epoch)
    return run
