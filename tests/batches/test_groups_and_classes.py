import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from tests.plans import flat, items_of, job, per_sample, quietly, simple, some

sizes = some | st.fixed_dictionaries(dict.fromkeys(range(4), some))


@given(simple, per_sample(3), sizes, st.booleans(), st.none() | st.integers(1, 20))
def test_each_group_of_each_window_is_cut_in_the_orders_order(
    order, groups, sizes, drop_last, window
):
    plan = quietly(cr.batch_by_group)(order, groups, sizes, drop_last=drop_last, window=window)
    items, batches, span = items_of(order, 1), plan.tolist(1), window or len(order) + 1
    for first in range(0, len(items), span):
        expected = []
        for group in range(4):
            size = sizes[group] if isinstance(sizes, dict) else sizes
            own = [item for item in items[first : first + span] if groups[item] == group]
            cut = [own[start : start + size] for start in range(0, len(own), size)]
            expected += [batch for batch in cut if len(batch) == size or not drop_last]
        assert sorted(batches[: len(expected)]) == sorted(expected)
        del batches[: len(expected)]
    assert not batches


@pytest.mark.parametrize(
    "names", [["en", "de"], [b"en", b"de"], [7, -1], [True, False], [1.5, 0.5]]
)
def test_sizes_are_recorded_by_code(names):
    plan = cr.batch_by_group(cr.indices(6), names * 3, {names[0]: 3, "unused": 9, names[1]: 2})
    assert sorted(plan.tolist()) == [[0, 2, 4], [1, 3], [5]]
    assert plan == cr.batch_by_group(cr.indices(6), [1, 0] * 3, {0: 2, 1: 3})
    assert plan != cr.batch_by_group(cr.indices(6), [1, 0] * 3, {0: 3, 1: 2})
    assert pickle.loads(pickle.dumps(plan)).tolist() == plan.tolist()


def test_only_a_drawn_group_needs_a_size():
    with pytest.raises(ValueError, match="no entry for the group 'de'"):
        cr.batch_by_group(cr.indices(2), ["en", "de"], {"en": 2})
    with pytest.raises(ValueError, match=r"batch_size\['en'\] must be at least 1"):
        cr.batch_by_group(cr.indices(1), ["en"], {"en": 0})
    straying = cr.order_from(lambda epoch: [epoch], name="straying")
    plan = cr.batch_by_group(straying, ["en", "de"], {"en": 2})
    assert plan.tolist() == [[0]]
    with pytest.raises(ValueError, match="no entry for the group 'de'"):
        plan.tolist(1)


def test_a_window_too_small_for_a_full_batch_is_warned_of():
    with pytest.warns(UserWarning, match=r"\['b'\] have fewer than 8 samples in a window"):
        cr.batch_by_group(
            cr.indices(40), ["a", "b"] * 20, {"a": 2, "b": 8}, drop_last=True, window=4
        )


def test_under_a_split_all_ranks_get_one_kind_in_each_step():
    kinds = np.array(["text"] * 15 + ["image"] * 9)
    plan = cr.batch_by_group(cr.indices(24).shuffle(), kinds, 4)
    steps = list(zip(*job(plan, 2, split=cr.Split()), strict=True))
    assert [len(set(kinds[first + second])) for first, second in steps] == [1] * 7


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
