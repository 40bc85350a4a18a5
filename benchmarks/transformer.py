"""The text that benchmarks/training.py learns, and the model that learns it."""

import sysconfig
from pathlib import Path

import torch
from torch import nn
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

import croupier as cr

BYTES, IGNORED = 256, -100
NOT_EVERYWHERE = {"site-packages", "dist-packages", "test", "tests", "idlelib", "lib2to3"}


def paragraphs(context):
    """Those of Python's standard library, cut to the context. Every tenth file's are held out."""
    root = Path(sysconfig.get_path("stdlib"))
    names = sorted(path.relative_to(root) for path in root.rglob("*.py"))
    files = [(root / name).read_bytes() for name in names if NOT_EVERYWHERE.isdisjoint(name.parts)]
    held_out = files[::10]
    del files[::10]
    return _cut(files, context), _cut(held_out, context)


def _cut(files, context):
    whole = [paragraph for file in files for paragraph in file.split(b"\n\n")]
    pieces = cr.pieces([len(each) for each in whole], context)
    # A single byte leaves nothing to predict.
    return [whole[i][a:b] for i, a, b in zip(*pieces, strict=True) if b - a > 1]


def collate_padded(samples):
    """Padding goes on the right, where causal attention needs no mask and so runs fastest."""
    labels = pad_sequence(samples, batch_first=True, padding_value=IGNORED)
    tokens = labels.clamp(min=0)
    labels[:, 0] = IGNORED
    return {"input_ids": tokens, "labels": labels, "position_ids": torch.arange(tokens.shape[1])}


def attend(heads, bounds, longest):
    """`heads` is (3, row, token, head, feature). With `bounds`, its one row holds many samples."""
    if bounds is None:
        return scaled_dot_product_attention(*heads.transpose(2, 3), is_causal=True).transpose(1, 2)
    if heads.is_cuda:
        return varlen_attn(*heads.squeeze(1), bounds, bounds, longest, longest, window_size=(-1, 0))
    samples = heads.split(bounds.diff().tolist(), dim=2)
    return torch.cat([attend(sample, None, None) for sample in samples], dim=1)


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.into = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, state, bounds, longest):
        heads = self.into(state).unflatten(2, (3, self.heads, -1)).movedim(2, 0)
        state = state + self.out(attend(heads, bounds, longest).reshape_as(state))
        return state + self.feed(state)


class Transformer(nn.Module):
    """GPT-2's layout, over bytes and without dropout."""

    def __init__(self, layers, width, heads, context):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(BYTES, width), nn.Embedding(context, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, BYTES))
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, input_ids, labels, position_ids, cu_seq_lens_q=None, max_length_q=None, **_):
        """The summed loss of what `collate_padded` or `collate_packed` made."""
        with torch.autocast("cuda", torch.bfloat16, enabled=input_ids.is_cuda):
            state = self.tokens(input_ids) + self.positions(position_ids)
            for block in self.blocks:
                state = block(state, cu_seq_lens_q, max_length_q)
            logits = self.head(state).flatten(0, 1)
        # Each first label is ignored, so rolling predicts nothing across a boundary.
        return cross_entropy(logits.float(), labels.flatten().roll(-1), reduction="sum")
