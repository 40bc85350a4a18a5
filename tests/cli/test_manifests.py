import csv
import gzip
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from croupier.cli import read_labels, read_lengths
from croupier.manifests.files import Files

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LENGTHS = [1.5, 12.25, 3.0]
CSV = "id,duration,text\na,1.5,x\nb,12.25,y\nc,3,z\n"
TSV = CSV.replace(",", "\t")
SEMICOLONS = CSV.replace(",", ";")
RECORDS = [{"id": name, "duration": length} for name, length in zip("abc", LENGTHS, strict=True)]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)
KEYED = json.dumps({each["id"]: {"duration": str(each["duration"])} for each in RECORDS}, indent=1)


def read(path, format=None, header=True, **columns):
    return Files([str(path)], format, header, **columns)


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
    "one-column.csv": "duration\n1.5\n12.25\n3\n\n",
    "one-column-cr-cr-lf.csv": "duration\r\r\n1.5\r\r\n12.25\r\r\n3\r\r\n",
    "cr-cr-lf.csv": CSV.replace("\n", "\r\r\n"),
    "lf-above-crlf.csv": CSV.replace("\n", "\r\n").replace("\r\n", "\n", 1),
    "mac.csv": CSV.replace("\n", "\r"),
    "tabs.csv": TSV,
    "bars.csv": CSV.replace(",", "|").replace("y", '"y, y'),
    "spaces.csv": CSV.replace("y", '"y,y"').replace(",", ", "),
    "trailing-separator.csv": CSV.replace("\n", ",\n"),
    "code.csv": CSV.replace(",x", ',"' + "\tx;\n" * 40 + '"'),
    "title.csv": "Training set\n" + CSV,
    "title-with-a-comma.csv": "Training set, v2\n\n" + SEMICOLONS,
    "padded-title.csv": "Duration,,\n,,\n" + CSV,
    "sep.csv": "sep=;\n" + SEMICOLONS,
    "title.tsv": "Training set\n" + TSV,
    "empty-row.csv": CSV.replace("\nb", "\n,,\nb"),
    "a-word.csv": CSV.replace("\nc", "\ntotal"),
    "case.csv": CSV.replace("duration", " Duration"),
    "blank-lines.csv": CSV.replace("\nb", "\n\n  \nb") + "\n,,\n",
    "hash.csv": CSV.replace("\nb", "\n#b"),
    "two-line-cell.csv": CSV.replace("y", '"y,\n""y"""'),
    "pandas.csv": ",duration\n0,1.5\n1,12.25\n2,3\n",
    "clean.tsv": TSV,
    "open-quote.tsv": TSV.replace("\tx", '\t"x').replace("y", 'y"'),
    "quoted.tsv": TSV.replace("duration", '"duration"').replace("1.5", '"1.5"'),
    "windows.tsv": "\ufeff" + TSV.replace("\n", "\r\n"),
    "clean.jsonl": JSONL,
    "zipped.jsonl.gz": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "nan.jsonl": JSONL.replace('"b"', "NaN"),
    "nemo.json": JSONL,
    "long-first-line.json": JSONL.replace('"a"', f'"{"a" * 200_000}"'),
    "array.json": json.dumps(RECORDS, indent=2),
    "mark.json": "\ufeff" + json.dumps(RECORDS),
    "mark-and-blanks.json.gz": "\ufeff\r\n " + json.dumps(RECORDS, indent=2),
    "speechbrain.json": KEYED,
    "speechbrain.json.gz": KEYED,
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(name, save):
    path = save(name, SAVED[name])
    assert read_lengths(path, "duration").tolist() == LENGTHS
    assert read(path).size == 3


def test_a_total_in_any_language_is_refused_but_a_chance_sum_is_not(save):
    with pytest.raises(ValueError, match=r"'55' in row 10.*total of the others"):
        read_lengths(save("a.csv", "a;n\n" + "x;5,5\n" * 10 + "Gesamt;55\n"), "n")
    assert read_lengths(save("a.csv", "n\n1\n2\n3\n6\n"), "n").tolist() == [1, 2, 3, 6]


def test_points_between_tabs_are_read_as_written(save):
    path = save("a.tsv", "id\tn\na\t90.624\nb\t980\nc\t112.000\n")
    assert read_lengths(path, "n").tolist() == [90.624, 980, 112]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", CSV.replace("duration", "secs"), "the columns are 'id', 'secs', 'text'"),
        ("a.csv", CSV.replace("text", "duration"), "several columns"),
        ("a.csv", CSV.replace("12.25", ""), "empty in row 1"),
        ("a.csv", CSV.replace("12.25", "n/a"), "'n/a' in row 1"),
        ("a.csv", CSV.replace("12.25", "-1"), "'-1' in row 1"),
        ("a.csv", CSV.replace("12.25", "inf"), "'inf' in row 1"),
        ("a.csv", "duration\n1\n\n2\n", "line 3 is empty"),
        ("a.csv", CSV.replace("12.25", "12,25"), "line 3.*3 cells, not 4"),
        ("a.csv", CSV.replace(",y", ""), "line 3.*3 cells, not 2"),
        ("a.csv", CSV.replace("y", '"y'), "quote"),
        ("a.csv", "id;duration\na;987\nb;1,200\n", "'1,200' in row 1.*thousands"),
        ("a.csv", "id;duration\na;987\nb;1.200\n", "'1.200' in row 1.*thousands"),
        ("a.csv", "id;duration\na;1,5\nb;1.200\n", "'1,5' in row 0.*no comma"),
        ("a.tsv", "id\tduration\na\t517,80\n", "'517,80' in row 0.*no comma"),
        ("a.csv", CSV + "Total,16.75,\n", "looks like a total"),
        ("a.csv", "a,1.5\nb,2\n", "looks like a sample"),
        ("a.csv", "Exported,today,\n" + CSV, "delete this title"),
        ("a.csv", CSV.replace("y", "é").encode("cp1252"), "line 3.*UTF-8"),
        ("a.csv", CSV.encode("utf-16"), "UTF-8"),
        ("a.csv", "", "empty"),
        ("a.csv", "id,duration\n", "no samples"),
        ("a.tsv", CSV, "--format csv"),
        ("a.tsv", "/root\na.wav\t16000\nb.wav\t8000\n", "fairseq"),
        ("a.tsv", TSV.replace("y", '"y\ny"'), "line 4.*3 cells, not 1"),
        ("a.txt", "a 1\nb 2\n", "pass --format"),
        ("a.jsonl", JSONL + '{"id": "d"}\n', "empty in row 3"),
        ("a.jsonl", JSONL.replace("12.25", "true"), "True in row 1"),
        ("a.jsonl", JSONL[:-5], "EOF.* line 3 .*cut off"),
        ("a.jsonl", "\n" + JSONL.replace('"b"', r'"\ud800"'), "line 3 .*lone surrogate"),
        ("a.jsonl", JSONL.replace("b", "é").encode("cp1252"), "line 2 is not UTF-8"),
        ("a.json", json.dumps({"data": RECORDS}), "'data'.*save a list"),
        ("a.json", json.dumps({"id": ["a"], "duration": [1]}), "'duration'.*save a list"),
        ("a.json", json.dumps(RECORDS[0]), "--format jsonl"),
        ("a.json", json.dumps(RECORDS)[:-1], "cut off"),
        ("a.json", json.dumps(RECORDS)[:-1] + ",\n", "cut off"),
        ("a.json", "[[1], [2]", "bad JSON"),
        ("a.json", json.dumps(RECORDS)[:-1] + ",]", "bad JSON"),
        ("a.json", "[]", "no samples"),
        ("a.csv", gzip.compress(CSV.encode(), mtime=0), "name it .gz"),
        ("segments", "a r 0 1\nb r 2 -1\n", "row 1.*-1 stands for the recording's"),
        ("segments", "a r 0 1\nb r 2\n", "line 2 is 'b r 2'.*a start and an end"),
        ("a.json", KEYED.replace('"b"', '"a"'), 'duplicate key "a"'),
        ("a.parquet", CSV, "not a parquet file"),
        ("a.npy", CSV, "np.save"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(name, content, cause, save):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read_lengths(save(name, content), "duration")


def test_a_quoted_pattern_may_start_at_home(save, monkeypatch):
    monkeypatch.setenv("HOME", str(save("a.csv", CSV).parent))
    assert read_lengths("~/*.csv", "duration").tolist() == LENGTHS


def test_a_cut_off_gzip_is_refused(save):
    path = save("a.csv.gz", "duration\n" + "".join(f"{i}\n" for i in range(10**4)))
    path.write_bytes(path.read_bytes()[:-999])
    with pytest.raises(ValueError, match="damaged"):
        read_lengths(path, "duration")


TEXTS = {"a.csv": CSV, "a.tsv": TSV, "a.jsonl": JSONL, "a.json": KEYED, "utt2dur": "a 12.25\n"}


@pytest.mark.parametrize("name", TEXTS)
def test_a_gzip_with_a_wrong_sum_is_refused(name, save):
    path = save(f"{name}.gz", "")
    path.write_bytes(gzip.compress(TEXTS[name].encode(), 0).replace(b"12.25", b"72.25"))
    with pytest.raises(ValueError, match=r"damaged.*CRC"):
        read(path)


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
    with pytest.raises(ValueError, match=f"line {line} .*holds a NUL"):
        read(save(name, text[:start] + "\0" * 513 + text[start + 513 :]), header=gap == " ")


@pytest.mark.parametrize(
    ("name", "head", "line", "above", "megabytes"),
    [
        ("a.csv", "id,value\n", "{},{}\n", 1, 3),
        ("a.tsv.gz", "id\tvalue\n", "{}\t{}\n", 1, 3),
        ("a.csv", "id,value\n", '"\n{}",{}\n', 1, 3),
        ("utt2dur", "", "{} {}\n", 1, 3),
        ("a.jsonl", "", '{{"id": "{}", "value": {}}}\n', 1, 3),
    ],
)
def test_a_long_line_is_read(name, head, line, above, megabytes, save):
    text = line.format("a", 1) * above + line.format("b" * megabytes * 10**6, 2)
    path = save(name, head + text + line.format("c", 4))
    assert read_lengths(path, "value").tolist() == [1] * above + [2, 4]


HEADERLESS = {
    "numbers.csv": "a,1.5\nb,12.25\n\nc,3\n",
    "mark.tsv": "\ufeffa\t1.5\r\nb\t12.25\r\nc\t3\r\n",
    "quoted.csv": '"a,\n1",1.5\nb,12.25\nc,3\n',
    "bars-and-commas.csv": "a, b, c, d|1.5\ne|12.25\nf, g|3\n",
    "open-quote.csv": '"a|1.5\nb"|12.25\nc|3\n',
}


@pytest.mark.parametrize("name", HEADERLESS)
def test_without_a_header_the_first_row_is_a_sample(name, save):
    assert read_lengths(save(name, HEADERLESS[name]), "column1", header=False).tolist() == LENGTHS


def test_without_a_header_no_line_is_taken_for_a_title(save):
    with pytest.raises(ValueError, match=r"line 2.* 1 cells, not 2"):
        read(save("a.csv", "a\nb,1\nc,2\nd,3\n"), header=False)


@pytest.mark.parametrize(
    "content",
    [
        "0.wav,en\n1.wav,cy\n",
        "ab.jpg,cat\nc.jpg,dog\n",
        "u1|Hi, you\nu22|No\n",
        "Hello,en\nYes,en\nNo,en\n",
        "Good,pos\nBad,neg\nFine,pos\nGreat,pos\n",
    ],
)
def test_a_header_like_the_rows_below_is_refused(content, save):
    with pytest.raises(ValueError, match="--no-header"):
        read(save("a.csv", content))


@pytest.mark.parametrize(
    "content",
    [
        "audio.path,sentence1,top5\na.wav,Hi,3\nb.wav,No,4\n",
        "image,text\nimage,text\nphoto,words\n",
        ",id\n0,a\n1,b\n",
        ",id\n,a\n,b\n",
    ],
)
def test_a_real_header_is_not_refused(content, save):
    assert read(save("a.csv", content)).size == 2


@pytest.mark.parametrize(
    ("name", "content", "lengths"),
    [
        ("segments", "a r 5.52 9.24\nb\tr\t0\t1e1 \r\nc r 1 2 A\n", [3.72, 10, 1]),
        ("speech_shape", "a 517,128\nb 16000\nc 9,80,2\n", [517, 16000, 9]),
        ("text_shape.bpe", "a 12,5000\nb 7,5000\n", [12, 7]),
        ("reco2dur", "a 1.5\nb 7\n", [1.5, 7]),
        ("one.jsonl", '{"duration": 1.5}', [1.5]),
        ("one.json", '[{"duration": 1.5}]', [1.5]),
        ("one.json", "\ufeff [7]", [7]),
    ],
)
def test_files_that_need_no_column_name(name, content, lengths, save):
    assert read(save(name, content), lengths=None).lengths[0].tolist() == lengths


@pytest.mark.parametrize(
    ("content", "format"),
    [("a r 0.0 5.19\n", "segments"), ("a 517,80\n", "espnet"), ("a 517,80,2\n", "espnet")],
)
def test_kaldi_points_to_the_format_that_gives_a_length(content, format, save):
    with pytest.raises(ValueError, match=f"--format {format}"):
        read_lengths(save("a", content), "value", format="kaldi")


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("a.jsonl", json.dumps(RECORDS), "--format json$"),
        ("a.jsonl", '{"id": {"0": "a"}, "n": {"0": 1}}', "--format json$"),
        ("a.json", f"{json.dumps(RECORDS)}\n" * 2, "several arrays.*--format jsonl"),
        ("a.json", '{"id": {"0": "a"}, "n": {"0": 1}}', "orient='records'"),
        ("a.json", f'{{"utts": {KEYED}}}', "'utts'.*save a list"),
        ("speech_shape", "a 517,80\nb 1.5\n", "line 2 is 'b 1.5'.*a shape"),
        ("a.csv", "id,n\na,100\nb,120\nTotal,220\n", "total; delete"),
        ("a.csv", CSV * 2, "line 5 is the header again"),
        ("a.jsonl", json.dumps(RECORDS, indent=1), "--format json$"),
    ],
)
def test_rows_that_may_be_no_samples_are_refused_with_no_column_asked(name, content, remedy, save):
    with pytest.raises(ValueError, match=remedy):
        read(save(name, content))


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.jsonl", "[1, 2]\n[3]\n", [{"value": [1, 2]}, {"value": [3]}]),
        ("a.jsonl", '{"messages": [{"a": 1}]}', [{"messages": [{"a": 1}]}]),
        ("a.jsonl", '{"a": 1}\n{"b": 2}', [{"a": 1}, {"b": 2}]),
        ("a.json", '{"u": {"id": 7, "m": {}}}', [{"key": "u", "id": 7, "m": {}}]),
        ("a.csv", "a,a\nx,y\n", [{"a": "x", "a_1": "y"}]),
    ],
)
def test_rows_as_they_are_shown(name, content, rows, save):
    manifest = read(save(name, content))
    assert manifest.rows(range(manifest.size)) == rows


def _mixed(*tracks):
    return {"type": "MixedCut", "tracks": tracks}


def test_a_mixed_cut_lasts_until_its_last_audible_track_ends(save):
    first, late = {"offset": 0, "cut": {"duration": 2}}, {"offset": 1.1, "cut": {"duration": 2.2}}
    cuts = [{"duration": 5}, _mixed(late, first), _mixed(first, late | {"mute": True})]
    path = save("a.jsonl", "\n".join(map(json.dumps, cuts)))
    assert read_lengths(path, "duration").tolist() == [5, 3.3, 2]
    nested = _mixed(first, {"offset": 1, "cut": _mixed(late)})
    assert read_lengths(save("a.jsonl", json.dumps(nested)), "duration").tolist() == [4.3]
    assert read(save("a.jsonl", '{"tracks": 3}')).rows([0]) == [{"tracks": 3}]


@pytest.mark.parametrize(
    ("name", "format", "content"),
    [
        ("utt2dur", None, "a 1.5 \nb\t12.25\r\n\nc  3\n"),
        ("list.txt.gz", "kaldi", "a 1.5\nb 12.25\nc 3"),
        ("train.tsv", "fairseq", "/my data\na 1.wav\t1.5\nb.wav\t12.25\nc.wav\t3\n"),
        ("train.tsv", "fairseq", "\na.wav\t1.5\nb.wav\t12.25\nc.wav\t3\n"),
        ("bare.json", None, json.dumps(LENGTHS)),
    ],
)
def test_lists_without_a_header_keep_their_first_row(name, format, content, save):
    assert read_lengths(save(name, content), "value", format=format).tolist() == LENGTHS


def test_kaldi_and_fairseq_are_not_taken_for_each_other(save):
    with pytest.raises(ValueError, match="line 1 is '/root'"):
        read(save("a", "/root\na\t1\n"), "kaldi")
    with pytest.raises(ValueError, match="not a root"):
        read(save("a", "a\t1\nb\t2\n"), "fairseq")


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
def test_rows_keep_their_order_in_a_large_file(suffix, save):
    count = 30_000
    line = {"csv": "{}," + "x" * 60 + "\n", "jsonl": '{{"n": {}, "x": "' + "x" * 99 + '"}}\n'}
    path = save(f"a.{suffix}", "")
    if suffix == "parquet":
        pq.write_table(pa.table({"n": np.arange(count)}), path, row_group_size=10_000)
    else:
        path.write_text(
            "n,x\n" * (suffix == "csv") + "".join(map(line[suffix].format, range(count)))
        )
    manifest, samples = read(path, lengths=["n"]), [29_999, 7, 10_000, 7]
    assert np.array_equal(manifest.lengths[0], np.arange(count))
    assert [int(row["n"]) for row in manifest.rows(samples)] == samples


def test_labels_are_ints_only_if_that_loses_nothing(save):
    path = save("a.csv", "a,b,c,d\n10,07,x,x\n9,7, y,\n")
    assert [read_labels(path, name).tolist() for name in "abc"] == [
        [10, 9],
        ["07", "7"],
        ["x", "y"],
    ]
    with pytest.raises(ValueError, match="empty in row 1"):
        read_labels(path, "d")


def test_typed_labels(save):
    path = save("a.jsonl", '{"a": 10, "b": true, "c": ["x"]}\n{"a": "9", "b": 0.5, "c": "x"}')
    assert [read_labels(path, name).tolist() for name in "ab"] == [[10, 9], ["true", "0.5"]]
    with pytest.raises(ValueError, match=r"\['x'\] in row 0.*one label"):
        read_labels(path, "c")


def test_one_label_in_two_unicode_forms_is_one_class(save):
    paths = [save("a.csv", "a\nZoë\nZoe\u0308\n"), save("b.csv", "a\nZoe\u0308\n")]
    assert read_labels(paths, "a").tolist() == ["Zoë"] * 3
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
        manifest = read(path, lengths=[column])
        assert manifest.lengths[0].tolist() == [2]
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
    manifest = read(path, format, lengths=[column])
    assert manifest.lengths[0].tolist() == [float(each[column]) for each in expected]
    for row, cells in enumerate(manifest.rows(range(len(expected)))):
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
    manifest = read(real / name, format, header=False)
    rows = manifest.rows(range(manifest.size))
    assert [list(rows[row].values()) for row in range(manifest.size)] == expected
    with pytest.raises(ValueError, match="--no-header"):
        read(real / name, format)


def test_real_manifests_whose_lengths_are_no_column(real):
    segments = map(str.split, (real / "segments").read_text().splitlines())
    seconds = [float(Decimal(end) - Decimal(start)) for *_, start, end in segments]
    assert read_lengths(real / "segments", "duration").tolist() == seconds
    assert read_lengths(real / "speech_shape", "length")[:3].tolist() == [517, 370, 297]
    assert read_lengths(real / "lhotse_mixed_cuts.json", "duration").tolist() == [13.595]
    with pytest.raises(ValueError, match=r"'annotations'.*save a list"):
        read(real / "coco_detection.json")
