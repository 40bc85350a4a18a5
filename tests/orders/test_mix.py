import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from benchmarks import quality
from tests.plans import flat, items_of, quietly, simple

ZIPF = 1 / np.arange(1, 101)
FIBONACCI = [1e-9, 1, 1.01, 1.02, 2.05, 3.1, 5.2, 8.4, 13.7, 22.2, 36]


def sources_of(weights, size, **options):
    """With one sample to a source, a mix's items are the sources of its draws."""
    return cr.mix(cr.parts([1] * len(weights)), weights, size=size, **options).to_numpy()


def drift(weights, size, seed=0):
    return quality.drift(sources_of(weights, size, seed=seed), weights)


@given(st.lists(st.floats(0, 100), min_size=1, max_size=12).filter(any), st.integers(0, 9))
def test_every_prefix_is_within_three_draws_of_its_shares(weights, seed):
    assert drift(weights, 2000, seed) < 3


@pytest.mark.parametrize("weights", [ZIPF, FIBONACCI], ids=["zipf", "fibonacci"])
def test_deep_trees_do_not_drift(weights):
    assert drift(weights, 200_000) < 3


def test_the_pile_does_not_drift(table):
    assert drift(table("pile_mixture").weight_percent.to_numpy(), 500_000) < 3


@given(st.lists(st.integers(0, 12), min_size=1, max_size=7).filter(any))
def test_whole_weights_are_exact_in_each_aligned_run(weights):
    for run in sources_of(weights, 20 * sum(weights)).reshape(20, -1):
        assert np.bincount(run, minlength=len(weights)).tolist() == weights


@pytest.mark.parametrize(
    "weights", [[1, 1], [2, 1, 1], [7, 2, 1], [3, 2], [0.5, 0.4, 0.1]], ids=str
)
@pytest.mark.parametrize("ranks", [2, 5, 8, 10])
def test_no_rank_gets_a_skewed_mix(weights, ranks):
    assert quality.skew(sources_of(weights, 40_000 * ranks), weights, ranks) < 0.01


@given(st.lists(simple.filter(len), min_size=2, max_size=2), st.integers(1, 20))
def test_each_source_carries_on_through_its_own_epochs_and_any_phase(orders, size):
    marked = [cr.indices(64, start=100 * i)[order] for i, order in enumerate(orders)]
    mix = cr.mix(marked, [1, 2], size=size, phases={2: [5, 1], 3: [0, 1]})
    stream = flat([items_of(mix, epoch) for epoch in range(5)])
    for i, source in enumerate(marked):
        own = [item for item in stream if item // 100 == i]
        assert own == items_of(source.cycle(len(own)))


@given(st.lists(simple, max_size=4), st.integers(0, 3))
def test_without_weights_an_epoch_holds_every_sample_once(orders, epoch):
    expected = flat([items_of(order, epoch) for order in orders])
    assert sorted(items_of(quietly(cr.mix)(orders), epoch)) == sorted(expected)


def test_a_source_that_runs_out_is_reshuffled():
    items = cr.mix([part.shuffle() for part in cr.parts([10, 10])], [9, 1], size=20).to_numpy()
    first = items[items < 10].tolist()
    assert (len(first), sorted(first[:10])) == (18, list(range(10)))
    assert first[10:] != first[:8]


def test_a_phase_and_a_new_source_leave_earlier_epochs_alone():
    a, b, c = cr.parts([100, 100, 100])
    old = cr.mix([a, b], [1, 1], size=12)
    new = cr.mix([a, b, c], [1, 1, 0], size=12, phases={1: [3, 1, 0], 2: [1, 1, 1]})
    assert items_of(new) == items_of(old)
    assert sorted(items_of(new, 1)) == [*range(6, 15), *range(106, 109)]
    assert items_of(cr.mix([a, b, c], [0.3, 1, 0])) == items_of(cr.mix([a, b], [0.3, 1]))


def test_with_lengths_the_weights_are_shares_of_tokens():
    lengths = np.concatenate([np.arange(1, 101), np.full(50, 700.5), np.full(20, 3)])
    short, long, tiny = cr.parts([100, 50, 20])
    nested = cr.mix([short.shuffle(), tiny], [1, 3], size=7)
    items = cr.mix([nested, long.shuffle()], [3, 1], size=400_000, lengths=lengths).to_numpy()
    assert lengths[items[(items >= 100) & (items < 150)]].sum() / lengths[items].sum() == (
        pytest.approx(0.25, abs=0.001)
    )


@pytest.mark.parametrize(
    "source",
    [
        cr.weighted([9, 1, 0], size=2),
        cr.balanced([0, 1, 1], size=1),
        cr.repeated([0.5, 0.25, 0.25]),
        cr.concat([cr.indices(2).cycle(1), cr.indices(1, start=2).repeat_each(2)]),
    ],
    ids=repr,
)
def test_a_sources_mean_length_is_that_of_its_draws(source):
    lengths = np.array([1, 10, 30, 5])
    items = cr.mix([source, cr.indices(1, start=3)], [1, 1], size=9000, lengths=lengths).to_numpy()
    assert 5 * (items == 3).sum() / lengths[items].sum() == pytest.approx(0.5, abs=0.02)


def test_mixes_nest():
    a, b, c = cr.parts([1, 1, 1])
    mix = cr.mix([cr.mix([a, b], [3, 1], size=5), c], [2, 1], size=600)
    assert np.bincount(mix.to_numpy()).tolist() == [300, 100, 200]


def test_any_draw_of_a_huge_mix_comes_in_constant_memory():
    tracemalloc.start()
    mix = cr.mix([part.shuffle() for part in cr.parts([10**10] * 100)], ZIPF, size=2**62)
    drawn = mix.take(np.arange(2**62 - 10_000, 2**62)) // 10**10
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert abs(np.bincount(drawn) - 10_000 * ZIPF / ZIPF.sum()).max() < 6
    assert peak < 3e6


@given(st.lists(st.integers(1, 2**60), min_size=2, max_size=4), st.integers(0, 2**63 - 50))
def test_counts_are_exact_up_to_the_last_draw(weights, draw):
    mix = cr.mix(cr.parts([2**60] * len(weights)), weights, size=2**62)
    epoch, position = divmod(draw, 2**62)
    source, turn = divmod(int(mix.take([position], epoch=epoch)[0]), 2**60)
    assert (turn - draw * weights[source] // sum(weights) + 3) % 2**60 <= 6


def test_an_epoch_beyond_the_last_draw_is_refused():
    with pytest.raises(ValueError, match="last draw"):
        cr.mix(cr.parts([1, 1]), size=2**62).take([0], epoch=2)


def test_a_weighted_pick_has_its_expected_mean_length_at_any_size():
    picked = cr.subset([3, 1, 99])[cr.weighted([1, 3, 0], size=10**15)]  # (10 + 3 * 2) / 4
    order = cr.mix([picked, cr.indices(1)], [1, 1], size=300, lengths=[8, 2, 0, 10])
    assert abs((order.to_numpy() == 0).sum() - 100) <= 1


def test_a_source_without_replacement_counts_by_the_samples_that_it_draws():
    """Both samples come in each of its epochs, so its mean length is 5, whatever their weights."""
    lopsided = cr.weighted([1000, 1], replacement=False)
    order = cr.mix([lopsided, cr.indices(1, start=2)], [1, 1], size=600, lengths=[1, 9, 5])
    assert (order.to_numpy() == 2).sum() == 300
