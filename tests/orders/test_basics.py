"""Each way to make and use an order, against the same thing done to a list."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from tests.plans import flat, items_of, job, per_sample, quietly, simple, slices, some

epochs = st.integers(0, 3)


def test_the_sources():
    assert items_of(cr.indices(["a", "b"], start=3)) == [3, 4]
    assert items_of(cr.subset([2**62, 0, 0])) == [2**62, 0, 0]
    assert items_of(cr.where(np.array([3, 1, 4]) > 2)) == [0, 2]
    assert [items_of(part) for part in cr.parts([2, [], range(1)])] == [[0, 1], [], [2]]


@given(st.lists(simple, max_size=3), epochs)
def test_concat(orders, epoch):
    joined = quietly(cr.concat)(orders)
    assert items_of(joined, epoch) == flat([items_of(each, epoch) for each in orders])


@given(simple, per_sample(3, least=-3), st.booleans(), epochs)
def test_sort_by_is_stable_in_both_directions(order, keys, reverse, epoch):
    expected = sorted(items_of(order, epoch), key=keys.__getitem__, reverse=reverse)
    assert items_of(order.sort_by(keys, reverse=reverse), epoch) == expected


@given(simple, some, epochs)
def test_repeat_each_and_at_epoch(order, times, epoch):
    items = items_of(order, epoch)
    assert items_of(order.repeat_each(times), epoch) == flat([[item] * times for item in items])
    assert items_of(order.at_epoch(epoch), 9) == items


@given(simple.filter(len), st.integers(0, 40))
def test_cycle_loses_nothing_at_a_cut(order, size):
    stream = flat([items_of(order, epoch) for epoch in range(3 * size // len(order) + 1)])
    assert flat([items_of(order.cycle(size), epoch) for epoch in range(3)]) == stream[: 3 * size]


def test_cycle_counts_beyond_64_bits():
    order = cr.indices(1000).shuffle()
    epoch, position = divmod(9 * 2**62 + 2**62 - 1, 1000)
    assert order.cycle(2**62).take([2**62 - 1], epoch=9) == order.take([position], epoch=epoch)


@given(simple, some)
def test_interleave_gives_each_rank_an_unbroken_run(order, ranks):
    runs = [list(each) for each in job(order.interleave(ranks), ranks, remainder="uneven")]
    assert runs == [run.tolist() for run in np.array_split(order.to_numpy(), ranks)]


@given(simple, slices)
def test_slices(order, ends):
    assert items_of(quietly(order.at_epoch(2).__getitem__)(ends), 5) == items_of(order, 2)[ends]


@given(simple, epochs)
def test_one_order_picks_from_another(order, epoch):
    other = cr.indices(len(order) // 2).shuffle()
    expected = order.to_numpy(epoch)[other.to_numpy(epoch)]
    assert items_of(order[other], epoch) == expected.tolist()


def test_a_split_that_would_leak_is_refused():
    with pytest.raises(ValueError, match=r"at_epoch\(0\)\[a:b\].*cr.indices\(n\)"):
        cr.indices(10).shuffle()[:8]


@pytest.mark.parametrize(
    "order", [cr.mix(cr.parts([9, 1]), [1, 1]), cr.repeated([1, 2.5]), cr.balanced([0, 0, 1])]
)
def test_a_split_after_oversampling_is_told_to_divide_first(order):
    with pytest.raises(ValueError, match=r"cr.divide\(.*before mixing or repeating"):
        order[:2]


def test_a_huge_split_is_lazy():
    fixed = cr.indices(2**62).shuffle().at_epoch(0)
    train = cr.indices(2**62)[fixed[10**18 :]].shuffle().interleave(4096)
    assert len(train) == 2**62 - 10**18
    assert len(set(train.take(range(1000)).tolist())) == 1000


def test_a_users_function_is_checked_in_every_epoch():
    growing = cr.order_from(lambda epoch: range(2 + epoch), name="growing")
    with pytest.raises(ValueError, match=r"make\(1\) gave 3"):
        growing.to_numpy(1)
    straying = cr.order_from(lambda epoch: [epoch], name="straying")
    with pytest.raises(ValueError, match="position 5"):
        cr.indices(3)[straying].to_numpy(5)
    with pytest.raises(ValueError, match="index 5"):
        straying.sort_by([0, 1]).to_numpy(5)
