"""Helpers for PyTorch: collectives over a process group, device meshes, and training on packs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.utils.data import Dataset

from croupier._base import checks
from croupier.sampler.sampler import Sampler, progress_of

__all__ = ["Packed", "check_ranks", "collate_packed", "gather", "mesh_rank"]

_T = TypeVar("_T")
_IGNORED = -100  # the label that torch's cross-entropy skips
_CAUSES = {
    "plan": "a seed or data that differs by rank is the usual cause",
    "epoch": "call set_epoch and load_state_dict on every rank",
    "position": "call load_state_dict on every rank, and track the loader",
    "world_size": "give every rank the same",
    "batch_size": "give every rank the same",
    "remainder": "give every rank the same",
}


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
    """Raises a `RuntimeError` on every rank if they disagree on the plan, the epoch, the position
    or how the plan is dealt. Every rank calls it."""
    _require_agreement(_all_gather(_describe(sampler), group))


def mesh_rank(mesh: DeviceMesh, *dims: str) -> tuple[int, int]:
    """The data-parallel `(rank, world_size)`, so that tensor-parallel peers get the same data.

    Args:
        mesh: A mesh with named dimensions.
        *dims: The data-parallel ones, such as `"dp"`, or `"replicate", "shard"`.
    """
    names = mesh.mesh_dim_names or ()
    if not dims or len(set(dims)) < len(dims) or not set(dims) <= set(names):
        raise ValueError(
            f"dims is {dims}, but must name the data-parallel dimensions, each once, "
            f"from the mesh's mesh_dim_names, {names}"
        )
    rank, world_size = 0, 1
    for dim in dims:
        size = mesh.size(names.index(dim))
        rank, world_size = rank * size + mesh.get_local_rank(dim), world_size * size
    return rank, world_size


class Packed(Dataset[list[Any]]):
    """A dataset whose key is a pack, and whose item is the list of that pack's samples.

    Give the loader a sampler of packs with a `batch_size` as its `batch_sampler`, and
    `collate_packed` as its `collate_fn`.
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __getitem__(self, pack: Sequence[int]) -> list[Any]:
        if not isinstance(pack, Iterable):
            raise TypeError(
                f"Packed needs a pack of indices, got {pack!r}; give the sampler a batch_size, "
                "the number of packs in a step, or the loader sampler=... and batch_size=None"
            )
        return [self.dataset[index] for index in pack]

    def __len__(self) -> int:
        return len(self.dataset)


def collate_packed(
    packs: Sequence[Any], *, pad_to: int | None = None, pad_id: int = 0
) -> dict[str, Any]:
    """Joins packs into the inputs of a causal language model.

    By default they become one row with no padding, as transformers' padding-free models take it:
    `input_ids`, `labels`, `position_ids`, `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and
    `max_length_k`. Positions restart at each sample, and its first label is -100, so that no
    sample is predicted from the one before. `use_cache` is False, because a model that makes a
    cache stops looking for boundaries, and attends across them.

    Args:
        packs: A list of packs, or one pack. A sample is a sequence of token ids, or a dict with
            `input_ids` and, if some are not to be learnt, `labels`.
        pad_to: Gives each pack a row of this length instead. A row's padding counts as one more
            sample, whose labels are all -100.
        pad_id: The token to pad with.
    """
    pad_to = checks.optional_count("pad_to", pad_to, least=1)
    pad_id = checks.count("pad_id", pad_id)
    packs = packs if _holds_packs(packs) else [packs]
    samples = []
    for place, pack in enumerate(packs):
        row = [_tokens_and_labels(sample) for sample in pack]
        if pad_to is not None:
            if (spare := pad_to - sum(len(tokens) for tokens, _ in row)) < 0:
                raise ValueError(
                    f"pad_to is {pad_to}, but pack {place} has {pad_to - spare} tokens; "
                    "pad to the plan's capacity, and plan with the samples' true lengths"
                )
            row.append((torch.full((spare,), pad_id), torch.full((spare,), _IGNORED)))
        samples += row
    tokens, labels = (torch.cat(column) for column in zip(*samples, strict=True))
    lengths = torch.tensor([len(each) for each, _ in samples if len(each)], dtype=torch.int64)
    bounds = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    positions = torch.arange(len(tokens)) - bounds[:-1].repeat_interleave(lengths)
    rows, longest = 1 if pad_to is None else len(packs), max(lengths.tolist(), default=0)
    return {
        "input_ids": tokens.view(rows, -1),
        "labels": labels.masked_fill(positions == 0, _IGNORED).view(rows, -1),
        "position_ids": positions.view(rows, -1),
        "cu_seq_lens_q": bounds.int(),
        "cu_seq_lens_k": bounds.int(),
        "max_length_q": longest,
        "max_length_k": longest,
        "use_cache": False,
    }


def _holds_packs(entries: Sequence[Any]) -> bool:
    """A pack is a list of samples, where a sample that is a list holds tokens."""
    inner = next((entry[0] for entry in entries if isinstance(entry, list) and entry), None)
    return isinstance(inner, Mapping | Sequence) or getattr(inner, "ndim", 0) > 0


def _tokens_and_labels(sample: Any) -> tuple[torch.Tensor, torch.Tensor]:
    fields = sample if isinstance(sample, Mapping) else {"input_ids": sample}
    tokens = torch.as_tensor(fields["input_ids"], dtype=torch.int64)
    labels = torch.as_tensor(fields.get("labels", tokens), dtype=torch.int64)
    if tokens.ndim != 1 or labels.shape != tokens.shape:
        raise ValueError(
            f"a sample has input_ids of shape {tuple(tokens.shape)} and labels of shape "
            f"{tuple(labels.shape)}; both must be flat, equally long and not shifted"
        )
    return tokens, labels


def _all_gather(value: _T, group: "dist.ProcessGroup | None") -> list[_T]:
    if not (dist.is_available() and dist.is_initialized()):
        return [value]
    values = [value] * dist.get_world_size(group)
    dist.all_gather_object(values, value, group=group)
    return values


def _describe(sampler: Sampler) -> dict[str, Any]:
    return {
        **sampler.state_dict(),
        "calls": repr(sampler.plan),
        "world_size": sampler.world_size,
        **progress_of(sampler).layout._asdict(),
    }


def _require_agreement(ranks: list[dict[str, Any]], ignoring: str = "") -> None:
    for key, cause in _CAUSES.items():
        other = next((rank for rank, each in enumerate(ranks) if each[key] != ranks[0][key]), None)
        if other is not None and key != ignoring:
            ours, theirs = (
                f"{each['calls']} ({each[key]})" if key == "plan" else each[key]
                for each in (ranks[0], ranks[other])
            )
            raise RuntimeError(
                f"ranks disagree on the {key}: rank 0 has {ours}, but rank {other} has {theirs}; "
                f"{cause}"
            )
