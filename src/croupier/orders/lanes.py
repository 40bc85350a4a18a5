"""A shuffle in lanes, of rows that are read in blocks. It needs only the blocks' sizes.

Lanes are equal stretches of the rows as stored. A piece is what a block has in one lane, and a
window is the pieces that a lane has open at once. A place counts the order's rows as stored.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from croupier import _kernels
from croupier._base import checks, seeds
from croupier._base.arrays import Ints, Numbers
from croupier._base.cache import LastEpoch
from croupier._base.call import Call, operation
from croupier._base.exact import offsets_of
from croupier.plans.order import OrderPlan, Rereading, within
from croupier.public import Order, order_of

_REGION = 16  # blocks that a rank gets side by side, at least: others read those at the ends too


def in_lanes(
    order: Order,
    start: int,
    blocks: str,
    *,
    lanes: int,
    seed: seeds.Seed = 0,
    window: int = 1,
    row_bytes: str = "",
) -> Order:
    """`blocks` are the `text_of` their rows, from index `start` on. Only reports read `row_bytes`.
    Fingerprints and saved plans hold this call, so it must stay."""
    source, seed = order_of("order", order), seeds.check_seed(seed)
    lanes = checks.count("lanes", lanes, least=1, most=2**16)
    window = checks.count("window", window, least=1)
    call = _Call(in_lanes, source.call, start, blocks, seed=seed, lanes=lanes, window=window)
    call.notes = {"row_bytes": row_bytes} if row_bytes else {}
    edges = checks.count("start", start) + offsets_of(_numbers(blocks))
    sizes = np.diff(edges) * _numbers(row_bytes) if row_bytes or not blocks else None
    return Order(Lanes(call, source, edges, sizes))


operation(in_lanes, "shards.shuffle")


class _Call(Call):
    def _text(self) -> Iterator[str | Call]:
        options = "".join(f", {name}={value}" for name, value in self.options.items())
        yield from ("<shards>.shuffle(", self.args[0], f"{options})")


def text_of(numbers: Ints) -> str:
    """Such as `50*3,17`. A long array would stand in a state only by its digest."""
    runs = ((number, len([*run])) for number, run in groupby(numbers.tolist()))
    return ",".join(f"{number}*{count}".removesuffix("*1") for number, count in runs)


def _numbers(text: str) -> Ints:
    runs = [[*map(int, run.split("*")), 1][:2] for run in text.split(",") if text]
    return np.repeat(*np.array(runs, np.int64).reshape(-1, 2).T)


class Stored:
    """The rows of a fixed order, as stored."""

    def __init__(self, order: OrderPlan) -> None:
        if not order.facts.same_every_epoch:
            raise ValueError(
                f"order is {checks.brief(order)}, which changes with the epoch; give a fixed one, "
                "such as a part or what cr.divide or cr.where gives, and mix afterwards"
            )
        self._size, run = order.size, next(order.samples(), range(0))
        self._start, self._listed = 0, None
        if isinstance(run, range) and len(run) == order.size:
            self._start = run.start
        else:
            checks.holdable("order", order.size)
            self._listed = np.sort(order.items(0))

    def at(self, places: Any) -> Any:
        return places + self._start if self._listed is None else self._listed[places]

    def before(self, samples: Ints) -> Ints:
        """How many rows are below each."""
        if self._listed is None:
            return np.minimum(np.maximum(samples - self._start, 0), self._size)
        return np.searchsorted(self._listed, samples)


def spread(count: int, *, is_sobol: bool = False) -> Ints:
    """Bit-reversed numbers, of which any run is evenly spread; or Sobol's second coordinate."""
    points, step = np.zeros(1, np.int64), 2**61
    while len(points) < count:
        points = np.append(points, points ^ step)
        step = (step >> 1) ^ (step if is_sobol else 0)
    return points[:count]


class _Shelf(NamedTuple):
    """An epoch's pieces, with those of each lane shuffled. A spot counts its rows."""

    starts: Ints  # each piece's first spot
    origins: Ints  # each piece's first place
    windows: Ints  # each window's first spot
    decks: Ints  # each window's first row, which keys its shuffle


class Lanes(Rereading):
    """Position `p` is a turn of the lane in seat `p % count`. Lanes are numbered as stored.

    The seats are bit-reversed in the sequence in which ranks get them, and follow Sobol's sequence
    in storage. So a run of turns is spread over ranks and data, and a rank's lanes over the data.
    """

    def __init__(self, call: Call, order: OrderPlan, blocks: Ints, sizes: Ints | None) -> None:
        super().__init__(call, order.size, order, same_samples=True, lanes=(self,))
        self.blocks, self.block_bytes = blocks, sizes
        self._seed, self._window = call.option("seed"), call.option("window")
        self._rows, self._shelves = Stored(order), LastEpoch[_Shelf]()
        self.count = count = max(min(call.options["lanes"], self.size), 1)
        seats, cuts = np.arange(count), np.unique(self._rows.before(blocks))
        rows = self.size // count + (seats < self.size % count)  # of each seat
        regions = power_of_two((len(cuts) - 1) // _REGION)
        self._seats = np.lexsort((spread(count), spread(count, is_sobol=True)[seats % regions]))
        self._edges = offsets_of(rows[self._seats])
        self._firsts = self._edges[np.argsort(self._seats)]  # each seat's first place
        by_rank = np.argsort(spread(count))
        first_keys = offsets_of(rows[by_rank])[np.argsort(by_rank)]
        self._to_key = (first_keys - self._firsts)[self._seats]  # from a place in each lane
        self._pieces = np.union1d(cuts, self._edges)
        self.most_open = int(np.diff(self._pieces).max(initial=0)) * self._window  # rows of a lane

    def _shelve(self, epoch: int) -> _Shelf:
        """A block's turn follows from where it lies, so its pieces come at about the same time,
        and a cleaned order keeps the sequence of the one that it replaces."""
        origins, lanes = self._pieces[:-1], _run_of(self._edges, self._pieces[:-1])
        blocks = self.blocks[_run_of(self.blocks, self._rows.at(origins))]
        chances = _kernels.hashes(seeds.key(self._seed, "lanes", epoch), blocks)
        shuffled = np.lexsort((chances, lanes))
        starts, origins = offsets_of(np.diff(self._pieces)[shuffled]), origins[shuffled]
        opens = (np.arange(len(lanes)) - np.searchsorted(lanes, lanes)) % self._window == 0
        windows = starts[np.append(opens, True)]
        return _Shelf(starts, origins, windows, self._rows.at(origins[opens]))

    def take(self, positions: Ints, epoch: int) -> Ints:
        shelf, key = self._shelves.get(epoch, self._shelve), seeds.key(self._seed, "rows", epoch)
        spots = self._firsts[positions % self.count] + positions // self.count
        slots = np.argsort(spots)  # so that the kernel sets up each window's shuffle once
        window = _run_of(shelf.windows, spots := spots[slots])
        start, stop = shelf.windows[window], shelf.windows[window + 1]
        spots = start + _kernels.draw_cards(key, shelf.decks[window], stop - start, spots - start)
        piece, rows = _run_of(shelf.starts, spots), np.empty(len(spots), np.int64)
        rows[slots] = self._rows.at(shelf.origins[piece] + spots - shelf.starts[piece])
        return rows

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        """`take`, backwards."""
        shelf, key = self._shelves.get(epoch, self._shelve), seeds.key(self._seed, "rows", epoch)
        for place in range(*self._rows.before(np.array([sample, sample + 1], np.int64))):
            piece = np.where(shelf.origins <= place, shelf.origins, -1).argmax()
            spot = shelf.starts[piece] + place - shelf.origins[piece]
            window, lane = _run_of(shelf.windows, spot), _run_of(self._edges, place)
            start, stop = shelf.windows[window : window + 2]
            [deck] = _kernels.hashes(_kernels.hashes(key, [shelf.decks[window]])[0], [0])
            spot = start + _kernels.position_of(deck, stop - start, spot - start)
            position = (spot - self._edges[lane]) * self.count + self._seats[lane]
            yield from within(positions, [int(position)])

    def among(self, samples: Ints) -> tuple[Ints, Ints]:
        """The slots of those that it holds, and their places."""
        slots = np.flatnonzero((samples >= self.blocks[0]) & (samples < self.blocks[-1]))
        places = self._rows.before(samples[slots])
        is_own = self._rows.at(np.minimum(places, self.size - 1)) == samples[slots]
        return slots[is_own], places[is_own]

    def keys(self, places: Ints) -> Any:
        return (places + self._to_key[_run_of(self._edges, places)]) / self.size

    def windows(self, places: Ints) -> Ints:
        """Numbers the windows of any run of its draws, such as a mix or a change leaves of it.
        One ends where its lane has no piece open that will soon be drawn from again."""
        by_lane = np.argsort(_run_of(self._edges, places).astype(np.uint16), kind="stable")
        pieces = _run_of(self._pieces, places[by_lane]).astype(np.int32)
        draws = _kernels.group(pieces, len(self._pieces))[0]
        goes_on = (np.diff(pieces[draws]) == 0) & (np.diff(draws) < self.most_open)
        reach = np.arange(len(places))  # the next draw from the same piece, or else itself
        reach[draws[:-1][goes_on]] = draws[1:][goes_on]
        is_last = np.maximum.accumulate(reach) == np.arange(len(places))
        reach[by_lane] = np.cumsum(is_last) - is_last  # in place: it is as long as an epoch
        return reach


def keys_of(orders: Sequence[Lanes], samples: Ints) -> Numbers:
    """What ranks get samples by: from 0 to 1 through each order's lanes, and 1 outside them."""
    keys = np.ones(len(samples))
    for order in orders:
        slots, places = order.among(samples)
        keys[slots] = order.keys(places)
    return keys


def power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)


def _run_of(edges: Ints, values: Any) -> Any:
    return edges.searchsorted(values, side="right") - 1
