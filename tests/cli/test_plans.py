"""The command on mixes, whole-job steps and the plans of users' functions."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import croupier as cr
from croupier.cli import read_labels, read_lengths
from croupier.cli.commands import app

FILES = {"web/0.csv": 30, "web/1.csv": 20, "web/2.csv": 10, "books.csv": 15}
PLACES = [(name, row) for name, size in FILES.items() for row in range(size)]
SRC, TGT = (np.array([1 + row * step % 20 for row in range(75)]) for step in (7, 3))
WEB, MIX = "'web/*.csv'", "'web/*.csv' books.csv"
RUNS = """
import argparse
import numpy as np
import croupier as cr
from croupier import tokens
from sizes import SIZE

def order():
    print("noise")
    return cr.indices(SIZE).shuffle(seed=3)

def sampler():
    made = cr.Sampler(order().batch(16), split=cr.Split(micro_batches=2), rank=1, world_size=2)
    made.set_epoch(2)
    return made

def pair():
    return order().batch(4), [{"n": np.int64(n), "x": np.zeros(99)} for n in range(SIZE)]

def stream():
    corpora = [tokens.Corpus(np.zeros(n, "u2"), np.arange(0, n + 1, 10)) for n in (40_000, 20_000)]
    data = tokens.Sequences({"web": corpora[0], "code": corpora[1]}, 16)
    sources = {name: part.shuffle() for name, part in data.parts.items()}
    main, anneal = (cr.mix(sources, weights, size=4 * 10**9) for weights in ([7, 3], [2, 8]))
    plan = main.batch(2).then(anneal.batch(4), at=10**8)
    return cr.Sampler(plan, split=cr.Split()), data

def broken():
    return int("eleven")

def leaving():
    raise SystemExit(0)

def parsing():
    argparse.ArgumentParser().parse_args()
    return order()

def nothing():
    pass
"""


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("web").mkdir()
    for name in reversed(FILES):
        rows = (f"s{n},{SRC[n]},{TGT[n]}\n" for n, (own, _) in enumerate(PLACES) if own == name)
        Path(name).write_text("id,src,tgt\n" + "".join(rows))
    Path("runs.py").write_text(RUNS)
    Path("sizes.py").write_text("SIZE = 60")
    Path("lacking.py").write_text("import no_such_package")
    yield
    for name in ("runs", "sizes"):
        sys.modules.pop(name, None)


def run(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


def ask(line):
    result = run(f"{line} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def built(shown):
    exec(shown["python"], names := {})
    return names["sampler"]


def mix(weights=None, seed=0, **options):
    sources = [part.shuffle(seed=seed) for part in cr.parts([60, 15])]
    return cr.mix(sources, weights, seed=seed, **options)


ORDER, BOTH = cr.indices(60).shuffle(seed=0), np.column_stack([SRC, TGT])[:60]
PLANS = {
    f"{WEB} --length src --budget 40": lambda: cr.batch_by_length(ORDER, SRC[:60], 40),
    f"{WEB} --length src --budget 40 --tolerance 0": lambda: cr.batch_by_length(
        ORDER, SRC[:60], 40, tolerance=0
    ),
    f"{WEB} --length src --length tgt --budget 40 --budget 60": lambda: cr.batch_by_length(
        ORDER, BOTH, [40, 60]
    ),
    f"{WEB} --length src --pack 40 --slack 0.1": lambda: cr.pack(ORDER, SRC[:60], 40, slack=0.1),
    f"{WEB} --length src --pack 40 --length tgt --pack 60": lambda: cr.pack(ORDER, BOTH, [40, 60]),
    f"{WEB} --balance-by src --batch-size 1": lambda: cr.balanced(SRC[:60], seed=0),
    f"{MIX} --batch-size 4": mix,
    f"{MIX} --weight 1 --weight 2.5 --seed 4 --step-size 8": lambda: mix([1, 2.5], 4).batch(8),
    f"{MIX} --weight 1 --weight 3 --weigh-lengths --length tgt --batch-size 4": lambda: mix(
        [1, 3], lengths=TGT
    ),
}


@pytest.mark.parametrize("job", PLANS)
def test_the_options_and_their_python_make_this_plan(job):
    sampler = built(ask(f"plan {job}"))
    assert sampler.plan == PLANS[job]()
    [shown] = ask(f"show {job} --step 1")["ranks"]
    assert shown["samples"] == sampler.step(1)
    assert [row["id"] for row in shown["rows"]] == [f"s{n}" for n in shown["samples"]]
    assert [(at["file"], at["row"]) for at in shown["files"]] == [
        PLACES[n] for n in sampler.step(1)
    ]


def test_sources_and_rows_are_named_by_their_files():
    job = f"{MIX} --weight 1 --weight 2 --batch-size 75"
    sources = ask(f"plan {job}")["sources"]
    assert [(each["name"], each["draws"]) for each in sources] == [
        ("web/*.csv", 25),
        ("books.csv", 50),
    ]
    assert re.search(r"0 +62 +books.csv +2 +s62", run(f"show {job} --step 0").stdout)


def test_the_readers_take_patterns_and_lists():
    assert read_lengths(["web/*.csv", Path("books.csv")], "src").tolist() == SRC.tolist()
    Path("web/[0].csv").write_text("src\nx\n")
    assert read_labels("web/[0].csv", "src").tolist() == ["x"]  # a file's own name comes first
    assert read_labels(["web/[0].csv", "books.csv"], "src").tolist() == ["x", *map(str, SRC[60:])]


@pytest.mark.parametrize(
    ("options", "split"),
    [
        ("--length src --budget 40", cr.Split(SRC[:60], padded=True, budget=40)),
        ("--length src --micro-batches 2", cr.Split(SRC[:60], padded=True, micro_batches=2)),
        ("--micro-batches 2", cr.Split(micro_batches=2)),
    ],
)
def test_steps_of_the_whole_job(options, split):
    job = f"{WEB} --step-size 20 --ranks 3 {options}"
    sampler = cr.Sampler(ORDER.batch(20), split=split, rank=0, world_size=3)
    shown = ask(f"plan {job}")
    assert shown.items() >= cr.report(sampler).to_dict().items()
    assert list(built(shown)) == list(cr.Sampler(sampler.plan, split=split))
    steps = [sampler.step(2, rank=rank) for rank in range(3)]
    assert [own["micro_batches"] for own in ask(f"show {job} --step 2")["ranks"]] == steps
    assert "Micro-batch" in run(f"show {job} --step 2").stdout
    assert ask(f"find {job} --sample {steps[1][1][0]}")["places"] == [{"step": 2, "rank": 1}]


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ("--length src --length tgt --budget 40", "2 --length and 1 --budget"),
        ("--length tgt --pack 9 --pack 40", "1 --length and 2 --pack"),
        ("--length src --length tgt --batch-size 2", "2 --length and 0 --budget"),
    ],
)
def test_several_lengths_or_limits_each_need_a_partner(options, counts):
    assert run(f"plan {WEB} {options}").stderr.startswith(f"error: there are {counts}")


@pytest.mark.parametrize("where", ["runs", "runs.py"])
def test_a_functions_plan_takes_the_options_of_a_sampler(where):
    job = f"--plan {where}:order --batch-size 4 --ranks 2 --remainder drop"
    shown = ask(f"plan {job}")
    assert (shown["steps"], shown["dropped"], shown["fixed"]) == (7, 4, None)
    samples = built(shown).plan.take([9, 11, 13, 15]).tolist()
    assert ask(f"show {job} --step 1")["ranks"][1] == {
        "rank": 1,
        "samples": samples,
        "rows": [{}] * 4,
    }
    rows = ask(f"show {WEB} {job} --step 1")["ranks"][1]["rows"]
    assert [row["id"] for row in rows] == [f"s{n}" for n in samples]
    assert ask(f"find {job} --sample {samples[0]}")["places"] == [{"step": 1, "rank": 1}]
    assert len(ask(f"show --plan {where}:order --step 1")["ranks"][0]["samples"]) == 1


@pytest.mark.parametrize(("options", "ranks", "epoch"), [("", 2, 2), ("--ranks 3 --epoch 0", 3, 0)])
def test_a_samplers_options_hold(options, ranks, epoch):
    shown = ask(f"plan --plan runs:sampler {options}")
    assert (shown["world_size"], shown["epoch"], shown["batches"]) == (ranks, epoch, 8 * ranks)
    assert built(shown).epoch == epoch


def test_the_python_finds_the_neighbours_of_a_file_in_another_folder():
    for name in ("runs.py", "sizes.py"):
        Path(name).rename(Path("web", name))
    path = [*sys.path]
    shown = ask("plan --plan web/runs.py:order")
    sys.path[:] = path
    del sys.modules["sizes"]
    assert built(shown).plan == cr.indices(60).shuffle(seed=3)


def test_the_function_does_not_see_the_commands_arguments(monkeypatch):
    monkeypatch.setattr(sys, "argv", arguments := ["croupier", "plan", "--plan", "runs:parsing"])
    assert ask("plan --plan runs:parsing")["samples"] == 60
    assert sys.argv == arguments


def test_a_short_last_step_does_not_shrink_the_fixed_batches():
    shown = ask(f"plan {WEB} --step-size 16 --ranks 2")
    assert (shown["fixed"]["batch_size"]["max"], shown["fixed"]["steps"]) == (8, shown["steps"])


def test_a_file_in_two_sources_is_refused():
    result = run(f"plan {WEB} web/../web/0.csv --batch-size 2")
    assert (result.exit_code, "0.csv is given 2 times" in result.stderr) == (1, True)
    assert not run(f"plan {MIX} --batch-size 2").stderr


def test_a_dataset_supplies_the_rows():
    [shown] = ask("show --plan runs:pair --step 0")["ranks"]
    assert [row["n"] for row in shown["rows"]] == shown["samples"]
    assert len(shown["rows"][0]["x"]) < 40


def test_a_changed_token_stream_of_any_size():
    shown = ask("plan --plan runs.py:stream --ranks 2 --plot a.png")
    assert (shown["samples"], shown["steps"], shown["padding"]) == (4 * 10**9, 105 * 10**7, None)
    assert [each["name"] for each in shown["sources"]] == ["web", "code"]
    assert shown["stages"][1]["sources"][1]["passes"] == pytest.approx(38e8 * 0.8 / 1250)
    exec(shown["python"], names := {})
    ranks = ask(f"show --plan runs.py:stream --ranks 2 --step {10**9}")["ranks"]
    samples = [sample for own in ranks for sample in own["samples"]]
    assert [samples] == names["sampler"].plan.take([10**9])
    for row, sample in zip(ranks[0]["rows"], samples, strict=False):
        corpus, spans = names["dataset"].spans(sample)
        assert (row["corpus"], row["documents"]) == (corpus, [span[0] for span in spans])


@pytest.mark.parametrize(
    ("target", "file", "error"),
    [
        ("runs:broken", "runs.py", "ValueError: invalid literal"),
        ("runs.py:broken", "runs.py", "ValueError: invalid literal"),
        ("runs:leaving", "runs.py", "SystemExit: 0"),
        ("lacking:any", "lacking.py", "ModuleNotFoundError: .*no_such_package"),
    ],
)
def test_a_failure_in_the_function_shows_its_own_traceback(target, file, error):
    result = run(f"plan --plan {target}")
    assert (result.exit_code, result.stdout) == (1, "")
    assert [Path(each).name for each in re.findall('File "(.*)"', result.stderr)] == [file]
    assert re.search(error, result.stderr)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan --batch-size 2", "a manifest, --plan or --state"),
        ("plan 'no/*.csv' --batch-size 2", "matches none"),
        ("plan --plan runs", "module:function"),
        ("plan --plan absent.inner:f", "absent.inner is not found"),
        ("plan --plan absent.py:f", "absent.py is not found"),
        ("plan --plan runs:SIZE", "no function 'SIZE'"),
        ("plan --plan runs:nothing", "returned None"),
        ("plan --plan runs:pair --seed 0", "--seed does not go with --plan"),
        ("plan --plan runs:pair --budget 9", "--budget does not go with --plan"),
        ("plan --plan runs:pair --format csv", "--format .* need a manifest"),
        ("plan --plan runs:stream --remainder pad", "--remainder does not go with .* Sampler"),
        ("plan books.csv --plan runs:stream", "manifest does not go with"),
        ("show books.csv --plan runs:pair --step 0", "has 15 rows"),
        (f"plan {MIX} --batch-size 2 --weight 1", "2 manifests and 1 --weight"),
        (f"plan {MIX} --batch-size 2 --weight 0 --weight 0", "--weight are all 0"),
        (f"plan {MIX} --batch-size 2 --weigh-lengths", "--weigh-lengths needs --weight"),
        (f"plan {MIX} --batch-size 2 --balance-by id", "--balance-by does not go with several"),
        (f"plan {WEB} --batch-size 2 --weight 1", "--weight does not go with one manifest"),
        (f"plan {WEB} --length src --budget 19", "row 17 of web/0.csv has length 20"),
        (f"plan {WEB} --pack 40 --tolerance 0", "--tolerance needs --budget"),
        (f"plan {WEB} --budget 40 --tolerance -1", "--tolerance must be"),
        (f"plan {WEB} --budget 40 --slack 0.1", "--slack needs --pack"),
        (f"plan {WEB} --batch-size 2 --micro-batches 2", "--micro-batches needs --step-size"),
        (f"plan {WEB} --step-size 8 --batch-size 2", "--batch-size does not go with --step-size"),
        (f"plan {WEB} --step-size 8 --pack 40", "--pack does not go with --step-size"),
        (f"plan {WEB} --step-size 8 --budget 9 --micro-batches 2", "--micro-batches .* --budget"),
        (f"plan {WEB} --step-size 8 --remainder uneven", "uneven. does not go with a split"),
        (f"plan {WEB} --step-size 8 --length src --remainder pad", "pad. makes all parts equally"),
        (f"plan {WEB} {'--length src --pack 40 ' * 2} --pack 9", "2 --length and 3 --pack"),
        (f"plan {WEB} {'--length src --budget 40 ' * 2} --step-size 9", "--step-size .* several"),
    ],
)
def test_a_refusal_names_the_options(line, message):
    result = run(line)
    assert (result.exit_code, result.stdout) == (1, "")
    assert re.fullmatch(f"(noise\n)?error: .*{message}.*\n", result.stderr)


@pytest.mark.parametrize("others", [1, 24])  # the plot names them in its bars, or in a key
def test_the_names_of_files_stay_text(others):
    Path(name := "[b]$x^{$'\n.csv").write_text("id\n" + "a\n" * 99)
    copies = [shutil.copy("books.csv", f"books{number}.csv") for number in range(others)]
    job = f"{shlex.join([name, *copies])} --batch-size 2"
    assert r"[b]$x^{$'\n.csv" in run(f"plan {job} --plot a.png").stdout
    assert len(built(ask(f"plan {job}")).plan) == 99 + 15 * others
