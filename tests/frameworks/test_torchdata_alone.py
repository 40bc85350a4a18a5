"""torchdata's loaders in one process. A sampler that is given a rank stands for one of a job's."""

from copy import deepcopy
from itertools import islice

import pytest
from torch.utils.data import BatchSampler
from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader

import croupier as cr
from croupier.frameworks.torch import MicroBatches
from tests.plans import flat

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")
ORDER, SHORT = cr.indices(7).shuffle(), cr.indices(3).shuffle()  # one worker prefetches 2 batches
EPOCHS = 3


def stateful(sampler, **options):
    return StatefulDataLoader(range(7), batch_sampler=sampler, collate_fn=list, **options)


def batched_by_loader(sampler):
    return StatefulDataLoader(range(7), 2, sampler=sampler, collate_fn=list, num_workers=1)


def stateful_in_micro_batches(sampler):
    return StatefulDataLoader(MicroBatches(range(7), list), batch_sampler=sampler, collate_fn=flat)


def prefetched(node, **options):
    return nodes.Loader(nodes.Prefetcher(node, 2, **options))


LOADERS = {
    "no workers": stateful,
    "workers": lambda sampler: stateful(sampler, num_workers=1),
    "persistent": lambda sampler: stateful(sampler, num_workers=1, persistent_workers=True),
    "batched by the loader": batched_by_loader,
    "micro-batches": stateful_in_micro_batches,
    "nodes": lambda sampler: nodes.Loader(nodes.SamplerWrapper(sampler)),
    "prefetched nodes": lambda sampler: prefetched(nodes.SamplerWrapper(sampler)),
    "an iterable node": lambda sampler: prefetched(nodes.IterableWrapper(sampler)),
}


def make(kind, order, **seat):
    sampler = cr.Sampler(order, batch_size=None if kind == "batched by the loader" else 2, **seat)
    if kind == "micro-batches":
        sampler = cr.Sampler(order.batch(4), split=cr.Split(micro_batches=2))
    return sampler, LOADERS[kind](sampler)


def train(sampler, loader, first=None):
    """Its samples, and a checkpoint after every batch and every epoch. With `first`, the loop sets
    the epochs itself."""
    seen, saved = [], []
    for epoch in sampler.epochs(EPOCHS) if first is None else range(first, EPOCHS):
        if first is not None:
            sampler.set_epoch(epoch)
        for batch in loader:
            seen += batch
            saved.append((len(seen), epoch, deepcopy(loader.state_dict())))
        saved.append((len(seen), epoch + 1, deepcopy(loader.state_dict())))
    return seen, saved


@pytest.mark.parametrize(
    ("kind", "order"), [*((kind, ORDER) for kind in LOADERS), ("workers", SHORT)]
)
def test_a_loop_over_epochs_resumes_after_every_batch_and_every_epoch(kind, order):
    whole, saved = train(*make(kind, order))
    assert whole == flat([order.tolist(epoch) for epoch in range(EPOCHS)])
    for count, _, state in saved:
        sampler, loader = make(kind, order)
        loader.load_state_dict(state)
        assert train(sampler, loader)[0] == whole[count:]


@pytest.mark.parametrize(("kind", "order"), [("no workers", ORDER), ("workers", SHORT)])
def test_so_does_a_loop_that_sets_the_epoch(kind, order):
    whole, saved = train(*make(kind, order), first=0)
    for count, epoch, state in saved:
        for first in {epoch, (count - 1) // len(order)}:  # after an epoch: the next, or that one
            sampler, loader = make(kind, order)
            loader.load_state_dict(deepcopy(state))
            assert train(sampler, loader, first)[0] == whole[count:]


@pytest.mark.parametrize("kind", ["nodes", "prefetched nodes"])
def test_nodes_resume_at_an_epochs_end_with_no_help_from_the_loop(kind):
    _, loader = make(kind, ORDER)
    list(loader)
    state, (_, loader) = loader.state_dict(), make(kind, ORDER)
    loader.load_state_dict(state)
    assert [flat(list(loader)) for _ in range(2)] == [ORDER.tolist(1), ORDER.tolist(2)]


def test_a_node_may_choose_the_epochs():
    loader = nodes.Loader(nodes.SamplerWrapper(cr.Sampler(ORDER), 3, lambda epoch: epoch + 2))
    assert [list(loader) for _ in range(2)] == [ORDER.tolist(3), ORDER.tolist(5)]


@pytest.mark.parametrize("kind", ["no workers", "workers", "prefetched nodes"])
def test_a_replan_comes_back_on_other_ranks(kind):
    order = cr.indices(7).shuffle()
    sampler, loader = make(kind, order)
    sampler.replan(changed := order.skip(1, at=4))
    before = next(iter(loader))
    state, after = loader.state_dict(), []
    for rank in range(2):
        sampler, loader = make(kind, order, rank=rank, world_size=2)
        loader.load_state_dict(deepcopy(state))
        after += flat(list(loader))
    assert sorted(before + after) == sorted(changed.tolist())


@pytest.mark.parametrize("look", [lambda loader: next(iter(loader)), StatefulDataLoader.state_dict])
def test_a_look_at_an_epoch_that_is_prefetched_whole_costs_nothing(look):
    sampler, loader = make("workers", SHORT)
    look(loader)
    assert train(sampler, loader)[0] == flat([SHORT.tolist(epoch) for epoch in range(EPOCHS)])


def test_the_samplers_own_state_counts_what_was_delivered_or_is_refused():
    sampler, loader = make("workers", ORDER)
    assert [sampler.state_dict()["position"] for _ in loader] == [2, 4, 6, 7]
    sampler, loader = make("prefetched nodes", ORDER)
    list(islice(loader, 1))
    with pytest.raises(cr.StateError, match="another thread"):
        sampler.state_dict()


BY_COUNT = {
    "snapshot_every_n_steps is 2": lambda s: stateful(s, num_workers=1, snapshot_every_n_steps=2),
    "snapshot_frequency is 2": lambda s: prefetched(nodes.SamplerWrapper(s), snapshot_frequency=2),
}


@pytest.mark.parametrize("message", BY_COUNT)
def test_a_resume_by_count_is_refused_unless_steps_are_those_of_the_job(message):
    with pytest.raises(RuntimeError, match=f"{message}.*set it to 1"):
        next(iter(BY_COUNT[message](cr.Sampler(ORDER, batch_size=2))))
    plan = cr.indices(7).shuffle().batch(2)
    list(islice(loader := BY_COUNT[message](cr.Sampler(plan, split=cr.Split())), 1))
    resumed = BY_COUNT[message](cr.Sampler(plan, split=cr.Split(), rank=0, world_size=2))
    resumed.load_state_dict(loader.state_dict())
    assert list(resumed) == [step[:1] for step in plan.tolist()[1:]]


def test_a_loader_that_cannot_see_the_place_is_refused():
    with pytest.raises(RuntimeError, match=r"a BatchSampler around the sampler.*batch_size"):
        next(iter(stateful(BatchSampler(cr.Sampler(ORDER), 2, False))))
    with pytest.raises(RuntimeError, match="in_order=False"):
        next(iter(stateful(cr.Sampler(ORDER, batch_size=2), num_workers=1, in_order=False)))
