"""The kernels against plain Python on valid input, and their guards against any other."""

import ast
import contextlib
import functools
import itertools
import math
import operator
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from croupier import _kernels
from croupier._kernels import _tokens

keys = st.integers(0, 2**64 - 1)
turns = st.integers(0, 600) | st.integers(0, 2**63 - 1)
VALID = {}  # each kernel's call, and the strategy of its arguments


def ints(values):
    return np.array(values, np.int64)


def codes(values):
    return np.array(values, np.int32)


def offsets_of(rows):
    return ints([0, *itertools.accumulate(map(len, rows))])


def flat(rows):
    return [value for row in rows for value in row]


def rows_of(values, offsets):
    return [list(values[start:stop]) for start, stop in itertools.pairwise(offsets)]


def plain(result):
    if isinstance(result, tuple):
        return list(map(plain, result))
    return result.tolist() if isinstance(result, np.ndarray) else result


def exactly(count, values):
    return st.lists(values, min_size=count, max_size=count)


def up_to(most, values, least=0):
    """Lists whose length is uniform, so that many are longer than a vector or a prefetch."""
    return st.integers(least, most).flatmap(lambda count: exactly(count, values))


def valid(name, call=None):
    """Turns a function that draws a kernel's arguments into a decorator for its test."""

    def register(draw_arguments):
        VALID[name] = call or getattr(_kernels, name), st.composite(draw_arguments)()
        return given(VALID[name][1])

    return register


# Draws


def hash64(key, counter):
    x = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def mix32(x):
    x = (x ^ x >> 16) * 0x7FEB352D % 2**32
    x = (x ^ x >> 15) * 0x846CA68B % 2**32
    return x ^ x >> 16


def permuted(key, size, value):
    if size <= 256:
        table = list(range(size))
        for i in range(1, size):
            other = hash64(key, i) * (i + 1) >> 64
            table[i], table[other] = table[other], table[i]
        return table[value]
    columns = 2 ** ((size - 1).bit_length() // 2)
    rows, (row, column) = -(-size // columns), divmod(value, columns)
    for turn in range(0, 8, 2):
        row = (row + (mix32(column ^ hash64(key, turn) >> 32) * rows >> 32)) % rows
        column = (column + mix32(row ^ hash64(key, turn + 1) >> 32)) % columns
    value = row * columns + column
    return value if value < size else permuted(key, size, value)


@valid("hashes")
def counters(draw):
    return draw(keys), np.array(draw(up_to(9, keys)), np.uint64)


@counters
def test_hashes(args):
    key, counters = args
    assert plain(_kernels.hashes(*args)) == [hash64(key, each) for each in counters.tolist()]


def test_the_hash_is_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert _kernels.hashes(1234567, range(3)).tolist() == published


@valid("permute")
def positions(draw):
    size, count = draw(st.integers(1, 600) | st.integers(1, 2**62)), draw(st.integers(0, 300))
    return draw(keys), size, ints([size * i // count for i in range(count)])


@positions
def test_permute(args):
    key, size, positions = args
    assert plain(_kernels.permute(*args)) == [permuted(key, size, p) for p in positions.tolist()]


@valid("position_of")
def dealt_values(draw):
    size = draw(st.integers(1, 600) | st.integers(1, 2**62))
    return draw(keys), size, draw(st.integers(0, size - 1))


@dealt_values
def test_position_of(args):
    key, size, value = args
    assert permuted(key, size, _kernels.position_of(*args)) == value


@valid("draw_cards")
def cards(draw):
    sizes = st.sampled_from([1, 2, 5, 300]) | st.integers(1, 2**62)
    runs = draw(up_to(4, st.tuples(st.integers(0, 1), sizes, turns, st.integers(1, 12))))
    rows = [(deck, size, abs(last - i)) for deck, size, last, n in runs for i in range(n)]
    return draw(keys), *(ints([row[column] for row in rows]) for column in range(3))


@cards
def test_draw_cards(args):
    assert plain(_kernels.draw_cards(*args)) == [
        permuted(hash64(hash64(args[0], deck), turn // size), size, turn % size)
        for deck, size, turn in zip(*plain(args[1:]), strict=True)
    ]


def hands_from_the_start(key, size, hand):
    dealt, deck, passes = hand % size, [], itertools.count()
    while True:
        if len(deck) < dealt:
            pass_key, wanted = hash64(key, next(passes)), dealt - len(deck)
            fresh = [permuted(pass_key, size, i) for i in range(size)]
            clashes = [i for i in range(wanted) if fresh[i] in deck]
            spares = [i for i in range(wanted, size) if fresh[i] not in deck]
            for clash, spare in zip(clashes, spares, strict=False):
                fresh[clash], fresh[spare] = fresh[spare], fresh[clash]
            deck += fresh
        yield list(range(size)) * (hand // size) + deck[:dealt]
        del deck[:dealt]


@valid("deal_hands")
def hands(draw):
    decks = draw(st.integers(0, 3))
    sizes, firsts, counts = (
        ints(draw(exactly(decks, st.integers(*ends)))) for ends in [(1, 12), (0, 30), (0, 6)]
    )
    return draw(keys), sizes, draw(st.integers(1, 14)), firsts, counts


@hands
def test_deal_hands(args):
    key, sizes, hand, firsts, counts = args
    expected = []
    for deck, (size, first, count) in enumerate(zip(*plain((sizes, firsts, counts)), strict=True)):
        hands = hands_from_the_start(hash64(key, deck), size, hand)
        expected += flat(itertools.islice(hands, first, first + count))
    assert plain(_kernels.deal_hands(*args)) == expected


def exponential(key):
    uniforms = (hash64(key, counter) for counter in itertools.count())
    for whole in itertools.count():
        falling = [next(uniforms)]
        while (uniform := next(uniforms)) < falling[-1]:
            falling.append(uniform)
        if len(falling) % 2:
            return whole + (falling[0] >> 11 | 1) / 2**53


@valid("exponentials")
def variates(draw):
    return draw(keys), draw(st.integers(0, 40))


@variates
def test_exponentials(args):
    key, count = args
    expected = [exponential(hash64(key, i)) for i in range(count)]
    assert plain(_kernels.exponentials(*args)) == expected


def weights_of(draw):
    """Some are 0, and their mean is at least 1."""
    top = draw(st.sampled_from([3, 1000, 2**59]))
    weights = draw(up_to(12, st.just(0) | st.integers(0, top), least=1))
    weights[draw(st.integers(0, len(weights) - 1))] += max(len(weights) - sum(weights), 0)
    return ints(weights)


def weighted_draws(draw):
    first = draw(st.integers(0, 50) | st.integers(0, 2**62))
    run = range(first, first + draw(st.integers(0, 40)))
    return weights_of(draw), draw(keys), ints([*run, *draw(up_to(10, turns))])


def alias_buckets(weights):
    depth, keeps, aliases = sum(weights) // len(weights), list(weights), {}
    donors = [i for i, weight in enumerate(weights) if weight >= depth]
    shorts = [i for i, weight in enumerate(weights) if weight < depth]
    while shorts:
        short = shorts.pop(0)
        aliases[short] = donors[0]
        keeps[donors[0]] -= depth - keeps[short]
        if keeps[donors[0]] < depth:
            shorts.insert(0, donors.pop(0))
    return depth, keeps, aliases


@valid("AliasTable.draw", lambda w, *args: _kernels.AliasTable(w).draw(*args))(weighted_draws)
def test_alias_table(args):
    weights, key, positions = args
    (depth, keeps, aliases), expected = alias_buckets(weights.tolist()), []
    for position in positions.tolist():
        own = hash64(hash64(key, 0), position) * len(weights) >> 64
        height = hash64(hash64(key, 1), position) * depth >> 64
        expected.append(own if height < keeps[own] else aliases[own])
    assert plain(_kernels.AliasTable(weights).draw(key, positions)) == expected
    assert weights[expected].all()


def mix_tree(weights):
    """A leaf is (weight, source), and a fork is (weight, number, light, heavy)."""
    numbers, waiting = itertools.count(), {}

    def join(first, second):
        return first[0] + second[0], next(numbers), *sorted([first, second], key=lambda t: t[0])

    for tree in [(weight, source) for source, weight in enumerate(weights) if weight]:
        while tree[0].bit_length() in waiting:
            tree = join(waiting.pop(tree[0].bit_length()), tree)
        waiting[tree[0].bit_length()] = tree
    return functools.reduce(join, [waiting[bits] for bits in sorted(waiting)])


def light_draws(key, fork, draws):
    """How many of a fork's first draws go to its lighter child, which has one in each stratum."""
    span, number, (width, *_), _ = fork
    stratum, share = draws * width // span, (width << 64) // span

    def bits(stratum, turn):
        word = hash64(hash64(key, number), stratum)
        return (word << turn | word >> 64 - turn) % 2**64

    def owns_first(stratum):
        """Whether the draw across its start belongs to it."""
        return (bits(stratum, 48) * width >> 64) + -stratum * span % width >= width

    first, last = -(-stratum * span // width), (stratum + 1) * span // width
    ends_across = (stratum + 1) * span % width > 0
    if owns_first(stratum) and bits(stratum, 32) < share:
        picked = first - 1
    elif ends_across and not owns_first(stratum + 1) and 2**64 - 1 - bits(stratum, 32) < share:
        picked = last
    else:
        picked = first + (bits(stratum, 0) * (last - first) >> 64)
    return stratum + (picked < draws)


def mix_counts(key, tree, draws):
    if len(tree) == 2:
        return Counter({tree[1]: draws})
    light = light_draws(key, tree, draws)
    return mix_counts(key, tree[2], light) + mix_counts(key, tree[3], draws - light)


@valid("MixTree.count", lambda w, key, draws: _kernels.MixTree(key, w).count(draws))
def mix_prefix(draw):
    return weights_of(draw), draw(keys), draw(turns)


@mix_prefix
def test_mix_count(args):
    weights, key, draws = args
    expected = mix_counts(key, mix_tree(weights.tolist()), draws)
    assert Counter(dict(enumerate(plain(_kernels.MixTree(key, weights).count(draws))))) == expected


@valid("MixTree.route", lambda w, key, at: _kernels.MixTree(key, w).route(at))(weighted_draws)
def test_mix_route(args):
    weights, key, draws = args
    tree, expected = mix_tree(weights.tolist()), []
    for slot, draw in enumerate(draws.tolist()):
        before = mix_counts(key, tree, draw)
        [source] = mix_counts(key, tree, draw + 1) - before
        expected.append((slot, source, before[source]))
    slots, sources, numbers = plain(_kernels.MixTree(key, weights).route(draws))
    assert sorted(zip(slots, sources, numbers, strict=True)) == expected
    assert len(list(itertools.groupby(sources))) == len(set(sources))


@pytest.mark.parametrize("key", range(8))
def test_a_mix_is_exact_at_its_very_last_draw(key):
    tree, last = _kernels.MixTree(key, ints([1, 1])), 2**63 - 1
    assert sorted(tree.count(last).tolist()) == [2**62 - 1, 2**62]
    assert tree.route([last])[2].tolist() == [2**62 - 1]


def drain_of(draw):
    sizes = draw(up_to(9, st.integers(1, 30), least=1))
    return draw(keys), ints(draw(exactly(len(sizes), st.integers(1, 9)))), ints(sizes)


@valid("drained.count", lambda *args: _kernels.MixTree(*args[:3]).count(args[3]))
def drain_prefix(draw):
    tree = drain_of(draw)
    return *tree, draw(st.integers(0, int(tree[2].sum())))


@drain_prefix
def test_a_drain_is_any_mix_until_a_source_runs_out(args):
    key, weights, sizes, draws = args
    tree, endless = _kernels.MixTree(key, weights, sizes), _kernels.MixTree(key, weights)
    counts, is_whole = np.zeros(len(sizes), int), True
    for draw in range(draws):
        _, (source,), (number,) = found = tree.route([draw])
        assert number == counts[source] < sizes[source]
        assert not is_whole or np.array_equal(found, endless.route([draw]))
        counts[source] += 1
        is_whole &= counts[source] < sizes[source]
        assert tree.count(draw + 1).tolist() == counts.tolist()


@valid("drained.route", lambda *args: _kernels.MixTree(*args[:3]).route(args[3]))
def drain_draws(draw):
    tree = drain_of(draw)
    return *tree, ints(draw(up_to(40, st.integers(0, int(tree[2].sum()) - 1))))


@drain_draws
def test_drain_route(args):
    tree, draws = _kernels.MixTree(*args[:3]), args[3]
    slots, sources, numbers = plain(tree.route(draws))
    assert sorted(slots) == list(range(len(draws)))
    for draw, source, number in zip(draws[slots], sources, numbers, strict=True):
        assert (tree.count(draw)[source], tree.count(draw + 1)[source]) == (number, number + 1)


# Choices


@valid("count_keys")
def keyed(draw):
    row = exactly(draw(st.integers(1, 4)), st.integers(0, 11))
    return codes(draw(up_to(30, row, least=1))), 12


def holders(rows):
    return Counter(key for row in rows.tolist() for key in set(row))


@keyed
def test_count_keys(args):
    assert +Counter(dict(enumerate(plain(_kernels.count_keys(*args))))) == holders(args[0])


@valid("keep_apart")
def keyed_batches(draw):
    (rows, kinds), drops = draw(VALID["count_keys"][1]), draw(st.booleans())
    count = draw(st.integers(1, len(rows)))
    size = draw(st.integers(1 if drops else -(-len(rows) // count), len(rows)))
    return rows, kinds, count, size, drops, 1


@keyed_batches
def test_keep_apart(args):
    rows, _, count, size, drops, _ = args
    if (homes := _kernels.keep_apart(*args)) is None:
        assert drops or count < len(rows)
        return
    assert drops or homes.min() >= 0
    for batch in (rows[homes == each] for each in range(count)):
        assert max(holders(batch).values()) == 1
        assert len(batch) == size if drops else len(batch) <= size


@valid("price_edges")
def priced(draw):
    counts = draw(st.dictionaries(st.integers(0, 20), st.integers(1, 3), min_size=1))
    below = ints([0, *itertools.accumulate(map(counts.get, sorted(counts)))])
    return ints(sorted(counts)), below, draw(st.integers(0, 30)), draw(st.booleans())


@priced
def test_price_edges(args):
    (lengths, below, price, is_high), expected = args, [(0, 0, 0)]
    for end, edge in enumerate(lengths, 1):
        ways = [
            (cost + (below[end] - below[start]) * edge + price, edges + 1, start)
            for start, (cost, edges, _) in enumerate(expected)
        ]
        expected.append(min(ways[::-1] if is_high else ways, key=lambda way: way[0]))
    assert list(zip(*_kernels.price_edges(*args), strict=True)) == expected


# Rows


@valid("group")
def coded(draw):
    kinds = draw(st.integers(1, 9))
    return codes(draw(up_to(40, st.integers(0, kinds - 1)))), kinds


@coded
def test_group(args):
    values, kinds = args[0].tolist(), args[1]
    assert plain(_kernels.group(*args)) == [
        sorted(range(len(values)), key=values.__getitem__),
        [values.count(kind) for kind in range(kinds)],
    ]


@valid("fill")
def empty_slots(draw):
    random = np.random.RandomState(draw(st.integers(0, 999)))
    rows = [random.randint(0, 4, random.randint(4)) for _ in range(draw(st.integers(0, 80)))]
    slots, turns = codes(flat(rows)), random.permutation(len(rows))
    return slots, offsets_of(rows), turns, codes(random.permutation(len(slots))), 4


@empty_slots
def test_fill(args):
    slots, offsets, turns, positions, kinds = plain(args)
    waiting = rows_of(positions, [0, *itertools.accumulate(map(slots.count, range(kinds)))])
    rows = [[waiting[kind].pop(0) for kind in rows_of(slots, offsets)[turn]] for turn in turns]
    assert plain(_kernels.fill(*args)) == [flat(rows), plain(offsets_of(rows))]


@valid("cut")
def classes(draw):
    counts = draw(up_to(8, st.integers(0, 12)))
    limits = draw(exactly(len(counts), st.integers(1, 9) | st.just(2**63 - 1)))
    windows = draw(st.none() | exactly(len(counts), st.integers(0, 2)).map(sorted).map(ints))
    return ints(counts), ints(limits), windows


def greedy_batches(limits):
    batches = []
    for limit in limits:
        if not batches or len(batches[-1]) >= min(*batches[-1], limit):
            batches.append([])
        batches[-1].append(limit)
    return batches


@classes
def test_cut(args):
    counts, limits, windows = args
    windows = (0 * counts if windows is None else windows).repeat(counts)
    by_window = [limits.repeat(counts)[windows == window].tolist() for window in range(3)]
    expected = offsets_of(flat(map(greedy_batches, by_window)))
    assert plain(_kernels.cut(*args)) == plain(expected)


@valid("look_up")
def coded_items(draw):
    dtype = draw(st.sampled_from([np.uint8, np.uint16, np.uint32]))
    table = draw(up_to(12, st.integers(0, min(np.iinfo(dtype).max, 2**31 - 1)), least=1))
    return np.array(table, dtype), ints(draw(up_to(50, st.integers(0, len(table) - 1))))


@coded_items
def test_look_up(args):
    table, items = args
    assert plain(_kernels.look_up(*args)) == plain(table[items])


@valid("gather")
def chosen_rows(draw):
    values = draw(up_to(12, st.integers(-(2**63), 2**63 - 1), least=1))
    rows = draw(up_to(6, up_to(5, st.integers(0, len(values) - 1)), least=1))
    chosen, members = ints(draw(up_to(50, st.integers(0, len(rows) - 1)))), codes(flat(rows))
    if draw(st.booleans()):
        return ints(values), offsets_of(rows), chosen, members
    return ints(values)[members], offsets_of(rows), chosen, None


@chosen_rows
def test_gather(args):
    values, offsets, chosen, members = args
    rows = rows_of(values if members is None else values[members], offsets)
    expected = [rows[row] for row in chosen]
    assert plain(_kernels.gather(*args)) == [flat(expected), plain(offsets_of(expected))]


@valid("count_mates")
def two_epochs(draw):
    top = draw(st.integers(1, 30))
    rows, later = (draw(up_to(8, up_to(12, st.integers(0, top - 1)))) for _ in range(2))
    return ints(flat(rows)), offsets_of(rows), ints(flat(later)), offsets_of(later), top


@two_epochs
def test_count_mates(args):
    def first_appearances(rows):
        return [set(row) - set(flat(rows[:number])) for number, row in enumerate(rows)]

    rows, later = first_appearances(rows_of(*args[:2])), first_appearances(rows_of(*args[2:4]))
    pairs = [sum(math.comb(len(row & other), 2) for other in later) for row in rows]
    assert plain(_kernels.count_mates(*args)) == [list(map(len, rows)), pairs]


@valid("sum_rows")
def float_rows(draw):
    rows = draw(up_to(4, up_to(20, st.floats(-1e18, 1e18))))
    return np.array(flat(rows), np.float64), offsets_of(rows)


@float_rows
def test_sum_rows(args):
    expected = [functools.reduce(operator.add, row, 0.0) for row in rows_of(*args)]
    assert plain(_kernels.sum_rows(*args)) == expected


@valid("pack")
def windows(draw):
    capacity, unit = draw(st.integers(1, 30)), draw(st.sampled_from([1, 2**56]))
    lengths = draw(up_to(3, st.sets(st.integers(0, capacity + 2), max_size=8)))
    rows = [sorted(own, reverse=True) for own in lengths]
    counts = draw(exactly(len(flat(rows)), st.integers(0, 6)))
    return (
        codes(draw(st.permutations(range(sum(counts))))),
        ints(flat(rows)) * unit,
        ints(counts),
        ints([window for window, row in enumerate(rows) for _ in row]),
        capacity * unit,
        draw(st.just(2**62) | st.integers(1, 4)),
    )


def best_fit(lengths, capacity):
    loads = []
    for length in lengths:
        load = max((load for load in loads if load + length <= capacity), default=None)
        if load is not None:
            loads.remove(load)
        loads.append((load or 0) + length)
    return sorted(loads)


@windows
def test_pack(args):
    positions, lengths, counts, windows, capacity, max_size = args
    length_of, window_of = (
        dict(zip(*plain((positions, each.repeat(counts))), strict=True))
        for each in (lengths, windows)
    )
    members, sizes = plain(_kernels.pack(*args))
    assert sorted(members) == sorted(positions)
    loads = {window: [] for window in window_of.values()}
    for pack in rows_of(members, [0, *itertools.accumulate(sizes)]):
        [window], load = {window_of[each] for each in pack}, sum(map(length_of.get, pack))
        assert len(pack) <= (max_size if load <= capacity else 1)
        loads[window].append((load, len(pack)))
    for window, packs in loads.items():
        # No two packs could be one.
        for (load, size), (other, other_size) in itertools.combinations(packs, 2):
            assert load + other > capacity or size + other_size > max_size
        if max_size >= len(positions):  # or else it matters which of two equally full packs is met
            own = [length for each, length in length_of.items() if window_of[each] == window]
            assert sorted(load for load, _ in packs) == best_fit(own, capacity)


# Packs


def classes_of(draw):
    """The needs, the capacities, and the edges of the windows. Some classes are oversize."""
    unit, random = (
        draw(st.sampled_from([1, 2**56])),
        np.random.RandomState(draw(st.integers(0, 999))),
    )
    capacities = ints(draw(up_to(3, st.integers(1, 40), least=1)))
    edges = offsets_of(map(range, draw(up_to(2, st.integers(1, 40), least=1))))
    needs = random.randint(0, capacities + 2, (edges[-1], len(capacities)))
    return (needs // random.randint(1, 4, (edges[-1], 1))).ravel() * unit, capacities * unit, edges


class Packer:
    """The samples `left`, as their classes, and a search through all of them."""

    def __init__(self, needs, capacities, left):
        self.needs, self.most = needs.reshape(-1, len(capacities)).tolist(), capacities.tolist()
        self.left = list(left)
        demand = self.demand()
        self.urgency = [each // ((max(demand) >> 16) + 1) for each in demand]

    def shares(self, amounts, bits=28):
        pairs = zip(amounts, self.most, strict=True)
        return [min(each, most) * ((2**64 - 1) // most) >> 64 - bits for each, most in pairs]

    def demand(self):
        rows = [self.shares(self.needs[kind]) for kind in self.left]
        return [sum(row[j] for row in rows) for j in range(len(self.most))]

    def load(self, pack):
        return [sum(self.needs[kind][j] for kind in pack) for j in range(len(self.most))]

    def fits(self, pack):
        return all(map(operator.le, self.load(pack), self.most))

    def best(self, pack, rule):
        room = self.shares(map(operator.sub, self.most, self.load(pack)), 20)
        level = sum(map(operator.mul, room, self.urgency)) * 15 // (16 * (sum(self.urgency) + 1))

        def loss(kind):
            terms = zip(self.urgency, room, self.shares(self.needs[kind], 20), strict=True)
            if rule == "nearest":
                return sum(urgency * (free - need) ** 2 for urgency, free, need in terms)
            return (rule == "level") * sum(u * (level - free) * need for u, free, need in terms)

        fitting = [kind for kind in sorted(set(self.left)) if self.fits([*pack, kind])]
        return min(fitting, key=loss, default=None)

    def take(self, kind):
        self.left.remove(kind)
        return kind

    def tightly(self, rule):
        while self.left:
            pack = [self.take(min(self.left))]
            while (kind := self.best(pack, rule)) is not None:
                pack.append(self.take(kind))
            yield pack

    def loosely(self, later):
        def has_its_part():
            held = [share * later for share in self.shares(self.load(pack))]
            return later > 0 and all(map(operator.ge, held, self.demand()))

        while self.left:
            pack, later = [self.take(self.left[0])], later - 1
            while self.left and not has_its_part() and self.fits([*pack, self.left[0]]):
                pack.append(self.take(self.left[0]))
            while not has_its_part() and (kind := self.best(pack, "nearest")) is not None:
                pack.append(self.take(kind))
            yield pack


@valid("pack_in_turn")
def in_turn(draw):
    needs, capacities, edges = classes_of(draw)
    return needs, capacities, codes(draw(up_to(30, st.integers(0, int(edges[-1]) - 1))))


@in_turn
def test_pack_in_turn(args):
    packer, packs = Packer(*args[:2], []), []
    for kind in args[2]:
        if not packs or not packer.fits([*packs[-1], kind]):
            packs.append([])
        packs[-1].append(kind)
    assert plain(_kernels.pack_in_turn(*args)) == list(map(len, packs))


@valid("pack_tightly")
def counted(draw):
    needs, capacities, edges = classes_of(draw)
    counts = np.resize(draw(up_to(4, st.integers(1, 5), least=1)), edges[-1])
    return needs, capacities, ints(counts), edges


@counted
def test_pack_tightly(args):
    (needs, capacities, counts, edges), packs = args, []
    for first, stop in itertools.pairwise(edges):
        left = np.arange(first, stop).repeat(counts[first:stop]).tolist()
        rules = ["nearest", "level", "first"]
        packs += min((list(Packer(needs, capacities, left).tightly(by)) for by in rules), key=len)
    assert plain(_kernels.pack_tightly(*args)) == [flat(packs), list(map(len, packs))]


@valid("pack_loosely")
def sequenced(draw):
    needs, capacities, edges = classes_of(draw)
    kinds = [range(*ends) for ends in itertools.pairwise(edges)]
    random = np.random.RandomState(draw(st.integers(0, 999)))
    windows = [random.permutation([*own, *own[::2], *own[::3]]) for own in kinds]
    wanted = draw(exactly(len(kinds), st.integers(0, 80)))
    return needs, capacities, codes(flat(windows)), edges, ints(wanted)


@sequenced
def test_pack_loosely(args):
    (needs, capacities, sequence, edges, wanted), packs = args, []
    for (first, stop), count in zip(itertools.pairwise(edges), wanted.tolist(), strict=True):
        left = [kind for kind in sequence.tolist() if first <= kind < stop]
        packs += Packer(needs, capacities, left).loosely(count)
    assert plain(_kernels.pack_loosely(*args)) == [flat(packs), list(map(len, packs))]


# Shares


def costs_of(draw, count):
    return ints(
        draw(exactly(count, st.integers(0, draw(st.sampled_from([5, 999, 2**62 // count])))))
    )


def task_of(draw):
    parts, least = draw(st.integers(1, 6)), draw(st.integers(1, 3))
    return costs_of(draw, parts * least + draw(st.integers(0, 20))), parts, least


def parts_of(values, homes, count):
    assert set(homes.tolist()) == set(range(count))
    return [values[homes == part].tolist() for part in range(count)]


def assert_no_trade_helps(parts, least, most):
    """Some heaviest part can give no other a sample, for one or for none, and both end lighter."""

    def can_trade(heavy, light):
        gifts = [0] * (len(heavy) > least and len(light) < most)
        gap, negligible = sum(heavy) - sum(light), sum(heavy) >> 16
        return any(negligible < a - b < gap - negligible for a in heavy for b in light + gifts)

    assert all(least <= len(part) <= most for part in parts)
    heaviest = [part for part in parts if sum(part) == max(map(sum, parts))]
    assert not all(any(can_trade(heavy, light) for light in parts) for heavy in heaviest)


@valid("even")(task_of)
def test_even(args):
    costs, count, least = args
    parts = parts_of(costs, _kernels.even(*args), count)
    assert_no_trade_helps(parts, least, len(costs))
    if least == 1:
        greedy = [0] * count
        for cost in sorted(costs.tolist(), reverse=True):
            greedy[greedy.index(min(greedy))] += cost
        assert max(map(sum, parts)) <= max(greedy)


@valid("even_rows")
def rows_to_share(draw):
    parts = draw(st.integers(1, 6))
    offsets = offsets_of(map(range, draw(up_to(3, st.integers(parts, 20), least=1))))
    return costs_of(draw, int(offsets[-1])), offsets, parts


@rows_to_share
def test_even_rows(args):
    costs, offsets, count = args
    homes = _kernels.even_rows(*args)
    for row, (start, stop) in enumerate(itertools.pairwise(offsets)):
        parts = parts_of(costs[start:stop], homes[start:stop] - row * count, count)
        sizes = [len(range(first, stop - start, count)) for first in range(count)]
        assert list(map(len, parts)) == sizes
        assert_no_trade_helps(parts, sizes[-1], sizes[0])


def start_of(draw, size, parts, least):
    """Any part for each sample, so long as none is too small."""
    others = draw(exactly(size - parts * least, st.integers(0, parts - 1)))
    return codes(draw(st.permutations([*range(parts)] * least + others)))


@valid("even_within")
def started(draw):
    costs, parts, least = task_of(draw)
    lengths, start = costs_of(draw, len(costs)) // 4, start_of(draw, len(costs), parts, least)
    fullest = max(map(sum, parts_of(lengths, start, parts)))
    return costs, parts, least, lengths, draw(st.sampled_from([fullest, fullest + 9, 2**61])), start


@started
def test_even_within(args):
    costs, count, least, lengths, budget, start = args
    homes = _kernels.even_within(*args)
    parts = parts_of(costs, homes, count)
    assert min(map(len, parts)) >= least
    assert max(map(sum, parts_of(lengths, homes, count))) <= budget
    assert max(map(sum, parts)) <= max(map(sum, parts_of(costs, start, count)))
    if budget >= lengths.sum():
        assert_no_trade_helps(parts, least, len(costs))


@valid("cut_evenly")
def runs_to_cut(draw):
    costs, parts, least = task_of(draw)
    sizes = np.bincount(start_of(draw, len(costs), parts, least))
    slack = draw(exactly(len(costs), st.sampled_from([0, 1, 2**62])))
    costs = ints(sorted(costs, reverse=True)) if draw(st.booleans()) else costs
    return costs, ints(slack) + sizes.repeat(sizes), parts, least


@runs_to_cut
def test_cut_evenly(args):
    (costs, limits), (parts, least) = plain(args[:2]), args[2:]

    def cost(start, stop):
        fits = least <= stop - start <= min(limits[start:stop], default=0)
        return (stop - start) * max(costs[start:stop]) if fits else math.inf

    @functools.cache
    def best(start, parts):
        if parts == 1:
            return cost(start, len(costs))
        stops = range(start, len(costs) + 1)
        return min(max(cost(start, stop), best(stop, parts - 1)) for stop in stops)

    offsets = plain(_kernels.cut_evenly(*args))
    assert (offsets[0], offsets[-1], len(offsets)) == (0, len(costs), parts + 1)
    assert max(itertools.starmap(cost, itertools.pairwise(offsets))) == best(0, parts)


# Tokens


@valid("ascends", _tokens.ascends)
def nearly_sorted(draw):
    values = sorted(draw(up_to(40, st.integers(0, 50))))
    if values and draw(st.booleans()):
        values[draw(st.integers(0, len(values) - 1))] -= 2
    return ints(values), draw(st.integers(45, 60))


@nearly_sorted
def test_ascends(args):
    chain = [0, *args[0].tolist(), args[1]]
    assert _tokens.ascends(*args) == (chain == sorted(chain))


@valid("follow", _tokens.follow)
def pointed(draw):
    pointers, first = draw(up_to(9, st.integers(0, 2**59), least=1)), draw(st.integers(0, 2**40))
    rows = sorted(draw(up_to(9, st.integers(0, len(pointers) - 1), least=1)))
    return first + ints(rows), ints(pointers) << draw(st.integers(0, 3)), draw(st.integers(0, 3))


@pointed
def test_follow(args):
    rows, pointers, shift = args
    wholes, rests = np.divmod(pointers[rows - rows[0]], 2**shift)
    assert plain(_tokens.follow(*args)) == (None if rests.any() else wholes.tolist())


@valid("cut_runs", _tokens.cut_runs)
def documents(draw):
    sizes = draw(st.permutations([draw(st.integers(1, 6)), *draw(up_to(15, st.integers(0, 6)))]))
    start, first, window = (
        draw(st.integers(0, 2**61)),
        draw(st.integers(0, 99)),
        draw(st.integers(1, 6)),
    )
    lead, token = draw(st.integers(0, window - 1)), start + draw(st.integers(0, sum(sizes) - 1))
    offsets = start + offsets_of(map(range, sizes))
    return draw(keys), offsets, first, lead, window, token, draw(st.integers(1, 40))


@documents
def test_cut_runs(args):
    key, offsets, first, lead, window, token, wanted = plain(args)
    spans, stream = dict(enumerate(itertools.pairwise(offsets), first)), []
    for run, members in itertools.groupby(spans, lambda document: (document + lead) // window):
        deck = list(members)
        for i in range(len(deck)):
            other = i + (hash64(hash64(key, run), i) * (len(deck) - i) >> 64)
            deck[i], deck[other] = deck[other], deck[i]
        stream += [(document, place) for document in deck for place in range(*spans[document])]
    expected = []
    for document, own in itertools.groupby(stream[token - offsets[0] :][:wanted], lambda t: t[0]):
        places = [place for _, place in own]
        expected.append((document, places[0] - spans[document][0], len(places), places[0]))
    assert _tokens.cut_runs(*args) == expected


def pieces_of(draw):
    rows = draw(up_to(6, st.tuples(st.integers(1, 3), st.integers(5, 9)), least=1))
    return [(0, 0, size, place) for size, place in rows]


@valid("count_up", _tokens.count_up)
def counted(draw):
    pieces = pieces_of(draw)
    values = draw(exactly(sum(size for _, _, size, _ in pieces), st.integers(0, 3)))
    return pieces, ints(values), draw(st.none() | st.integers(0, 3))


@counted
def test_count_up(args):
    pieces, values, eos = args
    expected = []
    for at, place in enumerate(flat(range(size) for _, _, size, _ in pieces)):
        expected.append(expected[-1] + 1 if place and values[at - 1] != eos else 0)
    assert plain(_tokens.count_up(*args)) == expected


@valid("label", _tokens.label)
def flagged(draw):
    flags = draw(up_to(70, st.sampled_from([0, 1, 255])))
    return ints(range(len(flags))), bytes(flags)


@flagged
def test_label(args):
    expected = [token if flag else -100 for token, flag in enumerate(args[1])]
    assert plain(_tokens.label(*args)) == expected


@valid("stretches", _tokens.stretches)
def stored(draw):
    return pieces_of(draw), *(draw(st.integers(*ends)) for ends in [(0, 5), (1, 4), (0, 9)])


@stored
def test_stretches(args):
    pieces, start, width, origin = args
    tokens = flat(range(place, place + size) for _, _, size, place in pieces)
    runs = [list(run) for _, run in itertools.groupby(enumerate(tokens), lambda t: t[1] - t[0])]
    expected = [(len(run) * width, origin + (run[0][1] - start) * width) for run in runs]
    assert _tokens.stretches(*args) == expected


# Refusals


def test_every_kernel_is_tried():
    stub = ast.parse(Path(_kernels.__file__).with_suffix(".pyi").read_text())
    declared = {each.name for each in stub.body if isinstance(each, ast.FunctionDef | ast.ClassDef)}
    built = {name for name, value in vars(_kernels).items() if callable(value)} - {"Owner"}
    assert {name.split(".")[0] for name in VALID} >= declared == built


REFUSED = [
    ("permute", 0, 2**62 + 1, [0]),
    ("permute", 0, 3, [3]),
    ("permute", 0, 3, [-1]),
    ("position_of", 0, 3, 3),
    ("position_of", 0, 3, -1),
    ("draw_cards", 0, [0], [1, 1], [0]),
    ("draw_cards", 0, [0], [0], [0]),
    ("draw_cards", 0, [0], [1], [-1]),
    ("deal_hands", 0, [2], 1, [0, 0], [1]),
    ("deal_hands", 0, [2], 0, [0], [1]),
    ("deal_hands", 0, [0], 1, [0], [1]),
    ("deal_hands", 0, [2], 2, [2**62], [1]),
    ("deal_hands", 0, [2], 1, [0], [-1]),
    ("exponentials", 0, -1),
    ("AliasTable.draw", [], 0, [0]),
    ("AliasTable.draw", [1, 0], 0, [0]),
    ("AliasTable.draw", [2**62, 2**62], 0, [0]),
    ("MixTree.count", [0], 0, 1),
    ("MixTree.count", [2, -1], 0, 1),
    ("MixTree.count", [1], 0, -1),
    ("MixTree.route", [1], 0, [-1]),
    ("drained.count", 0, [1, 1], [1, 0], 0),
    ("drained.count", 0, [1], [1], 2),
    ("drained.route", 0, [1], [1], [1]),
    ("count_keys", codes([[2]]), 2),
    ("keep_apart", codes([[0], [1]]), 2, 1, 1, False, 1),
    ("price_edges", [2, 1], [0, 1, 2], 0, False),
    ("group", codes([2]), 2),
    ("group", codes([-1]), 2),
    ("fill", codes([0]), [0, 1], [0], codes([]), 1),
    ("fill", codes([1]), [0, 1], [0], codes([0]), 1),
    ("fill", codes([0]), [0, 2], [0], codes([0, 1]), 1),
    ("fill", codes([0]), [0, 1], [0, 0], codes([0]), 1),
    ("cut", [1], [1, 1]),
    ("cut", [1], [0]),
    ("cut", [2**31], [2**31]),
    ("cut", [1], [1], [0, 0]),
    ("look_up", np.ones(2, np.uint16), [2]),
    ("gather", [5], [0, 1], [1]),
    ("gather", [5], [0, 2], [0]),
    ("gather", [5], [1, 0], [0]),
    ("gather", [5], [0, 1], [0], codes([1])),
    ("count_mates", [0], [], [0], [0, 1], 1),
    ("count_mates", [0], [1, 0], [0], [0, 1], 1),
    ("count_mates", [0], [0, 1], [0], [0, 2], 1),
    ("count_mates", [0], [0, 1], [1], [0, 1], 1),
    ("sum_rows", np.ones(1), [0, 2]),
    ("pack", codes([0]), [1, 1], [1], [0], 5, 5),
    ("pack", codes([0]), [1], [2], [0], 5, 5),
    ("pack", codes([0]), [-1], [1], [0], 5, 5),
    ("pack", codes([0]), [1], [1], [0], 0, 5),
    ("pack", codes([0]), [1], [1], [0], 5, 0),
    ("pack_in_turn", [], [], codes([])),
    ("pack_in_turn", [1] * 10, [5] * 10, codes([0])),
    ("pack_in_turn", [1], [5, 5], codes([])),
    ("pack_in_turn", [1], [0], codes([0])),
    ("pack_in_turn", [-1], [5], codes([0])),
    ("pack_in_turn", [1], [5], codes([1])),
    ("pack_tightly", [1], [5], [1, 1], [0, 1]),
    ("pack_tightly", [1], [5], [0], [0, 1]),
    ("pack_tightly", [1], [5], [1], [0]),
    ("pack_tightly", [1], [5], [1], [0, 0, 1]),
    ("pack_loosely", [1], [5], codes([0]), [0, 1], []),
    ("pack_loosely", [1], [5], codes([0]), [0, 1], [-1]),
    ("pack_loosely", [1, 2], [5], codes([0]), [0, 2], [1]),
    ("pack_loosely", [1, 2], [5], codes([1, 0]), [0, 1, 2], [1, 1]),
    ("even", [], 1, 1),
    ("even", [1], 0, 1),
    ("even", [1], 1, 0),
    ("even", [1, 1, 1], 2, 2),
    ("even", [-1], 1, 1),
    ("even", [2**62, 0], 1, 1),
    ("even_rows", [1, 1], [], 1),
    ("even_rows", [1, 1], [0, 1], 1),
    ("even_rows", [1, 1], [1, 2], 1),
    ("even_rows", [1, 1, 1], [0, 1, 3], 2),
    ("even_within", [1, 1], 2, 1, [1], 5, codes([0, 1])),
    ("even_within", [1, 1], 2, 1, [1, 1], 2**62, codes([0, 1])),
    ("even_within", [1, 1], 2, 1, [1, -1], 5, codes([0, 1])),
    ("even_within", [1, 1], 1, 1, [1, 1], 5, codes([0, 1])),
    ("even_within", [1, 1], 2, 1, [1, 1], 5, codes([0, 0])),
    ("even_within", [1, 1], 1, 1, [3, 3], 5, codes([0, 0])),
    ("cut_evenly", [1, 1], [2], 1, 1),
    ("cut_evenly", [1, 1], [1, 2], 1, 2),
    ("cut_evenly", [1, 1], [1, 2], 1, 1),
]


@pytest.mark.parametrize("call", REFUSED, ids=operator.itemgetter(0))
def test_bad_input_is_refused(call):
    name, *args = call
    with pytest.raises(ValueError, match=r"a kernel needs|negative dimensions"):
        VALID[name][0](*(ints(each) if isinstance(each, list) else each for each in args))


EXTREMES = [-(2**63), -1, 0, 1, 2, 7, 2**62, 2**63 - 1]


def damaged(draw, value):
    if not isinstance(value, np.ndarray):
        return draw(st.sampled_from(EXTREMES))
    if not len(value) or draw(st.booleans()):
        return np.resize(value, draw(st.integers(0, len(value) + 1)))
    changed = value.copy()
    changed[draw(st.integers(0, len(value) - 1))] = ints(draw(st.sampled_from(EXTREMES))).astype(
        value.dtype
    )
    return changed


@pytest.mark.parametrize("name", VALID)
@given(data=st.data())
def test_a_damaged_argument_is_refused_or_gives_one_result(name, data):
    """A stray read shows here as a result that varies; `make sanitize` makes it fatal."""
    kernel, strategy = VALID[name]
    args = list(data.draw(strategy))
    places = [place for place, each in enumerate(args) if isinstance(each, int | np.ndarray)]
    place = data.draw(st.sampled_from(places))
    args[place] = damaged(data.draw, args[place])
    before, results = repr(args), []
    for _ in range(2):
        with contextlib.suppress(ValueError, OverflowError):
            results.append(repr(plain(kernel(*args))))
    assert results == [] or results[0] == results[1]
    assert repr(args) == before
