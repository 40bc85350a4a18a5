"""A plan meets only the data that it was made for."""

import pickle
import shutil
from itertools import islice

import numpy as np
import pytest
from torch.utils.data import DataLoader, default_collate

import croupier as cr
from croupier import tokens
from croupier.frameworks.torch import Loader, MicroBatches


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(["web0", "web1", "web2", "books"]):
        np.save(f"{name}.npy", np.arange(400, dtype=np.uint16) + 400 * number)


def dataset(web=("web0.npy", "web1.npy"), length=8, **more):
    paths = {"web": list(web), "books": "books.npy", **more}
    return tokens.Sequences({name: tokens.read(paths[name]) for name in paths}, length)


def plan_of(data):
    return cr.mix({name: part.shuffle() for name, part in data.parts.items()}, size=200).batch(4)


def state_after(steps, data):
    list(islice(sampler := cr.Sampler(plan_of(data)), steps))
    return sampler.state_dict()


GROWN = ("web0.npy", "web1.npy", "web2.npy")


@pytest.mark.parametrize(
    ("web", "cause"),
    [
        (GROWN, '"web": 2 files in the state, 3 here; new files go in a last source'),
        (GROWN[1::-1], '"web": .*another sequence'),
    ],
)
def test_a_state_is_refused_for_other_files(files, web, cause):
    with pytest.raises(cr.StateError, match=cause):
        cr.Sampler(plan_of(dataset(web))).load_state_dict(state_after(5, dataset()))


def test_a_state_is_refused_for_another_slice_of_the_same_files(files):
    web = tokens.read(GROWN)
    state = state_after(5, tokens.Sequences({"web": web[:-1]}, 8))
    with pytest.raises(cr.StateError, match=r"documents \[0, 2\] in the state, \[all\] here"):
        cr.Sampler(plan_of(tokens.Sequences({"web": web}, 8))).load_state_dict(state)


def test_files_may_be_renamed_and_documents_removed(files):
    state = state_after(5, dataset())
    shutil.move("web0.npy", "moved.npy")
    web = tokens.read(["moved.npy", "web1.npy"]).without([1])
    data = tokens.Sequences({"web": web, "books": tokens.read("books.npy")}, 8)
    loader = Loader(data, cr.Sampler(cr.loads(state["plan"])))
    loader.load_state_dict(state)
    assert len(list(loader)) == 45


def test_a_grown_corpus_carries_on_only_as_a_last_corpus(files):
    old, grown, added = dataset(), dataset(GROWN), dataset(more="web2.npy")
    with pytest.raises(ValueError, match="add them as a last one"):
        plan_of(old).then(plan_of(grown), at=10)
    sampler = cr.Sampler(plan_of(old).then(plan_of(added), at=10))
    seen = np.concatenate(
        [batch["input_ids"].ravel() for batch in islice(Loader(added, sampler), 30)]
    )
    assert len(set(seen.tolist())) == len(seen)
    assert seen.max() // 400 == 3
    assert 2 in seen // 400


@pytest.mark.parametrize(
    "save", [lambda plan: pickle.loads(pickle.dumps(plan)), lambda plan: cr.loads(cr.dumps(plan))]
)
@pytest.mark.parametrize(
    "load",
    [
        Loader,
        lambda data, sampler: sampler.track(DataLoader(data, batch_sampler=sampler)),
        lambda data, sampler: sampler.track(
            DataLoader(MicroBatches(data, default_collate), batch_sampler=sampler)
        ),
    ],
)
def test_a_saved_plan_does_not_meet_another_dataset(files, save, load):
    sampler = cr.Sampler(save(plan_of(dataset())))
    assert len(load(dataset(), sampler)) == 50
    with pytest.raises(ValueError, match=r"another dataset.*add them as a last one"):
        load(dataset(GROWN), sampler)


def test_a_replan_onto_another_dataset_is_refused_before_its_first_step(files):
    loader = Loader(old := dataset(), sampler := cr.Sampler(plan_of(old)))
    next(steps := iter(loader))
    sampler.replan(sampler.plan.then(plan_of(dataset(more="web2.npy")), at=1))
    with pytest.raises(ValueError, match="another dataset"):
        next(steps)


@pytest.mark.parametrize("make", [plan_of, lambda data: data.parts["web"].batch(4)])
def test_another_sequence_length_is_refused_with_the_right_advice(files, make):
    with pytest.raises(ValueError, match="cut at the final length") as refused:
        make(dataset()).then(make(dataset(length=16)), at=10)
    assert "weight 0" not in str(refused.value)


def test_parts_of_two_datasets_do_not_mix(files):
    with pytest.raises(ValueError, match="different datasets"):
        cr.mix([tokens.Sequences(tokens.read(name), 8).parts[0] for name in GROWN])
