"""Samples above the limit, for both plans that have one."""

import pickle

import numpy as np
import pytest

import croupier as cr
from tests.plans import flat

pytestmark = [
    pytest.mark.parametrize("batch", [cr.batch_by_length, cr.pack]),
    pytest.mark.filterwarnings("error"),
]
LENGTHS = [3, 4, 11, 0, 12]
ALL = cr.indices(5)


def test_an_error_names_the_first(batch):
    with pytest.raises(ValueError, match=r"lengths\[2\] is 11.* 10, as .* 1 more.*oversize="):
        batch(ALL, LENGTHS, 10)


def test_skip_warns_once_and_lists_them(batch):
    with pytest.warns(UserWarning, match="skipping 2") as caught:
        plan = batch(ALL.shuffle(), LENGTHS, 10, oversize="skip")
    assert [warning.filename for warning in caught] == [__file__]
    assert sorted(flat(plan.tolist(1))) == [0, 1, 3]
    wrapped = cr.balance(plan, LENGTHS[:4], group=2).cycle(3)
    assert plan.skipped == wrapped.skipped == pickle.loads(pickle.dumps(plan)).skipped == [2, 4]


def test_alone_means_alone(batch):
    plan = batch(ALL.repeat_each(2), LENGTHS, 10, oversize="alone")
    assert sorted(each for each in plan.tolist() if {2, 4} & set(each)) == [[2], [2], [4], [4]]
    assert plan.skipped == []


@pytest.mark.parametrize(
    "order",
    [
        cr.subset([0, 1, 3]).shuffle(),
        ALL[:2],
        ALL.shuffle().sort_by(LENGTHS)[cr.indices(3)],
        cr.concat([part.shuffle() for part in cr.parts([2, 3])])[cr.indices(2)],
        cr.weighted([1, 1, 0, 1, 0]),
        cr.repeated([1, 0.5, 0, 1, 0]),
        cr.mix(cr.parts([2, 3]), [1, 0]),
        ALL.cycle(0),
    ],
    ids=repr,
)
def test_samples_that_are_never_drawn_are_not_judged(batch, order):
    assert set(flat(batch(order, LENGTHS, 10).tolist())) <= {0, 1, 3}


@pytest.mark.parametrize(
    "order",
    [
        ALL.cycle(1),
        ALL.shuffle()[cr.indices(1)],
        cr.weighted([1, 1, 1e-12]),
        cr.repeated([1, 1, 1e-6]),
        cr.mix(cr.parts([2, 3]), [1, 0], size=2, phases={50: [1, 1]}),
    ],
    ids=repr,
)
def test_samples_of_any_later_epoch_are_judged_at_once(batch, order):
    with pytest.raises(ValueError, match=r"lengths\[2\]"):
        batch(order, LENGTHS, 10)


def test_a_users_function_is_judged_as_its_epochs_come(batch):
    order = cr.order_from(lambda epoch: [0, epoch], name="later")
    with pytest.raises(ValueError, match=r"lengths\[2\]"):
        batch(order, LENGTHS, 10).tolist(2)
    with pytest.raises(ValueError, match="index 7"):
        batch(order, LENGTHS, 10).tolist(7)
    plan = batch(order, LENGTHS, 10, oversize="skip")
    with pytest.warns(UserWarning, match=r"lengths\[4\]"):
        assert plan.tolist(4) == [[0]]
    assert plan.skipped == [4]


def test_an_epoch_too_long_to_plan_is_refused_at_once(batch):
    with pytest.raises(ValueError, match=r"2\*\*31 - 1.*cycle"):
        batch(cr.indices(2).cycle(2**31), [1, 1], 10)
    batch(cr.indices(2).cycle(2**31 - 1), [1, 1], 10)


def test_a_later_source_changes_no_earlier_batch(batch):
    lengths = np.random.RandomState(0).randint(50, 400, 900)
    lengths[600:] += 3
    a, b, c = (part.shuffle() for part in cr.parts([300] * 3))
    old = cr.mix([a, b], [1, 2], size=200, lengths=lengths[:600])
    new = cr.mix([a, b, c], [1, 2, 0], size=200, lengths=lengths, phases={2: [1, 1, 1]})
    assert batch(old, lengths[:600], 999).tolist(1) == batch(new, lengths, 999).tolist(1)
