"""The Python lines for a job's options. Running them builds its sampler, so the two cannot differ.

A user's text enters them only through `repr`.
"""

import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import croupier as cr
from croupier._base import arrays
from croupier._base.mixer import source_weights
from croupier.cli.job import Job
from croupier.cli.run import Run, call, manifests, sampler_line, seated
from croupier.cli.terminal import announce
from croupier.manifests.files import Files


def from_options(job: Job) -> Run:
    wanted = job.length or (None if job.limits or job.weigh_lengths else ())
    files = manifests(job, lengths=wanted, labels=job.balance_by)
    _require_distinct(files)
    announce("Planning")
    files.lengths = columns = [arrays.amounts("lengths", column) for column in files.lengths]
    _require_fit(job, files)
    uses_lengths = bool(columns and (job.limits or job.weigh_lengths or job.step_size))
    lines = _building(job, files, uses_lengths)
    made: dict[str, Any] = {"cr": cr, "labels": files.labels}
    if uses_lengths:
        made["lengths"] = np.column_stack(columns) if len(columns) > 1 else columns[0]
    with warnings.catch_warnings(action="ignore"):  # of skipping, which the user asked for
        exec("\n".join(lines), made)
    lines = [*_reading(job, files, uses_lengths), *lines]
    shuffled = cr.indices(files.size).shuffle(seed=job.seed or 0)
    plain = made.get("order") if files.labels is None else shuffled
    return Run(seated(made["sampler"], job), lines, files, plain)


def _require_distinct(files: Files) -> None:
    [(path, times)] = Counter(Path(path).resolve() for path in files.paths).most_common(1)
    if times > 1:
        raise ValueError(
            f"{path} is given {times} times, so its rows would count as different samples; "
            "give it once, and raise its --weight to draw it more often"
        )


def _reading(job: Job, files: Files, uses_lengths: bool) -> list[str]:
    def read(kind: str, column: str) -> str:
        sources = job.manifests or []
        paths = repr(sources if len(sources) > 1 else sources[0])
        layout = {"format": job.format, "header": False if job.no_header else None}
        return call(f"read_{kind}", paths, repr(column), **layout)

    values = {} if job.balance_by is None else {"labels": read("labels", job.balance_by)}
    columns = [read("lengths", name) for name in files.length_names if uses_lengths]
    if columns:
        stacked = f"np.column_stack([{', '.join(columns)}])"
        values["lengths"] = stacked if len(columns) > 1 else columns[0]
    readers = ", ".join(f"read_{name}" for name in values)
    return [
        *["import numpy as np"] * (len(columns) > 1),
        "import croupier as cr",
        *[f"from croupier.cli import {readers}"] * bool(values),
        "",
        *(f"{name} = {value}" for name, value in values.items()),
    ]


def _building(job: Job, files: Files, uses_lengths: bool) -> list[str]:
    lines, seed, split = [], job.seed or 0, None
    if job.balance_by is not None:
        order = f"cr.balanced(labels, seed={seed})"
    elif len(files.sizes) > 1:
        parts = f"cr.parts({dict(zip(job.manifests or [], files.sizes, strict=True))})"
        lines = [f"sources = {{name: part.shuffle(seed={seed}) for name, part in {parts}.items()}}"]
        weights = job.weight and source_weights("--weight", job.weight, files.sizes).tolist()
        by_length = ["lengths=lengths"] * bool(job.weigh_lengths)
        order = call("cr.mix", "sources", *[repr(weights)] * bool(weights), *by_length, seed=seed)
    else:
        order = f"cr.indices({'len(lengths)' if uses_lengths else files.size}).shuffle(seed={seed})"
    limit = job.limits if len(job.limits) > 1 else next(iter(job.limits), None)
    rules: dict[str, object] = {"max_size": job.max_size, "oversize": job.oversize}
    if job.step_size:
        plan = f"order.batch({job.step_size})"
        padded = ["lengths", "padded=True"] * uses_lengths
        split = call("cr.Split", *padded, budget=limit, micro_batches=job.micro_batches)
    elif job.pack:
        plan = call("cr.pack", "order", "lengths", capacity=limit, **rules, slack=job.slack)
    elif job.budget:
        rules["tolerance"] = job.tolerance
        plan = call("cr.batch_by_length", "order", "lengths", budget=limit, **rules)
    else:
        return [*lines, f"plan = {order}", sampler_line(job)]
    return [*lines, f"order = {order}", f"plan = {plan}", sampler_line(job, split)]


def _require_fit(job: Job, files: Files) -> None:
    """The plan would refuse these too, but would name no row and no option."""
    for lengths, limit in zip(files.lengths, job.limits, strict=False):
        if job.pack and (is_broken := lengths != np.floor(lengths)).any():
            row = int(is_broken.argmax())
            raise ValueError(
                f"--pack needs whole lengths, but {_describe(files, row)} has {lengths[row]}; "
                "use a column of tokens or frames, or --budget"
            )
        if not job.oversize and lengths[row := int(lengths.argmax())] > limit:
            raise ValueError(
                f"{job.limit_flag} is {limit}, but {_describe(files, row)} has length "
                f"{lengths[row]} (rows above it: {(lengths > limit).sum():,}); raise it"
                + ("" if job.step_size else ", or pass --oversize skip or alone")
            )


def _describe(files: Files, sample: int) -> str:
    path, row = files.locate(sample)
    return f"row {row} of {path}" if files.are_several else f"row {row}"
