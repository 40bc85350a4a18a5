"""Datasets straight from Parquet and tar shards, local or remote, with no conversion."""

from croupier.shards._dataset import Shards

try:
    from croupier.shards._reading import _Files as _Files  # pickles name this
    from croupier.shards._reading import read
except ModuleNotFoundError as error:
    error.add_note("Install it with: pip install 'croupier[shards]'")
    raise

__all__ = ["Shards", "read"]
