from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from benchmarks.measure import standard_lengths
from benchmarks.quality import fewest_batches, has_trend_or_cycle, mates_kept, padding
from tests.plans import at_least_two, flat, items_of, job, maybe, per_sample, quietly, simple

tolerances = st.sampled_from([0, 1e-9, 0.02, 0.5, 7])


def shuffled(lengths, budget, **options):
    return cr.batch_by_length(cr.indices(len(lengths)).shuffle(), lengths, budget, **options)


@given(simple, per_sample(12), st.integers(12, 50), maybe, tolerances, st.integers(0, 2))
def test_every_item_comes_once_within_all_limits(order, lengths, budget, most, tolerance, epoch):
    plan = cr.batch_by_length(order, lengths, budget, max_size=most, tolerance=tolerance)
    batches = plan.tolist(epoch)
    assert sorted(flat(batches)) == sorted(items_of(order, epoch))
    assert all(len(batch) * lengths[batch].max() <= budget for batch in batches)
    assert all(len(batch) <= (most or np.inf) for batch in batches)


@given(st.lists(st.floats(0, 1), max_size=60), st.floats(1, 5), tolerances)
def test_rounding_never_breaks_a_budget(lengths, budget, tolerance):
    lengths = [*lengths, *[0.1] * 60, *[budget / 7] * 9]
    for batch in shuffled(lengths, budget, tolerance=tolerance).tolist():
        assert len(batch) * Fraction(max(lengths[index] for index in batch)) <= Fraction(budget)


@given(st.lists(st.integers(0, 40), max_size=80), st.integers(40, 200))
def test_no_tolerance_gives_the_fewest_batches(lengths, budget):
    assert len(shuffled(lengths, budget, tolerance=0)) == fewest_batches(lengths, budget)


@given(st.lists(st.floats(0, 40), max_size=80), tolerances)
def test_the_same_samples_make_equally_many_batches(lengths, tolerance):
    plan = shuffled(lengths, 99, tolerance=tolerance)
    assert len({len(plan.tolist(epoch)) for epoch in range(4)}) == 1


@given(per_sample(12), per_sample(30), tolerances)
def test_each_column_keeps_its_own_budget(first, second, tolerance):
    lengths = np.column_stack([first, second])
    batches = shuffled(lengths, (24, 90), tolerance=tolerance).tolist()
    assert sorted(flat(batches)) == list(range(len(lengths)))
    assert all((len(batch) * lengths[batch].max(axis=0) <= (24, 90)).all() for batch in batches)


def test_translation_pairs_pad_little_on_either_side(table):
    lengths = table("multi30k_train_en_de")
    batches = shuffled(lengths, [1024, 1024]).tolist()
    assert max(padding(batches, lengths[side].to_numpy()) for side in lengths) < 0.08


def test_quality_on_the_standard_lengths():
    lengths = standard_lengths()
    plan = shuffled(lengths, 16_384)
    first = plan.tolist()
    assert padding(first, lengths) <= 0.01
    assert len(first) <= 1.01 * fewest_batches(lengths, 16_384)
    assert mates_kept(first, plan.tolist(1))[0] <= 0.03


@pytest.mark.parametrize(
    ("name", "column", "unit", "budget"),
    [
        ("librispeech_train_clean_100", "num_samples", 16_000, 200),
        ("common_voice_en_durations", "duration_ms", 1000, 200),
        ("openchat_v1_token_lengths", "num_tokens", 1, 16_384),
    ],
)
def test_real_lengths_pad_little_and_show_no_pattern(table, name, column, unit, budget):
    lengths = table(name)[column].to_numpy() / unit
    batches = shuffled(lengths, budget).tolist()
    assert padding(batches, lengths) <= 0.011
    assert not has_trend_or_cycle(np.array([lengths[batch].max() for batch in batches]))


@pytest.mark.parametrize("batch", [cr.batch_by_length, cr.pack])
@pytest.mark.parametrize("copies", [1, 30])
def test_lengths_show_no_trend_or_cycle(batch, copies):
    lengths = np.tile(np.arange(1, 1001), copies)
    plan = batch(cr.indices(len(lengths)).shuffle(), lengths, 4000)
    for epoch in range(3):
        longest = np.array([lengths[each].max() for each in plan.tolist(epoch)])
        assert not has_trend_or_cycle(longest)
    assert has_trend_or_cycle(np.sort(longest))
    assert has_trend_or_cycle(np.concatenate([np.sort(run) for run in np.array_split(longest, 8)]))


def test_batches_follow_the_order():
    lengths = np.random.RandomState(0).randint(1, 30, 20_000)
    batches = cr.batch_by_length(cr.indices(20_000), lengths, 100).tolist()
    assert np.corrcoef([np.median(batch) for batch in batches], range(len(batches)))[0, 1] > 0.99


def test_more_tolerance_trades_padding_for_variety():
    lengths = standard_lengths(30_000)
    plans = [shuffled(lengths, 8192, tolerance=tolerance) for tolerance in (0, 0.05, 0.3)]
    assert np.all(np.diff([padding(plan.tolist(), lengths) for plan in plans]) > 0)
    assert np.all(np.diff([mates_kept(plan.tolist(), plan.tolist(1))[0] for plan in plans]) < 0)


def test_max_size_holds_beside_the_budget():
    assert sorted(map(len, shuffled([1.0] * 100, 60, max_size=8).tolist())) == [4] + [8] * 12


def test_a_quadratic_cost_sends_the_long_ones_alone():
    seconds = np.array([1] * 100 + [50] * 2)
    batches = shuffled(seconds + seconds**2 / 30, 200).tolist()
    assert sorted(batch for batch in batches if max(batch) >= 100) == [[100], [101]]


@given(simple, per_sample(12), st.integers(1, 20), tolerances, st.sampled_from(["skip", "alone"]))
def test_each_window_is_batched_by_itself_and_in_turn(order, lengths, window, tolerance, oversize):
    def batched(order, **options):
        options |= {"tolerance": tolerance, "oversize": oversize}
        return quietly(cr.batch_by_length)(order, lengths, 11, **options).tolist(1)

    items, batches = items_of(order, 1), batched(order, window=window)
    for start in range(0, len(items), window):
        own = batched(cr.subset(items[start : start + window]))
        assert sorted(batches[: len(own)]) == sorted(own)
        del batches[: len(own)]
    assert not batches


@given(st.lists(st.integers(0, 10), max_size=40), st.integers(2, 5), st.integers(0, 15), st.data())
def test_min_size_costs_no_batch_and_fails_only_where_it_must(lengths, least, spare, data):
    lengths, budget = np.array(lengths, int), 10 * least + spare
    options = {"tolerance": 0, "window": data.draw(st.none() | st.integers(1, 40))}
    window = options["window"] or 40
    runs = [lengths[start : start + window] for start in range(0, len(lengths), window)]
    plan = cr.batch_by_length(cr.indices(len(lengths)), lengths, budget, min_size=least, **options)
    if any(fewest_batches(run, budget) * least > len(run) for run in runs):
        with pytest.raises(ValueError, match=f"min_size is {least}, but .* cannot fill"):
            plan.tolist()
        return
    assert sorted(flat(plan.tolist())) == list(range(len(lengths)))
    assert len(plan) == sum(fewest_batches(run, budget) for run in runs)
    for batch in plan.tolist():
        assert len(batch) >= least
        assert len(batch) * lengths[batch].max() <= budget
        assert min(batch) // window == max(batch) // window


@given(per_sample(12), per_sample(30), tolerances)
def test_min_size_holds_beside_several_budgets(first, second, tolerance):
    lengths = np.column_stack([first, second])
    for batch in shuffled(lengths, (60, 150), tolerance=tolerance, min_size=3).tolist():
        assert len(batch) >= 3
        assert (len(batch) * lengths[batch].max(axis=0) <= (60, 150)).all()


@given(at_least_two, st.integers(1, 4), st.none() | per_sample(12))
def test_under_a_split_every_part_keeps_the_plans_min_size(plan, ranks, lengths):
    steps = zip(*job(plan, ranks, split=cr.Split(lengths)), strict=True)
    for batch, parts in zip(plan.tolist(), steps, strict=True):
        assert min(map(len, parts)) >= 2
        assert set(flat(list(parts))) == set(batch)
        assert sum(map(len, parts)) == max(len(batch), 2 * ranks)


def test_five_samples_leave_no_batch_of_one():
    assert sorted(map(len, shuffled([10] * 5, 40, min_size=2).tolist())) == [2, 3]


def test_the_sampler_takes_the_plans_min_size():
    steps = list(cr.Sampler(shuffled([1] * 17, 16, min_size=2).interleave(2)))
    assert (sorted(map(len, steps)), sorted(flat(steps))) == ([2, 15], list(range(17)))
    samplers = job(shuffled([10] * 6, 20, min_size=2), 2)
    passes = list(map(list, samplers))
    assert [len(step) for own in passes for step in own] == [2] * 4
    assert sum(sampler.padding for sampler in samplers) == 2
    assert samplers[0].collect(map(flat, passes))[1] == list(range(6))


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([3, 6, 4], {}, r"lengths\[1\] is 6, so a batch of min_size=2 is above the budget of 10"),
        ([3, 11], {"oversize": "alone"}, r"lengths\[1\] is 11, so a batch of min_size=2"),
        ([3, 3], {"max_size": 1}, "min_size is 2, but max_size is 1"),
    ],
)
def test_a_min_size_that_cannot_hold_is_refused_at_construction(lengths, options, message):
    with pytest.raises(ValueError, match=message):
        shuffled(lengths, 10, min_size=2, **options)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (1, {}, "need 2 samples, and it has 1; lower min_size, or add samples"),
        (3, {"max_size": 2}, "need 4 samples, and it has 3; .*allow larger batches"),
        (9, {"window": 4}, "the window from position 8 .* has 1; .*choose another window"),
    ],
)
def test_samples_that_cannot_fill_a_batch_are_refused_with_the_remedy(count, options, message):
    with pytest.raises(ValueError, match=message):
        len(shuffled([1] * count, 10, min_size=2, **options))


def test_a_change_that_leaves_too_few_for_min_size_names_at():
    new = shuffled([1] * 5, 10, min_size=2)
    with pytest.raises(ValueError, match=r"it has 1; .*move its `at`"):
        cr.Order(new._plan.order).batch(2).then(new, at=2).tolist()
    assert [*map(len, cr.Order(new._plan.order).batch(2).then(new, at=1).tolist())] == [2, 3]


def test_min_size_judges_only_the_samples_that_are_batched():
    plan = quietly(cr.batch_by_length)(
        cr.indices(3), [3, 11, 3, 9], 10, min_size=2, oversize="skip"
    )
    assert plan.tolist() == [[0, 2]]
    straying = cr.order_from(lambda epoch: [0, 1 + epoch], name="straying")
    plan = cr.batch_by_length(straying, [3, 3, 9], 10, min_size=2)
    with pytest.raises(ValueError, match=r"lengths\[2\] is 9"):
        plan.tolist(1)
