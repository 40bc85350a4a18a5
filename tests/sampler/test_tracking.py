"""`track`, around torch's real DataLoader."""

from itertools import islice

import pytest
from torch.utils.data import BatchSampler, DataLoader

import croupier as cr

DATA = range(101)
ORDER = cr.indices(DATA).shuffle()


def by_batch_sampler(**options):
    sampler = cr.Sampler(ORDER, batch_size=4)
    return sampler.track(DataLoader(DATA, batch_sampler=sampler, collate_fn=list, **options))


def by_sampler(**options):
    sampler = cr.Sampler(ORDER)
    return sampler.track(DataLoader(DATA, 4, sampler=sampler, collate_fn=list, **options))


def by_torchs_batch_sampler(**options):
    sampler = cr.Sampler(ORDER)
    batches = BatchSampler(sampler, 4, drop_last=False)
    return sampler.track(DataLoader(DATA, batch_sampler=batches, collate_fn=list, **options))


def batches(epoch):
    items = ORDER.to_numpy(epoch).tolist()
    return [items[start : start + 4] for start in range(0, 101, 4)]


@pytest.mark.parametrize("make", [by_batch_sampler, by_sampler, by_torchs_batch_sampler])
@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str
)
def test_prefetched_batches_are_not_counted(make, workers):
    loader = make(**workers)
    assert list(islice(loader, 10)) == batches(0)[:10]
    resumed = make(**workers)
    resumed.load_state_dict(loader.state_dict())
    assert len(resumed) == 26
    assert list(resumed) == batches(0)[10:]
    assert list(islice(resumed, 26)) == batches(1)
    assert list(resumed) == batches(2)


def test_the_loaders_own_drop_last_completes_the_pass():
    loader = by_sampler(drop_last=True)
    assert list(islice(loader, len(loader))) == batches(0)[:25]
    assert loader.state_dict()["position"] == 101
    assert next(iter(loader)) == batches(1)[0]


def test_it_is_lazy_and_no_dataloader():
    loader = by_batch_sampler(num_workers=1)
    unused = iter(loader)
    loader.set_epoch(3)
    assert next(unused) == batches(3)[0]
    assert (loader.dataset, loader.sampler.sampler) == (DATA, loader.sampler)
    assert not isinstance(loader, DataLoader)


def test_a_peek_at_an_epoch_within_the_prefetch_window_does_not_complete_it():
    sampler = cr.Sampler(cr.indices(3))
    loader = sampler.track(DataLoader(DATA, None, sampler=sampler, num_workers=2))
    next(iter(loader))
    assert (list(loader), sampler.epoch) == ([0, 1, 2], 0)


def test_resuming_reads_nothing_twice():
    reads = []

    class Counting:
        def __getitem__(self, index):
            reads.append(index)
            return index

    sampler = cr.Sampler(cr.indices(10**6), batch_size=2)
    sampler.seek(100_000)
    next(iter(sampler.track(DataLoader(Counting(), batch_sampler=sampler))))
    assert reads == [200_000, 200_001]


def test_the_sampler_still_counts_for_itself_beside_a_tracked_loader():
    loader = by_batch_sampler()
    held = iter(loader)
    next(held)
    assert list(loader.sampler) == batches(0)
    assert loader.state_dict()["position"] == 101


@pytest.mark.parametrize(
    "wrap",
    [
        lambda sampler: islice(sampler, 0, None, 2),
        lambda sampler: (step for step in sampler for _ in range(2)),
        lambda sampler: DataLoader(DATA, 4, shuffle=True),
        lambda sampler: DataLoader(DATA, 8),
    ],
    ids=["shards again", "repeats", "ignores the sampler", "has another length"],
)
def test_a_loader_that_does_not_follow_the_sampler_is_caught(wrap):
    sampler = cr.Sampler(ORDER, batch_size=4)
    with pytest.raises(RuntimeError, match="one batch for each step"):
        list(sampler.track(wrap(sampler)))


def test_an_unordered_loader_is_refused():
    with pytest.raises(ValueError, match="in_order=True"):
        by_batch_sampler(num_workers=1, in_order=False)


@pytest.mark.parametrize("make", [by_batch_sampler, by_sampler])
def test_of_two_tracked_loaders_the_outer_one_counts(make):
    expected, inner = list(make()), make()
    outer = inner.sampler.track(inner)
    assert len(outer) == len(inner)
    seen = [(batch, inner.state_dict()["position"]) for batch in outer]
    assert seen == [(batch, min(4 * k, len(ORDER))) for k, batch in enumerate(expected, 1)]


def test_a_loader_that_sets_epoch_0_at_start_up_leaves_a_loaded_state_intact():
    sampler = cr.Sampler(ORDER, batch_size=4)
    sampler.load_state_dict({**sampler.state_dict(), "epoch": 2, "position": 8})

    def counting_for_itself():
        sampler.set_epoch(0)
        yield from sampler

    assert list(sampler.track(counting_for_itself())) == batches(2)[2:]
    assert (sampler.epoch, sampler.remaining) == (2, 0)


def test_a_resume_within_the_loaders_dropped_tail_yields_nothing_and_moves_on():
    loader = by_sampler(drop_last=True)
    loader.load_state_dict({**loader.state_dict(), "position": 99})
    assert [list(loader), list(loader)] == [[], batches(1)[:25]]


def test_moving_the_sampler_during_a_tracked_pass_takes_effect_at_the_next_step():
    loader = by_batch_sampler(num_workers=1)
    steps = iter(loader)
    next(steps)
    loader.set_epoch(5)
    assert list(steps) == batches(5)


@pytest.mark.parametrize("make", [by_batch_sampler, by_sampler])
@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "persistent_workers": True}], ids=str)
def test_a_peek_within_a_tracked_pass_has_no_effect(make, workers):
    loader, seen = make(**workers), []
    for batch in loader:
        seen.append(batch)
        if len(seen) == 7:
            next(iter(loader))
            assert loader.state_dict()["position"] == 28
    assert seen == batches(0)
