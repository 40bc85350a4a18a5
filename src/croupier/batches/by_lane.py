"""Batching an order that has lanes: window by window, and then in equal lanes again."""

from collections.abc import Sequence

import numpy as np

from croupier._base.arrays import Codes, Ints, Numbers
from croupier.orders.lanes import Lanes, keys_of, turns


def windows_of(orders: Sequence[Lanes], items: Ints, is_kept: Numbers, least: int) -> Codes:
    """Each item's, numbered as ranks get them. One that keeps below `least` joins the last."""
    windows = np.zeros(len(items), np.int64)
    for order in orders:
        slots, places = order.held(items)
        windows[slots] = windows.max(initial=0) + 1 + order.windows(places)
    is_enough = np.bincount(windows, is_kept, 1) >= least
    windows = (np.cumsum(is_enough) - 1).clip(min=0)[windows]
    keys = np.ones(windows.max(initial=0) + 1)
    np.minimum.at(keys, windows, keys_of(orders, items))
    return np.argsort(np.argsort(keys, kind="stable")).astype(np.int32)[windows]


def in_turns(orders: Sequence[Lanes], rows: Ints) -> Ints:
    """Given the rows in the order's sequence. Their numbers rise with their windows'."""
    count, numbers = max(order.count for order in orders), np.arange(len(rows), dtype=np.int64)
    lanes = numbers * count // max(len(rows), 1)
    by_lane = rows[np.argsort(lanes[rows], kind="stable")]
    seats = np.argsort(turns(count))[lanes]
    return by_lane[np.lexsort((seats, numbers - np.searchsorted(lanes, lanes)))]
