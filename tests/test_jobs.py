"""The example jobs that only plan, on real metadata, with every rank simulated."""

import runpy
from itertools import islice

import numpy as np
import pandas as pd
import pytest

import croupier as cr
from examples.jobs import detection, finetuning, speech
from tests.plans import flat, job


def steps_of(samplers, limit=None):
    """Each step's batches, by rank. Ranks with unequal numbers of steps are an error."""
    return [list(step) for step in islice(zip(*samplers, strict=True), limit)]


def resumed(plan, ranks, state, batch_size=None):
    samplers = job(plan, ranks, batch_size=batch_size)
    for sampler in samplers:
        sampler.load_state_dict(state)
    return samplers


def check_resume_on_half(plan, ranks):
    samplers = job(plan, ranks)
    before = steps_of(samplers, 7)
    after = steps_of(resumed(plan, ranks // 2, samplers[-1].state_dict()))
    assert [batch for step in before + after for batch in step] == plan.tolist()


def output_of(module, paths, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [module.__file__, *map(str, paths)])
    runpy.run_path(module.__file__, run_name="__main__")
    return capsys.readouterr().out.lower()


def test_speech(shared, monkeypatch, capsys):
    names = ["librispeech_train_clean_100", "common_voice_en_durations"]
    paths = [shared / "data" / f"{name}.csv.gz" for name in names]
    corpora, speakers = speech.read_corpora(*paths)
    plan, seconds = speech.training_plan(corpora, speakers), np.concatenate(corpora)
    costs, samplers = speech.cost_of(seconds), job(plan, 16)
    epochs = [steps_of(samplers) for _ in range(3)]
    assert {len(steps) for steps in epochs} == {len(samplers[0])}
    assert len(samplers[0]) % 2 == 0

    steps = [step for each in epochs for step in each]
    load = np.array([[len(batch) * costs[batch].max() for batch in step] for step in steps])
    assert load.max() <= 200
    assert load.max(axis=1).sum() <= 1.01 * load.mean(axis=1).sum()
    assert max(len(batch) for step in steps for batch in step) <= 128
    drawn = np.array(flat(steps))
    assert 0.5 <= seconds[drawn].min() <= seconds[drawn].max() <= 30
    scoring = speech.evaluation_plan(corpora, speakers)
    held_out, edge = np.sort(flat(scoring.tolist())), len(corpora[0])
    assert len(held_out) / len(seconds) == pytest.approx(0.05, abs=0.01)
    assert not np.isin(drawn, held_out).any()
    heard, unheard = (set(speakers[0][own[own < edge]]) for own in (drawn, held_out))
    assert (len(unheard) > 5, heard & unheard) == (True, set())
    usable = np.where((seconds >= 0.5) & (seconds <= 30), seconds, 0)
    usable[held_out] = 0
    roots = np.sqrt([usable[:edge].sum(), usable[edge:].sum()])
    share = seconds[drawn[drawn < edge]].sum() / seconds[drawn].sum()
    assert share == pytest.approx(roots[0] / roots.sum(), abs=0.005)
    check_resume_on_half(plan, 16)

    scorers = job(scoring, 16)
    by_rank = [list(own) for own in zip(*steps_of(scorers), strict=True)]
    assert scorers[0].collect(map(flat, by_rank)) == (held_out.tolist(),) * 2
    corpora[1][held_out[-1] - edge] = 100  # seconds, far beyond the budget
    assert [held_out[-1]] in speech.evaluation_plan(corpora, speakers).tolist()
    assert "padding" in output_of(speech, paths, monkeypatch, capsys)


def test_finetuning(table, tmp_path, monkeypatch, capsys):
    squad = table("bert_squad_1_1_histogram")
    columns = [
        table("openchat_v1_token_lengths").num_tokens,
        table("librispeech_train_clean_100").num_samples * 600 // 16_000,  # as audio tokens
        np.repeat(squad.num_tokens, squad["count"]),
        table("multi30k_train_en_de").en_tokens * 20,
    ]
    paths = [tmp_path / f"{place}.csv" for place in range(4)]
    for path, column in zip(paths, columns, strict=True):
        pd.DataFrame({"num_tokens": column}).to_csv(path)
    sources, texts = finetuning.read_sources(*paths)
    assert (len(sources[1]) > len(columns[1]), sources[1].sum()) == (True, columns[1].sum())

    samplers = job(finetuning.first_plan(sources, texts), 16, batch_size=8)
    epochs = [steps_of(samplers) for _ in range(5)] + [steps_of(samplers, 3)]
    plan = finetuning.revised_plan(sources, texts)
    samplers = resumed(plan, 8, samplers[3].state_dict(), batch_size=16)
    epochs[-1] += steps_of(samplers)
    epochs += [steps_of(samplers) for _ in range(2)]

    lengths, source = np.concatenate(sources), np.repeat(range(4), list(map(len, sources)))
    for epoch, steps in enumerate(epochs):
        packs = [pack for step in steps for own in step for pack in own]
        assert sorted(packs) == sorted(plan.tolist(epoch))
        loads = np.array([lengths[pack].sum() for pack in packs])
        assert 0.98 * 8192 <= loads.mean() <= loads.max() <= 8192
        tokens = np.bincount(source[flat(packs)], lengths[flat(packs)], minlength=4)
        weights = [50, 40, 10, 0] if epoch < 6 else [30, 30, 10, 30]
        assert 100 * tokens / tokens.sum() == pytest.approx(weights, abs=1)
    shown = np.bincount(flat(epochs), minlength=len(lengths))
    train, held_out = zip(*finetuning.hold_out(texts), strict=True)
    assert [np.ptp(shown[own.to_numpy()]) for own in train] == [1] * 4
    assert [shown[own.to_numpy()].max() for own in held_out] == [0] * 4
    seen, unseen = (texts[1][own[1].to_numpy() - len(texts[0])] for own in (train, held_out))
    assert not np.isin(unseen, seen).any()
    assert "fill" in output_of(finetuning, paths, monkeypatch, capsys)


def test_detection(shared, monkeypatch, capsys):
    paths = [shared / "data" / f"taco_{name}.csv.gz" for name in ("images", "annotations")]
    images = detection.read_images(*paths)
    plan = detection.training_plan(images)
    is_labelled = np.isin(images.index, detection.divide_images(images)[0].to_numpy())
    steps = steps_of(job(plan, 8))
    batches = [batch for step in steps for batch in step]
    assert len(steps) == 500
    for column in (images.is_landscape.to_numpy(), is_labelled):
        assert all(len(set(column[batch])) == 1 for batch in batches)
    assert {sum(is_labelled[batch[0]] for batch in step) for step in steps} == {6}
    shown = np.bincount(flat(batches), minlength=1500)[is_labelled]
    factors = cr.repeat_factors(images.categories[is_labelled], 0.05)
    assert np.corrcoef(shown, factors)[0, 1] > 0.9
    check_resume_on_half(plan, 8)
    assert "steps" in output_of(detection, paths, monkeypatch, capsys)
