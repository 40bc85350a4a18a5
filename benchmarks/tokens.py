"""Token streams, beside Megatron's GPTDataset on the same files."""

import struct
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import croupier as cr
from benchmarks.measure import Row, drain, peak_bytes, seconds, standard_lengths
from croupier import tokens

with warnings.catch_warnings(action="ignore"):  # of the GPU libraries that it lacks
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import Split

DOCUMENTS, LENGTH = 10**7, 4096
READS = 10**4  # more than the processor's cache holds, since training never reads a sequence again


def write(prefix, times):
    """The standard lengths, that many times over. The tokens are a hole, and take no disk."""
    lengths = standard_lengths(DOCUMENTS)
    ends = 2 * np.cumsum(lengths)
    with Path(f"{prefix}.idx").open("wb") as index, Path(f"{prefix}.bin").open("wb") as data:
        count = times * DOCUMENTS
        index.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, count, count + 1))
        for _ in range(times):
            lengths.astype("<i4").tofile(index)
        for turn in range(times):
            (turn * ends[-1] + ends - 2 * lengths).tofile(index)
        for turn in range(times):
            np.arange(turn * DOCUMENTS, (turn + 1) * DOCUMENTS).tofile(index)
        index.write(struct.pack("<q", count))
        data.truncate(times * ends[-1])
    return str(prefix)


def megatrons(prefix, restart=False):
    """At its fastest: with no attention mask, and by default the same position ids each time."""
    with tempfile.TemporaryDirectory() as cache:
        config = GPTDatasetConfig(
            random_seed=0,
            sequence_length=LENGTH,
            blend=([prefix], None),
            split="1,0,0",
            path_to_cache=cache,
            tokenizer=SimpleNamespace(vocab_size=50_257, eod=50_256, unique_identifiers={}),
            reset_position_ids=restart,
            reset_attention_mask=False,
            eod_mask_loss=False,
            create_attention_mask=False,
        )
        documents = np.arange(DOCUMENTS, dtype=np.int32)
        return GPTDataset(IndexedDataset(prefix), prefix, documents, None, Split.train, config)


def first_sequence(prefix, epoch=0):
    data = tokens.Sequences(tokens.read(prefix), LENGTH, overlap=1)
    sampler = cr.Sampler(data.parts[0].shuffle())
    sampler.set_epoch(epoch)
    return data[next(iter(sampler))]


def starting_rows(prefix, larger):
    ours, late, large, built = seconds(
        lambda: first_sequence(prefix),
        lambda: first_sequence(prefix, epoch=1000),
        lambda: first_sequence(larger),
        lambda: megatrons(prefix),
        rounds=3,
    )
    work = "From the path of 10^7 documents to the first sequence"
    yield Row(f"{work}: speed ÷ Megatron's building of one epoch's indices", built / ours, "≥", 100)
    yield Row(f"{work}: memory", peak_bytes(lambda: first_sequence(prefix)) / 1e6, "<", 5, " MB")
    yield Row("The same in epoch 1,000: time ÷ that in epoch 0", late / ours, "≤", 2)
    yield Row("The same at 10^8 documents: time ÷ that at 10^7", large / ours, "≤", 2)


def reading_rows(prefix):
    data = tokens.Sequences(tokens.read(prefix), LENGTH, overlap=1)
    peer, restarting = megatrons(prefix), megatrons(prefix, restart=True)
    indices = data.parts[0].shuffle().take(range(READS)).tolist()
    stored = np.asarray(np.memmap(f"{prefix}.bin", np.uint16, "r"))
    works = [
        lambda: drain(data[index] for index in indices),
        lambda: drain(peer[index] for index in range(READS)),  # it shuffles them itself
        lambda: drain(restarting[index] for index in range(READS)),
        lambda: drain(stored[at * LENGTH :][: LENGTH + 1].astype(np.int64) for at in indices),
    ]
    for work in works:
        work()  # fills the page cache, with up to 8 GB
    ours, theirs, with_positions, copy = seconds(*works, rounds=9)
    work = "`data[index]`, 4,096 tokens at shuffled indices"
    yield Row(f"{work}: speed ÷ Megatron's `__getitem__`", theirs / ours, "≥", 2)
    yield Row(f"{work}: the same, where its position ids restart too", with_positions / ours)
    yield Row(f"{work}: time ÷ one plain copy of as many to `int64`", ours / copy)


def rows():
    with tempfile.TemporaryDirectory() as folder:
        prefix = write(Path(folder, "web"), 1)
        yield from reading_rows(prefix)
        yield from starting_rows(prefix, write(Path(folder, "more"), 10))
