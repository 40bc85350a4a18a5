import pickle
from pathlib import Path

import pytest
import torch.distributed as dist

import croupier as cr
from tests import launch

ORDER = cr.indices(8)


def set_variables(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def test_the_environment_is_read_at_first_use(monkeypatch):
    sampler = cr.Sampler(ORDER)
    sampler.load_state_dict(sampler.state_dict())
    sampler.set_epoch(0)
    set_variables(monkeypatch, RANK="1", WORLD_SIZE="4")
    assert list(sampler) == [1, 5]
    assert list(cr.Sampler(ORDER, rank=0, world_size=2)) == [0, 2, 4, 6]
    assert len(cr.Sampler(ORDER, world_size=1)) == 8


def test_a_batch_script_is_one_process(monkeypatch):
    set_variables(monkeypatch, SLURM_PROCID="1", SLURM_NTASKS="4", SLURM_STEP_NUM_TASKS="1")
    assert len(cr.Sampler(ORDER)) == 8


@pytest.mark.parametrize(
    "variables",
    [
        {"WORLD_SIZE": "2"},
        {"RANK": "1"},
        {"RANK": "2", "WORLD_SIZE": "2"},
        {"RANK": "-1", "WORLD_SIZE": "2"},
        {"RANK": "one", "WORLD_SIZE": "2"},
        {"RANK": "0", "WORLD_SIZE": ""},
    ],
)
def test_a_malformed_environment_is_an_error(monkeypatch, variables):
    set_variables(monkeypatch, **variables)
    with pytest.raises(ValueError, match=r"RANK=.*WORLD_SIZE="):
        len(cr.Sampler(ORDER))


@pytest.mark.parametrize("given", [{"rank": 0}, {"world_size": 2}, {"rank": 2, "world_size": 2}])
def test_half_given_ranks_are_an_error(given):
    with pytest.raises(ValueError, match=r"rank.*world_size|world_size.*rank"):
        cr.Sampler(ORDER, **given)


def test_a_process_group_wins_and_may_not_contradict_an_earlier_use(monkeypatch):
    set_variables(monkeypatch, RANK="1", WORLD_SIZE="2")
    early = cr.Sampler(ORDER)
    assert len(early) == 4
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert len(cr.Sampler(ORDER)) == len(pickle.loads(pickle.dumps(early))) == 8
        with pytest.raises(RuntimeError, match="first used as rank 1 of 2"):
            next(iter(early))
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("name", ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "HOROVOD_SIZE"])
def test_a_launcher_that_tells_no_rank_is_refused(name, monkeypatch):
    monkeypatch.setenv(name, "2")
    with pytest.raises(RuntimeError, match=f"{name}=2.*rank and world_size"):
        list(cr.Sampler(cr.indices(4)))
    assert list(cr.Sampler(cr.indices(4), rank=0, world_size=1)) == [0, 1, 2, 3]
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("WORLD_SIZE", "2")  # as torchrun does
    assert list(cr.Sampler(cr.indices(4))) == [1, 3]


def test_two_real_ranks_are_refused_where_they_disagree_or_share_a_model():
    assert launch.run(2, Path(__file__).with_name("disagreeing.py")).count("all held") == 2
