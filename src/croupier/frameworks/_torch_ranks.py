"""What PyTorch's ranks do together: collectives over a process group, and device meshes."""

from collections.abc import Iterable
from typing import Any, TypeVar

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
    "result": "give it the same data, and draw only from np.random.default_rng([seed, epoch])",
}
_ACCELERATE_DP = ("dp_replicate", "dp_shard")  # together they are "dp"
_ACCELERATE_DIMS = {*_ACCELERATE_DP, "cp", "sp", "tp"}


def gather(
    sampler: Sampler, results: Iterable[_T], *, group: "dist.ProcessGroup | None" = None
) -> tuple[list[int], list[_T]]:
    """`Sampler.collect` across a process group. Every rank calls it and gets the whole result.

    `results` are this rank's, one for each sample as yielded. They are pickled, so move tensors to
    the CPU first. Of the processes in `group` that share a data-parallel rank, one counts.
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

    `dims` names the data-parallel dimensions, such as `"dp"`, or `"replicate", "shard"`. On the
    mesh of accelerate's `ParallelismConfig`, `"dp"` serves whatever the sizes.
    """
    if mesh is None:
        raise TypeError(
            "mesh is None; if the job has no mesh, as under DeepSpeed's sequence parallelism, "
            "every process is data-parallel, so give the sampler no rank"
        )
    names = mesh.mesh_dim_names or ()
    is_accelerates = names and set(names) <= _ACCELERATE_DIMS  # it leaves out those of size 1
    means_data = dims in [("dp",), _ACCELERATE_DP]
    if is_accelerates and means_data and mesh.size() == dist.get_world_size():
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


def _describe(sampler: Sampler) -> dict[str, tuple[object, str]]:
    """What ranks compare, and how to show it. It holds no plan or split, which may be large."""
    state, plan = sampler.state_dict(), plan_of("plan", sampler.plan)
    whole = plan.call.fingerprint  # a state's leaves out the changes still to come
    values = {key: state[key] for key in ("epoch", "position")} | sampler.options._asdict()
    values |= {"rank": None, "world_size": sampler.world_size}
    for each in plan.facts.makers:
        values |= {f"result of make({e}) of {each.name!r}": it for e, it in each.digests.items()}
    described: dict[str, Any] = {"plan": (whole, f"{checks.brief(sampler.plan)} ({whole})")}
    for key, value in values.items():
        mark = getattr(value, "fingerprint", None)
        described[key] = (mark, f"{checks.brief(value)} ({mark})") if mark else (value, str(value))
    return described


def _require_agreement(ranks: list[dict[str, tuple[object, str]]], ignoring: str = "") -> None:
    firsts: dict[str, tuple[int, object, str]] = {}
    for rank, described in enumerate(ranks):
        for key, (value, shown) in described.items():
            first, expected, as_shown = firsts.setdefault(key, (rank, value, shown))
            if value != expected and key != ignoring:
                raise RuntimeError(
                    f"ranks disagree on the {key}: rank {first} has {as_shown}, but rank {rank} "
                    f"has {shown}; {_CAUSES.get(key.split()[0], 'give every rank the same')}"
                )
