"""`data.parts` among the other plans."""

import pickle
import pickletools

import numpy as np
import pytest
from torch.utils.data import DataLoader

import croupier as cr
from croupier import tokens
from tests.tokens import files
from tests.tokens.files import in_memory, numbered

EPOCH = 2**40
WEB = numbered([1 + at * at % 11 for at in range(200)])  # 1,000 tokens or so
CODE = numbered([9, 0, 30, 4], start=5000)
DATA = tokens.Sequences([in_memory(WEB), in_memory(CODE)], 8, window=16)
SIZES = [sum(map(len, WEB)) // 8, 5]


def mixed(size=100):
    return cr.mix([part.shuffle() for part in DATA.parts], [3, 1], size=size)


def part(documents=WEB, length=8, **options):
    return tokens.Sequences(in_memory(documents), length, **options).parts[0]


@pytest.mark.parametrize("epoch", [0, 1, 2**22 - 1])
def test_a_part_numbers_its_sequences_as_they_lie_in_the_stream(epoch):
    assert all(isinstance(each, cr.Order) for each in DATA.parts)
    assert list(map(len, DATA.parts)) == SIZES
    assert cr.concat(DATA.parts).to_numpy(epoch).tolist() == [
        epoch * EPOCH + place for place in range(len(DATA))
    ]


def test_indices_of_the_dataset_is_epoch_0_of_each_in_turn():
    numbers = [DATA.spans(index)[0] for index in cr.Sampler(cr.indices(DATA))]
    assert numbers == [0] * SIZES[0] + [1] * SIZES[1]


def test_the_epochs_end():
    for order, epoch in [(DATA.parts[1], 2**22), (mixed(200), 2**22), (part().cycle(10**8), 10)]:
        with pytest.raises(ValueError, match=r"a token stream has only 2\*\*22"):
            order.take(range(5), epoch=epoch)


def test_shares_of_draws_are_shares_of_tokens_and_no_token_is_lost_between_epochs():
    drawn = np.concatenate([mixed(4 * 43).to_numpy(epoch) for epoch in range(5)])
    assert len(set(drawn.tolist())) == len(drawn)
    seen = np.concatenate([DATA[index]["input_ids"] for index in drawn])
    assert (seen >= 5000).mean() == 1 / 4
    assert np.bincount(seen[seen >= 5000] - 5000).tolist() == [40] * 43


def test_capped_passes():
    counts = cr.cap_weights([1, 1], DATA.parts, draws=100, passes=2)
    plan = cr.mix([each.shuffle() for each in DATA.parts], counts, size=100)
    seen = np.concatenate([DATA[index]["input_ids"] for index in plan.to_numpy()])
    assert np.bincount(seen[seen >= 5000]).max() == 2


def test_caps_hold_to_a_few_draws_through_many_changes_of_weights():
    sources, size = [each.shuffle() for each in DATA.parts], 400
    sampler = cr.Sampler(cr.mix(sources, [99, 1], size=size).batch(4))
    for step in range(10, 100, 10):
        sampler.seek(step)
        left = [max(4 - sampler.passes()[source], 0) for source in sources]
        counts = cr.cap_weights([1, step], sources, draws=4 * sampler.remaining, passes=left)
        new = cr.mix(sources, counts, size=size).batch(4)
        sampler.replan(sampler.plan.then(new, at=sampler.state_dict()))
    drawn = [DATA.spans(index)[0] for batch in sampler.plan.tolist() for index in batch]
    assert abs(drawn.count(1) - 4 * SIZES[1]) <= 6


def steps_of(plan, world_size, state=None, stop=None, **options):
    """Each step's tokens, gathered in rank order, and the state after the last."""
    ranks = []
    for rank in range(world_size):
        sampler = cr.Sampler(plan, rank=rank, world_size=world_size, **options)
        if state:
            sampler.load_state_dict(state)
        loader = sampler.track(DataLoader(DATA, batch_sampler=sampler))
        batches = zip(range(stop or len(plan)), loader, strict=False)
        ranks.append([batch["input_ids"].tolist() for _, batch in batches])
    steps = [[row for rows in step for row in rows] for step in zip(*ranks, strict=True)]
    return steps, sampler.state_dict()


def test_a_job_resumes_on_other_ranks():
    plan = mixed().cycle(360)
    before, state = steps_of(plan, 3, stop=7, batch_size=4)
    after, _ = steps_of(pickle.loads(pickle.dumps(plan)), 2, state, batch_size=6)
    whole, _ = steps_of(plan, 1, batch_size=12)
    assert list(map(sorted, before + after)) == list(map(sorted, whole))


def test_whole_job_steps_are_the_same_on_any_number_of_ranks():
    plan, split = mixed().batch(10).cycle(25), cr.Split()
    before, state = steps_of(plan, 3, stop=13, split=split)
    after, _ = steps_of(pickle.loads(pickle.dumps(plan)), 4, state, split=split)
    wanted = [[DATA[index]["input_ids"].tolist() for index in batch] for batch in plan.tolist()]
    assert before + after == wanted


@pytest.mark.parametrize("order", [part(), part().shuffle(blocks=4), mixed(), mixed().cycle(9)])
def test_a_report_and_a_collection_in_a_late_epoch(order):
    sampler = cr.Sampler(order, batch_size=3)
    sampler.set_epoch(1000)
    assert str(cr.report(sampler))
    indices = [index for batch in sampler for index in batch]
    assert sampler.collect([indices], epoch=1000) == (sorted(indices), sorted(indices))


HUGE = tokens.Sequences(tokens.Corpus(np.broadcast_to(np.uint8(0), 2**30)), 1).parts[0]
ONES = np.ones(2000, np.int64)
LOOK_UPS = {
    "by length": lambda order: cr.batch_by_length(order, ONES, 8),
    "pack": lambda order: cr.pack(order, ONES, 8),
    "by group": lambda order: cr.batch_by_group(order, ONES, 8),
    "split": lambda order: cr.Sampler(order.batch(4), split=cr.Split(ONES)),
    "sort": lambda order: order.sort_by(ONES),
    "mix": lambda order: cr.mix([order], [1], lengths=ONES),
}


@pytest.mark.parametrize("look_up", LOOK_UPS.values(), ids=LOOK_UPS)
@pytest.mark.parametrize(
    "order",
    [part(), HUGE, HUGE.shuffle(), mixed(), mixed(10**7).cycle(9), HUGE.shuffle()[cr.indices(9)]],
)
def test_these_indices_look_up_nothing(order, look_up):
    with pytest.raises(ValueError, match=f"has 2,000 entries, but index {EPOCH} is drawn"):
        look_up(order)


def test_the_fingerprint_covers_the_corpus_the_start_and_the_options():
    moved = [*WEB[1:], WEB[0]]  # the same numbers of documents and tokens
    orders = [
        part(),
        part([*WEB, []]),
        part([*WEB[:-1], [*WEB[-1], 0]]),
        part(moved),
        part(length=9),
        part(seed=1),
        part(window=1),
        part(overlap=1),
        tokens.Sequences([in_memory(CODE), in_memory(WEB)], 8).parts[1],
    ]
    assert len(set(orders)) == len(orders)
    with pytest.raises(cr.StateError):
        cr.Sampler(part(moved)).load_state_dict(cr.Sampler(part()).state_dict())


def test_the_fingerprint_covers_no_path_format_or_later_corpus(tmp_path):
    shards = [
        files.megatron(tmp_path / "a", CODE + WEB[:77]),
        files.datatrove(tmp_path / "b", WEB[77:]),
    ]
    corpus = tokens.read(shards)[len(CODE) :]
    assert tokens.Sequences([corpus, in_memory(CODE)], 8, seed=(0,)).parts[0] == part()


def test_pickles_name_only_what_will_stay_and_an_order_leaves_its_corpus_out(tmp_path):
    corpus = tokens.read(files.megatron(tmp_path / "a", WEB * 50))
    data = tokens.Sequences([corpus[:-1], corpus[-9:]], 8)
    order = pickle.dumps(data.parts[0])
    assert len(order) < 600
    assert b"_reading" not in order
    assert pickle.loads(order) == data.parts[0]
    names = {name for op, name, _ in pickletools.genops(pickle.dumps(data, 3)) if op.code == "c"}
    ours = {name for name in names if "croupier" in name}
    assert ours == {"croupier.tokens Sequences", "croupier.tokens _open"}
    assert len(pickle.dumps(data)) < 1000


def test_an_order_prints_as_the_calls_that_made_it():
    assert repr(part(CODE, overlap=1).cycle(3)) == (
        "tokens.Sequences(<43 tokens in 4 documents>, 8, seed=0, overlap=1).parts[0].cycle(3)"
    )
    assert repr(DATA.parts[1]) == (
        f"tokens.Sequences([<{SIZES[0]} sequences>, <43 tokens in 4 documents>], 8, seed=0, "
        "window=16).parts[-1]"
    )
