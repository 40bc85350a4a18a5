"""For PyTorch: the loader, training on packs, collectives and device meshes."""

from croupier.frameworks._torch_loader import Loader
from croupier.frameworks._torch_packs import MicroBatches, Packed, collate_packed
from croupier.frameworks._torch_ranks import check_ranks, gather, mesh_rank
from croupier.frameworks._torch_reader import current_draw

__all__ = [
    "Loader",
    "MicroBatches",
    "Packed",
    "check_ranks",
    "collate_packed",
    "current_draw",
    "gather",
    "mesh_rank",
]
