"""The streaming loaders, each as a shuffled epoch of batches, from a folder or the S3 server."""

import contextlib
import os
import tempfile
from itertools import chain, islice
from unittest import mock

os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}

import datasets
import litdata
import pyarrow.parquet as pq
import webdataset
from datasets.distributed import split_dataset_by_node
from litdata.streaming import Cache
from zephon import Pipeline
from zephon.build_index import build_index
from zephon.io import Dataset
from zephon.work import MixtureSpec, StaticMixtureWorkSource

BATCH, BUFFER = 64, 400


def batches(samples):
    samples = chain(samples)  # which stays at its end, where LitData would begin again
    while batch := list(islice(samples, BATCH)):
        yield batch


def pointed_at(options):
    """For the clients that ask the environment where S3 is."""
    return mock.patch.dict(
        os.environ,
        S3_ENDPOINT_URL=options["endpoint_url"],
        AWS_ENDPOINT_URL=options["endpoint_url"],
        AWS_ACCESS_KEY_ID=options["key"],
        AWS_SECRET_ACCESS_KEY=options["secret"],
        AWS_DEFAULT_REGION=options["client_kwargs"]["region_name"],
    )


def seat():
    """A rank and the number of ranks, from where croupier, webdataset and LitData look too."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def as_rank(rank, ranks):
    return mock.patch.dict(os.environ, RANK=f"{rank}", GLOBAL_RANK=f"{rank}", WORLD_SIZE=f"{ranks}")


def with_datasets(paths, storage_options=None, **options):
    with tempfile.TemporaryDirectory() as cache:
        given = {"split": "train", "cache_dir": cache, "storage_options": storage_options}
        stream = datasets.load_dataset("parquet", data_files=paths, streaming=True, **given)
        stream = split_dataset_by_node(stream, *seat()) if seat()[1] > 1 else stream
        yield from batches(stream.shuffle(seed=0, buffer_size=BUFFER, **options))


def with_webdataset(urls):
    options = {"shardshuffle": len(urls), "nodesplitter": webdataset.split_by_node}
    return batches(webdataset.WebDataset(urls, **options).shuffle(BUFFER))


def with_zephon(folder):
    """With its caches of shards and of decoded row groups, which start empty."""
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, ZEPHON_CATALOG_DIR=cache),
    ):
        source = StaticMixtureWorkSource(
            [Dataset.from_path("all", folder)],
            MixtureSpec({"all": 1.0}),
            chunk_size=512,
            shuffle_block_size=BUFFER,
        )
        caches = {"cache": {"enabled": True, "root": f"{cache}/shards"}}
        pipeline = Pipeline(source).batch(BATCH, drop_last=False)
        rank, ranks = seat()
        pipeline = pipeline.options(
            io_options=caches, global_rank=rank, world_size=ranks, aggregate_dir=cache
        )
        with contextlib.closing(iter(pipeline)) as steps:
            yield from (step.records for step in steps)


def prepare(paths, folder):
    """Zephon's index, and LitData's copy."""
    build_index("parquet", f"{folder}/parquet", progress=False)
    cache = Cache(f"{folder}/litdata", chunk_bytes="16MB")
    rows = (row for path in paths for row in pq.read_table(path).to_pylist())
    for at, row in enumerate(rows):
        cache[at] = row
    cache.done()
    cache.merge()


def with_litdata(folder):
    return batches(litdata.StreamingDataset(folder, shuffle=True))
