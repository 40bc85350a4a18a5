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

_STRETCH = 16  # blocks that a rank gets side by side, at least: others read those at the ends too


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
    return Order(Lanes(call, source, edges, sizes, seed, lanes, window))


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


def turns(count: int, *, is_sobol: bool = False) -> Ints:
    """Bit-reversed numbers, of which any run is evenly spread; or Sobol's second coordinate."""
    points, step = np.zeros(1, np.int64), 2**61
    while len(points) < count:
        points, step = np.append(points, points ^ step), step >> 1 ^ step * is_sobol
    return points[:count]


class _Shelf(NamedTuple):
    """An epoch's pieces, with those of each lane shuffled."""

    starts: Ints
    origins: Ints  # the place of each one's first row
    windows: Ints  # where each starts
    decks: Ints  # for each window, what its shuffle is drawn by


class Lanes(Rereading):
    """Position `p` is a turn of the lane in seat `p % count`.

    The seats are bit-reversed in the sequence in which ranks get them, and follow Sobol's sequence
    in storage. So a run of turns is spread over ranks and data, and a rank's lanes over the data.
    """

    def __init__(
        self,
        call: Call,
        order: OrderPlan,
        blocks: Ints,
        block_bytes: Ints | None,
        seed: seeds.Seed,
        lanes: int,
        window: int,
    ) -> None:
        super().__init__(call, order.size, order, same_samples=True, lanes=(self,))
        self.blocks, self.block_bytes, self._seed, self._window = blocks, block_bytes, seed, window
        self._rows, self._shelves = Stored(order), LastEpoch[_Shelf]()
        cuts = np.unique(self._rows.before(blocks))
        self.count = count = max(min(lanes, self.size), 1)
        seats, stretches = np.arange(count), 1 << ((len(cuts) - 1) // _STRETCH >> 1).bit_length()
        sizes = self.size // count + (seats < self.size % count)
        self._seats = np.lexsort((turns(count), turns(count, is_sobol=True)[seats % stretches]))
        self._edges, by_rank = offsets_of(sizes[self._seats]), np.argsort(turns(count))
        self._firsts = self._edges[np.argsort(self._seats)]
        self._shifts = (offsets_of(sizes[by_rank])[np.argsort(by_rank)] - self._firsts)[self._seats]
        self._pieces = np.union1d(cuts, self._edges)
        self.most_open = int(np.diff(self._pieces).max(initial=0)) * window  # rows of a lane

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
        shelf = self._shelves.get(epoch, self._shelve)
        wanted = self._firsts[positions % self.count] + positions // self.count
        slots = np.argsort(wanted)  # so that the kernel sets up each window's shuffle once
        window = _run_of(shelf.windows, wanted := wanted[slots])
        start, stop = shelf.windows[window], shelf.windows[window + 1]
        key = seeds.key(self._seed, "rows", epoch)
        moved = start + _kernels.draw_cards(key, shelf.decks[window], stop - start, wanted - start)
        piece = _run_of(shelf.starts, moved)
        wanted[slots] = self._rows.at(shelf.origins[piece] + moved - shelf.starts[piece])
        return wanted

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        shelf = self._shelves.get(epoch, self._shelve)
        for place in range(*self._rows.before(np.array([sample, sample + 1], np.int64))):
            piece = np.where(shelf.origins <= place, shelf.origins, -1).argmax()
            moved = shelf.starts[piece] + place - shelf.origins[piece]
            window, lane = _run_of(shelf.windows, moved), _run_of(self._edges, place)
            start, stop = shelf.windows[window : window + 2]
            [deck] = _kernels.hashes(seeds.key(self._seed, "rows", epoch), [shelf.decks[window]])
            moved = _kernels.position_of(_kernels.hashes(deck, [0])[0], stop - start, moved - start)
            turn = start + moved - self._edges[lane]
            yield from within(positions, [int(turn * self.count + self._seats[lane])])

    def held(self, samples: Ints) -> tuple[Ints, Ints]:
        """The slots of those that it holds, and their places."""
        slots = np.flatnonzero((samples >= self.blocks[0]) & (samples < self.blocks[-1]))
        places = self._rows.before(samples[slots])
        is_own = self._rows.at(np.minimum(places, self.size - 1)) == samples[slots]
        return slots[is_own], places[is_own]

    def keys(self, places: Ints) -> Any:
        return (places + self._shifts[_run_of(self._edges, places)]) / self.size

    def windows(self, places: Ints) -> Ints:
        """Numbers the windows of any run of its draws, such as a mix or a change leaves of it.
        One ends where its lane has no piece open that will soon be drawn from again."""
        by_lane = np.argsort(_run_of(self._edges, places).astype(np.uint16), kind="stable")
        pieces = _run_of(self._pieces, places[by_lane]).astype(np.int32)
        draws, reach = _kernels.group(pieces, len(self._pieces))[0], np.arange(len(places))
        goes_on = (np.diff(pieces[draws]) == 0) & (np.diff(draws) < self.most_open)
        reach[draws[:-1][goes_on]] = draws[1:][goes_on]
        is_last = np.maximum.accumulate(reach) == np.arange(len(places))
        reach[by_lane] = np.cumsum(is_last) - is_last
        return reach


def keys_of(orders: Sequence[Lanes], samples: Ints) -> Numbers:
    """What ranks get samples by: from 0 to 1 through each order's lanes, and 1 outside them."""
    keys = np.ones(len(samples))
    for order in orders:
        slots, places = order.held(samples)
        keys[slots] = order.keys(places)
    return keys


def _run_of(edges: Ints, values: Any) -> Any:
    return edges.searchsorted(values, side="right") - 1
