import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from croupier import tokens
from tests.tokens.files import documents_of, flat, in_memory, numbered, offsets, tokens_of

DOCUMENTS = numbered([3, 0, 5, 1, 0, 4])
CONTAINERS = {
    "list": lambda array: array.tolist(),
    "uint8": lambda array: array.astype(np.uint8),
    "big-endian uint64": lambda array: array.astype(">u8"),
    "strided": lambda array: np.repeat(array, 2)[::2],
    "tensor": torch.tensor,
    "pandas": lambda array: pd.Series(array, index=array[::-1]),
    "arrow": pa.array,
    "arrow in chunks": lambda array: pa.chunked_array([array[:2], array[2:]]),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_any_array_goes_in_and_is_pickled_with_it(container):
    corpus = tokens.Corpus(container(flat(DOCUMENTS)), container(offsets(DOCUMENTS)))
    assert (len(corpus), corpus.num_tokens) == (6, 13)
    assert documents_of(corpus) == documents_of(pickle.loads(pickle.dumps(corpus))) == DOCUMENTS


def test_without_offsets_it_is_one_document():
    assert documents_of(tokens.Corpus([4, 5, 6])) == [[4, 5, 6]]
    assert documents_of(tokens.Corpus([])) == [[]]
    assert documents_of(tokens.Corpus([], [0])) == []


class Multiples:
    """An array far too long to hold, as one of zarr's or h5py's may be."""

    def __init__(self, size, step):
        self.values, self.served = range(0, size * step, step), 0

    def __len__(self):
        return len(self.values)

    def __getitem__(self, ends):
        self.served += len(self.values[ends])
        assert self.served < 10_000
        return np.array(self.values[ends])


def test_the_arrays_are_never_read_whole():
    corpus = tokens.Corpus(Multiples(10**14, 1), Multiples(10**12 + 1, 100))
    data = tokens.Sequences(corpus[10**6 :], 200)
    _, [(first, _, _), (second, _, _)] = data.spans(10**11)
    assert abs(first - 2 * 10**11) < 1024
    starts = data[10**11]["input_ids"][::100]
    assert starts.tolist() == [(10**6 + first) * 100, (10**6 + second) * 100]


def test_a_memory_map_is_kept_by_reference(tmp_path):
    mapped = np.memmap(tmp_path / "a", np.uint16, "w+", shape=3)
    corpus = tokens.Corpus(mapped)
    mapped[1] = 7
    assert tokens_of(corpus) == [0, 7, 0]


@pytest.mark.parametrize("ends", [(None, 3), (2, None), (-2, 99), (4, 2), (np.int64(1), -1)])
def test_a_slice_is_a_corpus_of_those_documents(ends):
    part, wanted = in_memory(DOCUMENTS)[slice(*ends)], DOCUMENTS[slice(*ends)]
    assert isinstance(part, tokens.Corpus)
    assert documents_of(part) == wanted
    assert documents_of(pickle.loads(pickle.dumps(part[1:]))) == wanted[1:]


def test_a_slice_of_many_slices_pickles_as_one():
    rest = whole = in_memory(numbered([1] * 2000))
    for _ in range(1998):
        rest = rest[1:]
    assert pickle.dumps(rest) == pickle.dumps(whole[1998:])
    assert tokens_of(pickle.loads(pickle.dumps(rest))) == [1998, 1999]


def test_reprs():
    corpus = in_memory(DOCUMENTS)
    assert repr(corpus[:1]) == "<3 tokens in 1 document>"
    assert repr(tokens.Sequences(corpus, 4)) == (
        "Sequences([<13 tokens in 6 documents>], length=4, seed=0, window=1024, overlap=0)"
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tokens.Corpus("a.bin"), "tokens must be an array.*tokens.read"),
        (lambda: tokens.Corpus(np.ones(2)), "tokens must hold integers"),
        (lambda: tokens.Corpus(np.ones(2, bool)), "tokens must hold integers"),
        (lambda: tokens.Corpus(np.ones((2, 1), int)), "tokens must be flat"),
        (lambda: tokens.Corpus([[1], [2, 3]]), "tokens cannot be read as an array"),
        (lambda: tokens.Corpus([1, 2], np.array([0.0, 2.0])), "offsets must hold integers"),
        (lambda: tokens.Corpus([1, 2], [1, 2]), "from 0 to the number of tokens, 2, but .* 1 to 2"),
        (lambda: tokens.Corpus([1, 2], [0, 1]), "run from 0 to 1"),
        (lambda: tokens.Corpus([1, 2], [0, 3]), "run from 0 to 3"),
        (lambda: tokens.Corpus([1, 2], []), "there are none"),
        (lambda: tokens.Corpus([1, 2])[0], r"corpus\[a:b\]"),
        (lambda: tokens.Corpus([1, 2])[::2], r"corpus\[a:b\]"),
        (lambda: tokens.Corpus([1, 2, 3], [0, 2, 1, 3])[1:2], "run backwards"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    ("values", "bounds", "message"),
    [
        ([1, 2, 3], [0, 2, 1, 3], "offsets is damaged.*backwards"),
        ([1, 2, 3], [0, 9, 3], "offsets is damaged"),
        ([1, 2, 3], np.array([0, -1, 3]), "offsets is damaged"),
        (np.array([1, -2, 3]), None, "holds the token -2"),
        (np.array([1, 2**63], np.uint64), None, f"holds the token {2**63}"),
        (pa.array([1, None, 3]), None, "none missing"),
        (np.ma.array([1, 2, 3], mask=[0, 1, 0]), None, "none missing"),
    ],
)
def test_the_arrays_are_checked_as_they_are_read(values, bounds, message):
    corpus = tokens.Corpus(values, bounds)
    with pytest.raises((TypeError, ValueError), match=message):
        tokens_of(corpus)
