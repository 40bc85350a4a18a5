"""Writes documents in each format that `tokens.read` knows."""

import os
import struct
from pathlib import Path

import numpy as np

from croupier import tokens

MEGATRON_CODES = {"u1": 1, "i1": 2, "i2": 3, "i4": 4, "i8": 5, "f8": 6, "f4": 7, "u2": 8}


def numbered(lengths, start=0):
    """Documents of these lengths, in which no two tokens are alike."""
    ends = np.cumsum([start, *lengths]).tolist()
    return [list(range(end - length, end)) for length, end in zip(lengths, ends[1:], strict=True)]


def flat(documents, dtype="i8"):
    return np.array([token for document in documents for token in document], f"<{dtype}")


def offsets(documents):
    return np.cumsum([0, *map(len, documents)], dtype=np.int64)


def in_memory(documents):
    return tokens.Corpus(flat(documents), offsets(documents))


def megatron(prefix, documents, dtype="u2", sentence=None):
    """With `sentence`, a document is cut into rows of that length, and an empty one has none."""
    cut = [
        [each[at : at + sentence] for at in range(0, len(each), sentence)] if sentence else [each]
        for each in documents
    ]
    rows = [row for each in cut for row in each]
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, MEGATRON_CODES[dtype], len(rows), len(cut) + 1)
    starts = offsets(rows)
    arrays = np.diff(starts).astype("<i4"), starts[:-1] * int(dtype[1]), offsets(cut)
    Path(f"{prefix}.bin").write_bytes(flat(documents, dtype).tobytes())
    return _write(f"{prefix}.idx", header, *arrays)


def sentences(prefix, documents):
    return megatron(prefix, documents, "i4", sentence=3)


def merged(prefix, documents):
    """As GPT-NeoX's merge leaves it, with only the 0 in its table of documents."""
    path = megatron(prefix, documents)
    patch(path, 26, struct.pack("<Q", 1))
    os.truncate(path, 42 + 12 * len(documents))
    return path


def datatrove(prefix, documents, dtype="u2", metadata=True):
    _write(f"{prefix}.ds.index", offsets(documents)[1:])
    if metadata:
        _write(f"{prefix}.ds.metadata", f"gpt2|{dtype[1]}\n{len(flat(documents))}\n1 T".encode())
    return _write(f"{prefix}.ds", flat(documents, dtype))


def llmc(prefix, documents, dtype="u2"):
    header = np.zeros(256, "<i4")
    header[:3] = *{"u2": (20240520, 1), "u4": (20240801, 7)}[dtype], len(flat(documents))
    return _write(f"{prefix}.bin", header, flat(documents, dtype))


def npy(prefix, documents, dtype="u2"):
    np.save(f"{prefix}.npy", flat(documents, dtype))
    return Path(f"{prefix}.npy")


def bare(prefix, documents, dtype="u2"):
    return _write(f"{prefix}.bin", flat(documents, dtype))


EACH_FILE = [
    (megatron, "a.bin"),
    (megatron, "a.idx"),
    (datatrove, "a.ds"),
    (datatrove, "a.ds.index"),
    (llmc, "a.bin"),
    (npy, "a.npy"),
]


def _write(path, *parts):
    Path(path).write_bytes(b"".join(map(bytes, parts)))
    return Path(path)


def patch(path, place, data):
    with Path(path).open("r+b") as file:
        file.seek(place, 0 if place >= 0 else 2)
        file.write(data)


def documents_of(corpus):
    """Read back one by one."""
    each = (corpus[at : at + 1] for at in range(len(corpus)))
    return [tokens_of(document) for document in each]


def tokens_of(corpus):
    if not corpus.num_tokens:
        return []
    return tokens.Sequences(corpus, corpus.num_tokens, window=1)[0]["input_ids"].tolist()
