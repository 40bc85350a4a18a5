import tracemalloc
from collections import Counter, UserList

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from croupier import _kernels
from croupier._base import arrays
from tests.plans import flat, job

RANDOM = np.random.RandomState(0)
rows = st.integers(1, 4).flatmap(
    lambda width: st.lists(st.tuples(*[st.integers(0, 11)] * width), min_size=1, max_size=30)
)


def distinct(keys, size, **options):
    return cr.batch_distinct(cr.indices(len(keys)).shuffle(), keys, size, **options)


def holders(keys, samples):
    return Counter(key for sample in samples for key in set(np.ravel(keys[sample]).tolist()))


def are_apart(keys, batches):
    return all(max(holders(keys, batch).values()) == 1 for batch in batches)


def mates(batches):
    return {(a, b) for batch in batches for a in batch for b in batch if a < b}


def test_equal_texts_go_to_different_batches():
    keys = list("aaabbbcdefgh")
    batches = distinct(keys, 4).tolist()
    assert (len(batches), sorted(flat(batches))) == (3, list(range(12)))
    assert are_apart(keys, batches)


def test_all_columns_share_one_space_and_a_row_may_repeat_its_own_key():
    assert len(distinct([["a", "b"], ["b", "c"], ["c", "a"]], 3)) == 3
    assert len(distinct([["a", "a"], ["b", "b"]], 2)) == 1


@given(rows, st.integers(1, 6), st.booleans())
def test_every_epoch_has_as_many_batches_and_no_key_twice_in_one(keys, size, drops):
    # Not known to have the same samples, so that each epoch finds its number by itself.
    order = cr.indices(keys).shuffle()[cr.order_from(lambda _: range(len(keys)), name="all")]
    undrawn = [(20 + extra,) * len(keys[0]) for extra in range(size)]  # or too few keys are refused
    plan = cr.batch_distinct(order, keys + undrawn, size, drop_last=drops)
    epochs = [plan.tolist(epoch) for epoch in range(4)]
    assert len(set(map(len, epochs))) == 1
    for batches in epochs:
        sizes, dealt = set(map(len, batches)), sorted(flat(batches))
        assert are_apart(keys, batches)
        assert dealt == (sorted(set(dealt)) if drops else list(range(len(keys))))
        assert sizes <= {size} if drops else max(sizes) <= size
        assert len(keys[0]) > 2 or max(sizes, default=0) - min(sizes, default=0) <= 1


@given(st.lists(st.integers(0, 7), min_size=1, max_size=60), st.integers(1, 8))
def test_one_column_always_reaches_the_bound(keys, size):
    counts = np.bincount(keys)
    assert len(distinct(keys, size)) == max(counts.max(), -(-len(keys) // size))
    if np.count_nonzero(counts) >= size:
        most = max(n for n in range(61) if np.minimum(counts, n).sum() >= n * size)
        assert len(distinct(keys, size, drop_last=True)) == most


@pytest.mark.parametrize(
    ("keys", "size"),
    [
        ((RANDOM.pareto(0.5, (4000, 2)) * 20 % 10**6).astype(int), 64),
        ([(a, -1 - b) for a in range(32) for b in range(32)], 32),
        (RANDOM.randint(0, 300, (3000, 3)), 50),
    ],
    ids=["a long tail", "every key in every batch", "triplets"],
)
def test_hard_keys_reach_the_bound_in_even_sizes(keys, size):
    bound = max(*holders(keys, range(len(keys))).values(), -(-len(keys) // size))
    for batches in map(distinct(keys, size).tolist, range(3)):
        assert len(batches) == bound
        assert np.ptp([*map(len, batches)]) <= 1
        assert are_apart(keys, batches)


@pytest.mark.parametrize("drops", [False, True])
def test_an_epoch_that_misses_the_count_takes_the_batches_of_the_search(drops, monkeypatch):
    keys, keep_apart = RANDOM.randint(0, 30, (100, 2)), _kernels.keep_apart
    count = len(distinct(keys, 8, drop_last=drops))
    monkeypatch.setattr(_kernels, "keep_apart", lambda *a: keep_apart(*a) if a[-1] == 1 else None)
    batches = distinct(keys, 8, drop_last=drops).tolist(1)
    assert len(batches) == count
    assert are_apart(keys, batches)


@pytest.mark.parametrize("drops", [False, True])
@pytest.mark.parametrize("count", [0, 1, 7, 200])
def test_the_batches_depend_on_the_items_alone(count, drops):
    plan = distinct(RANDOM.randint(0, 60, (200, 2)), 7, drop_last=drops)
    items = cr.Order(plan._plan.order).to_numpy(2)[:count]
    batches = plan._plan.call.again(cr.order_from(lambda _: items, name="left")).tolist()
    assert count < 200 or batches == plan.tolist(2)
    assert drops or sorted(flat(batches)) == sorted(items)


def test_batches_follow_the_order_and_are_new_in_each_epoch():
    assert cr.batch_distinct(cr.indices(6), range(6), 2).tolist() == [[0, 1], [2, 3], [4, 5]]
    plan = distinct(RANDOM.randint(0, 1500, (2000, 2)), 10)
    assert len(mates(plan.tolist(0)) & mates(plan.tolist(1))) < 0.01 * len(mates(plan.tolist(0)))
    means = [np.mean(batch) for batch in plan._plan.call.again(cr.indices(2000)).tolist()]
    assert np.corrcoef(means, range(len(means)))[0, 1] > 0.95


def test_the_samples_left_out_take_turns():
    plan = distinct([0] * 30 + list(range(1, 20)) * 2 + [20, 21], 8, drop_last=True)
    assert len(set(flat([plan.tolist(epoch) for epoch in range(60)]))) == 70


def test_copies_of_a_sample_share_its_key():
    assert len(cr.batch_distinct(cr.indices(2).repeat_each(3), [0, 1], 6)) == 3


def test_under_a_split_no_key_comes_twice_in_a_step():
    keys = RANDOM.randint(0, 50, (200, 2))
    steps = zip(*job(distinct(keys, 12), 3, split=cr.Split()), strict=True)
    assert are_apart(keys, [flat(list(step)) for step in steps])


def test_equal_keys_make_equal_plans_in_any_container():
    texts = [["b", "a"], ["é", "c"], ["a", "d"], ["c", "c"]]
    kinds = [np.array, pd.DataFrame, pd.Series, pa.array, lambda rows: [*map(np.array, rows)]]
    assert {distinct(kind(texts), 2) for kind in kinds} == {distinct(texts, 2)}
    assert distinct([[3], [1]], 2) == distinct([3.0, 1.0], 2)
    assert len(distinct([[2**63 + 1, -1], [2**63 + 2, -2]], 2)) == 1


@pytest.mark.parametrize("form", [list, lambda rows: UserList(answer for _, answer in rows)])
def test_one_long_text_widens_no_other(form):
    keys = form([(f"q{number}", f"a{number}") for number in range(1000)] + [("q", "a" * 10**5)])
    tracemalloc.start()
    distinct(keys, 8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([["q", "yes"], ["r", "yes"], ["s", "yes"]], "'yes' is in 3 of 3 samples"),
        ([["a", "b"], ["c"], ["d", "e"]], r"keys\[1\] is \['c'\].*rows of one length"),
        ([["a", "b"], ["c", None], ["d", "e"]], r"keys\[1, 1\] is None"),
        ([[1, 2], [3, 4], [np.nan, 5]], r"keys\[2, 0\] is nan"),
        ([1, 2], "index 2 is drawn"),
        (np.zeros((3, 0)), "0 columns"),
    ],
)
def test_bad_keys_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        cr.batch_distinct(cr.indices(3), keys, 2, drop_last=True)


def test_keys_that_fill_no_batch_are_refused_even_if_the_samples_vary():
    with pytest.raises(ValueError, match="'yes' is in 3 of 3 samples"):
        cr.batch_distinct(cr.weighted([1, 2, 3]), [[q, "yes"] for q in "qrs"], 2, drop_last=True)


def test_an_order_that_fills_no_batch_is_refused():
    with pytest.raises(ValueError, match=r"drop_last leaves no batch.*'a' is in 2 of 2 samples"):
        cr.batch_distinct(cr.indices(2), list("aab"), 2, drop_last=True)


def test_what_a_change_leaves_may_fill_no_batch():
    old = cr.batch_by_group(cr.indices(6), [0, 0, 0, 1, 1, 1], 3)
    new = cr.batch_distinct(cr.indices(6), list("abcddd"), 2, drop_last=True)
    plan = old.then(new, at=1)
    assert (plan.tolist(), plan.tolist(1)) == ([[0, 1, 2]], new.tolist(1))


@given(st.lists(st.integers(-(2**32), 2**32) | st.integers(0, 3), min_size=1))
def test_keys_far_apart_are_numbered_as_numpy_does(keys):
    distinct, codes = arrays.labels("keys", keys)
    assert [distinct.tolist(), codes.tolist()] == [
        each.tolist() for each in np.unique(keys, return_inverse=True)
    ]
