"""What several adapters need to know of a loader, and of their framework."""

from itertools import chain
from types import ModuleType
from typing import Any

from packaging.version import Version

from croupier.sampler.sampler import Sampler
from croupier.sampler.tracking import Tracked


def require_host(host: ModuleType, least: str, owner: object = None, *names: str) -> None:
    """Its version, and what it may rename at will. An override of the old name would never run."""
    name, found = host.__name__, host.__version__
    if Version(found).release < Version(least).release:
        raise ImportError(f"croupier needs {name} {least} or later, but found {found}; upgrade it")
    for missing in (each for each in names if not hasattr(owner, each)):
        raise ImportError(
            f"croupier relies on {missing}, which {name} {found} does not have; upgrade croupier, "
            "or install the version that it was tested with"
        )


def sampler_of(loader: object) -> Sampler | None:
    """The sampler that a loader draws from, as its `sampler` or its `batch_sampler`."""
    for holder in (getattr(loader, "batch_sampler", None), loader):
        if isinstance(sampler := getattr(holder, "sampler", None), Sampler):
            return sampler
    return None


def rewound(loader: Tracked[Any], place: tuple[int, int]) -> dict[str, Any]:
    """The state at the place of the last update, since a checkpoint holds no partial gradient.
    It keeps the replans made since."""
    epoch, position = min(place, loader.cursor.place)  # a rollback may have come between
    return Tracked.state_dict(loader) | {"epoch": epoch, "position": position}


def repeats_in(loader: Tracked[Any], number: int) -> list[bool]:
    """Which samples of the batch last delivered, the pass's `number`-th, only fill the rank."""
    sampler = loader.sampler
    if not loader.cursor.now.delivered or (sampler.remaining and not sampler.options.split):
        return [False]  # for them all
    batches: list[list[bool]] = sampler.repeats()
    return batches[number % loader.flat] if loader.flat else [*chain(*batches)]


def require_accumulation(loader: Tracked[Any], option: str, accumulation: int) -> None:
    """Under a split, for a framework that makes an update of that many things from the loader."""
    split, flat = loader.sampler.options.split, loader.flat
    if not split or accumulation == (flat or 1):
        return
    if flat:
        found = f"the split has micro_batches={flat}; make the two equal"
    elif split.budget:
        found = "a split with a budget gives a whole update at once; set it to 1"
    else:
        found = (
            "under a split each batch of the loader is a whole update; set it to 1, or use "
            f"cr.Split(..., micro_batches={accumulation}) and flat=True"
        )
    raise ValueError(f"{option} is {accumulation}, but {found}")


def require_data_parallel(sampler: Sampler, framework: str, world_size: int) -> None:
    """A sampler that found its own rank takes every process for a data-parallel one."""
    if sampler.options.rank is None and sampler.world_size != world_size:
        raise ValueError(
            f"the sampler found {sampler.world_size} ranks, but {framework} has {world_size} "
            "data-parallel ones; give it their rank and world_size, which on a device mesh come "
            "from croupier.frameworks.torch.mesh_rank"
        )
