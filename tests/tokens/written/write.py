"""Writes this folder with the formats' own writers, and notes what their readers read.

pip install --no-deps megatron-core==0.16.1 datatrove==0.10.1 humanize loguru
pip download --no-deps --no-binary fairseq fairseq==0.12.2 && tar -xf fairseq-0.12.2.tar.gz
python tests/tokens/written/write.py fairseq-0.12.2

Frozen records match patterns in this folder and in more/, so new files go into another.
"""

import itertools
import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from datatrove.pipeline.tokens.megatron_tokenizer import MegatronTokenizedFile
from datatrove.pipeline.tokens.tokenizer import TokenizedFile
from datatrove.utils.dataset import DatatroveFileDataset
from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

HERE = Path(__file__).parent
# Each document's sentences, by length. Two documents are empty, each in its own way.
SHAPES = [[3], [2, 4, 1], [], [9], [0], [1, 1], [5], [2]]


def documents(top):
    tokens = iter(range(top, 0, -3))
    return [[[next(tokens) for _ in range(size)] for size in shape] for shape in SHAPES]


def flat(sentences):
    return [int(token) for sentence in sentences for token in sentence]


def read_megatron(name, multimodal=False):
    data = IndexedDataset(str(HERE / name), multimodal=multimodal)
    rows = [data[row][0] if multimodal else data[row] for row in range(len(data))]
    firsts = data.document_indices.tolist()
    return [flat(rows[first:stop]) for first, stop in itertools.pairwise(firsts)]


def megatron(name, dtype, top, multimodal=False):
    builder = IndexedDatasetBuilder(str(HERE / f"{name}.bin"), dtype, multimodal)
    for document in documents(top):
        for sentence in document:
            builder.add_item(torch.tensor(sentence), mode=1)
        builder.end_document()
    builder.finalize(str(HERE / f"{name}.idx"))
    return f"{name}.idx", read_megatron(name, multimodal)


def megatron_by_datatrove(name):
    file = MegatronTokenizedFile(str(HERE), name, token_size=4)
    for document in documents(128_000):
        file.write(flat(document))
    file.close()
    return f"{name}.idx", read_megatron(name)


def datatrove(name, width, top, metadata, mask=False):
    options = {"save_final_metadata": metadata, "save_loss_metadata": mask}
    file = TokenizedFile(str(HERE), name, token_size=width, **options)
    for document in filter(flat, documents(top)):  # its reader shows no empty document
        file.write(flat(document), np.array(flat(document)) % 2)
    file.close()
    whole = DatatroveFileDataset(str(HERE / name), len(file) - 1, width, return_positions=True)[0]
    starts = np.flatnonzero(whole["positions"].numpy() == 0)
    return name, [each.tolist() for each in np.split(whole["input_ids"].numpy(), starts[1:])]


def fairseq(name, kind, vocabulary):
    """Its package does not import on this Python, so the one module runs by itself."""
    others = [
        "",
        ".data",
        ".data.fasta_dataset",
        ".data.huffman",
        ".dataclass.constants",
        ".file_io",
    ]
    package = mock.MagicMock(FairseqDataset=object)
    source = Path(sys.argv[1], "fairseq/data/indexed_dataset.py")
    with mock.patch.dict(sys.modules, {f"fairseq{other}": package for other in others}):
        module = runpy.run_path(source, run_name="fairseq.data.indexed_dataset")
    builder = module["make_builder"](str(HERE / f"{name}.bin"), kind, vocabulary)
    for document in documents(vocabulary - 1):
        builder.add_item(torch.tensor(flat(document)))
    builder.finalize(str(HERE / f"{name}.idx"))
    data = module["make_dataset"](str(HERE / name), kind, fix_lua_indexing=True)
    return f"{name}.idx", [data[row].tolist() for row in range(len(data))]


(HERE / "more").mkdir(exist_ok=True)
read = [
    megatron("megatron_uint16", np.uint16, 65_535),
    megatron("megatron_int32", np.int32, 128_000),
    megatron("megatron_multimodal", np.uint8, 255, multimodal=True),
    megatron_by_datatrove("megatron_by_datatrove"),
    datatrove("narrow.ds", 2, 65_535, metadata=True),
    datatrove("wide.ds", 4, 128_000, metadata=True),
    datatrove("narrow_without_metadata.ds", 2, 65_535, metadata=False),
    datatrove("wide_without_metadata.ds", 4, 128_000, metadata=False),
    datatrove("more/masked.ds", 2, 65_535, metadata=True, mask=True),
    fairseq("more/fairseq_uint16", "mmap", 50_000),
    fairseq("more/fairseq_uint32", "mmap", 250_000),
    fairseq("more/fairseq_older", "lazy", 50_000),
]
(HERE / "read.jsonl").write_text("".join(json.dumps(each) + "\n" for each in read))
