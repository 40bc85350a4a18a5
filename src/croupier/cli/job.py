"""The options that all commands share, and which of them go together."""

# ruff: noqa: RUF009 (Typer reads the defaults, and then passes every field)
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from typer import Argument, Option

from croupier._base import checks
from croupier.batches.sorting import OVERSIZE
from croupier.manifests.formats import FORMATS
from croupier.sampler.deal import REMAINDERS

_BATCHING = "budget pack batch_size step_size"
_OF_THE_PLAN = (
    "length budget pack max_size oversize tolerance slack step_size weight weigh_lengths "
    "balance_by seed"
)
# An option, those that contradict it, and why.
_EXCLUDES = [
    ("plan", f"{_OF_THE_PLAN} micro_batches given", "the function builds the plan; change that"),
    ("budget", "pack", "one makes padded batches and the other packs; choose one"),
    ("budget", "batch_size", "a budget decides each batch's size; to cap it, pass --max-size"),
    ("budget", "micro_batches", "a budget decides the number of micro-batches; choose one"),
    (
        "step_size",
        "pack batch_size max_size oversize tolerance",
        "a step is that many samples, which only --budget or --micro-batches cuts",
    ),
]
# An option, and those of which it needs one.
_NEEDS = {
    "max_size": "budget pack",
    "oversize": "budget pack",
    "tolerance": "budget",
    "slack": "pack",
    "micro_batches": "step_size",
    "weigh_lengths": "weight",
    "given": "plan state",
    "root": "plan state",
}


def option(panel: str | None, metavar: str | None, help: str, *names: str, **settings: Any) -> Any:
    return Option(None, *names, metavar=metavar, help=help, rich_help_panel=panel, **settings)


_manifest, _plan, _run, _job = (partial(option, it) for it in ("Manifest", "Plan", "Run", "Job"))


@dataclass
class Job:
    """An option that was not given is `None`."""

    manifests: list[str] | None = Argument(
        None,
        metavar="[MANIFEST]...",
        help="A file with a row for each sample, or a quoted pattern. Several are mixed.",
    )
    length: list[str] | None = _manifest("COLUMN", "Seconds, tokens or any cost, for each limit.")
    format: str | None = _manifest("NAME", f"If the name hides it: {', '.join(FORMATS)}.")
    no_header: bool | None = _manifest(
        None, "A CSV or TSV begins with a sample; its columns are column0, ...", "--no-header"
    )
    plan: str | None = _plan("MODULE:FUNCTION", "Your function that builds it, or a saved .json.")
    budget: list[float] | None = _plan("NUMBER", "Padded batches, with size × longest within this.")
    pack: list[int] | None = _plan("CAPACITY", "Packs, whose lengths sum to at most this.", min=1)
    batch_size: int | None = _plan("N", "A rank's samples in a step; with --pack, packs.", min=1)
    step_size: int | None = _plan("N", "Samples in a step, split among the ranks.", min=1)
    micro_batches: int | None = _plan("N", "Cuts a rank's part of a step into this many.", min=1)
    max_size: int | None = _plan("N", "The most samples under a budget or in a pack.", min=1)
    oversize: str | None = _plan("RULE", f"For a sample that is too long: {', '.join(OVERSIZE)}.")
    tolerance: float | None = _plan("SHARE", "Under a budget, lengths this near count as equal.")
    slack: float | None = _plan("SHARE", "This share more packs, for new pack-mates.")
    weight: list[float] | None = _plan("NUMBER", "Each manifest's share; by default its size.")
    weigh_lengths: bool | None = _plan(None, "Weights are shares of lengths.", "--weigh-lengths")
    balance_by: str | None = _plan("COLUMN", "Draw each label in this column equally often.")
    seed: int | None = _plan("N", "Decides the order; by default 0.")
    state: str | None = _run("FILE", "A state, in JSON or a torch checkpoint; of several, FILE:KEY")
    given: list[Path] | None = _run("FILE", "A .npy of an array that its plan names.")
    root: str | None = _run("FOLDER", "Where its files now lie.")
    ranks: int | None = _job("N", "The world size.", min=1)
    epoch: int | None = _job("N", "The epoch; by default 0, or the state's.", min=0)
    remainder: str | None = _job("RULE", f"For a short last step: {', '.join(REMAINDERS)}.")

    def __post_init__(self) -> None:
        checks.choice("--remainder", self.remainder or "spread", REMAINDERS)
        if checks.choice("--oversize", self.oversize or "error", OVERSIZE) == "error":
            self.oversize = None
        if not self._given("manifests plan state"):
            raise ValueError("give a manifest, --plan or --state")
        if not self.manifests and self._given("format no_header"):
            raise ValueError("--format and --no-header need a manifest")
        if self.is_saved:
            self.refuse("a saved plan", _OF_THE_PLAN, "edit its text to change it")
            return
        if not self._given(f"plan {_BATCHING}"):
            raise ValueError("say how to batch, with --step-size, --budget, --pack or --batch-size")
        for name, others, reason in _EXCLUDES:
            if self._given(name):
                self.refuse(_flag(name), others, reason)
        for name, needed in _NEEDS.items():
            if self._given(name) and not self._given(needed):
                raise ValueError(f"{_flag(name)} needs {' or '.join(map(_flag, needed.split()))}")
        for name in self._given("tolerance slack"):
            checks.number(_flag(name), getattr(self, name))
        self._pair_limits()
        self.budget = self.budget and [checks.positive("--budget", each) for each in self.budget]
        if self.plan is None:
            self._check_mix()

    @property
    def is_saved(self) -> bool:
        """Whether the plan comes from a text."""
        if self.plan:
            return self.plan.lower().endswith(".json")
        return bool(self.state) and not (self.manifests and self._given(_BATCHING))

    @property
    def limits(self) -> list[Any]:
        """The budgets or the capacities."""
        return self.budget or self.pack or []

    @property
    def limit_flag(self) -> str:
        return "--pack" if self.pack else "--budget"

    def refuse(self, what: str, names: str, reason: str) -> None:
        if given := self._given(names):
            raise ValueError(f"{_flag(given[0])} does not go with {what}: {reason}")

    def _given(self, names: str) -> list[str]:
        return [name for name in names.split() if getattr(self, name) is not None]

    def _pair_limits(self) -> None:
        lengths, limits = len(self.length or ()), len(self.limits)
        if max(lengths, limits) > 1:
            if lengths != limits:
                raise ValueError(
                    f"there are {lengths} --length and {limits} {self.limit_flag}; "
                    "give each its own"
                )
            self.refuse("several --length", "step_size weigh_lengths", "it takes only one")

    def _check_mix(self) -> None:
        if (sources := len(self.manifests or ())) == 1:
            self.refuse("one manifest", "weight", "only several are mixed")
        elif self.weight and len(self.weight) != sources:
            raise ValueError(
                f"there are {sources} manifests and {len(self.weight)} --weight; give each its "
                "own, and quote a pattern to make its files one source"
            )
        else:
            reason = "they are mixed by --weight; a quoted pattern makes several files one source"
            self.refuse("several manifests", "balance_by", reason)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
