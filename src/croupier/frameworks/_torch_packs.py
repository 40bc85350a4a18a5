"""Packs and micro-batches as PyTorch's tensors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from croupier._base import checks

_IGNORED = -100  # the label that torch's cross-entropy skips


class MicroBatches(Dataset[Any]):
    """A dataset whose key is a micro-batch, and whose item is that micro-batch collated.

    With a sampler that splits its steps into micro-batches, `DataLoader(MicroBatches(dataset,
    collate_fn), batch_sampler=sampler, collate_fn=list)` yields one list for each update.
    """

    _remedy = "split=cr.Split(..., micro_batches=k), or a split with a budget"

    def __init__(self, dataset: Any, collate_fn: Callable[[list[Any]], Any]) -> None:
        if not callable(collate_fn):
            raise TypeError(f"collate_fn must be a function, got {checks.show(collate_fn)}")
        self.dataset, self.collate_fn = dataset, collate_fn

    def __getitem__(self, indices: Sequence[int]) -> Any:
        if not isinstance(indices, Iterable):
            raise TypeError(f"expected a list, got {indices!r}; give the sampler {self._remedy}")
        read_many = getattr(self.dataset, "__getitems__", None)  # which may collate, and not serve
        if not (read_many and isinstance(samples := read_many(list(indices)), list)):
            samples = [self.dataset[index] for index in indices]
        return self.collate_fn(samples)

    def __len__(self) -> int:
        return len(self.dataset)


class Packed(MicroBatches):
    """The same for packs, whose samples it leaves in a list for the loader's `collate_packed`."""

    _remedy = "a batch_size of packs, or the loader sampler=... and batch_size=None"
    collate_fn = list

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset


def collate_packed(
    packs: Sequence[Any], *, pad_to: int | None = None, pad_id: int = 0, seq_idx: bool = False
) -> dict[str, Any]:
    """Joins packs into the inputs of a causal language model.

    By default they become one row with no padding, as transformers' padding-free models take it:
    `input_ids`, `labels`, `position_ids`, `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and
    `max_length_k`. Positions restart at each sample, and its first label is -100. `use_cache` is
    False, because a model that makes a cache stops looking for boundaries.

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
