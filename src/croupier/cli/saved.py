"""A run from a state or a text, with no script."""

import json
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import croupier as cr
from croupier.cli.job import Job
from croupier.cli.run import Run, call, manifests, sampler_line, seated
from croupier.public import plan_of

State: TypeAlias = dict[str, Any]


def from_text(job: Job, state: State | None) -> Run:
    if job.plan:  # which may be a state too
        text = Path(job.plan).read_text("utf-8-sig")
        state = next(iter(_states_in(job.plan).values()), None)
    if state and not (text := str(state["plan"])).startswith("{"):
        raise ValueError("the state has format 1, with no plan; give --plan, or the run's options")
    try:
        plan = cr.loads(text, given=[*map(_array, job.given or ())])
    except ValueError as error:
        remedy = "use --plan module:function" if "<function" in str(error) else "pass it as --given"
        raise ValueError(str(error).replace("pass it in given", remedy)) from None
    # A text holds no options of the sampler. A budget or a capacity is that of one rank.
    facts = plan_of("plan", plan).facts
    is_whole = facts.is_batched and facts.limit.lengths is None and not job.batch_size
    split = cr.Split(micro_batches=job.micro_batches) if is_whole or job.micro_batches else None
    lines = [
        "plan = cr.loads(text, given=arrays)" if job.given else "plan = cr.loads(text)",
        sampler_line(job, split and call("cr.Split", micro_batches=job.micro_batches)),
    ]
    return Run(seated(plan, job, split=split), lines, manifests(job) if job.manifests else None)


def _array(path: Path) -> Any:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"--given {path}: {error}; np.save numbers, or astype(str)") from None


def load(sampler: cr.Sampler, state: State) -> None:
    try:
        sampler.load_state_dict(state)
    except cr.StateError as error:
        cause = str(error).partition(";")[0]  # its remedy is one for Python
        raise ValueError(
            f"{cause}; give the state alone, or as --plan too, or with the --plan or the "
            "manifest, seed and options of the run that saved it"
        ) from None


def read_state(given: str) -> State:
    """That of a file, at any depth. `file:key` chooses among several."""
    path, _, key = given.rpartition(":")
    if Path(given).exists() or not path:
        path, key = given, ""
    if not (found := {at: state for at, state in _states_in(path).items() if key in at}):
        raise ValueError(f"{given} holds no state of a sampler; a text from cr.dumps is a --plan")
    first, *others = found.values()
    if any(other != first for other in others):
        raise ValueError(f"{given} holds several states; give {path}:KEY, with one of {[*found]}")
    return first


def _states_in(path: str) -> dict[str, State]:
    with Path(path).open("rb") as file:
        try:
            if not zipfile.is_zipfile(path):
                return dict(_states(json.load(file), "", set()))
            archive = zipfile.ZipFile(file)
            [name] = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            return dict(_states(_Checkpoint(archive.open(name)).load(), "", set()))
        except Exception as error:  # another kind may fail in any way
            raise ValueError(f"{path} is not JSON, nor whole from torch.save: {error}") from None


def _states(saved: Any, at: str, seen: set[int]) -> Iterator[tuple[str, State]]:
    if isinstance(saved, dict) and {"format", "plan", "position"} <= saved.keys():
        yield at, saved
    elif isinstance(saved, dict | list | tuple) and id(saved) not in seen:
        seen.add(id(saved))
        for key, each in saved.items() if isinstance(saved, dict) else enumerate(saved):
            yield from _states(each, f"{at}/{key}", seen)


class _Checkpoint(pickle.Unpickler):
    """Reads only the plain values. `torch.load` would refuse other objects, or run their code."""

    def find_class(self, module: str, name: str) -> type:
        return _Inert

    def persistent_load(self, tensor: object) -> None:
        pass


class _Inert(dict[Any, Any]):
    """Stands for every class, function and object, and keeps the items of an `OrderedDict`."""

    def __init__(self, *arguments: object, **options: object) -> None:
        pass

    __call__ = __setstate__ = extend = __init__
    __hash__ = object.__hash__  # type: ignore[assignment]
