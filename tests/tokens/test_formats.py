import gzip
import json
import os
import pickle
import re
import shutil
import struct
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from croupier import tokens
from tests.tokens import files
from tests.tokens.files import documents_of, flat, numbered, patch, tokens_of

WRITTEN = Path(__file__).with_name("written")
AS_THEIR_READERS_READ = dict(map(json.loads, (WRITTEN / "read.jsonl").read_text().splitlines()))
DOCUMENTS = numbered([3, 0, 5, 1, 0, 4], start=1)
ALL = flat(DOCUMENTS).tolist()


def refused(paths, message, **options):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        tokens.read(paths, **options)


@pytest.mark.parametrize("name", AS_THEIR_READERS_READ)
def test_files_from_their_own_writers(name):
    assert documents_of(tokens.read(WRITTEN / name)) == AS_THEIR_READERS_READ[name]


def test_a_mask_from_its_own_writer():
    corpus = tokens.read(WRITTEN / "more/masked.ds")
    for at, document in enumerate(AS_THEIR_READERS_READ["more/masked.ds"]):
        wanted = [token if token % 2 else -100 for token in document]
        assert corpus.document(at, labels=True).tolist() == wanted


def test_a_merged_index_has_a_document_for_each_sequence():
    assert documents_of(tokens.read(files.merged("a", DOCUMENTS))) == DOCUMENTS


def test_a_ds_without_its_index_is_bare_and_keeps_its_mask():
    files.datatrove("a", DOCUMENTS)
    Path("a.ds.index").unlink()
    Path("a.ds.loss").write_bytes(bytes([0] + [1] * 12))
    corpus = tokens.read("a.*", dtype="uint16")
    assert documents_of(corpus) == [ALL]
    assert corpus.document(0, labels=True).tolist() == [-100, *ALL[1:]]


def write_stream(path, table):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write(table)


def write_tar(path, _):
    with tarfile.open(path, "w") as archive:
        archive.add(__file__, "a.txt")


NO_TOKENS = {
    "a Parquet file": lambda path, table: pq.write_table(table, path),
    "an Arrow file": write_stream,
    "a pickle": lambda path, _: Path(path).write_bytes(pickle.dumps({"vocab_size": 65})),
    "an archive": lambda path, _: Path(path).write_bytes(gzip.compress(b"1,2")),
    "an archive.": write_tar,
    "a mask": lambda path, _: (np.arange(9000) % 700 > 300).tofile(path),
    "text": lambda path, _: Path(path).write_bytes(b"First Citizen:\r\n" * 999),
    "text..": lambda path, _: Path(path).write_text("First Citizen:", "utf-16"),
    "text.": lambda path, _: Path(path).write_bytes("Ça 字\u200b ".encode() * 998),
}


@pytest.mark.parametrize("dtype", [None, "uint16", "uint32"])
@pytest.mark.parametrize("kind", NO_TOKENS)
def test_other_files_are_not_taken_for_bare_tokens(kind, dtype):
    files.bare("train", DOCUMENTS)
    NO_TOKENS[kind]("input", pa.table({"input_ids": DOCUMENTS}))
    refused("*", f"input holds no bare tokens: it is {kind.rstrip('.')}", dtype=dtype)


def like_text(vocabulary, count=3000):
    """Tokens by Zipf's law."""
    return (vocabulary ** np.random.default_rng(0).random(count)).astype(int).tolist()


@pytest.mark.parametrize("vocabulary", [65, 50_257, 262_144])
def test_bare_tokens_of_another_width(vocabulary):
    values = like_text(vocabulary)
    refused(files.bare("a", [values], "u4"), "a.bin has wider tokens than uint16", dtype="u2")
    refused(files.bare("a", [values], "i8"), "a.bin has wider tokens than int32", dtype="i4")
    refused(files.bare("a", [values], "u4"), "a.bin has narrower tokens than int64", dtype="i8")
    if vocabulary < 2**16:
        refused(files.bare("a", [values]), "a.bin has narrower tokens than uint32", dtype="u4")


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (list(b"Bytes are tokens too.\n" * 99), "u1"),
        ([0] * 3000 + [7], "u2"),
        ([50_256] * 3000, "u2"),
        ([65_535] * 20 + like_text(65_535), "u2"),
        (like_text(3), "u1"),
        ([0, 1] * 3000, "u2"),
        (like_text(4), "u2"),
        (like_text(4), "u4"),
        (list(range(20_000, 23_000)), "u2"),
        (np.random.default_rng(0).integers(0, 10**8, 3000).tolist(), "u4"),
        (like_text(262_144), "i8"),
    ],
)
def test_odd_but_right_bare_tokens_raise_no_alarm(values, dtype):
    assert tokens_of(tokens.read(files.bare("a", [values], dtype), dtype=dtype)) == values


@pytest.mark.parametrize(("dtype", "cut"), [("u4", "a.ds"), ("u2", "a.ds.index")])
def test_half_of_a_ds_without_metadata_is_not_read_at_another_width(dtype, cut):
    files.datatrove("a", np.reshape(like_text(50_257), (30, 100)).tolist(), dtype, metadata=False)
    os.truncate(cut, Path(cut).stat().st_size // 2)
    refused("a.ds", r"a\.ds has (wider|narrower) tokens.*cut short")


def test_a_real_index(shared):
    index = shutil.copy(shared / "data/manifests/megatron_text_document.idx", "real.idx")
    refused(index, "real.bin is missing")
    stored = (np.arange(1_361_845) % 50_257).astype("<u2")
    stored.tofile("real.bin")
    corpus = tokens.read("real")
    assert (len(corpus), corpus.num_tokens) == (1000, 1_361_845)
    ends = np.fromfile(index, "<i4", 1000, offset=34).cumsum()
    assert documents_of(corpus) == [each.tolist() for each in np.split(stored, ends[:-1])]


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "i8", "u2"])
@pytest.mark.parametrize("name", ["v1.0", "v1.0.idx", "v1.0.bin", "v1.0.*", Path("v1.0")])
def test_megatron_by_any_of_its_names(name, dtype):
    files.megatron("v1.0", DOCUMENTS, dtype)
    Path("v1.0/cache").mkdir(parents=True)  # where Megatron keeps what it builds
    assert documents_of(tokens.read(name)) == DOCUMENTS
    assert documents_of(tokens.read(name, dtype=dtype)) == DOCUMENTS


@pytest.mark.parametrize("dtype", ["u2", "u4"])
@pytest.mark.parametrize("metadata", [True, False])
@pytest.mark.parametrize("name", ["a.ds", "a.ds.index", "*"])
def test_datatrove(name, metadata, dtype):
    files.datatrove("a", DOCUMENTS, dtype, metadata)
    Path("a.ds.loss").write_bytes(bytes(13))
    Path("merged.ds.metadata").write_text("gpt2|2\n13")  # its merger leaves a total
    assert documents_of(tokens.read(name)) == DOCUMENTS


@pytest.mark.parametrize("dtype", ["u2", "u4"])
@pytest.mark.parametrize("write", [files.llmc, files.npy, files.bare])
def test_a_file_without_documents_is_one(write, dtype):
    paths = [write("b", DOCUMENTS, dtype), write("a", [[7]], dtype), write("c", [], dtype)]
    assert documents_of(tokens.read(paths, dtype=dtype)) == [ALL, [7], []]
    if write is not files.bare:
        assert documents_of(tokens.read(paths)) == [ALL, [7], []]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["i1", ">u2", "<i8"])
def test_numpy_of_any_version_and_type(version, dtype):
    with Path("tokens").open("wb") as file:
        np.lib.format.write_array(file, np.array(ALL, dtype), version)
    assert tokens_of(tokens.read("tokens")) == ALL


def test_an_npy_without_a_header_is_bare():
    flat(DOCUMENTS, "u4").tofile("olmo.npy")
    refused("olmo.npy", "olmo.npy has no known header.*give dtype")
    assert tokens_of(tokens.read("olmo.npy", dtype=np.uint32)) == ALL


def test_a_pattern_is_sorted_and_a_list_keeps_its_order():
    Path("in/deep").mkdir(parents=True)
    for token, name in enumerate(["in/10", "in/9", "in/[a]", "in/deep/0"]):
        files.megatron(name, [[token]])
    assert tokens_of(tokens.read("in/*")) == [0, 1, 2]
    assert tokens_of(tokens.read("in/**/*.idx")) == [0, 1, 2, 3]
    assert tokens_of(tokens.read("in/[a]")) == [2]
    assert tokens_of(tokens.read(["in/d*/*", "in/9.bin", "in/9.idx", Path("in/10")])) == [3, 1, 0]
    assert tokens_of(tokens.read(["in/9", "in/10", "in/9"])) == [1, 0, 1]


def test_a_range_of_numbers_names_each_file():
    for token in range(8, 12):
        files.npy(f"{token:02}", [[token]])
    assert tokens_of(tokens.read("{09..11}.npy")) == [9, 10, 11]
    refused("{09..12}.npy", "12.npy is missing")


def test_bad_paths_and_dtypes():
    files.bare("a", DOCUMENTS)
    Path("folder").mkdir()
    refused("web/*.idx", r"no file matches web/\*.idx")
    refused(["a.bin", "b*"], r"matches b\*", dtype="u2")
    refused("absent.npy", "absent.npy")
    refused("absent.idx", "absent.idx")
    refused("folder", "folder is .* not a file.*pattern")
    refused([], "paths is empty")
    refused("a.bin", "a.bin has 26 bytes, which is no whole number of uint32", dtype="u4")
    refused("a.bin", "dtype is float16, but tokens must be integers", dtype="f2")
    for paths, dtype, message in [
        ("a.bin", "short int", "dtype must be NumPy's"),
        (Path().glob("*"), None, r"sorted\(paths\)"),
        ({"a.bin"}, None, "paths must be a list"),
        (["a.bin", 3], None, r"paths\[1\] must be a path"),
    ]:
        with pytest.raises(TypeError, match=message):
            tokens.read(paths, dtype=dtype)


@pytest.mark.parametrize("write", [files.megatron, files.datatrove, files.llmc, files.npy])
def test_a_dtype_that_contradicts_the_file(write):
    path = write("a", DOCUMENTS)
    refused(path, f"dtype is uint32, but .*{path.stem}.* has uint16", dtype="uint32")


@pytest.mark.parametrize("change", [-8, -2, -1, 1, 2, 8])
@pytest.mark.parametrize(("write", "name"), files.EACH_FILE)
def test_a_file_that_is_too_short_or_too_long(write, name, change):
    path = write("a", DOCUMENTS)
    os.truncate(name, Path(name).stat().st_size + change)
    refused(path, f"{name} (has|says) ")


def test_wide_tokens_cut_to_half_are_not_taken_for_narrow_ones():
    os.truncate(files.datatrove("a", DOCUMENTS, "u4"), 26)
    refused("a.ds", "a.ds has 26 bytes")


@pytest.mark.parametrize(
    ("write", "lost", "given"),
    [
        (files.megatron, "a.bin", "a.idx"),
        (files.megatron, "a.bin", "a"),
        (files.megatron, "a.idx", "a"),
        (files.megatron, "a.idx", "a.bin"),
        (files.datatrove, "a.ds.index", "a.ds"),
        (files.datatrove, "a.ds", "a.*"),
    ],
)
def test_a_missing_partner(write, lost, given):
    write("a", DOCUMENTS)
    Path(lost).unlink()
    refused(given, f"{lost} is missing|restore .*{lost}")


def test_a_lost_index_among_others_is_not_taken_for_bare_tokens():
    files.megatron("a", DOCUMENTS)
    files.megatron("b", DOCUMENTS).unlink()
    refused("*.bin", "b.bin has no index.*restore", dtype="u2")
    assert len(tokens.read(["a.bin", "b.bin"], dtype="u2")) == 7


@pytest.mark.parametrize("write", [files.megatron, files.datatrove])
def test_notes_among_the_shards_are_not_taken_for_bare_tokens(write):
    write("a", DOCUMENTS)
    Path("README.md").write_text("# Tokens")
    refused("*", "README.md holds no bare tokens: it is text. Leave it out")
    Path("README.md").write_bytes(bytes(2))
    refused("*", "README.md has no known header.*leave it out")
    refused("*", "README.md has no index.*narrow the pattern", dtype="u2")


@pytest.mark.parametrize("name", ["B.IDX", "b.idx.old"])
def test_an_index_by_another_name_is_not_taken_for_bare_tokens(name):
    files.megatron("a", DOCUMENTS).rename(name)
    refused(name, f"{name} holds no bare tokens: it is an index", dtype="u2")


@pytest.mark.skipif(os.name == "nt", reason="needs a privilege to make links")
def test_a_broken_link_to_an_index_is_a_missing_partner():
    files.bare("a", DOCUMENTS)
    Path("a.idx").symlink_to("unmounted/a.idx")
    refused("a.bin", "a.idx is missing", dtype="u2")


def test_paths_from_home_and_with_brackets(monkeypatch):
    Path("web[2]").mkdir()
    files.megatron("web[2]/a", DOCUMENTS)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(Path.cwd()))
    refused("web[2]/*", r"write \[\[\] for")
    for path in ("web[[]2]/*", "~/web[2]/a", Path("~/w*/a.bin")):
        assert documents_of(tokens.read(path)) == DOCUMENTS


def test_empty_shards_among_those_of_other_types():
    paths = [
        files.megatron("a", []),
        files.megatron("b", [[1], [], [70_000]], "i4"),
        files.datatrove("c", [], metadata=False),
        files.datatrove("d", [[], []]),
        files.npy("e", [[200, 3]], "u1"),
        files.datatrove("f", []),
    ]
    assert documents_of(tokens.read(paths)) == [[1], [], [70_000], [], [], [200, 3]]
    assert sorted(tokens.Sequences(tokens.read("*"), 4)[0]["input_ids"]) == [1, 3, 200, 70_000]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("write", [files.megatron, files.npy])
def test_float_tokens(write, dtype):
    path = write("a", DOCUMENTS, dtype)
    refused(path, f"{path} has tokens of float")


@pytest.mark.parametrize(
    ("write", "place", "data", "message"),
    [
        (files.megatron, 0, b"HUFFIDX", "is no index of Megatron's"),
        (files.megatron, 9, b"\2", "has version 2"),
        (files.megatron, 17, b"\x0b", "unknown type 11"),
        (files.megatron, 18, struct.pack("<2Q", 10**18, 10**18 + 1), "1,000,000,000,000,000,000"),
        (files.megatron, 26, struct.pack("<Q", 10**18), "999,999,999,999,999,999 documents"),
        (files.megatron, 26, bytes(8), "its header says"),
        (files.megatron, -8, b"\5", "do not cover its sequences"),
        (files.megatron, 58, b"\2", "miss the tokens"),
        (files.llmc, 4, b"\2", "has version 2"),
        (files.llmc, 8, b"\xff" * 4, "its header says"),
        (files.npy, 6, b"\4", "version 4.0 is unknown"),
        (files.npy, 12, b"(((", "header that cannot be read"),
    ],
)
def test_a_bad_header(write, place, data, message):
    path = write("a", DOCUMENTS)
    patch(path, place, data)
    refused(path, f"{path} .*{message}")


def test_an_array_that_is_not_flat():
    np.save("a.npy", np.zeros((2, 3), np.uint16))
    refused("a.npy", r"a.npy has the shape \(2, 3\)")


@pytest.mark.parametrize("value", [0, -2, 10**6, 2**63 - 2])
@pytest.mark.parametrize(
    ("write", "name", "place"),
    [
        (files.megatron, "b.idx", 34 + 4 * 6 + 8 * 3),  # a sequence's place
        (files.megatron, "b.idx", -8 * 4),  # a document's first sequence
        (files.datatrove, "b.ds.index", 8 * 2),
    ],
)
def test_offsets_that_run_backwards_are_an_error_when_met(write, name, place, value):
    paths = [write(prefix, DOCUMENTS) for prefix in "abc"]
    patch(name, place, struct.pack("<q", value))
    corpus = tokens.read(paths)
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        tokens_of(corpus)


def test_an_offset_within_a_token():
    patch(files.megatron("a", DOCUMENTS), 34 + 4 * 6 + 8 * 3, b"\x0f")
    with pytest.raises(ValueError, match=r"a\.idx is damaged"):
        tokens_of(tokens.read("a"))


def test_tokens_that_overflowed_their_type():
    path = files.bare("a", [[1, 50_256]])
    with pytest.raises(ValueError, match=r"a\.bin holds the token -15280.*int16"):
        tokens_of(tokens.read(path, dtype="int16"))


WRITERS = [files.megatron, files.sentences, files.merged, files.datatrove, files.llmc, files.npy]
words = st.sampled_from([0, 1, 2, 6, 5000, -1, 2**31, 2**62, -(2**63)]).map(
    struct.Struct("<q").pack
)


@pytest.mark.filterwarnings("ignore")  # NumPy's, of odd headers
@settings(max_examples=max(400, settings().max_examples))
@given(st.sampled_from(WRITERS), st.sampled_from([1, 200]), st.sampled_from([1, 4]), st.data())
def test_a_damaged_file_is_named_or_gives_every_token_once(write, times, window, data):
    documents = numbered([3, 0, 5, 1, 0, 4] * times)
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, "a"), documents)
        victim = Path(f"{path}.index") if write is files.datatrove else path
        size = {files.llmc: 12, files.npy: 120}.get(write, victim.stat().st_size)
        for _ in range(data.draw(st.integers(1, 3))):
            damage = data.draw(st.binary(min_size=1, max_size=2) | words)
            patch(victim, data.draw(st.integers(0, min(size, 60)) | st.integers(0, size)), damage)
        if data.draw(st.integers(0, 9)) == 9:
            os.truncate(victim, data.draw(st.integers(0, size)))
        try:
            corpus = tokens.read(path)
            sequences = tokens.Sequences(corpus, 13, window=window)
            found = [sequences[index]["input_ids"] for index in range(len(sequences))]
        except ValueError as error:
            assert re.search(re.escape(folder), str(error)), error  # noqa: PT017
        else:
            assert sorted(np.concatenate(found)) == list(range(13 * times))
