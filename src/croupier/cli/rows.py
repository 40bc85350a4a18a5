"""One step of a job, and what `show` says of each sample."""

import json
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any

from croupier import Sampler, tokens
from croupier._base import checks, errors
from croupier._base.claims import Claimed
from croupier.cli.function import users_code
from croupier.cli.run import Run
from croupier.cli.sources import sources_of
from croupier.reporting.tables import Grid
from croupier.sampler.deal import Deal


def step_of(sampler: Sampler, step: int | None) -> tuple[Deal, int]:
    """A deal, and the step's number in it. By default it is the first after the loaded state."""
    if step is None and sampler.deal().steps:
        return sampler.deal(), 0
    deal, step = sampler.deal(sampler.epoch + (step is None)), step or 0
    if step >= deal.steps:
        advice = "steps count from 0 in each epoch"
        if deal.steps:
            epoch, own = divmod(step, deal.steps)
            advice += f", so if all are that long, {step} overall is --epoch {epoch} --step {own}"
        raise ValueError(
            f"--step is {step}, but epoch {deal.epoch} has {deal.steps:,} steps; {advice}"
        )
    return deal, step


def by_rank(run: Run, deal: Deal, step: int, root: str | None) -> list[dict[str, Any]]:
    """The JSON of each rank's batches."""
    ranks = range(deal.world_size)
    hands = [deal.batches(step, rank) if step < deal.steps_of(rank) else [] for rank in ranks]
    rows = iter(rows_of(run, [each for hand in hands for batch in hand for each in batch], root))
    found: list[dict[str, Any]] = []
    for rank, hand in enumerate(hands):
        samples = [sample for batch in hand for sample in batch]
        found.append(
            own := {"rank": rank, "samples": samples, "rows": [next(rows) for _ in samples]}
        )
        if (split := run.sampler.options.split) and split.nests:
            own["micro_batches"] = hand
        if run.files and run.files.are_several:
            own["files"] = [{"file": at, "row": row} for at, row in map(run.files.locate, samples)]
    return found


def as_grid(ranks: list[dict[str, Any]]) -> Grid:
    names = list(dict.fromkeys(name for own in ranks for row in own["rows"] for name in row))
    lines = []
    for own in ranks:
        batches = [at for at, batch in enumerate(own.get("micro_batches", ())) for _ in batch]
        for at, (sample, row) in enumerate(zip(own["samples"], own["rows"], strict=True)):
            place = {"Rank": own["rank"]} | ({"Micro-batch": batches[at]} if batches else {})
            place["Sample"] = sample
            if "files" in own:
                place["File"], place["Row"] = own["files"][at].values()
            lines.append([*place.values(), *map(row.get, names)])
    return [[*map(cell, line)] for line in [[*place, *names], *lines]]


def rows_of(run: Run, samples: list[int], root: str | None) -> list[dict[str, Any]]:
    if run.files:
        return [*map(_as_json, run.files.rows(samples))]
    if run.dataset is not None and not isinstance(run.dataset, tokens.Sequences):
        with users_code():
            return [_as_json(_item(run.dataset, sample)) for sample in samples]
    sources = sources_of(run, root)
    try:
        return [next((it.row(each) for it in sources if it.holds(each)), {}) for each in samples]
    except OSError as error:
        if root:
            raise
        errors.warn(str(error))  # the samples are known without them
        return [{} for _ in samples]


def _item(dataset: Any, sample: int) -> Mapping[Any, Any]:
    if isinstance(dataset, Claimed):  # shards, whose rows may be large and far away
        file, row = dataset.locate(sample)  # type: ignore[attr-defined]
        return {"file": file, "row": row}
    item = dataset[sample]
    return item if isinstance(item, Mapping) else {"item": item}


def _as_json(cells: Mapping[Any, Any]) -> dict[str, Any]:
    text = json.dumps({str(name): cells[name] for name in cells}, default=_plain, skipkeys=True)
    row: dict[str, Any] = json.loads(text, parse_constant=str)  # JSON proper has no NaN
    return row


def _plain(value: Any) -> Any:
    """A number of NumPy or torch as such, and an image or any other object in a few words."""
    if isinstance(value, date | Decimal):
        return str(value)
    return value.item() if getattr(value, "ndim", None) == 0 else checks.show(value)


def cell(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "" if value is None else checks.printable(text, 200)
