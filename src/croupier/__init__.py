"""croupier decides which samples each rank of a training job sees, in which batch and when.

A plan (an `Order` or `Batches`) says what each epoch holds, for the whole job. A `Sampler` deals it
to one rank, and knows how far the job has come.
"""

from importlib import import_module as _import
from typing import TYPE_CHECKING

from croupier._base.call import LOADERS as _LOADERS
from croupier._base.errors import StateError
from croupier.orders import streams as _streams  # noqa: F401  # saved plans call it
from croupier.orders.mixing import mix
from croupier.orders.sources import concat, indices, parts, subset, where
from croupier.public import Batches, Order
from croupier.sampler.sampler import Sampler
from croupier.sampler.split import Split
from croupier.saving import dumps, loads

if TYPE_CHECKING:
    from croupier.batches.balancing import balance
    from croupier.batches.by_class import class_batches
    from croupier.batches.by_group import batch_by_group
    from croupier.batches.by_length import batch_by_length
    from croupier.batches.distinct import batch_distinct
    from croupier.batches.edges import bucket_edges
    from croupier.batches.made import batches_from
    from croupier.batches.mixing import mix_batches
    from croupier.batches.packing import pack, pieces
    from croupier.orders.capping import cap_weights
    from croupier.orders.classes import balanced, repeat_factors
    from croupier.orders.dividing import divide
    from croupier.orders.made import order_from
    from croupier.orders.weighting import repeated, weighted
    from croupier.reporting.presenting import Report
    from croupier.reporting.report import report
else:
    # Every rank and worker imports croupier, and uses few of these, so each loads at its first use.
    _LATER = {
        "batches.balancing": "balance",
        "batches.by_class": "class_batches",
        "batches.by_group": "batch_by_group",
        "batches.by_length": "batch_by_length",
        "batches.distinct": "batch_distinct",
        "batches.edges": "bucket_edges",
        "batches.made": "batches_from",
        "batches.mixing": "mix_batches",
        "batches.packing": "pack pieces",
        "orders.capping": "cap_weights",
        "orders.classes": "balanced repeat_factors",
        "orders.dividing": "divide",
        "orders.made": "order_from",
        "orders.weighting": "repeated weighted",
        "reporting.report": "Report report",
    }
    _HOMES = {name: home for home, names in _LATER.items() for name in names.split()}

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'croupier' has no attribute {name!r}")
        globals()[name] = getattr(_import(f"croupier.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})

    _LOADERS.update(dict.fromkeys(_HOMES, __getattr__))


__all__ = [
    "Batches",
    "Order",
    "Report",
    "Sampler",
    "Split",
    "StateError",
    "balance",
    "balanced",
    "batch_by_group",
    "batch_by_length",
    "batch_distinct",
    "batches_from",
    "bucket_edges",
    "cap_weights",
    "class_batches",
    "concat",
    "divide",
    "dumps",
    "indices",
    "loads",
    "mix",
    "mix_batches",
    "order_from",
    "pack",
    "parts",
    "pieces",
    "repeat_factors",
    "repeated",
    "report",
    "subset",
    "weighted",
    "where",
]
