"""The options that all commands share, and which of them go together."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from croupier._base import checks
from croupier.batches.sorting import OVERSIZE
from croupier.manifests.formats import FORMATS
from croupier.sampler.deal import REMAINDERS

_OF_THE_PLAN = (
    "length budget pack max_size oversize tolerance slack step_size micro_batches weight "
    "weigh_lengths balance_by seed"
)
# An option, those that contradict it, and why.
_EXCLUDES = [
    ("plan", _OF_THE_PLAN, "the function builds the plan, so change it there"),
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
}


def _option(panel: str, metavar: str | None, help: str, *names: str, **settings: Any) -> Any:
    return Option(*names, metavar=metavar, help=help, rich_help_panel=panel, **settings)


@dataclass
class Job:
    """An option that was not given is `None`."""

    manifests: Annotated[
        list[str] | None,
        Argument(
            metavar="[MANIFEST]...",
            help="A file with a row for each sample, or a quoted pattern. Several are mixed.",
        ),
    ] = None
    length: Annotated[
        list[str] | None,
        _option("Manifest", "COLUMN", "Seconds, tokens or any cost. Several need a limit each."),
    ] = None
    format: Annotated[
        str | None, _option("Manifest", "NAME", f"If the name hides it: {', '.join(FORMATS)}.")
    ] = None
    no_header: Annotated[
        bool | None,
        _option(
            "Manifest",
            None,
            "A CSV or TSV begins with a sample; its columns are column0, column1, ...",
            "--no-header",
        ),
    ] = None
    plan: Annotated[
        str | None,
        _option("Plan", "MODULE:FUNCTION", "Your function that builds it, or a .json of cr.dumps."),
    ] = None
    budget: Annotated[
        list[float] | None,
        _option("Plan", "NUMBER", "Padded batches, with size × longest within this."),
    ] = None
    pack: Annotated[
        list[int] | None,
        _option("Plan", "CAPACITY", "Packs, whose lengths sum to at most this.", min=1),
    ] = None
    batch_size: Annotated[
        int | None, _option("Plan", "N", "A rank's samples in a step; with --pack, packs.", min=1)
    ] = None
    step_size: Annotated[
        int | None, _option("Plan", "N", "Samples in a step, split among the ranks.", min=1)
    ] = None
    micro_batches: Annotated[
        int | None, _option("Plan", "N", "Cuts a rank's part of a step into this many.", min=1)
    ] = None
    max_size: Annotated[
        int | None, _option("Plan", "N", "The most samples under a budget or in a pack.", min=1)
    ] = None
    oversize: Annotated[
        str | None,
        _option("Plan", "RULE", f"For a sample that is too long: {', '.join(OVERSIZE)}."),
    ] = None
    tolerance: Annotated[
        float | None, _option("Plan", "SHARE", "Under a budget, lengths this near count as equal.")
    ] = None
    slack: Annotated[
        float | None, _option("Plan", "SHARE", "This share more packs, for new pack-mates.")
    ] = None
    weight: Annotated[
        list[float] | None, _option("Plan", "NUMBER", "Each manifest's share; by default its size.")
    ] = None
    weigh_lengths: Annotated[
        bool | None,
        _option("Plan", None, "The weights are shares of the lengths.", "--weigh-lengths"),
    ] = None
    balance_by: Annotated[
        str | None, _option("Plan", "COLUMN", "Draw each label in this column equally often.")
    ] = None
    seed: Annotated[int | None, _option("Plan", "N", "Decides the order; by default 0.")] = None
    state: Annotated[
        Path | None, _option("Run", "FILE", "A state, as JSON or in a checkpoint of torch.")
    ] = None
    given: Annotated[
        list[Path] | None, _option("Run", "FILE", "A .npy of an array that its plan names.")
    ] = None
    root: Annotated[str | None, _option("Run", "FOLDER", "Where its files now lie.")] = None
    ranks: Annotated[int | None, _option("Job", "N", "The world size.", min=1)] = None
    epoch: Annotated[int | None, _option("Job", "N", "The epoch; by default 0.", min=0)] = None
    remainder: Annotated[
        str | None, _option("Job", "RULE", f"For a short last step: {', '.join(REMAINDERS)}.")
    ] = None

    def __post_init__(self) -> None:
        for name, allowed in {"oversize": OVERSIZE, "remainder": REMAINDERS}.items():
            if self._has(name):
                checks.choice(_flag(name), getattr(self, name), allowed)
        self.oversize = None if self.oversize == "error" else self.oversize
        if not (self.manifests or self.plan or self.state):
            raise ValueError("give a manifest, --plan or --state")
        if self.is_saved:
            self.refuse("a saved plan", _OF_THE_PLAN, "edit its text to change it")
            return
        if not self.manifests and (self.format or self.no_header):
            raise ValueError("--format and --no-header need a manifest")
        if not any(map(self._has, ("plan", "budget", "pack", "batch_size", "step_size"))):
            raise ValueError("say how to batch, with --step-size, --budget, --pack or --batch-size")
        for name, others, reason in _EXCLUDES:
            self.refuse(_flag(name) * self._has(name), others, reason)
        for name, needed in _NEEDS.items():
            if self._has(name) and not any(map(self._has, needed.split())):
                raise ValueError(f"{_flag(name)} needs {' or '.join(map(_flag, needed.split()))}")
        for name in ("tolerance", "slack"):
            if self._has(name):
                checks.number(_flag(name), getattr(self, name))
        self._pair_limits()
        self.budget = self.budget and [checks.positive("--budget", each) for each in self.budget]
        if self.plan is None:
            self._check_mix()

    @property
    def is_saved(self) -> bool:
        """Whether the plan comes from a text."""
        return self.plan.endswith(".json") if self.plan else not self.manifests

    @property
    def limits(self) -> list[Any]:
        """The budgets or the capacities."""
        return self.budget or self.pack or []

    @property
    def limit_flag(self) -> str:
        return "--pack" if self.pack else "--budget"

    def refuse(self, given: str, others: str, reason: str) -> None:
        """If anything is `given`, none of these options may be."""
        for other in filter(self._has, others.split() if given else ()):
            raise ValueError(f"{_flag(other)} does not go with {given}: {reason}")

    def _has(self, name: str) -> bool:
        return getattr(self, name) is not None

    def _pair_limits(self) -> None:
        lengths, limits, flag = self.length or [], self.limits, self.limit_flag
        if max(len(lengths), len(limits)) > 1:
            if len(lengths) != len(limits):
                raise ValueError(
                    f"there are {len(lengths)} --length and {len(limits)} {flag}; give each its own"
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
