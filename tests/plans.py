"""Hypothesis strategies for every kind of plan. A line here puts a plan under all the laws."""

from functools import partial

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

import croupier as cr
from croupier import shards
from croupier._base.errors import replaying

PUBLIC = {name: getattr(cr, name) for name in cr.__all__}
DATASET = 64  # every order below draws indices under this
seeds = st.integers(0, 9) | st.tuples(st.integers(-2, 2**70), st.integers(0, 3))
sizes = st.integers(0, 24)
some = st.integers(1, 5)
maybe = st.none() | some
index = st.integers(0, DATASET - 1)


def quietly(make):
    """For plans that are valid, but that no user would mean."""

    def quiet(*args, **options):
        with replaying():
            return make(*args, **options)

    return quiet


def per_sample(most, least=0):
    return st.integers(0, 999).map(
        lambda seed: np.random.RandomState(seed).randint(least, most + 1, DATASET)
    )


def rolled(items, epoch):
    return np.roll(items, epoch % 7)


def ragged(size, epoch):
    """A number of batches that varies by epoch."""
    width = 1 + (epoch + 1) % 3
    return [list(range(start, min(start + width, size))) for start in range(0, size, width)]


@quietly
def mixed(mix, sources, weights, size, seed):
    weights = [weight * bool(len(each)) for weight, each in zip(weights, sources, strict=False)]
    if not any(weights):
        return mix(sources, seed=seed)
    return mix(sources, weights, seed=seed, **{"size" if mix is cr.mix else "num_batches": size})


@quietly
def drained(sources, weights, seed):
    weights = [weight * bool(len(each)) for weight, each in zip(weights, sources, strict=False)]
    return cr.mix(sources, weights if any(weights) else None, seed=seed, replacement=False)


def distinct(order, keys, size, drop_last):
    try:
        return quietly(cr.batch_distinct)(order, keys, size, drop_last=drop_last)
    except ValueError as error:
        assume("leaves no batch" not in str(error))
        raise


@quietly
def phased(first, second, size, lengths):
    sources = [cr.concat([first, cr.indices(1)]), cr.concat([second, cr.indices(2)])]
    return cr.mix(sources, [1, 0], size=size, lengths=lengths, phases={1: [1, 2.5], 3: [0, 1]})


def sharded(order, shards, window):
    cuts = sorted(min(cut, len(order)) for cut in shards)
    return order.shuffle(blocks=np.diff([0, *cuts, len(order)]), window=window)


def cycled(plan, size):
    return plan.cycle(size if len(plan) else 0)


def calling(method, receiver, *args, **options):
    return st.builds(lambda on, *a, **o: getattr(on, method)(*a, **o), receiver, *args, **options)


weights = st.lists(st.sampled_from([0, 1, 2, 0.3]), max_size=20).map(lambda w: [*w, 1])
shares = st.lists(st.sampled_from([0, 1, 3, 0.7]), min_size=3, max_size=3)
labels = st.lists(st.sampled_from("abcd"), max_size=20).map(lambda some: [*some, "a", "e"])
ends = st.none() | st.integers(-20, 20)
slices = st.builds(slice, ends, ends, st.sampled_from([None, 2, -1, -3]))

SOURCES = {
    "indices": st.builds(cr.indices, sizes, start=st.integers(0, 40)),
    "subset": st.builds(cr.subset, st.lists(index, max_size=24)),
    "where": st.builds(cr.where, st.lists(st.booleans(), max_size=40)),
    "order_from": st.lists(index, max_size=20).map(
        lambda items: cr.order_from(partial(rolled, items), name=f"rolled {items}")
    ),
    "divide": st.builds(
        lambda keys, seed: cr.divide(keys, [1, 3], seed=seed)[0], per_sample(30), seeds
    ),
    "weighted": st.builds(cr.weighted, weights, size=st.none() | sizes, seed=seeds),
    "weighted, no replacement": st.builds(
        lambda w, size: cr.weighted(w, size=min(size, np.count_nonzero(w)), replacement=False),
        weights,
        sizes,
    ),
    "balanced": st.builds(
        cr.balanced, labels, power=st.sampled_from([0, 0.5, 1]), size=st.none() | sizes, seed=seeds
    ),
    "repeated": st.builds(cr.repeated, weights, seed=seeds),
}


def derived(inner):
    several = st.lists(inner, max_size=3)
    return {
        "shuffle": calling("shuffle", inner, seeds),
        "shuffle, equal blocks": calling("shuffle", inner, seeds, blocks=some, window=some),
        "shuffle, listed blocks": st.builds(sharded, inner, st.lists(sizes, max_size=5), some),
        "sort_by": calling("sort_by", inner, per_sample(4), reverse=st.booleans()),
        "repeat_each": calling("repeat_each", inner, st.integers(1, 3)),
        "cycle": st.builds(cycled, inner, sizes),
        "interleave": calling("interleave", inner, some),
        "at_epoch": calling("at_epoch", inner, some),
        "slice": st.builds(quietly(lambda order, ends: order.at_epoch(1)[ends]), inner, slices),
        "order[other]": st.builds(
            lambda order, n: order[cr.indices(min(n, len(order))).shuffle()], inner, sizes
        ),
        "concat": st.builds(quietly(cr.concat), several),
        "mix": st.builds(mixed, st.just(cr.mix), several, shares, st.none() | sizes, seeds),
        "mix, no replacement": st.builds(drained, several, shares, seeds),
        "mix, phases": st.builds(phased, inner, inner, sizes, per_sample(9, least=1)),
    }


sources = st.one_of(*SOURCES.values())
simple = sources | st.one_of(*derived(sources).values())
ORDERS = {**SOURCES, **derived(simple)}
orders = st.one_of(*ORDERS.values())

lengths, alone = per_sample(12), st.just("alone")
columns = st.tuples(lengths, per_sample(4)).map(np.column_stack)
capacities = st.tuples(st.integers(8, 30), st.integers(3, 9))
slacks = st.sampled_from([0.01, 0.07, 0.5, 9])


def packs(lengths, capacity, **options):
    return st.builds(cr.pack, simple, lengths, capacity, max_size=maybe, oversize=alone, **options)


key_rows = st.lists(per_sample(30), min_size=1, max_size=3).map(np.column_stack)
BATCHED = {
    "batch": calling("batch", simple, some),
    "batch_by_length": st.builds(
        cr.batch_by_length, simple, lengths, st.integers(8, 40), max_size=maybe, oversize=alone
    ),
    "pack": st.builds(
        cr.pack, simple, lengths, st.integers(8, 30), max_size=maybe, window=maybe, oversize=alone
    ),
    "batch_by_length, window": st.builds(
        cr.batch_by_length, simple, lengths, st.integers(8, 40), window=some, oversize=alone
    ),
    "pack, slack": packs(lengths, st.integers(8, 30), slack=slacks, window=maybe),
    "pack, keep_order": packs(lengths, st.integers(8, 30), keep_order=st.just(True)),
    "pack, two limits": packs(columns, capacities, slack=st.just(0) | slacks, window=maybe),
    "batch_by_group": st.builds(cr.batch_by_group, simple, per_sample(2), some),
    "batch_by_group, sizes": st.builds(
        cr.batch_by_group,
        simple,
        per_sample(5, least=3),
        st.fixed_dictionaries(dict.fromkeys(range(2, 6), some)),
        window=maybe,
    ),
    "batch_distinct": st.builds(distinct, simple, key_rows, some, st.booleans()),
    "class_batches": st.builds(
        cr.class_batches, labels, classes=st.integers(1, 2), per_class=some, seed=seeds
    ),
    "batches_from": sizes.map(lambda n: cr.batches_from(partial(ragged, n), name=f"ragged {n}")),
}
batched = st.one_of(*BATCHED.values())
BATCHES = {
    **BATCHED,
    "balance": st.builds(cr.balance, batched, lengths, group=some, window=maybe),
    "interleave of batches": calling("interleave", batched, some),
    "cycle of batches": st.builds(cycled, batched, sizes),
    "mix_batches": st.builds(
        mixed, st.just(cr.mix_batches), st.lists(batched, max_size=3), shares, maybe, seeds
    ),
}
# Apart from the other batches, since it changes how a sampler deals. Pairs can always fill a batch.
at_least_two = st.builds(
    lambda order, lengths, window: cr.batch_by_length(
        order.repeat_each(2), lengths, 36, min_size=2, window=window and 2 * window
    ),
    simple,
    lengths,
    maybe,
)
# So are these, which ranks get by lane.
block_sizes = st.lists(st.integers(0, DATASET), max_size=20).map(
    lambda cuts: np.diff([0, *sorted(cuts), DATASET])
)
lanes = calling(
    "shuffle",
    st.builds(shards.Shards, block_sizes, st.just(list)),
    st.none() | SOURCES["indices"] | SOURCES["subset"] | SOURCES["divide"],
    seed=seeds,
    lanes=st.none() | st.integers(1, 9),
    window=st.integers(1, 3),
)
LANES = {
    "lanes": lanes | st.builds(cycled, lanes, sizes),
    "lanes, batched": calling("batch", lanes, some)
    | st.builds(cr.batch_by_length, lanes, lengths, st.integers(12, 40))
    | st.builds(cr.pack, lanes, lengths, st.integers(12, 30), slack=st.just(0) | slacks)
    | st.builds(cr.batch_by_group, lanes, per_sample(2), some),
}
PLANS = {**ORDERS, **BATCHES, **LANES, "batch_by_length, min_size": at_least_two}
plans = orders | st.one_of(*BATCHES.values())


@st.composite
def splits(draw):
    """The options of a sampler that deals whole steps."""
    micro_batches, form = draw(maybe), draw(st.sampled_from(["runs", "even", "budget"]))
    if form == "runs":
        split = cr.Split(micro_batches=micro_batches)
    else:
        limit = {"budget": draw(st.integers(12, 30))} if form == "budget" else {}
        costs, padded = draw(st.none() | lengths), draw(st.booleans())
        limit = limit or {"micro_batches": micro_batches}
        split = cr.Split(draw(lengths), costs=costs, padded=padded, **limit)
    remainders = ["spread"] if split.padded or split.budget else ["spread", "pad", "drop"]
    return {"split": split, "remainder": draw(st.sampled_from(remainders))}


def items_of(plan, epoch=0):
    return plan.to_numpy(epoch).tolist() if isinstance(plan, cr.Order) else plan.tolist(epoch)


def flat(nested):
    return (
        [leaf for part in nested for leaf in flat(part)] if isinstance(nested, list) else [nested]
    )


def job(plan, world_size, **options):
    """One sampler for each rank."""
    return [cr.Sampler(plan, rank=r, world_size=world_size, **options) for r in range(world_size)]
