"""The plan or the sampler that a user's function returns."""

import importlib
import itertools
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import typer

import croupier as cr
from croupier._base import checks
from croupier.cli.job import Job
from croupier.cli.run import Run, manifests, sampler_line, seated
from croupier.cli.terminal import announce
from croupier.public import AnyPlan

_LOADERS = ("croupier.cli", "importlib", "runpy")  # whose frames lead to the user's


def from_function(job: Job) -> Run:
    announce("Calling the function")
    function, imports, called = _load(job.plan or "")
    with users_code():
        result = function()
    made, dataset = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    beside = "" if made is result else ", dataset"
    if isinstance(made, AnyPlan):
        lines = ["import croupier as cr", *imports, f"plan{beside} = {called}", sampler_line(job)]
    elif isinstance(made, cr.Sampler):
        job.refuse("a function's Sampler", "batch_size remainder", "its own options hold")
        lines = [*imports, f"sampler{beside} = {called}"]
    else:
        raise ValueError(
            f"--plan: the function returned {checks.show(result)}; return a plan or a Sampler, "
            "alone or as a pair with the dataset second"
        )
    files = manifests(job) if job.manifests else None
    return Run(seated(made, job), lines, files, dataset=dataset)


@contextmanager
def users_code() -> Iterator[None]:
    """It sees no arguments. What it prints goes to stderr, as does its failure's traceback."""
    arguments, sys.argv = sys.argv, sys.argv[:1]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        frames = itertools.dropwhile(
            lambda frame: frame[0].f_globals.get("__name__", "").startswith(_LOADERS),
            traceback.walk_tb(error.__traceback__),
        )
        traceback.print_exception(error, limit=-len(list(frames)))
        raise typer.Exit(1) from None
    finally:
        sys.argv = arguments


def _load(target: str) -> tuple[Callable[[], Any], list[str], str]:
    """The function, and the Python that imports it and that calls it."""
    where, _, name = target.rpartition(":")
    is_file = where.endswith(".py")
    if not name.isidentifier() or not (is_file or all(map(str.isidentifier, where.split(".")))):
        raise ValueError(f"--plan must be module:function or file.py:function, got {target!r}")
    # As for `python file.py` and `python -m module`.
    sys.path.insert(0, str(Path(where).absolute().parent if is_file else Path.cwd()))
    with users_code():
        names = _names_in(where)
    if names is None:
        raise ValueError(f"--plan: {where} is not found from {Path.cwd()}")
    if not callable(function := names.get(name)):
        raise ValueError(f"--plan: {where} has no function {name!r}")
    if not is_file:
        return function, [f"import {where}", ""], f"{where}.{name}()"
    lines = ["import runpy", ""]
    if (folder := Path(where).parent.as_posix()) != ".":  # it may import its neighbours
        lines = ["import runpy", "import sys", "", f"sys.path.insert(0, {folder!r})"]
    return function, lines, f"runpy.run_path({where!r})[{name!r}]()"


def _names_in(where: str) -> dict[str, Any] | None:
    if where.endswith(".py"):
        return runpy.run_path(where) if Path(where).is_file() else None
    try:
        return vars(importlib.import_module(where))
    except ModuleNotFoundError as error:
        if f"{where}.".startswith(f"{error.name}."):  # and not one that it imports
            return None
        raise
