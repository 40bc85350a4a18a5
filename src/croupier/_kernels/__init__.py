"""The hot loops: C under a thin binding, whole arrays in and out, without the GIL.

Those of `tokens` and `compat` are imported there, so that `import croupier` does not load them.
"""

from croupier._kernels._choices import count_keys, keep_apart, price_edges
from croupier._kernels._draws import (
    AliasTable,
    DrainTree,
    MixTree,
    deal_hands,
    draw_cards,
    exponentials,
    hashes,
    permute,
    position_of,
)
from croupier._kernels._packs import fill, pack_in_turn, pack_loosely, pack_tightly
from croupier._kernels._rows import count_mates, cut, gather, group, look_up, pack, sum_rows
from croupier._kernels._shares import cut_evenly, even, even_rows, even_within

__all__ = [
    "AliasTable",
    "DrainTree",
    "MixTree",
    "count_keys",
    "count_mates",
    "cut",
    "cut_evenly",
    "deal_hands",
    "draw_cards",
    "even",
    "even_rows",
    "even_within",
    "exponentials",
    "fill",
    "gather",
    "group",
    "hashes",
    "keep_apart",
    "look_up",
    "pack",
    "pack_in_turn",
    "pack_loosely",
    "pack_tightly",
    "permute",
    "position_of",
    "price_edges",
    "sum_rows",
]
