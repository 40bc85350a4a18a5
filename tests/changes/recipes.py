"""Hypothesis strategies for plans that can be joined, and for chains of changes."""

from functools import partial

import numpy as np
from hypothesis import strategies as st

import croupier as cr
from croupier import tokens
from croupier._base.mixer import Mixture
from tests import plans
from tests.changes.model import Recipe, Run
from tests.plans import lengths, maybe, per_sample, some

TEXTS = [tokens.Corpus(np.arange(size), [0, 3, 3, 9, size]) for size in (17, 30)]
STREAMS = [part.shuffle() for part in tokens.Sequences(TEXTS, 4).parts]
A, B, C = cr.parts([7, 4, 9])
SOURCES = [A.shuffle(), B, C.shuffle(1).repeat_each(2), cr.weighted([0] * 20 + [1, 2, 3], size=4)]
BATCH_SOURCES = [
    A.shuffle().batch(3),
    cr.pack(C.shuffle(), np.arange(20) % 5 + 1, 7, window=4),
    cr.batch_by_group(B, [0, 1] * 6, 2),
]


def by(batcher, *args, **options):
    def make(*args, **options):
        return lambda order: batcher(order, *args, **options)

    return st.builds(make, *args, **options)


def balanced(batch, costs, order):
    return cr.balance(batch(order), costs, group=2)


skipping, drop_last = st.sampled_from(["alone", "skip"]), st.booleans()
by_size = by(cr.Order.batch, some, drop_last=drop_last)
BATCHINGS = [
    by_size,
    by(cr.batch_by_length, lengths, st.integers(10, 40), oversize=skipping),
    by(cr.pack, lengths, st.integers(10, 30), window=maybe, oversize=skipping),
    by(cr.batch_by_group, per_sample(2), some, drop_last=drop_last),
    by(cr.batch_by_group, per_sample(1), st.just({0: 2, 1: 3}), window=maybe),
    by(cr.batch_by_length, lengths, st.integers(12, 40), window=some),
    by(cr.pack, lengths, st.integers(12, 30), slack=st.sampled_from([0.01, 0.5])),
    by(cr.pack, lengths, st.integers(12, 30), keep_order=st.just(True)),
    by(cr.pack, st.builds(np.column_stack, st.tuples(lengths, lengths)), st.just([14, 20])),
    by(cr.batch_distinct, per_sample(9), some),
]
plain = st.one_of(*BATCHINGS)
batchings = st.one_of(
    *BATCHINGS,
    st.builds(partial, st.just(balanced), plain, lengths),
    plain.map(lambda batch: lambda order: batch(order).interleave(2)),
)


@st.composite
def mixes(draw, sources):
    chosen = draw(st.permutations(sources))[: draw(st.integers(1, len(sources)))]
    weights = [draw(st.sampled_from([1, 3, 0.7])), *(draw(st.integers(0, 3)) for _ in chosen[1:])]
    size, seed = draw(st.integers(1, 14)), draw(st.integers(0, 1))
    return {"sources": chosen, "weights": weights, "size": size, "seed": seed}


def is_steady(order):
    return order._plan.facts.same_samples and not isinstance(order._plan, Mixture)


ORDERS = plans.simple.filter(lambda order: order._plan.call.name != "cycle")  # a recipe adds that


def unbatched(orders):
    return orders.map(lambda order: {"order": order})


@st.composite
def families(draw, kind):
    """A strategy for recipes, any two of which can be joined."""
    bases, batch = {
        "equal orders": lambda: (unbatched(st.just(draw(ORDERS))), batchings),
        "equal token streams": lambda: (unbatched(st.just(STREAMS[0])), by_size),
        "equal batches": lambda: (unbatched(st.just(draw(plans.batched))), None),
        "mixes": lambda: (mixes(SOURCES), batchings),
        "mixes of token streams": lambda: (mixes(STREAMS), by_size),
        "mixes of batches": lambda: (mixes(BATCH_SOURCES), None),
        "others": lambda: (unbatched(ORDERS.filter(is_steady)), batchings),
    }[kind]()
    batch = batch if batch is not None and draw(st.integers(0, 3)) else st.none()
    cycle = draw(st.none() | st.integers(1, 7))

    def recipe(base, batch):
        return Recipe(**base, batch=batch, cycle=cycle)

    def can_be_cycled(recipe):
        whole = Recipe(**vars(recipe) | {"cycle": None}).plan()
        return all(plans.items_of(whole, epoch) for epoch in range(3))

    found = st.builds(recipe, bases, batch)
    return found.filter(can_be_cycled) if cycle else found


KINDS = [
    "equal orders",
    "equal token streams",
    "equal batches",
    "mixes",
    "mixes of token streams",
    "mixes of batches",
    "others",
]


def change(draw, recipes, plan, run, at):
    """Makes one change, both in the plan and in the model, where the model stands."""
    run.settle()
    if draw(st.integers(0, 2)):
        new = draw(st.just(run.job.recipe) | recipes | recipes)
        run.job.then(new)
        return plan.then(new.plan(), at=at)
    count = draw(st.integers(0, 20 if run.cycle else run.room))
    run.skip(count)
    return plan.skip(count, at=at)


@st.composite
def chains(draw, kind):
    """A changed plan, and the model that has come as far as its last change."""
    recipes = draw(families(kind))
    recipe = draw(recipes)
    plan, run = recipe.plan(), Run(recipe)
    for _ in range(draw(st.integers(1, 6))):
        run.advance(draw(st.integers(0, 3) | st.integers(0, 20)))
        plan = change(draw, recipes, plan, run, run.place)
    return plan, run
