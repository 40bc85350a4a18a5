from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from tests.plans import flat, items_of, job, per_sample, quietly, simple, some


@given(simple, per_sample(3), some, st.booleans())
def test_each_group_is_cut_in_the_orders_order(order, groups, size, drop_last):
    expected = []
    for group in range(4):
        own = [item for item in items_of(order, 1) if groups[item] == group]
        expected += [own[start : start + size] for start in range(0, len(own), size)]
    expected = [batch for batch in expected if len(batch) == size or not drop_last]
    plan = quietly(cr.batch_by_group)(order, groups, size, drop_last=drop_last)
    assert sorted(plan.tolist(1)) == sorted(expected)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=12), st.data())
def test_classes_and_their_samples_take_turns_across_epochs(sizes, data):
    classes, per_class = data.draw(st.integers(1, len(sizes))), data.draw(st.integers(1, 8))
    labels = np.random.RandomState(0).permutation(np.repeat(range(len(sizes)), sizes))
    options = {"classes": classes, "per_class": per_class, "seed": data.draw(some)}
    short = cr.class_batches(labels, num_batches=data.draw(some), **options)
    batches = [batch for epoch in range(8) for batch in short.tolist(epoch)]
    assert batches == cr.class_batches(labels, num_batches=len(batches), **options).tolist()
    turns, shown = np.zeros(len(sizes)), np.zeros(len(labels))
    for batch in batches:
        hands = np.reshape(batch, (classes, per_class))
        assert len(set(labels[hands[:, 0]])) == classes
        for hand in hands:
            (label,) = set(labels[hand])
            assert len(set(hand)) == min(per_class, sizes[label])
            turns[label] += 1
            np.add.at(shown, hand, 1)
            assert np.ptp(shown[labels == label]) <= 1
        assert np.ptp(turns) <= 1


def test_eight_classes_of_four_on_two_ranks():
    labels = np.repeat(range(8), 4)
    batches = [b for s in job(cr.class_batches(labels, classes=2, per_class=2), 2) for b in s]
    assert [sorted(Counter(labels[batch]).values()) for batch in batches] == [[2, 2]] * 8
    assert sorted(flat(batches)) == list(range(32))


def test_every_pair_of_classes_meets():
    plan = cr.class_batches(range(7), classes=3, per_class=1, num_batches=7000)
    pairs = Counter((a, b) for batch in plan.tolist() for a in batch for b in batch if a < b)
    assert len(pairs) == 21
    assert 900 < min(pairs.values()) <= max(pairs.values()) < 1100


@pytest.mark.parametrize(("top", "kind"), [(2**63, int), (2**80, int), (2**63, np.uint64)])
def test_groups_that_are_large_hashes_stay_apart(top, kind):
    plan = cr.batch_by_group(cr.indices(3), [kind(top + 1), kind(top + 2), 5], 4)
    assert plan == cr.batch_by_group(cr.indices(3), [1, 2, 0], 4)
