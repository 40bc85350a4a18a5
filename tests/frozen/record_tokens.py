"""Records token streams, with their states and pickles, so that no later release can change them.

python -m tests.frozen.record_tokens 'tokens.Sequences(web, 64, seed=1)'

It only ever adds to tokens.jsonl. A record that fails is a broken promise: mend the code.
"""

import base64
import contextlib
import json
import lzma
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import croupier as cr
from croupier import tokens
from tests.frozen.record import digest
from tests.frozen.record import observe as observe_plan
from tests.tokens import files

RECORDS = Path(__file__).with_name("tokens.jsonl")


@contextlib.contextmanager
def among_the_files():
    """The folder in which the paths of a record start."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(Path(files.__file__).with_name("written"), ".", dirs_exist_ok=True)
        for write in (files.llmc, files.npy, files.bare):
            write(write.__name__, files.numbered([5000]))
        Path("flags").write_bytes(bytes(at % 3 for at in range(5000)))
        yield


def corpus_of(lengths):
    offsets = np.cumsum([0, *lengths], dtype=np.int64)
    return tokens.Corpus((np.arange(offsets[-1]) % 251).astype(np.uint8), offsets)


def build(call):
    """The dataset that a line of Python makes of some fixed data."""
    names = {
        "tokens": tokens,
        "web": corpus_of([at * at % 7 for at in range(2500)]),
        "books": corpus_of([700, 0, 3, 1100, 90]),
        "plain": tokens.Corpus(np.arange(300, dtype=np.uint16)),
    }
    return eval(call, names)


def plan_of(data):
    return cr.mix([part.shuffle() for part in data.parts], size=60)


def observe(data):
    def stream(part, epoch):
        for index in part.to_numpy(epoch).tolist():
            item = data[index]
            yield index, data.spans(index), *(array.tolist() for array in item.values())

    return {
        "streams": [[digest([*stream(each, e)]) for e in (0, 1, 1000)] for each in data.parts],
        "parts": [cr.Sampler(part, rank=0, world_size=1).state_dict() for part in data.parts],
        "plan": observe_plan(plan_of(data)),
    }


def read():
    return [json.loads(line) for line in RECORDS.read_text().splitlines()]


def unpickle(saved):
    return pickle.loads(lzma.decompress(base64.b64decode(saved)))


def add(call):
    with mock.patch("os.getcwd", return_value=""):  # so that it opens anywhere
        data = build(call)
    pickles = {
        name: base64.b64encode(lzma.compress(pickle.dumps(value))).decode()
        for name, value in {"data": data, "plan": plan_of(data)}.items()
    }
    with RECORDS.open("a") as file:
        print(json.dumps({"call": call, "seen": observe(data), "pickles": pickles}), file=file)


if __name__ == "__main__":
    with among_the_files():
        for call in sys.argv[1:]:
            add(call)
