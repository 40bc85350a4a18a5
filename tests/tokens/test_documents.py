"""Documents, masks, names and what says where a corpus comes from."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import croupier as cr
from croupier import tokens
from croupier.frameworks.torch import Loader
from tests.tokens import files
from tests.tokens.files import documents_of, flat, in_memory, numbered

EPOCH = 2**40
DOCUMENTS = numbered(np.random.default_rng(0).integers(0, 12, 300).tolist(), start=1)


def items(data, epochs=3):
    indices = [epoch * EPOCH + place for epoch in range(epochs) for place in range(len(data))]
    found = data.__getitems__(indices)
    return {name: np.stack([item[name] for item in found]) for name in found[0]}


def in_three_shards(write):
    parts = {"a": DOCUMENTS[:100], "b": DOCUMENTS[100:101], "c": DOCUMENTS[101:]}
    return {write(name, own): own for name, own in parts.items()}


def flags_of(documents):
    return flat(documents) % 3 > 0


@pytest.mark.parametrize("write", [files.megatron, files.sentences, files.merged, files.datatrove])
def test_lengths_documents_and_where_they_lie(write):
    corpus = tokens.read(list(in_three_shards(write)))[90:]
    assert corpus.lengths.tolist() == [len(each) for each in DOCUMENTS[90:]]
    assert [corpus.document(at).tolist() for at in range(210)] == DOCUMENTS[90:]
    places = [corpus.locate(at) for at in (0, 9, 10, np.int64(11), 209)]
    assert [(Path(path).stem, number) for path, number in places] == [
        *zip("aabcc", [90, 99, 0, 0, 198], strict=True)
    ]
    assert corpus[:0].lengths.tolist() == []
    for wrong in (-1, 210):
        with pytest.raises(IndexError, match=f"from 0 to 209, got {wrong}"):
            corpus.document(wrong)


def test_lengths_of_more_documents_than_are_read_at_once():
    lengths = np.random.default_rng(0).integers(0, 3, 70_000)
    corpus = tokens.Corpus(np.zeros(lengths.sum(), int), np.append(0, lengths.cumsum()))
    assert corpus[5:].lengths.tolist() == lengths[5:].tolist()
    assert corpus[5:].locate(1) == (None, 6)


def test_whole_documents_are_packed():
    documents = numbered(np.random.default_rng(0).integers(1, 40, 2000).tolist())
    corpus = tokens.read(files.megatron("a", documents))
    index, start, stop = cr.pieces(corpus.lengths, capacity=32)
    packs = cr.pack(cr.indices(index).shuffle(), stop - start, capacity=32).tolist()
    pieces = [corpus.document(index[at])[start[at] : stop[at]] for pack in packs for at in pack]
    assert sorted(np.concatenate(pieces)) == flat(documents).tolist()
    whole = {tuple(piece) for piece in pieces}
    assert all(tuple(each) in whole for each in documents if len(each) <= 32)


def test_longer_sequences_later_repeat_no_token():
    data = tokens.Sequences(tokens.Corpus(np.arange(6181)), 16, overlap=1)
    steps = DataLoader(data, batch_sampler=cr.Sampler(data.parts[0].shuffle().batch(4)))
    rows = [batch["input_ids"] for batch in steps]
    rows[:50] = [each.unfold(1, 9, 8).flatten(0, 1) for each in rows[:50]]
    assert [tuple(each.shape) for each in rows[49:51]] == [(8, 9), (4, 17)]
    assert sorted(np.concatenate([each[:, :-1].flatten() for each in rows])) == list(range(6176))


@pytest.mark.parametrize("kind", ["beside", "bare", "npy"])
def test_a_mask_is_cut_as_its_tokens_are(kind):
    shards = in_three_shards(files.datatrove if kind == "beside" else files.sentences)
    for path, own in shards.items():
        with Path(f"{path}.loss").open("wb") as file:
            np.save(file, flags_of(own)) if kind == "npy" else flags_of(own).tofile(file)
    corpus = tokens.read("*") if kind == "beside" else tokens.read(list(shards), masks="*.loss")
    found = items(tokens.Sequences(pickle.loads(pickle.dumps(corpus[3:])), 16, overlap=1))
    plain = items(tokens.Sequences(in_memory(DOCUMENTS[3:]), 16, overlap=1))
    assert np.array_equal(ids := found["input_ids"], plain["input_ids"])
    assert np.array_equal(found["labels"], np.where(ids % 3, ids, -100))


def test_one_mask_gives_labels_to_every_item():
    a, b, c = in_three_shards(files.datatrove)
    Path("a.ds.loss").write_bytes(bytes(masked := len(flat(DOCUMENTS[:100]))))
    found = items(tokens.Sequences([tokens.read([a, b]), tokens.read(c)], 16))
    assert np.array_equal(
        found["labels"], np.where((ids := found["input_ids"]) > masked, ids, -100)
    )


def test_bad_masks():
    paths = [files.npy(name, [[1, 2, 3]]) for name in "ab"]
    Path("short").write_bytes(bytes(2))
    Path("right").write_bytes(bytes(3))
    np.save("wide.npy", np.ones(3, np.int32))
    for masks, message in [
        ("right", "masks names 1 files, but paths names 2"),
        (["right", "short"], r"short has 2 bytes, but .*b\.npy says 3 tokens"),
        (["right", "wide.npy"], "wide.npy has 140 bytes.*one flag for each"),
        (["right", "absent"], "absent is missing"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            tokens.read(paths, masks=masks)
    corpus = tokens.read(paths, masks=["right", "right"])
    Path("right").write_bytes(b"\1\1\1")
    with pytest.raises(ValueError, match="right has changed"):
        corpus.document(0)


def test_removed_documents_are_blank_and_nothing_else_moves():
    corpus = tokens.read(list(in_three_shards(files.megatron)))
    cleaned = corpus.without([299, 0, 50])[10:].without({7, 90}).without(np.array([7]))
    cleaned = cleaned.without(cr.where(np.arange(len(cleaned)) == 90))
    gone = flat([DOCUMENTS[at] for at in (299, 50, 17, 100)])
    before = tokens.Sequences(corpus[10:], 16)
    after = tokens.Sequences(pickle.loads(pickle.dumps(cleaned)), 16)
    assert (after.parts, after.claims()) == (before.parts, before.claims())
    old, new = items(before), items(after)
    is_gone = np.isin(old["input_ids"], gone)
    assert np.array_equal(new["input_ids"], np.where(is_gone, 0, old["input_ids"]))
    assert np.array_equal(new["labels"], np.where(is_gone, -100, old["input_ids"]))
    assert np.array_equal(new["position_ids"], old["position_ids"])
    assert set(cleaned.document(7)) == {0}
    assert set(cleaned.document(7, labels=True)) == {-100}
    assert documents_of(corpus) == DOCUMENTS


def test_removing_nothing_still_gives_labels_and_a_bad_document_is_refused():
    corpus = tokens.Corpus([1, 2, 3], [0, 1, 3])
    assert tokens.Sequences(corpus.without([]), 3, window=1)[0]["labels"].tolist() == [1, 2, 3]
    for documents, message in [([2], r"documents\[0\] is 2.*below 2"), ([True], "booleans")]:
        with pytest.raises((TypeError, ValueError), match=message):
            corpus.without(documents)


def test_positions_restart_after_eos_and_the_plan_stays():
    corpus = tokens.Corpus([5, 0, 6, 7, 0, 0, 8, 9, 3, 0], [0, 8, 10])
    data = pickle.loads(pickle.dumps(tokens.Sequences(corpus, 10, window=1, eos=0)))
    assert data[0]["position_ids"].tolist() == [0, 1, 0, 1, 2, 0, 0, 1, 0, 1]
    assert data.parts == tokens.Sequences(corpus, 10, window=1).parts
    assert repr(data).endswith("eos=0)")


def test_names_change_no_order():
    corpora = {"web": in_memory(DOCUMENTS[:200]), "code": in_memory(DOCUMENTS[200:])}
    named = pickle.loads(pickle.dumps(tokens.Sequences(corpora, 16)))
    listed = tokens.Sequences(corpora.values(), 16)
    assert list(named.parts.items()) == list(zip(corpora, listed.parts, strict=True))
    assert named.spans(len(named) - 1) == ("code", listed.spans(len(named) - 1)[1])
    with pytest.raises(ValueError, match=r"corpora\['code'\] has 0 tokens"):
        tokens.Sequences({"code": corpora["code"][:0]}, 16)


COLUMNS = {
    "array": pa.array(DOCUMENTS),
    "large": pa.array(DOCUMENTS, pa.large_list(pa.uint16())),
    "sliced": pa.array([[9], *DOCUMENTS, [9]])[1:-1],
    "chunks": pa.chunked_array([DOCUMENTS[:7], [], DOCUMENTS[7:]], pa.list_(pa.int32())),
}


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_an_arrow_column_of_lists(column):
    corpus = pickle.loads(pickle.dumps(tokens.Corpus(column)))
    assert documents_of(corpus) == DOCUMENTS
    assert corpus._shelf.origin() == in_memory(DOCUMENTS)._shelf.origin()


def test_odd_arrow_columns():
    assert documents_of(tokens.Corpus(pa.array([[1, 2]], pa.list_(pa.int8(), 2)))) == [[1, 2]]
    assert len(tokens.Corpus(pa.chunked_array([], pa.list_(pa.int8())))) == 0
    for column, message in [([[1], None], "lacks 1 documents"), ([[0.5]], "must hold integers")]:
        with pytest.raises((TypeError, ValueError), match=message):
            tokens.Corpus(pa.array(column))


@pytest.mark.parametrize("split", [None, cr.Split(micro_batches=2)])
def test_a_loader_collates_as_torch_does(split):
    data = tokens.Sequences(in_memory(DOCUMENTS).without([3]), 16)
    sampler = cr.Sampler(data.parts[0].batch(4), split=split)
    found = Loader(data, sampler).peek()
    torch.testing.assert_close(found, Loader(data, sampler, collate_fn=default_collate).peek())


def test_a_loader_reads_through_a_subclass():
    class Doubled(tokens.Sequences):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)["input_ids"]

    loader = DataLoader(Doubled(tokens.Corpus([1, 2, 3, 4]), 2), batch_size=2)
    assert next(iter(loader)).tolist() == [[2, 4], [6, 8]]


def claim_of(corpus):
    return tokens.Sequences(corpus, 1).claims()[0]


def test_a_claim_opens_the_corpus_again_and_knows_its_files_wherever_they_lie():
    Path("old").mkdir()
    a, b = (files.bare(f"old/{at}", numbered([50], start=at + 1)) for at in range(2))
    Path("flags").write_bytes(bytes(50))
    claim = claim_of(tokens.read("old/*.bin", dtype="u2", masks=["flags"] * 2)[1:])
    options = {"dtype": "<u2", "masks": ["flags"] * 2}
    assert json.loads(json.dumps(claim))[3:6] == [2, ["old/*.bin"], options | {"documents": [1, 2]}]
    assert claim_of(tokens.read(claim.paths, **options)[1:2]) == claim
    shutil.copytree("old", "new", copy_function=shutil.copy)
    assert claim_of(tokens.read("new/*", dtype="u2")[1:]).digest == claim.digest
    assert claim_of(tokens.read([b, a], dtype="u2")[1:]).digest != claim.digest
    assert claim_of(tokens.read([a, b], dtype=">u2")[1:]).digest != claim.digest


def test_the_claim_of_a_corpus_in_memory():
    others = [DOCUMENTS, [*DOCUMENTS, []], numbered([len(each) for each in DOCUMENTS], 2)]
    assert len({claim_of(in_memory(each)).digest for each in others}) == 3
    assert claim_of(in_memory(DOCUMENTS)).paths is None
