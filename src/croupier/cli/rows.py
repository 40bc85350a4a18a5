"""What `show` says of each sample."""

import functools
import json
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any

from croupier._base import checks
from croupier._base.checks import printable
from croupier._base.claims import Claimed
from croupier.cli.function import users_code
from croupier.cli.run import Run
from croupier.cli.saved import reopen
from croupier.orders.streams import STRIDE
from croupier.reporting.tables import Grid
from croupier.tokens import Sequences


def by_rank(run: Run, hands: list[list[list[int]]], *, nests: bool) -> list[dict[str, Any]]:
    """The JSON of each rank's batches in one step."""
    ranks = [[sample for batch in hand for sample in batch] for hand in hands]
    samples = [sample for own in ranks for sample in own]
    rows, files = dict(zip(samples, rows_of(run, samples), strict=True)), run.files
    found: list[dict[str, Any]] = []
    for rank, (hand, own) in enumerate(zip(hands, ranks, strict=True)):
        found.append({"rank": rank, "samples": own, "rows": [rows[sample] for sample in own]})
        if nests:
            found[-1]["micro_batches"] = hand
        if files and files.are_several:
            found[-1]["files"] = [{"file": at, "row": row} for at, row in map(files.locate, own)]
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
    return [[*map(_cell, line)] for line in [[*place, *names], *lines]]


def rows_of(run: Run, samples: list[int]) -> list[dict[str, Any]]:
    if run.files:
        return [*map(_as_json, run.files.rows(samples))]
    if run.dataset is None:
        return _from_files(run, samples)
    with users_code():
        return [_item(run.dataset, sample) for sample in samples]


def _from_files(run: Run, samples: list[int]) -> list[dict[str, Any]]:
    """Those that the plan was made for, if it knows them."""
    opened, rows = functools.cache(lambda at: reopen(run.claims[at], run.root)), list[Any]()
    for sample in samples:
        owners = (at for at, it in enumerate(run.claims) if it.start <= sample % STRIDE < it.stop)
        if (at := next(owners, None)) is None or not run.claims[at].paths:
            rows.append({})
        else:
            rows.append(_item(opened(at), sample - run.claims[at].start))
            rows[-1] |= {"corpus": run.corpus_names[at]} if "corpus" in rows[-1] else {}
    return rows


def _item(dataset: Any, sample: int) -> dict[str, Any]:
    if isinstance(dataset, Sequences):
        corpus, spans = dataset.spans(sample)
        documents, own = [span[0] for span in spans], dataset.corpora[corpus]  # type: ignore[index]
        files = [(file, row) for file, row in map(own.locate, documents) if file]
        return {"corpus": corpus, "documents": documents, "spans": spans} | (
            {"files": files} if files else {}
        )
    if isinstance(dataset, Claimed):
        return dict(zip(["file", "row"], dataset.locate(sample), strict=True))  # type: ignore[attr-defined]
    item = dataset[sample]
    return _as_json(item if isinstance(item, Mapping) else {"item": item})


def _as_json(cells: Mapping[Any, Any]) -> dict[str, Any]:
    text = json.dumps({str(name): cells[name] for name in cells}, default=_plain, skipkeys=True)
    row: dict[str, Any] = json.loads(text, parse_constant=str)  # JSON proper has no NaN
    return row


def _plain(value: Any) -> Any:
    """A number of NumPy or torch as such, and an image or any other object in a few words."""
    if isinstance(value, date | Decimal):
        return str(value)
    return value.item() if getattr(value, "ndim", None) == 0 else checks.show(value)


def _cell(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "" if value is None else printable(text, 200)
