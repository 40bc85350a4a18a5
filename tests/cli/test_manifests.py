import csv
import gzip
import json
import signal
import threading
import warnings
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from croupier.cli import read_labels, read_lengths
from croupier.cli.database import Database
from croupier.cli.manifest import Manifest

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LENGTHS = [1.5, 12.25, 3.0]
CSV = "id,duration,text\na,1.5,x\nb,12.25,y\nc,3,z\n"
TSV = CSV.replace(",", "\t")
SEMICOLONS = CSV.replace(",", ";")
RECORDS = [{"id": name, "duration": length} for name, length in zip("abc", LENGTHS, strict=True)]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)
KEYED = json.dumps({each["id"]: {"duration": str(each["duration"])} for each in RECORDS}, indent=1)


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        content = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(gzip.compress(content) if ".gz" in name.lower() else content)
        return tmp_path / name

    return save


SAVED = {
    "clean.csv": CSV,
    "zipped.CSV.GZ": CSV,
    "mark.csv": "\ufeffduration,id\n1.5,a\n12.25,b\n3,c\n",
    "windows.csv": CSV.replace("\n", "\r\n"),
    "semicolons.csv": SEMICOLONS,
    "decimal-commas.csv": SEMICOLONS.replace(".", ","),
    "quoted-commas.csv": 'duration\n"1,5"\n"12,25"\n3\n\n',
    "case.csv": CSV.replace("duration", " Duration"),
    "blank-lines.csv": CSV.replace("\nb", "\n\n  \nb") + "\n,,\n",
    "hash.csv": CSV.replace("\nb", "\n#b"),
    "two-line-cell.csv": CSV.replace("y", '"y,\n""y"""'),
    "pandas.csv": ",duration\n0,1.5\n1,12.25\n2,3\n",
    "clean.tsv": TSV,
    "open-quote.tsv": TSV.replace("\tx", '\t"x').replace("y", 'y"'),
    "quoted.tsv": TSV.replace("duration", '"duration"').replace("1.5", '"1.5"'),
    "windows.tsv": "\ufeff" + TSV.replace("\n", "\r\n").replace(".", ","),
    "clean.jsonl": JSONL,
    "zipped.jsonl.gz": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "nemo.json": JSONL,
    "array.json": json.dumps(RECORDS, indent=2),
    "mark.json": "\ufeff" + json.dumps(RECORDS),
    "mark-and-blanks.json.gz": "\ufeff\r\n " + json.dumps(RECORDS, indent=2),
    "speechbrain.json": KEYED,
    "speechbrain.json.gz": KEYED,
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(name, save):
    assert read_lengths(save(name, SAVED[name]), "duration").tolist() == LENGTHS


@pytest.mark.parametrize(
    ("name", "content", "note"),
    [
        ("a.csv", "Training set\n" + CSV, "rows above it, ignored: 1"),
        ("a.csv", "Training set\n\n" + SEMICOLONS, "rows above it, ignored: 2"),
        ("a.csv", "Training set,,\n,,\n" + CSV, "rows above it, ignored: 2"),
        ("a.csv", "sep=;\n" + SEMICOLONS, "rows above it, ignored: 1"),
        ("a.tsv", "Training set\n" + TSV, "rows above it, ignored: 1"),
        ("a.csv", CSV.replace("\nb", "\n,,\nb"), "not counted as samples: 1"),
    ],
)
def test_rows_that_are_no_samples_are_noted(name, content, note, save):
    with pytest.warns(UserWarning, match=note):
        assert read_lengths(save(name, content), "duration").tolist() == LENGTHS
    with pytest.warns(UserWarning, match=note):
        assert Manifest(save(name, content), None).size == 3


def test_a_total_is_noted(save):
    with pytest.warns(UserWarning, match="sum of the others"):
        read_lengths(save("a.csv", CSV + "Total,16.75,\n"), "duration")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", CSV.replace("duration", "secs"), "the columns are 'id', 'secs', 'text'"),
        ("a.csv", CSV.replace("text", "duration"), "several columns"),
        ("a.csv", CSV.replace("12.25", ""), "empty in row 1"),
        ("a.csv", CSV.replace("12.25", "n/a"), "'n/a' in row 1"),
        ("a.csv", CSV.replace("12.25", "-1"), "'-1' in row 1"),
        ("a.csv", CSV.replace("12.25", "inf"), "'inf' in row 1"),
        ("a.csv", "duration\n1\n\n2\n", "empty in row 1"),
        ("a.csv", CSV.replace("12.25", "12,25"), "line 3.*more cells"),
        ("a.csv", CSV.replace(",y", ""), "line 3.*fewer cells"),
        ("a.csv", CSV.replace("y", '"y'), "quote"),
        ("a.csv", "id;duration\na;987\nb;1,200\n", "'1,200' in row 1.*thousands"),
        ("a.csv", "id;duration\na;987\nb;1.200\n", "'1.200' in row 1.*thousands"),
        ("a.csv", "id;duration\na;1,5\nb;1.200\n", "'1,5' in row 0.*thousands"),
        ("a.csv", "a,1.5\nb,2\n", "looks like a sample"),
        ("a.csv", "Exported,today,\n" + CSV, "if this is a title"),
        ("a.csv", CSV.replace("y", "é").encode("cp1252"), "line 3.*UTF-8"),
        ("a.csv", CSV.encode("utf-16"), "UTF-8"),
        ("a.csv", "", "empty"),
        ("a.csv", "id,duration\n", "no samples"),
        ("a.tsv", CSV, "--format csv"),
        ("a.tsv", "/root\na.wav\t16000\nb.wav\t8000\n", "fairseq"),
        ("a.tsv", TSV.replace("y", '"y\ny"'), "line 4.*fewer cells"),
        ("a.txt", "a 1\nb 2\n", "pass --format"),
        ("a.jsonl", JSONL + '{"id": "d"}\n', "empty in row 3"),
        ("a.jsonl", JSONL.replace("12.25", "true"), "'true' in row 1"),
        ("a.jsonl", JSONL[:-5], "Malformed JSON near line"),
        ("a.json", json.dumps({"data": RECORDS}), r"the lists \['data'\]; save a list"),
        ("a.json", json.dumps({"id": ["a"], "duration": [1]}), "the lists .'id', 'duration'"),
        ("a.json", json.dumps(RECORDS[0]), "--format jsonl"),
        ("a.json", json.dumps(RECORDS)[:-1], "cut off"),
        ("a.json", json.dumps(RECORDS)[:-1] + ",\n", "cut off"),
        ("a.json", "[[1], [2]", "Malformed JSON"),
        ("a.json", json.dumps(RECORDS)[:-1] + ",]", "Malformed JSON"),
        ("a.json", "[]", "no samples"),
        ("a.csv", gzip.compress(CSV.encode(), mtime=0), "name it .gz"),
        ("segments", "a r 0 1\nb r 2 -1\n", "row 1.*-1 stands for the recording's end"),
        ("segments", "a r 0 1\nb r 2\n", "row 1 is 'b r 2'.*a start and an end"),
        ("speech_shape", "a 517,80\nb 1.5\n", "row 1 is 'b 1.5'.*a shape"),
        ("a.json", KEYED.replace('"b"', '"a"'), "'a' comes twice"),
        ("a.parquet", CSV, "check --format"),
        ("a.npy", CSV, "np.save"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(name, content, cause, save):
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match=cause):
        read_lengths(save(name, content), "duration")


def test_a_cut_off_gzip_is_refused(save):
    path = save("a.csv.gz", "duration\n" + "".join(f"{i}\n" for i in range(10**4)))
    path.write_bytes(path.read_bytes()[:-999])
    with pytest.raises(ValueError, match="GZIP"):
        read_lengths(path, "duration")


TEXTS = {"a.csv": CSV, "a.tsv": TSV, "a.jsonl": JSONL, "a.json": KEYED, "utt2dur": "a 12.25\n"}


@pytest.mark.parametrize("name", TEXTS)
def test_a_gzip_with_a_wrong_sum_is_refused(name, save):
    path = save(f"{name}.gz", "")
    path.write_bytes(gzip.compress(TEXTS[name].encode(), 0).replace(b"12.25", b"72.25"))
    with pytest.raises(ValueError, match=r"damaged.*CRC"):
        Manifest(path, None)


def test_joined_gzips_are_read_whole_and_checked_whole(save):
    path = save("a.csv.gz", "")
    first, second = gzip.compress(b"n\n1\n"), gzip.compress(b"234\n", 0)
    path.write_bytes(first + second)
    assert read_lengths(path, "n").tolist() == [1, 234]
    garbled = first[:10] + b"\xff" + first[11:]
    for content in (first + second.replace(b"234", b"235"), first + second[:5], garbled, b"n\n1\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            read_lengths(path, "n")


@pytest.mark.parametrize(
    ("name", "gap"), [("a.csv", ","), ("a.tsv", "\t"), ("a.csv.gz", ","), ("utt2dur", " ")]
)
@pytest.mark.parametrize("line", [3, 90_000, 100_000])
def test_zeroed_bytes_are_refused_with_their_line(name, gap, line, save):
    text = "".join(f"u{row:05}{gap}1\n" for row in range(100_000))
    start = text.index(f"u{line - 1:05}") + 2
    with pytest.raises(ValueError, match=f"line {line} holds a NUL"):
        Manifest(save(name, text[:start] + "\0" * 513 + text[start + 513 :]), None)


@pytest.mark.parametrize(
    ("name", "head", "line", "above", "megabytes"),
    [
        ("a.csv", "id,value\n", "{},{}\n", 1, 3),
        ("a.tsv.gz", "id\tvalue\n", "{}\t{}\n", 1, 3),
        ("a.csv", "id,value\n", '"\n{}",{}\n', 1, 3),
        ("a.csv", "id,value\n", "{},{}\n", 30_000, 40),  # DuckDB, left alone, drops this one
        ("utt2dur", "", "{} {}\n", 1, 3),
        ("a.jsonl", "", '{{"id": "{}", "value": {}}}\n', 1, 40),
    ],
)
def test_a_long_line_is_read(name, head, line, above, megabytes, save):
    text = line.format("a", 1) * above + line.format("b" * megabytes * 10**6, 2)
    path = save(name, head + text + line.format("c", 4))
    assert read_lengths(path, "value").tolist() == [1] * above + [2, 4]


@pytest.mark.parametrize("above", [1, 30_000])
def test_a_cell_of_many_lines_has_a_limit(above, save):
    cell = ("x" * 9999 + "\n") * 2000
    with pytest.raises(ValueError, match="16 MiB"):
        Manifest(save("a.csv", "id,n\n" + "a,1\n" * above + f'"{cell}",2\nc,3\n'), None)


HEADERLESS = {
    "numbers.csv": "a,1.5\nb,12.25\n\nc,3\n",
    "mark.tsv": "\ufeffa\t1.5\r\nb\t12.25\r\nc\t3\r\n",
    "quoted.csv": '"a,\n1",1.5\nb,12.25\nc,3\n',
    "bars-and-commas.csv": "a, b, c, d|1.5\ne|12.25\nf, g|3\n",
    "open-quote.csv": '"a|1.5\nb"|12.25\nc|3\n',
    "quoted-bar.csv": '"a|b"|1.5\nb|12.25\nc|3\n',
}


@pytest.mark.parametrize("name", HEADERLESS)
def test_without_a_header_the_first_row_is_a_sample(name, save):
    assert read_lengths(save(name, HEADERLESS[name]), "column1", header=False).tolist() == LENGTHS


def test_without_a_header_no_line_is_taken_for_a_title(save):
    with pytest.raises(ValueError, match="cells than the first"):
        Manifest(save("a.csv", "a\nb,1\nc,2\nd,3\n"), None, header=False)


@pytest.mark.parametrize(
    "content", ["ab.jpg,cat\nc.jpg,dog\n", "u1|Hi, you\nu22|No\n", "Hello,en\nYes,en\nNo,en\n"]
)
def test_a_header_like_the_rows_below_is_noted(content, save):
    with pytest.warns(UserWarning, match="--no-header"):
        Manifest(save("a.csv", content), None)


@pytest.mark.parametrize(
    "content",
    [
        "audio.path,sentence1,top5\na.wav,Hi,3\nb.wav,No,4\n",
        "image,text\nimage,text\nphoto,words\n",
        ",id\n0,a\n1,b\n",
        ",id\n,a\n,b\n",
    ],
)
def test_a_real_header_is_not_noted(content, save):
    assert Manifest(save("a.csv", content), None).size == 2


@pytest.mark.parametrize(
    ("name", "content", "lengths"),
    [
        ("segments", "a r 5.52 9.24\nb\tr\t0\t1e1 \r\nc r 1 2 A\n", [3.72, 10, 1]),
        ("speech_shape", "a 517,128\nb 16000\nc 9,80,2\n", [517, 16000, 9]),
        ("text_shape.bpe", "a 12,5000\nb 7,5000\n", [12, 7]),
        ("utt2dur", "a 1,5\nb 2,50\nc 3,5\n", [1.5, 2.5, 3.5]),
        ("utt2dur", "a 1,00\nb 2,00\nc 7,00\n", [1, 2, 7]),
        ("utt2dur", "a 1,5\nb 1,5\nc 2,5\n", [1.5, 1.5, 2.5]),
        ("one.json", '[{"duration": 1.5}]', [1.5]),
        ("one.json", "\ufeff [7]", [7]),
    ],
)
def test_files_that_need_no_column_name(name, content, lengths, save):
    manifest = Manifest(save(name, content), None)
    assert manifest.lengths(manifest.length_name).tolist() == lengths


@pytest.mark.parametrize(
    ("content", "format"),
    [("a r 0.0 5.19\n", "segments"), ("a 517,128\n", "espnet"), ("a 517,80,2\n", "espnet")],
)
def test_kaldi_points_to_the_format_that_gives_a_length(content, format, save):
    with pytest.raises(ValueError, match=f"--format {format}"):
        read_lengths(save("a", content), "value", format="kaldi")


@pytest.mark.parametrize(
    ("name", "content", "note", "size"),
    [
        ("utt2shape", "a 517,80\nb 370,80\nc 9,80\n", "',80'.*--format espnet", 3),
        ("a.jsonl", json.dumps(RECORDS), "--format json$", 1),
        ("a.json", f"{json.dumps(RECORDS)}\n" * 2, "several arrays", 2),
        ("a.json", '{"id": {"0": "a"}, "n": {"0": 1}}', "orient='records'", 2),
    ],
)
def test_a_file_that_may_be_meant_otherwise_is_noted(name, content, note, size, save):
    with pytest.warns(UserWarning, match=note):
        assert Manifest(save(name, content), None).size == size


def _mixed(*tracks):
    return {"type": "MixedCut", "tracks": tracks}


def test_a_mixed_cut_lasts_until_its_last_audible_track_ends(save):
    first, late = {"offset": 0, "cut": {"duration": 2}}, {"offset": 1.1, "cut": {"duration": 2.2}}
    cuts = [{"duration": 5}, _mixed(late, first), _mixed(first, late | {"mute": True})]
    path = save("a.jsonl", "\n".join(map(json.dumps, cuts)))
    assert read_lengths(path, "duration").tolist() == [5, 3.3, 2]
    nested = _mixed(first, {"offset": 0, "cut": _mixed(late)})
    with pytest.raises(ValueError, match="a MixedCut stores none"):
        read_lengths(save("a.jsonl", json.dumps(nested)), "duration")
    assert Manifest(save("a.jsonl", '{"tracks": 3}'), None).names == ["tracks"]


def test_ctrl_c_within_a_query_stays_ctrl_c(tmp_path):
    database = Database(tmp_path)
    database.run("SET threads = 1")  # if another thread has the task, DuckDB waits for its end
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    try:
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            database.run("SELECT sum(hash(range)) FROM range(10_000_000_000)")
    finally:
        signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize(
    ("name", "format", "content"),
    [
        ("utt2dur", None, "a 1.5 \nb\t12.25\r\n\nc  3\n"),
        ("list.txt.gz", "kaldi", "a 1.5\nb 12.25\nc 3"),
        ("train.tsv", "fairseq", "/my data\na 1.wav\t1.5\nb.wav\t12.25\nc.wav\t3\n"),
        ("bare.json", None, json.dumps(LENGTHS)),
    ],
)
def test_lists_without_a_header_keep_their_first_row(name, format, content, save):
    assert read_lengths(save(name, content), "value", format=format).tolist() == LENGTHS


def test_kaldi_and_fairseq_are_not_taken_for_each_other(save):
    with pytest.raises(ValueError, match="row 0 is '/root'"):
        Manifest(save("a", "/root\na\t1\n"), "kaldi")
    with pytest.raises(ValueError, match="not a root"):
        Manifest(save("a", "a\t1\nb\t2\n"), "fairseq")


@pytest.mark.parametrize("dtype", ["<f2", ">f8", "<f4", "u1", ">i4"])
def test_npy(dtype, tmp_path):
    np.save(tmp_path / "a.npy", np.array([3, 1, 2], dtype))
    assert read_lengths(tmp_path / "a.npy", "value").tolist() == [3, 1, 2]


@pytest.mark.parametrize("array", [np.ones((2, 2)), np.array([{}, {}])])
def test_npy_that_is_no_column_is_refused(array, tmp_path):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match="save"):
        read_lengths(tmp_path / "a.npy", "value")


def test_parquet_keeps_its_values_and_names_a_missing_one(tmp_path):
    exact = np.array([0.1, 0.7], np.float32)
    pq.write_table(pa.table({"Secs": exact, "holes": [1, None]}), path := tmp_path / "a.parquet")
    assert read_lengths(path, "secs").tolist() == exact.tolist()
    with pytest.raises(ValueError, match="empty in row 1"):
        read_lengths(path, "holes")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_rows_keep_their_order_in_a_file_that_threads_share(suffix, save):
    count = 300_000
    line = {"csv": "{}," + "x" * 60 + "\n", "jsonl": '{{"n": {}, "x": "' + "x" * 99 + '"}}\n'}
    path = save(f"a.{suffix}", "")
    if suffix == "parquet":
        pq.write_table(pa.table({"n": np.arange(count)}), path, row_group_size=10_000)
    else:
        path.write_text(
            "n,x\n" * (suffix == "csv") + "".join(map(line[suffix].format, range(count)))
        )
    manifest = Manifest(path, None, ["n"])
    assert np.array_equal(manifest.lengths("n"), np.arange(count))
    assert all(int(cells["n"]) == row for row, cells in manifest.rows([7, 299_999]).items())


def test_labels_are_ints_only_if_that_loses_nothing(save):
    path = save("a.csv", "a,b,c,d\n10,07,x,x\n9,7, y,\n")
    assert [read_labels(path, name).tolist() for name in "abc"] == [
        [10, 9],
        ["07", "7"],
        ["x", "y"],
    ]
    with pytest.raises(ValueError, match="empty in row 1"):
        read_labels(path, "d")


def test_labels_that_only_look_equal_are_noted(save):
    with pytest.warns(UserWarning, match="'Zoë' comes in several Unicode forms"):
        read_labels(save("a.csv", "a\nZoë\nZoe\u0308\n"), "a")
    assert len(set(read_labels(save("a.csv", "a\nA\na\nZoe\u0308\n"), "a"))) == 3


def test_quotes_around_a_label_are_no_part_of_it(save):
    path = save("a.tsv", '"a"\t"b"\n"10"\t"x"\n9\t"y\n')
    assert [read_labels(path, name).tolist() for name in "ab"] == [[10, 9], ["x", '"y']]


@pytest.mark.parametrize("name", ["a[1].csv", "a*.csv", "a?.csv", "it's.csv", "duration=9/a.csv"])
def test_a_file_name_stays_text(name, save):
    save("a1.csv", "duration\n99\n")
    assert read_lengths(save(name, CSV), "duration").tolist() == LENGTHS


@pytest.mark.parametrize("column", ["it's", 'a"; --', "a.b", "a/b~", "*", "$", "row", "json"])
def test_a_column_name_stays_text(column, save, tmp_path):
    pq.write_table(pa.table({"x": [9], column: [2]}), tmp_path / "a.parquet")
    quoted = column.replace('"', '""')
    texts = save("a.jsonl", json.dumps({"x": 9, column: 2})), save("a.csv", f'x,"{quoted}"\n9,2\n')
    for path in (tmp_path / "a.parquet", *texts):
        manifest = Manifest(path, None, [column])
        assert manifest.lengths(column).tolist() == [2]
        assert int(manifest.rows([0])[0][column]) == 2


def _records(lines):
    return map(json.loads, lines)


def _pairs(lines):
    return (dict(zip(["id", "value"], line.split(), strict=True)) for line in lines)


@pytest.mark.parametrize(
    ("name", "format", "column", "parse"),
    [
        ("nemo_an4_train_manifest.json", None, "duration", _records),
        ("lhotse_cuts.jsonl.gz", None, "duration", _records),
        ("utt2dur", None, "value", _pairs),
        ("imagenet_lt_val.txt", "kaldi", "value", _pairs),
        ("fairseq_librispeech.tsv", "fairseq", "value", lambda lines: _pairs(list(lines)[1:])),
        ("speechbrain_librispeech.csv", None, "duration", csv.DictReader),
        ("speechbrain_asr_train.json", None, "duration", lambda file: json.load(file).values()),
        ("openchat_lengths.json", None, "value", lambda f: [{"value": n} for n in json.load(f)]),
        (
            "common_voice_validated.tsv",
            None,
            "up_votes",
            lambda file: csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE),
        ),
    ],
)
def test_real_manifests(name, format, column, parse, shared):
    path = shared / "data" / "manifests" / name
    with (gzip.open if name.endswith(".gz") else open)(path, "rt", encoding="utf-8") as file:
        expected = list(parse(file))
    manifest = Manifest(path, format, [column])
    assert manifest.lengths(column).tolist() == [float(each[column]) for each in expected]
    for row, cells in manifest.rows(range(len(expected))).items():
        assert all((cells[key] or "") == (value or "") for key, value in expected[row].items())


@pytest.fixture
def real(shared):
    return shared / "data" / "manifests"


@pytest.mark.parametrize(
    ("name", "format", "gap"),
    [
        ("ljspeech_metadata.csv", None, "|"),
        ("vits_ljspeech_val.txt", "csv", "|"),
        ("vits_ljspeech_val.txt", "tsv", "\t"),
        ("segments", "csv", ","),
        ("segments", "tsv", "\t"),
    ],
)
def test_real_manifests_without_a_header(name, format, gap, real):
    expected = [line.split(gap) for line in (real / name).read_text("utf-8").splitlines()]
    manifest = Manifest(real / name, format, header=False)
    rows = manifest.rows(range(manifest.size))
    assert [list(rows[row].values()) for row in range(manifest.size)] == expected
    with pytest.warns(UserWarning, match="--no-header"):
        Manifest(real / name, format)


def test_real_manifests_whose_lengths_are_no_column(real):
    segments = map(str.split, (real / "segments").read_text().splitlines())
    seconds = [float(Decimal(end) - Decimal(start)) for *_, start, end in segments]
    assert read_lengths(real / "segments", "duration").tolist() == seconds
    assert read_lengths(real / "speech_shape", "length")[:3].tolist() == [517, 370, 297]
    assert read_lengths(real / "lhotse_mixed_cuts.json", "duration").tolist() == [13.595]
    with pytest.raises(ValueError, match="'images', 'annotations'"):
        Manifest(real / "coco_detection.json", None)
