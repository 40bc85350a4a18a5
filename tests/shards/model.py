"""Lanes, and what ranks read of them, in lists and loops."""

from collections import Counter
from fractions import Fraction
from itertools import groupby, zip_longest
from math import comb

from croupier import _kernels
from croupier._base.seeds import key


def reversed_bits(seat):
    return sum(Fraction(seat >> bit & 1, 2 << bit) for bit in range(16))


def sobol(seat):
    """The bits times Pascal's triangle."""
    digits = (sum(comb(j, i) * (seat >> j & 1) for j in range(16)) % 2 for i in range(16))
    return sum(Fraction(digit, 2 << i) for i, digit in enumerate(digits))


def hashed(key, counter):
    return int(_kernels.hashes(key, [counter])[0])


class Model:
    def __init__(self, sizes, rows, lanes, window, seed=0):
        self.block_of = [sum(sizes[:at]) for at, size in enumerate(sizes) for _ in range(size)]
        self.window, self.seed, rows = window, seed, sorted(rows)
        seats = range(min(lanes, len(rows)))
        blocks, stretches = len({self.block_of[row] for row in rows}), 1
        while 2 * stretches * 16 <= blocks:
            stretches *= 2
        self.lanes, counts = {}, Counter(at % len(seats) for at in range(len(rows)))
        for seat in sorted(seats, key=lambda seat: (sobol(seat % stretches), reversed_bits(seat))):
            self.lanes[seat], rows = rows[: counts[seat]], rows[counts[seat] :]

    def windows(self, seat, epoch):
        pieces = [
            (block, [*own]) for block, own in groupby(self.lanes[seat], self.block_of.__getitem__)
        ]
        pieces.sort(key=lambda piece: hashed(key(self.seed, "lanes", epoch), piece[0]))
        for first in range(0, len(pieces), self.window):
            rows = [row for _, own in pieces[first : first + self.window] for row in own]
            deck = hashed(hashed(key(self.seed, "rows", epoch), rows[0]), 0)
            yield [rows[at] for at in _kernels.permute(deck, len(rows), range(len(rows)))]

    def epoch(self, epoch):
        lanes = (sum(self.windows(seat, epoch), []) for seat in sorted(self.lanes))  # noqa: RUF017
        return [row for turn in zip_longest(*lanes) for row in turn if row is not None]

    def keys(self):
        """Each row's place in the sequence in which ranks get them."""
        rows = [row for seat in sorted(self.lanes, key=reversed_bits) for row in self.lanes[seat]]
        return {row: Fraction(at, len(rows)) for at, row in enumerate(rows)}

    def reads(self, ranks):
        """Of a block, given each rank's rows."""
        blocks = [{self.block_of[row] for row in rows} for rows in ranks]
        return sum(map(len, blocks)) / len(set().union(*blocks))
