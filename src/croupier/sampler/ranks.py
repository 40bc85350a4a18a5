"""Which rank this process is, and of how many."""

import gc
import os
import re
import sys
from typing import NamedTuple

from croupier._base import checks
from croupier._base.checks import MAX_HELD

# Not SLURM_NTASKS, which a batch script has too, though it is one process.
_LAUNCHERS = "SLURM_STEP_NUM_TASKS OMPI_COMM_WORLD_SIZE PMI_SIZE MV2_COMM_WORLD_SIZE HOROVOD_SIZE"
# DeepSpeed's "sp" and expert parallelism take a different batch from each process.
_DATA_PARALLEL = "dp|data|batch|replica|shard|node|world|expert|^[se]p$"


class Seat(NamedTuple):
    rank: int
    world_size: int


class Ranks:
    """The arguments, else the process group, else RANK and WORLD_SIZE, else rank 0 of 1.

    It looks only at first use, since launchers often start the group after the sampler is made.
    """

    def __init__(self, rank: int | None = None, world_size: int | None = None) -> None:
        self.given = None if rank is None and world_size is None else _given(rank, world_size)
        self._found: Seat | None = None
        self._has_seen_meshes = False

    @property
    def is_in_group(self) -> bool:
        """Whether it takes its rank from a process group of several."""
        return not self.given and (_from_process_group() or Seat(0, 1)).world_size > 1

    def refuse_meshes(self) -> None:
        if self._has_seen_meshes or not self.is_in_group:
            return
        if _shared_dimension():
            gc.collect()  # or ranks would differ in which dead meshes they still hold
            if name := _shared_dimension():
                raise RuntimeError(
                    f"the job has a device mesh with the dimension {name!r}, whose processes may "
                    "need the same samples; give the sampler the rank and world_size that "
                    "croupier.frameworks.torch.mesh_rank returns"
                )
        self._has_seen_meshes = True

    def seat(self) -> Seat:
        if self.given:
            return self.given
        in_group = _from_process_group()
        self._found = self._found or in_group or _from_environment()
        if in_group and in_group != self._found:
            raise RuntimeError(
                f"this sampler was first used as rank {self._found.rank} of "
                f"{self._found.world_size}, but the process group now says rank {in_group.rank} of "
                f"{in_group.world_size}; start the group before using the sampler, "
                "or pass rank and world_size"
            )
        return self._found


def _given(rank: int | None, world_size: int | None) -> Seat:
    if world_size is None:
        raise ValueError(f"rank is {rank!r}, but world_size is missing; give both, or neither")
    world_size = checks.count("world_size", world_size, least=1, most=MAX_HELD)
    if rank is None and world_size > 1:
        raise ValueError(f"world_size is {world_size}, but rank is missing; give both, or neither")
    return Seat(check_rank(0 if rank is None else rank, world_size), world_size)


def check_rank(rank: object, world_size: int) -> int:
    checked = checks.count("rank", rank)
    if checked >= world_size:
        raise ValueError(
            f"rank is {checked}, but must be below world_size, {world_size}; ranks count from 0"
        )
    return checked


def _from_process_group() -> Seat | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Seat(distributed.get_rank(), distributed.get_world_size())
    return None


def _shared_dimension() -> str:
    """One of a device mesh that is not known to be data-parallel. torch keeps no list of meshes."""
    kind = sys.modules["torch.distributed.device_mesh"].DeviceMesh
    for mesh in (each for each in gc.get_referrers(kind) if type(each) is kind):
        names = mesh.mesh_dim_names or ["dp" if mesh.ndim == 1 else "unnamed"] * mesh.ndim
        for name, size in zip(names, mesh.shape, strict=True):
            if size > 1 and not re.search(_DATA_PARALLEL, name.lower()):
                return str(name)
    return ""


def _sign_of_peers() -> str:
    counts = {name: os.environ.get(name) for name in _LAUNCHERS.split()}
    if jax := sys.modules.get("jax._src.distributed"):  # process_count would start its backend
        counts["JAX's num_processes"] = str(jax.global_state.num_processes)
    return next((f"{name}={n}" for name, n in counts.items() if n not in (None, "", "1")), "")


def _from_environment() -> Seat:
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if rank is None and world_size is None and (sign := _sign_of_peers()):
        raise RuntimeError(
            f"{sign} shows that this process is one of several, but none is told its rank, so all "
            "would get the same samples; start the process group before using the sampler, or "
            "pass rank and world_size, which for independent jobs are 0 and 1"
        )
    try:
        size = 1 if world_size is None else int(world_size)
        return _given(None if rank is None else int(rank), size)
    except ValueError:
        raise ValueError(
            f"the environment has RANK={rank!r} and WORLD_SIZE={world_size!r}, which name no rank; "
            "set both, with 0 <= RANK < WORLD_SIZE, or start the process group before using the "
            "sampler, or pass rank and world_size"
        ) from None
