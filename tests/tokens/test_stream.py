"""The laws of the stream, against a slow model that simply concatenates."""

import collections
import functools
import itertools
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from croupier import _kernels, tokens
from croupier._base import seeds
from croupier._files.file import File
from croupier._kernels import _tokens
from tests.tokens import files
from tests.tokens.files import in_memory, numbered

EPOCH = 2**40
lengths = st.lists(st.sampled_from([0, 0, 1, 2, 3, 7, 60]), min_size=1, max_size=40)


def model_pass(documents, seed, window, number):
    key = seeds.key(seed, f"documents {len(documents)} {sum(map(len, documents))}", number)
    lead, order = key * window >> 64, []
    for run, members in itertools.groupby(range(len(documents)), lambda at: (at + lead) // window):
        deck = list(members)
        draws = _kernels.hashes(int(_kernels.hashes(key, [run])[0]), range(len(deck))).tolist()
        for at, draw in enumerate(draws):
            other = at + (draw * (len(deck) - at) >> 64)
            deck[at], deck[other] = deck[other], deck[at]
        order += deck
    return order


def assert_as_modelled(corpus, documents, indices, length, seed=0, window=1024, overlap=0):
    @functools.cache
    def laid_out(number):
        order = model_pass(documents, seed, window, number)
        return [(number, each, at) for each in order for at in range(len(documents[each]))]

    data = tokens.Sequences(corpus, length, seed=seed, window=window, overlap=overlap)
    total = sum(map(len, documents))
    assert len(data) == total // length
    for epoch, place in indices:
        start = (epoch * len(data) + place % len(data)) * length
        wanted = [
            laid_out(at // total)[at % total] for at in range(start, start + length + overlap)
        ]
        pieces = [list(piece) for _, piece in itertools.groupby(wanted, lambda each: each[:2])]
        index = epoch * EPOCH + place % len(data)
        item = data[index]
        assert item["input_ids"].tolist() == [documents[each][at] for _, each, at in wanted]
        assert item["position_ids"].tolist() == [at for each in pieces for at in range(len(each))]
        spans = [(each[0][1], each[0][2], each[-1][2] + 1) for each in pieces]
        assert data.spans(index) == (0, spans)


def passes_of(documents, count, **options):
    """The documents of each pass, none of which is empty."""
    data = tokens.Sequences(in_memory(documents), sum(map(len, documents)), **options)
    return [[each for each, _, _ in data.spans(number * EPOCH)[1]] for number in range(count)]


@given(
    lengths,
    st.integers(1, 30),
    st.sampled_from([0, -5, (7, 3)]),
    st.sampled_from([1, 2, 3, 8, 1024, 2**62]),
    st.sampled_from([0, 1, 70]),
)
def test_sequences_are_those_of_the_model(lengths, length, seed, window, overlap):
    assume(sum(lengths) >= length)
    documents, indices = numbered(lengths), itertools.product([0, 1, 9, 2**22 - 1], [0, 1, 5, -1])
    assert_as_modelled(in_memory(documents), documents, indices, length, seed, window, overlap)


@given(
    st.lists(
        st.tuples(st.sampled_from(["megatron", "sentences", "merged", "datatrove", "npy"]), lengths)
    ),
    st.slices(50),
    st.sampled_from([1, 3, 1024]),
)
def test_shards_and_slices_read_as_their_documents_would(shards, ends, window):
    documents, paths = [], []
    with tempfile.TemporaryDirectory() as folder:
        for at, (kind, sizes) in enumerate(shards[:6]):
            own = numbered([sum(sizes)] if kind == "npy" else sizes[1:], 1000 * at)
            paths.append(getattr(files, kind)(Path(folder, str(at)), own))
            documents += own
        assume(paths)
        for part in [slice(None), slice(ends.start, ends.stop)]:
            corpus, own = tokens.read(paths)[part], documents[part]
            assert (len(corpus), corpus.num_tokens) == (len(own), sum(map(len, own)))
            if corpus.num_tokens >= 5:
                indices = itertools.product([0, 3], range(-3, 3))
                assert_as_modelled(corpus, own, indices, 5, window=window)


UNEVEN = {
    "even": lambda rng: rng.integers(0, 9, 20_000),
    "sorted": lambda rng: np.sort(rng.integers(0, 9, 20_000) ** 3 // 50),
    "a giant last": lambda rng: [1] * 20_000 + [50_000],
    "a giant first": lambda rng: [50_000] + [1] * 20_000,
    "deserts": lambda rng: [0] * 7000 + [3] * 99 + [0] * 9000 + [2] * 900 + [0] * 3000,
}


@pytest.mark.parametrize("window", [1, 7, 1024])
@pytest.mark.parametrize("shape", UNEVEN)
def test_the_search_finds_any_token_in_few_reads(shape, window, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    documents = numbered(list(UNEVEN[shape](rng)))
    corpus = tokens.read(files.megatron(tmp_path / "a", documents, "i4"))
    indices = [(epoch, place) for epoch in (0, 1) for place in rng.integers(0, 10**6, 40).tolist()]
    assert_as_modelled(corpus, documents, indices, 40, window=window)
    assert_as_modelled(corpus[4321:-777], documents[4321:-777], indices, 40, window=window)

    data, reads, read = tokens.Sequences(corpus, 1, window=window), [], File.read
    monkeypatch.setattr(File, "peek", lambda *args: reads.append(args[1][0]) or read(*args))
    for index in range(0, len(data), len(data) // 50):
        reads.clear()
        data.spans(index)
        assert len(reads) <= 4 * len(documents).bit_length()
        assert max(reads) <= 8 * 1025


@given(lengths, st.integers(1, 30), st.sampled_from([1, 2, 5, 1024]))
def test_sequences_join_up_and_each_pass_holds_every_token_once(lengths, length, window):
    total = sum(lengths)
    assume(total >= length)
    data = tokens.Sequences(in_memory(numbered(lengths)), length, window=window, overlap=1)
    items = [data[e * EPOCH + j]["input_ids"] for e in range(6) for j in range(total // length)]
    assert all(each[-1] == after[0] for each, after in itertools.pairwise(items))
    stream = np.concatenate([each[:-1] for each in items])
    for start in range(0, 3 * total, total):
        assert sorted(stream[start : start + total]) == list(range(total))


def test_a_window_of_one_shuffles_nothing():
    assert passes_of(numbered([2] * 700), 3, window=1) == [list(range(700))] * 3


def test_runs_keep_their_order_and_their_bounds_move():
    bounds = set()
    for order in passes_of(numbered([1] * 1000), 100, window=50):
        closed = np.flatnonzero(np.maximum.accumulate(order) == np.arange(1000)) + 1
        ((bound, runs),) = collections.Counter((closed % 50).tolist()).most_common(1)
        assert runs == 20
        assert len(closed) < 40
        bounds.add(bound)
    assert len(bounds) > 35


def test_a_run_is_shuffled_uniformly_and_afresh():
    counts = collections.Counter(map(tuple, passes_of(numbered([1] * 4), 4800, window=2**62)))
    assert len(counts) == 24
    assert stats.chisquare([*counts.values()]).pvalue > 0.001


def test_seeds_are_hashed_and_not_added():
    documents = numbered([1] * 200)
    orders = [order for seed in (0, 1, (0, 0)) for order in passes_of(documents, 2, seed=seed)]
    assert len(set(map(tuple, orders))) == 6
    assert passes_of(documents, 2, seed=(0,)) == orders[:2]


def test_each_corpus_has_its_own_indices_and_the_stream_that_it_has_alone():
    corpora = [in_memory(numbered([3] * count, 1000 * count)) for count in (10, 7, 2)]
    data = tokens.Sequences(corpora, 4, seed=3)
    assert len(data) == 7 + 5 + 1
    for number, start in enumerate([0, 7, 12]):
        alone = tokens.Sequences(corpora[number], 4, seed=3)
        for index in (epoch * EPOCH + j for epoch in (0, 5) for j in range(len(alone))):
            assert data.spans(start + index) == (number, alone.spans(index)[1])
            assert data[start + index]["input_ids"].tolist() == alone[index]["input_ids"].tolist()


def test_an_item_is_two_fresh_int64_arrays():
    stored = np.arange(8)
    item = tokens.Sequences(tokens.Corpus(stored), 4)[np.int64(1)]
    assert list(item) == ["input_ids", "position_ids"]
    for array in item.values():
        assert array.dtype == np.int64
        array[:] = 0
    assert stored.tolist() == list(range(8))


def test_one_document_of_ten_billion_tokens(tmp_path):
    path = tmp_path / "huge.ds"
    with path.open("wb") as file:
        file.truncate(2 * 10**10)
    np.array([10**10], "<u8").tofile(f"{path}.index")
    files.patch(path, 0, b"\1\0\2\0")
    files.patch(path, -4, b"\3\0\4\0")
    data = pickle.loads(pickle.dumps(tokens.Sequences(tokens.read(path), 1000, overlap=2)))
    assert len(data) == 10**7
    index = 1000 * EPOCH + 10**7 - 1
    assert data.spans(index) == (0, [(0, 10**10 - 1000, 10**10), (0, 0, 2)])
    assert data[index]["input_ids"][-5:].tolist() == [0, 3, 4, 1, 2]
    assert data[index]["position_ids"][-4:].tolist() == [998, 999, 0, 1]


@pytest.mark.parametrize("index", [-1, 5, EPOCH - 1, EPOCH + 5, -EPOCH, 2**62, 2**80])
def test_any_other_index_is_an_index_error(index):
    data = tokens.Sequences(tokens.Corpus(np.arange(10)), 2)
    for look_up in (data.__getitem__, data.spans):
        with pytest.raises(IndexError, match=f"index {index} is no sequence's"):
            look_up(index)


TEN = tokens.Corpus(np.arange(10))
ENDLESS = tokens.Corpus(np.broadcast_to(np.uint8(0), 2**40))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tokens.Sequences(TEN, 11), "corpora has 10 tokens, too few .* length 11"),
        (lambda: tokens.Sequences([TEN, TEN[:0]], 1), r"corpora\[1\] has 0 tokens"),
        (lambda: tokens.Sequences([], 1), "corpora is empty"),
        (lambda: tokens.Sequences("a.idx", 1), "corpora must be a croupier Corpus.*tokens.read"),
        (lambda: tokens.Sequences([TEN, "a"], 1), r"corpora\[1\] must be a croupier Corpus"),
        (lambda: tokens.Sequences(np.arange(9), 1), "corpora must be .*got ndarray"),
        (lambda: tokens.Sequences(TEN, 0), "length must be at least 1"),
        (lambda: tokens.Sequences(TEN, 2.0), "length must be an int"),
        (lambda: tokens.Sequences(TEN, 2, window=0), "window must be at least 1"),
        (lambda: tokens.Sequences(TEN, 2, overlap=-1), "overlap must be at least 0"),
        (lambda: tokens.Sequences(TEN, 2, overlap=2**40), "overlap must be at most"),
        (lambda: tokens.Sequences(TEN, 2, seed="a"), "seed must be an int"),
        (lambda: tokens.Sequences([ENDLESS, TEN], 1), r"at most 2\*\*40"),
        (lambda: tokens.Sequences(TEN, 2)[1.0], "index must be an int"),
        (lambda: tokens.Sequences(TEN, 2)[[0, 1]], "index must be an int"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_the_most_sequences_can_be_numbered():
    assert tokens.Sequences(ENDLESS, 1).spans(2**62 - 1) == (0, [(0, 2**40 - 1, 2**40)])


class Labelled(tokens.Sequences):
    def __init__(self, corpus, name):
        super().__init__(corpus, 4)
        self.name = name

    def __getitem__(self, index):
        return {self.name: super().__getitem__(index)["input_ids"].tolist()}


def test_a_subclass_survives_its_pickle():
    assert pickle.loads(pickle.dumps(Labelled(TEN, "labels")))[1] == {"labels": [4, 5, 6, 7]}


@pytest.mark.parametrize(
    "call",
    [
        lambda: _tokens.read_at(-1, ((-1, 0),), 0, ""),
        lambda: _tokens.read_at(-1, ((1, -1),), 0, ""),
        lambda: _tokens.read_at(-1, ((2**62, 0), (2**62, 0)), 0, ""),
        lambda: _tokens.follow(np.array([], np.int64), np.array([0]), 0),
        lambda: _tokens.follow(np.array([1, 0, 1]), np.array([0]), 0),
        lambda: _tokens.follow(np.array([0, 1]), np.array([0]), 0),
        lambda: _tokens.follow(np.array([0]), np.array([0]), 64),
        lambda: _tokens.cut_runs(0, np.array([0]), 0, 0, 1, 0, 1),
        lambda: _tokens.cut_runs(0, np.array([0, 5, 3]), 0, 0, 1, 0, 1),
        lambda: _tokens.cut_runs(0, np.array([0, 5]), 0, 0, 0, 0, 1),
        lambda: _tokens.cut_runs(0, np.array([0, 5]), -1, 0, 1, 0, 1),
        lambda: _tokens.cut_runs(0, np.array([0, 5]), 0, 0, 1, 5, 1),
        lambda: _tokens.cut_runs(0, np.array([0, 5]), 0, 0, 1, 0, -1),
        lambda: _tokens.count_up([(0, 0, 3, 0)], np.arange(2), None),
        lambda: _tokens.count_up([(0, 0, 3, 0)], np.arange(4), None),
        lambda: _tokens.count_up([(0, 0, -1, 0), (0, 0, 3, 0)], np.arange(2), None),
        lambda: _tokens.label(np.arange(2), b"1"),
    ],
)
def test_the_kernels_check_their_arguments(call):
    with pytest.raises(ValueError, match="a kernel needs"):
        call()
