"""Helpers for PyTorch: collectives over a process group, device meshes, and training on packs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.utils.data import Dataset

from croupier._base import checks
from croupier.public import plan_of
from croupier.sampler.sampler import Sampler

__all__ = ["MicroBatches", "Packed", "check_ranks", "collate_packed", "gather", "mesh_rank"]

_T = TypeVar("_T")
_IGNORED = -100  # the label that torch's cross-entropy skips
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
        return _read(self.dataset, pack)

    def __len__(self) -> int:
        return len(self.dataset)


class MicroBatches(Dataset[Any]):
    """A dataset whose key is a micro-batch, and whose item is that micro-batch collated.

    With a sampler that splits its steps into micro-batches, `DataLoader(MicroBatches(dataset,
    collate_fn), batch_sampler=sampler, collate_fn=list)` yields one list for each update.
    """

    def __init__(self, dataset: Any, collate_fn: Callable[[list[Any]], Any]) -> None:
        if not callable(collate_fn):
            raise TypeError(
                f"collate_fn must be a function of a list of samples, got {checks.show(collate_fn)}"
                "; pass one such as torch.utils.data.default_collate"
            )
        self.dataset, self.collate_fn = dataset, collate_fn

    def __getitem__(self, micro_batch: Sequence[int]) -> Any:
        if not isinstance(micro_batch, Iterable):
            raise TypeError(
                f"MicroBatches needs a list of indices, got {micro_batch!r}; give the sampler "
                "split=cr.Split(..., micro_batches=k), or a split with a budget"
            )
        return self.collate_fn(_read(self.dataset, micro_batch))

    def __len__(self) -> int:
        return len(self.dataset)


def collate_packed(
    packs: Sequence[Any], *, pad_to: int | None = None, pad_id: int = 0, seq_idx: bool = False
) -> dict[str, Any]:
    """Joins packs into the inputs of a causal language model.

    By default they become one row with no padding, as transformers' padding-free models take it:
    `input_ids`, `labels`, `position_ids`, `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and
    `max_length_k`. Positions restart at each sample, and its first label is -100, so that no
    sample is predicted from the one before. `use_cache` is False, because a model that makes a
    cache stops looking for boundaries, and attends across them. So does a model that takes no
    `position_ids`.

    Args:
        packs: A list of packs, or one pack. A sample is a sequence of token ids, or a dict with
            `input_ids` and, if some are not to be learnt, `labels`. If it has `position_ids` too,
            they are kept, and each restart at 0 counts as a new sample.
        pad_to: Gives each pack a row of this length instead. A row's padding counts as one more
            sample, whose labels are all -100.
        pad_id: The token to pad with.
        seq_idx: Adds `seq_idx`, the number of each token's sample, which convolutions and
            state-space layers need to keep samples apart.
    """
    pad_to = checks.optional_count("pad_to", pad_to, least=1)
    pad_id = checks.count("pad_id", pad_id)
    seq_idx = checks.flag("seq_idx", seq_idx)
    packs = packs if _holds_packs(packs) else [packs]
    samples = []
    for place, pack in enumerate(packs):
        row = [_columns(sample) for sample in pack]
        if pad_to is not None:
            if (spare := pad_to - sum(len(tokens) for tokens, _, _ in row)) < 0:
                raise ValueError(
                    f"pad_to is {pad_to}, but pack {place} has {pad_to - spare} tokens; "
                    "pad to the plan's capacity, and plan with the samples' true lengths"
                )
            padding = torch.full((spare,), pad_id), torch.full((spare,), _IGNORED)
            row.append((*padding, torch.arange(spare)))
        samples += row
    tokens, labels, positions = (torch.cat(column) for column in zip(*samples, strict=True))
    is_first = positions == 0
    bounds = torch.nn.functional.pad(is_first.nonzero().flatten(), (0, 1), value=len(tokens))
    rows, longest = 1 if pad_to is None else len(packs), max(bounds.diff().tolist(), default=0)
    inputs = {
        "input_ids": tokens.view(rows, -1),
        "labels": labels.masked_fill(is_first, _IGNORED).view(rows, -1),
        "position_ids": positions.view(rows, -1),
        "cu_seq_lens_q": bounds.int(),
        "cu_seq_lens_k": bounds.int(),
        "max_length_q": longest,
        "max_length_k": longest,
        "use_cache": False,
    }
    if seq_idx:
        inputs["seq_idx"] = (is_first.cumsum(0) - 1).int().view(rows, -1)
    return inputs


def _read(dataset: Any, keys: Iterable[Any]) -> list[Any]:
    """In one call where a `DataLoader` would, unless that gives a batch already collated."""
    keys, read_many = list(keys), getattr(dataset, "__getitems__", None)
    if read_many and isinstance(samples := read_many(keys), list):
        return samples
    return [dataset[key] for key in keys]


def _holds_packs(entries: Sequence[Any]) -> bool:
    """A pack is a list of samples, where a sample that is a list holds tokens."""
    inner = next((entry[0] for entry in entries if isinstance(entry, list) and entry), None)
    return isinstance(inner, Mapping | Sequence) or getattr(inner, "ndim", 0) > 0


def _columns(sample: Any) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Its tokens, labels and positions."""
    fields = sample if isinstance(sample, Mapping) else {"input_ids": sample}
    tokens = torch.as_tensor(fields["input_ids"], dtype=torch.int64)
    labels = torch.as_tensor(fields.get("labels", tokens), dtype=torch.int64)
    if tokens.ndim != 1 or labels.shape != tokens.shape:
        raise ValueError(
            f"a sample has input_ids of shape {tuple(tokens.shape)} and labels of shape "
            f"{tuple(labels.shape)}; both must be flat, equally long and not shifted"
        )
    if (own := fields.get("position_ids")) is None:
        return tokens, labels, torch.arange(len(tokens))
    positions = torch.as_tensor(own, dtype=torch.int64)
    if positions.shape != tokens.shape or not _counts_from_0(positions):
        raise ValueError(
            f"a sample of {len(tokens)} tokens has position_ids {checks.show(positions.tolist())}, "
            "from which a model cannot tell its boundaries; give one for each token, counting up "
            "from 0 in each piece, or leave them out"
        )
    return tokens, labels, positions


def _counts_from_0(positions: torch.Tensor) -> bool:
    following = torch.nn.functional.pad(positions + 1, (1, 0))[:-1]
    return bool(((positions == 0) | (positions == following)).all())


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
