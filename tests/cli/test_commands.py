import json
import os
import re
import shlex
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import croupier as cr
from croupier.cli.commands import app

ROOT = Path(__file__).parents[2]
TOKENS = [1 + row * 7 % 30 for row in range(101)]
JOB = "train.csv --length tokens --ranks 3"
PLANS = [
    "--budget 60",
    "--budget 24.5 --oversize skip --max-size 4 --seed 5 --epoch 2",
    "--pack 64 --batch-size 2 --remainder uneven",
    "--pack 20 --oversize alone --balance-by speaker --format csv",
    "--batch-size 8 --remainder drop",
    "--batch-size 4 --balance-by SPEAKER --epoch 1 --remainder pad",
]


@pytest.fixture(autouse=True)
def _manifest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f"u{row},{n},{n / 4},{8 + row % 7 // 3}\n" for row, n in enumerate(TOKENS))
    Path("train.csv").write_text("id,tokens,duration,speaker\n" + "".join(rows))


def run(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


def ask(line):
    result = run(f"{line} --json")
    assert (result.exit_code, result.stderr) == (0, "")
    return json.loads(result.stdout)


def samplers_of(python, ranks, monkeypatch):
    """What the printed lines make on each rank."""
    monkeypatch.setenv("WORLD_SIZE", str(ranks))
    for rank in range(ranks):
        monkeypatch.setenv("RANK", str(rank))
        exec(python, names := {})
        assert names["sampler"].rank == rank
        yield names["sampler"]


def flat(items):
    return [each for item in items for each in (item if isinstance(item, list) else [item])]


@pytest.mark.filterwarnings("ignore:.*skipping")
@pytest.mark.parametrize("options", PLANS)
def test_the_printed_python_is_what_all_three_commands_describe(options, monkeypatch):
    job = f"{JOB} {options}"
    shown = ask(f"plan {job}")
    assert run(f"plan {job}").stdout.endswith(shown["python"] + "\n")
    samplers = list(samplers_of(shown["python"], 3, monkeypatch))
    report = cr.report(samplers[0], lengths=TOKENS).to_dict()
    assert all(shown[key] == value for key, value in report.items() if key != "labels")

    steps = [list(map(flat, sampler)) for sampler in samplers]
    for step in (0, shown["steps"] - 1):
        ranks = ask(f"show {job} --step {step}")["ranks"]
        assert [each["samples"] for each in ranks] == [flat(own[step : step + 1]) for own in steps]
        for each in ranks:
            assert [row["id"] for row in each["rows"]] == [f"u{n}" for n in each["samples"]]
    for sample in (4, 6):
        assert ask(f"find {job} --sample {sample}")["places"] == [
            {"step": step, "rank": rank}
            for step in range(shown["steps"])
            for rank, own in enumerate(steps)
            for each in flat(own[step : step + 1])
            if each == sample
        ]


def test_the_comparison_is_with_plain_batches_of_the_same_mean_size():
    shown = ask(f"plan {JOB} --budget 120")
    size = shown["fixed"]["batch_size"]["max"]
    plain = cr.Sampler(cr.indices(101).shuffle(), batch_size=size, rank=0, world_size=3)
    assert shown["fixed"] == cr.report(plain, lengths=TOKENS).to_dict()
    assert abs(shown["batch_size"]["mean"] - size) < 1
    assert 0 < shown["padding"] < shown["fixed"]["padding"] < 1


@pytest.mark.parametrize(
    ("done", "ranks", "epoch", "step"), [(0, 3, 0, 0), (2, 3, 0, 2), (9, 3, 1, 0), (1, 2, 0, None)]
)
def test_the_step_after_a_state(done, ranks, epoch, step):
    order = cr.indices(101).shuffle()
    saver = cr.Sampler(order, batch_size=4, rank=0, world_size=3)
    saver.seek(done)
    Path("state.json").write_text(json.dumps(saver.state_dict()))
    shown = ask(f"show train.csv --batch-size 4 --ranks {ranks} --state state.json")
    assert (shown["epoch"], shown["step"]) == (epoch, step)
    for rank in range(ranks):
        resumed = cr.Sampler(order, batch_size=4, rank=rank, world_size=ranks)
        resumed.load_state_dict(saver.state_dict())
        assert shown["ranks"][rank]["samples"] == next(iter(resumed))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan missing.csv --batch-size 2", "missing.csv is not a file"),
        (f"plan {JOB}", "--budget, --pack or --batch-size"),
        (f"plan {JOB} --budget 60 --pack 60", "choose one"),
        (f"plan {JOB} --budget 60 --batch-size 2", "--max-size"),
        (f"plan {JOB} --batch-size 2 --max-size 2", "--max-size needs --budget or --pack"),
        (f"plan {JOB} --budget 0", "--budget must be above 0"),
        (f"plan {JOB} --budget 29", "row 17 has length 30.*--oversize"),
        (f"plan {JOB} --budget 60 --format xlsx", "one of 'csv'"),
        (f"plan {JOB} --budget 60 --remainder no", "--remainder must be one of"),
        (f"plan {JOB} --budget 60 --plot nowhere/a.png", "nowhere"),
        ("plan train.csv --budget 60", "--length: one of 'id', 'tokens'"),
        ("plan train.csv --batch-size 2 --length [/x]", r"no column is named '\[/x\]'"),
        ("plan train.csv --pack 60 --length duration", "whole lengths, but row 0 has 0.25"),
        (f"plan {JOB} --budget 60 --format kaldi --no-header", "is for csv and tsv"),
        (f"show {JOB} --batch-size 4", "which step with --step"),
        (f"show {JOB} --batch-size 4 --step 20", "9 steps.*--epoch 2 --step 2"),
        (f"show {JOB} --batch-size 4 --state train.csv", "train.csv is not JSON.*line 1"),
        (f"show {JOB} --batch-size 4 --state state.json", "another plan.*seed and options"),
        (f"show {JOB} --batch-size 4 --state state.json --epoch 1", "leave out --epoch"),
        (f"find {JOB} --batch-size 4 --sample 101", "101 rows"),
    ],
)
def test_an_error_is_one_line_on_stderr(line, message):
    Path("state.json").write_text(json.dumps(cr.Sampler(cr.indices(101)).state_dict()))
    result = run(f"{line} --json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert re.fullmatch(f"error: .*{message}.*\n", result.stderr)


def test_show_gives_json_for_any_cell():
    cells = {"day": [date(2024, 1, 2)], "n": [float("nan")], "price": [Decimal("1.50")]}
    pq.write_table(pa.table(cells | {"audio": [b"\xff" * 999]}), "a.parquet")
    [row] = ask("show a.parquet --batch-size 1 --step 0")["ranks"][0]["rows"]
    assert len(row.pop("audio")) < 40
    assert row == {"day": "2024-01-02", "n": "NaN", "price": "1.50"}


def test_a_list_needs_no_column_name():
    Path("utt2dur").write_text("a 2\nb 2\n")
    assert ask("plan utt2dur --budget 5")["fill"] == 0.8


@pytest.mark.parametrize(
    ("name", "line", "options"),
    [
        ("a.csv", "u{0}|{1}|{2}", "--no-header --length column1 --balance-by column2"),
        ("segments", "u{0} r{2} 0 {1}", "--balance-by recording"),
        ("a.txt", "u{0} {1},80", "--format espnet"),
    ],
)
def test_the_printed_python_reads_as_the_command_does(name, line, options, monkeypatch):
    Path(name).write_text("\n".join(line.format(i, n, i % 3) for i, n in enumerate(TOKENS)))
    job = f"{name} --pack 64 {options}"
    shown = ask(f"plan {job}")
    [sampler] = samplers_of(shown["python"], 1, monkeypatch)
    assert shown["samples"] == len(TOKENS)
    assert shown["fill"] == cr.report(sampler, lengths=TOKENS).to_dict()["fill"]
    assert ask(f"show {job} --step 3")["ranks"][0]["samples"] == flat(sampler.step(3))


def test_a_plan_that_skips_everything():
    line = f"{JOB} --budget 0.5 --oversize skip"
    assert ask(f"plan {line} --plot a.png")["skipped"] == 101
    assert "too long" in run(f"find {line} --sample 0").stdout


def test_names_and_cells_stay_text(monkeypatch):
    name, column = "it's [b]\n.jsonl", "[/b]'\n"
    Path(name).write_text(json.dumps({column: 3, "text": "[red]:smile:\x1b[0m"}))
    job = shlex.join([name, "--length", column, "--budget", "5", "--balance-by", "text"])
    for line in (f"plan {job}", f"show {job} --step 0"):
        assert r"[red]:smile:\x1b[0m" in run(line).stdout
    [sampler] = samplers_of(ask(f"plan {job}")["python"], 1, monkeypatch)
    assert list(sampler) == [[0]]


@pytest.mark.parametrize("package", ["jiter", "pyarrow"])
def test_a_missing_extra_says_how_to_install_it(package):
    pq.write_table(pa.table({"n": [1]}), "a.parquet")
    code = f"""if True:
        import sys, croupier.cli
        sys.modules[{package!r}] = None
        croupier.cli.main()
    """
    command = [sys.executable, "-c", code, "plan", "a.parquet", "--batch-size", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.fullmatch(
        rf"error: this needs {package}\S*; .*pip install 'croupier\[cli]'\n", done.stderr
    )


def test_ctrl_c_during_the_imports_is_quiet():
    code = """if True:
        import sys, croupier.cli
        def interrupt(event, details):
            if event == "import" and details[0] == "jiter":
                raise KeyboardInterrupt
        sys.addaudithook(interrupt)
        croupier.cli.main()
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


def test_a_terminal_gets_progress_and_the_columns_that_fit():
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "croupier", *f"show {JOB} --budget 60 --step 0".split()]
    settings = {**os.environ, "TERM": "xterm", "COLUMNS": "40"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=settings) as process:
        os.close(theirs)
        seen = b""
        while b"every column" not in seen:
            seen += (chunk := os.read(ours, 4096))
            assert chunk
    os.close(ours)
    assert process.returncode == 0
    assert b"Planning" in seen
    assert b"No room for speaker" in seen


def test_the_examples_of_the_manual():
    """Each runs, and prints what the page says, if it says anything."""
    page = (ROOT / "docs" / "cli.md").read_text()
    blocks = re.findall(r"^```(python|console)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    assert "console" in dict(blocks)
    names = {}
    for language, block in blocks:
        if language == "python":
            exec(block, names)
            continue
        for example in block.split("$ croupier ")[1:]:
            line, _, printed = example.partition("\n")
            result = run(line)
            assert result.exit_code == 0, result.stderr
            assert not printed or result.stdout.split() == printed.split()
