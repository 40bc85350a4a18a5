"""Batching an order that has lanes: window by window, and then in equal lanes again."""

from collections.abc import Sequence

import numpy as np

from croupier._base.arrays import Codes, Ints, Numbers
from croupier.orders.lanes import Lanes, keys_of, spread


def windows_of(orders: Sequence[Lanes], items: Ints, is_kept: Numbers, least: int) -> Codes:
    """Each item's, numbered as ranks get them. One that keeps below `least` joins the last."""
    windows = np.zeros(len(items), np.int64)  # items outside the lanes share the first
    for order in orders:
        slots, places = order.among(items)
        windows[slots] = windows.max(initial=0) + 1 + order.windows(places)
    is_enough = np.bincount(windows, weights=is_kept, minlength=1) >= least
    windows = (np.cumsum(is_enough) - 1).clip(min=0)[windows]
    lowest_keys = np.ones(windows.max(initial=0) + 1)
    np.minimum.at(lowest_keys, windows, keys_of(orders, items))
    return np.argsort(np.argsort(lowest_keys, kind="stable")).astype(np.int32)[windows]


def in_turns(orders: Sequence[Lanes], batches: Ints) -> Ints:
    """Given in the order's sequence, which each lane keeps. Numbers rise with their windows'."""
    count, numbers = max(order.count for order in orders), np.arange(len(batches), dtype=np.int64)
    lanes = numbers * count // max(len(batches), 1)
    by_lane = batches[np.argsort(lanes[batches], kind="stable")]
    seats, turns = np.argsort(spread(count))[lanes], numbers - np.searchsorted(lanes, lanes)
    return by_lane[np.lexsort((seats, turns))]
