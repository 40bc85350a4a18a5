"""A run from a state or a text, with no script."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import croupier as cr
from croupier import tokens
from croupier._base.claims import Claim
from croupier.cli.job import Job
from croupier.cli.run import Run, call, sampler_lines, seated
from croupier.orders.streams import STRIDE
from croupier.public import plan_of
from croupier.sampler.deal import Deal


def from_text(job: Job) -> Run:
    text = (
        read_state(job.state)["plan"]
        if job.state and not job.plan
        else Path(job.plan or "").read_text()
    )
    if not str(text).startswith("{") and not job.plan:
        raise ValueError(
            f"{job.state} has format 1, which holds no plan; give --plan, or a manifest"
        )
    try:
        plan = cr.loads(text, given=[np.load(path) for path in job.given or ()])
    except ValueError as error:
        raise ValueError(str(error).replace("pass it in given", "pass it as --given")) from None
    is_split = plan_of("plan", plan).facts.is_batched and not job.batch_size
    options: dict[str, Any] = {"split": cr.Split()} if is_split else {"batch_size": job.batch_size}
    sampler = cr.Sampler(plan, remainder=job.remainder or "spread", **options)
    made = call(
        "cr.loads", "text" if job.plan else "state['plan']", *["given=arrays"] * bool(job.given)
    )
    lines = [f"plan = {made}", *sampler_lines(job, "cr.Split()" * is_split)]
    return Run(seated(sampler, job), "\n".join(lines), None, {})


def load(sampler: cr.Sampler, path: Path) -> None:
    try:
        sampler.load_state_dict(read_state(path))
    except cr.StateError as error:
        cause = str(error).partition(";")[0]  # its remedy is one for Python
        raise ValueError(
            f"{path}: {cause}; give the state alone, or with the --plan, or the manifest, seed and "
            "options of the run that saved it"
        ) from None


def read_state(path: Path) -> Mapping[str, Any]:
    """The first that a JSON file or a checkpoint of torch holds, at any depth."""
    try:
        if path.suffix in (".pt", ".pth", ".ckpt"):
            import torch

            saved = torch.load(path, map_location="meta", weights_only=True)
        else:
            saved = json.loads(path.read_bytes())
        return next(_states(saved))
    except OSError:
        raise
    except Exception:  # torch has errors of many kinds
        raise ValueError(
            f"{path} holds no state that can be read safely; save one with "
            "json.dump(sampler.state_dict(), file)"
        ) from None


def _states(saved: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(saved, Mapping):
        if {"plan", "position"} <= saved.keys():
            yield saved
        yield from (state for each in saved.values() for state in _states(each))


def holders(run: Run, document: int, corpus: str | None) -> list[int]:
    """The sequences that hold a document, in the passes that the epoch can reach."""
    names = [
        str(name) for name, claim in zip(run.corpus_names, run.claims, strict=True) if claim.cut
    ]
    if corpus not in names and (corpus is not None or len(names) != 1):
        raise ValueError(f"--document needs --corpus, one of the plan's token corpora: {names}")
    claim = run.claims[names.index(corpus) if corpus else 0]
    data, deal = reopen(claim, run.root), run.sampler.deal(run.sampler.epoch)
    if document >= len(data.corpora[0]):
        raise ValueError(f"--document is {document}, but the corpus has {len(data.corpora[0]):,}")
    last = deal.plan.table(
        np.arange(max(deal.length - 1, 0), deal.length, dtype=np.int64), deal.epoch
    )
    passes = range(int(max([last.samples.max(initial=0) // STRIDE, *_passes(deal)])) + 2)
    return [index + claim.start for number in passes for index in data.indices_of(document, number)]


def _passes(deal: Deal) -> Iterator[float]:
    sources = deal.plan.facts.sources
    draws: Any = deal.plan.draws(deal.epoch, range(deal.length)) if sources else []
    return (count / (each.length(0) or 1) for each, count in zip(sources, draws, strict=True))


def reopen(claim: Claim, root: str | None) -> Any:
    """The dataset of one source, whose indices count from 0. Under `root`, it tries each ending of
    the paths, from the longest."""
    paths = [path.split("/") for path in claim.paths or ()]
    cuts = range(min(map(len, paths)) if root else 0)
    for tried in [[f"{root}/{'/'.join(each[cut:])}" for each in paths] for cut in cuts] or [
        claim.paths or []
    ]:
        try:
            dataset = _open(tried, claim)
        except FileNotFoundError:
            continue
        if dataset.claims()[0].digest == claim.digest:
            return dataset
    raise ValueError(
        f"the files of the {claim} are gone or changed; say where they lie with --root"
    )


def _open(paths: Any, claim: Claim) -> Any:
    options = dict(claim.options)
    if not claim.cut:
        from croupier import shards

        return shards.read(paths, columns=options.get("columns"))
    corpus = tokens.read(paths, dtype=options.get("dtype"))[
        slice(*options.get("documents", [None]))
    ]
    cut = {name: claim.cut[name] for name in ("length", "window", "overlap")}
    return tokens.Sequences(corpus, seed=tuple(claim.cut["seed"]), **cut)
