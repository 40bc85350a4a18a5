"""What PyTorch's ranks do together: collectives over a process group, and device meshes."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from croupier._base import checks
from croupier.public import plan_of
from croupier.sampler.sampler import Sampler

_T = TypeVar("_T")
_CAUSES = {
    "plan": "a seed or data that differs by rank is the usual cause, or else a replan",
    "epoch": "call set_epoch and load_state_dict on every rank",
    "position": "call load_state_dict on every rank, and track the loader",
}
_ACCELERATE_DP = ("dp_replicate", "dp_shard")  # together they are "dp"
_ACCELERATE_DIMS = {*_ACCELERATE_DP, "cp", "sp", "tp"}


def gather(
    sampler: Sampler, results: Iterable[_T], *, group: "dist.ProcessGroup | None" = None
) -> tuple[list[int], list[_T]]:
    """`Sampler.collect` across a process group. Every rank calls it and gets the whole result.

    Args:
        sampler: The sampler whose pass gave the results.
        results: This rank's results, one for each sample, in the order yielded. They are pickled,
            so move tensors to the CPU first.
        group: By default, all processes. Of those that share a data-parallel rank, one counts.
    """
    # Each row of a tensor would be pickled with the whole tensor's storage.
    own: Any = results if isinstance(results, torch.Tensor) else list(results)
    replies = _all_gather((_describe(sampler), sampler.rank, own), group)
    _require_agreement([reply[0] for reply in replies], ignoring="position")
    by_rank = {rank: values for _, rank, values in reversed(replies)}
    if missing := sorted(set(range(sampler.world_size)) - by_rank.keys()):
        raise RuntimeError(
            f"no process in the group is rank {missing[0]} of the sampler's {sampler.world_size}; "
            "start the process group, and pass one that holds every data-parallel rank"
        )
    return sampler.collect([by_rank[rank] for rank in range(sampler.world_size)])


def check_ranks(sampler: Sampler, *, group: "dist.ProcessGroup | None" = None) -> None:
    """Raises a `RuntimeError` on every rank if they disagree on the plan, the epoch, the position,
    how the plan is dealt, or what a function in it has made so far. Every rank calls it."""
    _require_agreement(_all_gather(_describe(sampler), group))


def mesh_rank(mesh: DeviceMesh, *dims: str) -> tuple[int, int]:
    """The data-parallel `(rank, world_size)`, so that tensor-parallel peers get the same data.

    Args:
        mesh: A mesh with named dimensions.
        *dims: The data-parallel ones, such as `"dp"`, or `"replicate", "shard"`. On the mesh of
            accelerate's `ParallelismConfig`, `"dp"` serves whatever the sizes.
    """
    if mesh is None:
        raise TypeError(
            "mesh is None; if the job has no mesh, as under DeepSpeed's sequence parallelism, "
            "every process is data-parallel, so give the sampler no rank"
        )
    names = mesh.mesh_dim_names or ()
    is_accelerates = names and set(names) <= _ACCELERATE_DIMS  # it leaves out those of size 1
    if (
        is_accelerates
        and dims in [("dp",), _ACCELERATE_DP]
        and mesh.size() == dist.get_world_size()
    ):
        dims = tuple(dim for dim in _ACCELERATE_DP if dim in names)
    elif not dims or len(set(dims)) < len(dims) or not set(dims) <= set(names):
        raise ValueError(
            f"dims is {dims}, but must name the data-parallel dimensions, each once, "
            f"from the mesh's mesh_dim_names, {names}"
        )
    rank, world_size = 0, 1
    for dim in dims:
        size = mesh.size(names.index(dim))
        rank, world_size = rank * size + mesh.get_local_rank(dim), world_size * size
    return rank, world_size


def _all_gather(value: _T, group: "dist.ProcessGroup | None") -> list[_T]:
    if not (dist.is_available() and dist.is_initialized()):
        return [value]
    values = [value] * dist.get_world_size(group)
    dist.all_gather_object(values, value, group=group)
    return values


class _Description(NamedTuple):
    """What ranks compare. It holds no plan or split, whose arrays may be large."""

    settings: dict[str, tuple[object, str]]  # each to compare, and to show
    digests: dict[tuple[str, int], str]


def _describe(sampler: Sampler) -> _Description:
    state, layout = sampler.state_dict(), sampler.options._asdict()
    plan = plan_of("plan", sampler.plan)
    whole = plan.call.fingerprint  # a state's leaves out the changes still to come
    settings: dict[str, tuple[object, str]] = {
        "plan": (whole, f"{checks.brief(sampler.plan)} ({whole})")
    }
    places = {key: state[key] for key in ("epoch", "position")}
    for key, value in {**places, **layout, "rank": None, "world_size": sampler.world_size}.items():
        mark = getattr(value, "fingerprint", None)
        settings[key] = (mark, f"{checks.brief(value)} ({mark})") if mark else (value, str(value))
    digests = {
        (each.name, e): made for each in plan.facts.makers for e, made in each.digests.items()
    }
    return _Description(settings, digests)


def _require_agreement(ranks: list[_Description], ignoring: str = "") -> None:
    for key, (value, ours) in ranks[0].settings.items():
        for rank, each in enumerate(ranks):
            other, theirs = each.settings[key]
            if other != value and key != ignoring:
                raise RuntimeError(
                    f"ranks disagree on the {key}: rank 0 has {ours}, but rank {rank} has "
                    f"{theirs}; {_CAUSES.get(key, 'give every rank the same')}"
                )
    firsts: dict[tuple[str, int], tuple[int, str]] = {}
    for rank, each in enumerate(ranks):
        for (name, epoch), digest in each.digests.items():
            first, expected = firsts.setdefault((name, epoch), (rank, digest))
            if digest != expected:
                raise RuntimeError(
                    f"ranks disagree on make({epoch}) of {name!r}: it gave rank {first} another "
                    f"result than rank {rank}; give it the same data on every rank, and take its "
                    "randomness from the epoch alone, as np.random.default_rng([seed, epoch]) does"
                )
