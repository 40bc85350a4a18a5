"""The commands on a state or a text, with no script."""

import json
import re
import shutil
import sys
from argparse import Namespace
from collections import OrderedDict
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import croupier as cr
from croupier import shards, tokens
from croupier.cli.commands import app


def run(line):
    return CliRunner().invoke(app, line.split())


def ask(line):
    result = run(f"{line} --json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def save(sources, size):
    """A replanned run, after 7 steps."""

    def mixed(weight):
        return cr.mix(
            {name: each.shuffle() for name, each in sources.items()}, [weight, 1], size=size
        ).batch(4)

    list(islice(sampler := cr.Sampler(mixed(1), split=cr.Split(), rank=0, world_size=2), 7))
    sampler.replan(sampler.plan.then(mixed(3), at=7))
    Path("state.json").write_text(json.dumps(sampler.state_dict()))
    return sampler


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()


@pytest.fixture
def corpora():
    for name in ("a0", "a1", "b0"):
        ends = np.cumsum(np.arange(30) % 7 + 1)
        np.arange(ends[-1], dtype="<u2").tofile(f"data/{name}.ds")
        ends.astype("<u8").tofile(f"data/{name}.ds.index")
    named = {
        "web": tokens.read("data/a*.ds"),
        "books": tokens.read(Path("data/b0.ds").absolute())[2:],
    }
    return tokens.Sequences(named, 5, window=4, overlap=1)


def test_a_state_alone_gives_its_steps_and_its_report(corpora):
    sampler = save(corpora.parts, 200)
    torch.save({"model": torch.ones(3), "loader": sampler.state_dict()}, "checkpoint.pt")
    Path("plan.json").write_text(cr.dumps(sampler.plan))
    for line, step in [
        ("--state state.json", 7),
        ("--state checkpoint.pt --step 2", 2),
        ("--plan plan.json --step 30", 30),
    ]:
        ranks = ask(f"show {line} --ranks 2")["ranks"]
        assert [own["samples"] for own in ranks] == [sampler.step(step, rank=r) for r in (0, 1)]
        for sample, row in zip(ranks[0]["samples"], ranks[0]["rows"], strict=True):
            name, spans = corpora.spans(sample)
            files = [corpora.corpora[name].locate(span[0]) for span in spans]
            assert (row["corpus"], [*map(tuple, row["files"])]) == (name, files)
    assert [each["name"] for each in ask("plan --state state.json")["sources"]] == ["web", "books"]


@pytest.mark.parametrize(("corpus", "document"), [("web", 0), ("web", 41), ("books", 27)])
def test_a_document_is_found_in_every_pass(corpora, corpus, document):
    sampler = save(corpora.parts, 400)
    expected = [
        {"step": step, "rank": rank}
        for step in range(100)
        for rank in (0, 1)
        for name, spans in map(corpora.spans, sampler.step(step, rank=rank))
        if name == corpus and document in [span[0] for span in spans]
    ]
    found = ask(f"find --state state.json --ranks 2 --corpus {corpus} --document {document}")
    assert len(expected) > 3
    assert found["places"] == expected


def test_rows_of_shards_are_named_also_after_they_have_moved():
    for name in ("a0", "a1", "b0"):
        pd.DataFrame({"name": [name] * 20}).to_parquet(f"data/{name}.parquet")
    data = shards.read({"web": "data/a*.parquet", "books": "data/b0.parquet"})
    sampler = save(data.parts, 60)
    shutil.move("data", "moved")
    unnamed = run("show --state state.json --json")
    assert "--root" in unnamed.stderr
    assert json.loads(unnamed.stdout)["ranks"][0]["samples"] == sampler.plan.take([7])[0]
    assert run("show --state state.json --root data").exit_code == 1
    [own] = ask("show --state state.json --root moved")["ranks"]
    assert own["samples"] == sampler.plan.take([7])[0]
    places = [
        (Path(file).name, row) for file, row in map(shards.read("moved/*").locate, own["samples"])
    ]
    assert [(Path(row["file"]).name, row["row"]) for row in own["rows"]] == places
    found = ask(f"find --state state.json --root moved --sample {own['samples'][0]}")
    assert ({"step": 7, "rank": 0} in found["places"], found["row"]) == (True, places[0][1])


UNUSUAL = {
    "a shuffled cycle": lambda web, books: web.cycle(700).shuffle(),
    "a mix in a concat": lambda web, books: cr.concat([cr.mix([web, books], size=500), books]),
    "a rare source": lambda web, books: cr.mix([web, books], [1, 300], size=3000),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_a_document_is_found_whatever_the_plan_and_epoch(corpora, name):
    plan = UNUSUAL[name](*corpora.parts.values())
    Path("plan.json").write_text(cr.dumps(plan))
    spans = [*map(corpora.spans, plan.to_numpy(20).tolist())]
    document = next(own[0][0] for corpus, own in spans if corpus == "web")
    steps = [
        step
        for step, (corpus, own) in enumerate(spans)
        if corpus == "web" and document in [span[0] for span in own]
    ]
    found = ask(f"find --plan plan.json --epoch 20 --corpus 0 --document {document}")
    assert [place["step"] for place in found["places"]] == steps


def test_a_document_is_found_in_a_functions_corpus_without_files(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("job.py").write_text("""if True:
        import numpy as np
        from croupier import tokens
        data = tokens.Sequences(tokens.Corpus(np.zeros(20, "u2"), [0, 7, 20]), 5, window=1)
        build = lambda: (data.parts[0], data)
    """)
    found = ask("find --plan job.py:build --document 1")
    assert [place["step"] for place in found["places"]] == [1, 2, 3]


def test_batches_under_a_limit_go_to_a_rank_each_and_a_manifest_gives_their_rows():
    np.save("lengths.npy", lengths := np.arange(2000) % 9 + 1)
    pd.DataFrame({"id": np.arange(2000)}).to_parquet("rows.parquet")
    sampler = cr.Sampler(cr.pack(cr.indices(2000), lengths, 20), rank=1, world_size=2)
    sampler.seek(3)
    Path("state.json").write_text(json.dumps(sampler.state_dict()))
    assert "--given" in run("show --state state.json").stderr
    for plan in ("", "--plan state.json --batch-size 1"):
        shown = ask(f"show rows.parquet --state state.json --given lengths.npy --ranks 2 {plan}")
        assert shown["step"] == 3
        assert [row["id"] for row in shown["ranks"][1]["rows"]] == sampler.step(3)


def test_a_saved_plan_takes_micro_batches(corpora):
    plan = save(corpora.parts, 200).plan
    sampler = cr.Sampler(plan, split=cr.Split(micro_batches=2))
    [own] = ask("show --state state.json --micro-batches 2")["ranks"]
    assert own["micro_batches"] == sampler.step(7)


class Marker:
    """Leaves a file when it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_a_checkpoint_may_hold_any_objects_and_several_states():
    states = [cr.Sampler(cr.indices(9, start=start)).state_dict() for start in (10, 20)]
    others = [Namespace(lr=1), np.random.get_state(), torch.nn.Linear(1, 1), Marker()]
    torch.save({"others": others, "loaders": [OrderedDict(own=states[0])] * 2}, "one.pth.tar")
    assert ask("show --state one.pth.tar")["ranks"][0]["samples"] == [10]
    assert not Path("unpickled").exists()
    torch.save({"val": states[0], "train": states[1]}, "two.bin")
    assert re.search("several states.*val.*train", run("show --state two.bin").stderr)
    assert ask("show --state two.bin:train")["ranks"][0]["samples"] == [20]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show --state plan.json", "holds no state.*is a --plan"),
        ("show --state absent.json", "No such file.*absent.json"),
        ("show --state old.json", "format 1.*give --plan"),
        ("show --state state.json --given a.csv", "--given a.csv.*np.save"),
        ("show --state state.json --format csv", "need a manifest"),
        ("show --state state.json --seed 1", "--seed does not go with a saved plan"),
        ("show a.csv --state state.json", "manifest does not go with .* token"),
        ("plan a.csv --batch-size 1 --root data", "--root needs --plan or --state"),
        ("plan --plan plan.json", "<function.*use --plan module:function"),
        ("find --state state.json --document 0", r"--corpus, one of \['web', 'books'"),
        ("find --state state.json --document 60 --corpus web", "the corpus has 60"),
        ("find --state state.json --sample 0 --corpus web", "either --sample, or --document"),
        ("find a.csv --batch-size 1 --document 0", "needs a plan of token files"),
    ],
)
def test_a_refusal_gives_the_remedy(corpora, line, message):
    state = save(corpora.parts, 200).state_dict()
    Path("old.json").write_text(json.dumps(state | {"format": 1, "plan": "0" * 32}))
    Path("plan.json").write_text("\ufeff" + cr.dumps(cr.order_from(lambda epoch: [0], name="f")))
    Path("a.csv").write_text("id,n\na,1\n")
    result = run(line)
    assert result.exit_code == 1
    assert re.fullmatch(f"error: .*{message}.*\n", result.stderr)


def test_a_step_of_the_whole_run_is_translated_from_a_later_epoch():
    sampler = cr.Sampler(cr.indices(1000).shuffle().batch(64), split=cr.Split())
    sampler.set_epoch(300)
    Path("state.json").write_text(json.dumps(sampler.state_dict()))
    assert "--epoch 256 --step 4" in run("show --state state.json --step 4100").output
    [own] = ask("show --state state.json --epoch 256 --step 4")["ranks"]
    assert own["samples"] == sampler.step(4, epoch=256)
