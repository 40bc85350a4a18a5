"""Token streams, beside Megatron's GPTDataset on the same files."""

import shutil
import struct
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from torch.utils.data import DataLoader

import croupier as cr
from benchmarks.measure import Row, drain, peak_bytes, seconds, standard_lengths
from croupier import tokens
from croupier.frameworks.torch import Loader
from tests import s3

with warnings.catch_warnings(action="ignore"):  # of the GPU libraries that it lacks
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import Split

DOCUMENTS, LENGTH, BATCH = 10**7, 4096, 8
READS = 10**4  # more than the processor's cache holds, since training never reads a sequence again


def write(prefix, lengths, times=1):
    """These lengths, that many times over. The tokens are a hole, and take no disk."""
    ends = 2 * np.cumsum(lengths)
    with Path(f"{prefix}.idx").open("wb") as index, Path(f"{prefix}.bin").open("wb") as data:
        count = times * len(lengths)
        index.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, count, count + 1))
        for _ in range(times):
            lengths.astype("<i4").tofile(index)
        for turn in range(times):
            (turn * ends[-1] + ends - 2 * lengths).tofile(index)
        for turn in range(times):
            np.arange(turn * len(lengths), (turn + 1) * len(lengths)).tofile(index)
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


def loaded(data):
    plan = data.parts[0].shuffle().cycle(READS).batch(BATCH)
    return lambda: drain(Loader(data, cr.Sampler(plan), seed=None))


def in_a_data_loader(data):
    """Megatron's dataset shuffles its sequences itself."""
    indices = np.arange(READS).reshape(-1, BATCH).tolist()
    return lambda: drain(DataLoader(data, batch_sampler=indices))


def reading_rows(prefix):
    corpus, mask = tokens.read(prefix), Path(f"{prefix}.mask")
    with mask.open("wb") as file:
        file.truncate(corpus.num_tokens)
    data = tokens.Sequences(corpus, LENGTH, overlap=1)
    masked = tokens.Sequences(tokens.read(prefix, masks=mask), LENGTH, overlap=1)
    works = [
        loaded(data),
        loaded(masked),
        in_a_data_loader(megatrons(prefix)),
        in_a_data_loader(megatrons(prefix, restart=True)),
    ]
    for work in works:
        work()  # fills the page cache, with up to 8 GB
    ours, with_masks, theirs, with_positions = seconds(*works, rounds=9)
    work = f"Batches of {BATCH} × 4,096 tokens at shuffled indices, through `Loader(seed=None)`"
    yield Row(f"{work}: speed ÷ Megatron's", theirs / ours, "≥", 2.5)
    yield Row("The same, where its position ids restart too", with_positions / ours)
    yield Row("The same with masks: time ÷ that without", with_masks / ours, "≤", 1.5)


def write_shards(folder, count, documents):
    folder.mkdir()
    for at, lengths in enumerate(standard_lengths(count * documents).reshape(count, -1)):
        write(folder / f"{at:05}", lengths)
    return folder


def remote_rows(folder):
    """In wall time, with `parts` made. One by one, no offset is fetched, only the tokens."""
    local = tokens.read(f"{write_shards(folder, 64, 4000)}/*.idx")
    with s3.running() as server:
        url = server.put(folder)
        corpus = tokens.read(f"{url}/*.idx", storage_options=server.options)
        data = tokens.Sequences(corpus, LENGTH, overlap=1)
        plan = data.parts[0].shuffle().batch(64)
        loader, steps = Loader(data, cr.Sampler(plan), seed=None), plan.tolist()[:8]
        server.set(delay=0.05)
        start = time.perf_counter()
        drain(islice(loader, len(steps)))
        ours, fetched = (time.perf_counter() - start) / len(steps), server.counts()["bytes"]
        ranges, offsets = [], np.append(0, local.lengths.cumsum())
        for document, first, stop in (span for index in steps[0] for span in data.spans(index)[1]):
            path, number = corpus.locate(document)
            place = offsets[document] - offsets[document - number]
            ranges.append((path, 2 * (place + first), 2 * (place + stop)))
        start = time.perf_counter()
        drain(server.system.cat_file(path, start=first, end=stop) for path, first, stop in ranges)
        one_by_one = time.perf_counter() - start
    work = "Batches of 64 from S3, with 50 ms added to each request"
    yield Row(f"{work}: speed ÷ that of the same ranges one by one", one_by_one / ours, "≥", 20)
    yield Row("The same: bytes fetched ÷ bytes used", fetched / (len(steps) * 64 * 2 * LENGTH))


def system_calls(code):
    """Those of a new process that runs this code, as strace counts them."""
    command = ["strace", "-fc", sys.executable, "-c", f"from croupier import tokens; {code}"]
    total = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return int(total.splitlines()[-1].split()[3])


def indexed_rows(folder):
    code = f"tokens.read('{write_shards(folder, 10_000, 10)}/*.idx', index='{folder}/index')"
    calls = None
    if shutil.which("strace"):
        idle, _, indexed = map(system_calls, ["", code, code])
        calls = (indexed - idle) / 10_000
    yield Row("Start with `index`, 10,000 shards: system calls for each", calls, "≤", 2, "")


def rows():
    with tempfile.TemporaryDirectory() as folder:
        lengths = standard_lengths(DOCUMENTS)
        prefix = write(Path(folder, "web"), lengths)
        yield from reading_rows(prefix)
        yield from remote_rows(Path(folder, "remote"))
        yield from starting_rows(prefix, write(Path(folder, "more"), lengths, times=10))
        yield from indexed_rows(Path(folder, "many"))
