"""Forks a job's ranks from one process, since imports take longer than training."""

import gc
import multiprocessing
import os
import socket
import sys
from multiprocessing.connection import wait

import torch._dynamo  # noqa: F401  # or each rank would import it for its first optimizer


def on_ranks(count, function, *args):
    """Calls it on each rank, with torchrun's variables. If one fails, this process ends at once,
    whereupon `launch` ends the rest."""
    gc.freeze()  # frameworks collect often, and each time would go through all that they import
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        os.environ["MASTER_PORT"] = str(probe.getsockname()[1])
    os.environ["WORLD_SIZE"] = os.environ["LOCAL_WORLD_SIZE"] = str(count)
    running = {}
    for rank in range(count):
        os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
        process = multiprocessing.get_context("fork").Process(target=function, args=args)
        process.start()
        running[process.sentinel] = process
    while running:
        for sentinel in wait(running):
            (process := running.pop(sentinel)).join()
            if process.exitcode:
                print(f"a rank ended with status {process.exitcode}", file=sys.stderr, flush=True)
                os._exit(1)
