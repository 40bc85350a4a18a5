"""A plain DataLoader in the hands of accelerate or Fabric: the right samples, or an error."""

from itertools import islice

import pytest
from torch.utils.data import DataLoader

import croupier as cr
from tests.plans import flat

ORDER = cr.indices(8).shuffle()


@pytest.fixture(autouse=True)
def _no_state_left():
    from accelerate.state import AcceleratorState, GradientState

    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def by_accelerate(loader, **config):
    from accelerate import Accelerator, DataLoaderConfiguration

    return Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**config)).prepare(
        loader
    )


def by_fabric(loader):
    from lightning import Fabric
    from lightning.fabric.plugins.environments import LightningEnvironment

    return Fabric(accelerator="cpu", plugins=LightningEnvironment()).setup_dataloaders(loader)


def make(host, workers=0, **config):
    sampler = cr.Sampler(ORDER, batch_size=2)
    return sampler, host(DataLoader(range(8), batch_sampler=sampler, num_workers=workers), **config)


def samples(batches):
    return flat([batch.tolist() for batch in batches])


@pytest.mark.parametrize("options", [{}, {"workers": 1}, {"dispatch_batches": True}], ids=str)
def test_accelerate_holds_a_batch_back_until_the_last(options):
    sampler, loader = make(by_accelerate, **options)
    for _ in islice(batches := iter(loader), 3):
        with pytest.raises(cr.StateError, match=r"accelerate may have drawn.*Loader"):
            sampler.state_dict()
    next(batches)
    assert sampler.state_dict()["position"] == 8


def test_also_after_a_replan():
    sampler, loader = make(by_accelerate)
    next(batches := iter(loader))
    sampler.replan(ORDER.skip(1, at=(1, 0)))
    for _ in range(2):
        with pytest.raises(cr.StateError, match="accelerate may have drawn"):
            sampler.state_dict()
        next(batches)


@pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")
@pytest.mark.parametrize("workers", [0, 1])
def test_its_stateful_loader_allows_for_that(workers):
    _, loader = make(by_accelerate, workers, use_stateful_dataloader=True)
    list(loader)
    before = samples(islice(loader, 2))
    _, resumed = make(by_accelerate, workers, use_stateful_dataloader=True)
    resumed.load_state_dict(loader.state_dict())
    assert before + samples(resumed) == ORDER.tolist(1)


@pytest.mark.parametrize("host", [by_accelerate, by_fabric])
@pytest.mark.parametrize("position", [0, 4, 8])
def test_a_loaders_own_count_of_epochs_undoes_no_resume(host, position):
    sampler, loader = make(host)
    sampler.load_state_dict(sampler.state_dict() | {"epoch": 1, "position": position})
    seen = flat([samples(loader) for _ in sampler.epochs(3)])
    assert seen == ORDER.tolist(1)[position:] + ORDER.tolist(2)


def test_accelerate_may_not_deal_out_one_ranks_batches():
    sampler = cr.Sampler(ORDER, batch_size=2, rank=0, world_size=2)
    loader = by_accelerate(DataLoader(range(8), batch_sampler=sampler), dispatch_batches=True)
    loader.state.num_processes = 2  # it is refused before it would wait for the other
    with pytest.raises(RuntimeError, match="shards this sampler a second time"):
        next(iter(loader))


def test_but_it_counts_where_nothing_else_does():
    _, loader = make(by_fabric)
    assert [samples(islice(loader, 2)) for _ in range(2)] == [ORDER.tolist(e)[:4] for e in (0, 1)]
