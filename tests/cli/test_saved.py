"""The commands on a state or a text, with no script."""

import json
import shutil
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
    assert "--root" in run("show --state state.json").stderr
    [own] = ask("show --state state.json --root moved")["ranks"]
    assert own["samples"] == sampler.plan.take([7])[0]
    places = [
        (Path(file).name, row) for file, row in map(shards.read("moved/*").locate, own["samples"])
    ]
    assert [(Path(row["file"]).name, row["row"]) for row in own["rows"]] == places
    found = ask(f"find --state state.json --root moved --sample {own['samples'][0]}")
    assert ({"step": 7, "rank": 0} in found["places"], found["row"]) == (True, places[0][1])


def test_a_large_array_is_given_as_a_file():
    np.save("lengths.npy", lengths := np.arange(2000) % 9 + 1)
    Path("plan.json").write_text(cr.dumps(plan := cr.pack(cr.indices(2000), lengths, 20)))
    assert "--given" in run("plan --plan plan.json").stderr
    assert ask("plan --plan plan.json --given lengths.npy")["steps"] == len(plan)
