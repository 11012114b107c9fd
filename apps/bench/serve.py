"""Hosts the peers. It takes the orders of contenders.py from a pipe for each rank."""

import json
import logging
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

if "TORCHELASTIC_RUN_ID" in os.environ:
    import shardkeep  # noqa: F401  It must come before mpi4py.

from case import drop_from_cache
from mpi4py import MPI
from peers import PEERS, Dcp, Ours, Peer
from tensors import COMM, Part, parts_of


def timed(work: Callable[[], Any]) -> tuple[dict[str, float], Any]:
    """The seconds of the slowest rank, and the CPU seconds of all together."""
    COMM.Barrier()
    start, cpu_start = time.perf_counter(), time.process_time()
    result = work()
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    return {"": COMM.allreduce(seconds, MPI.MAX), "CPU": COMM.allreduce(cpu)}, result


def perform(task: str, peer: Peer, path: Path, parts: list[Part]) -> dict[str, float]:
    if task == "save":
        return timed(peer.saver(path, parts))[0]
    if task == "stall" and isinstance(peer, Dcp):
        figures, pending = timed(peer.background_saver(path, parts))
        if isinstance(peer, Ours):
            pending.wait()
        else:
            getattr(pending, "upload_completion", pending).result()
        return figures
    for part in parts:
        part.array.fill(0)
    figures, _ = timed(peer.restorer(path, parts))
    if not all(part.is_right() for part in parts):
        raise RuntimeError("the restored bytes are wrong")
    return figures


def start_process_group(folder: str) -> None:
    import torch.distributed as dist

    if not dist.is_initialized():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        store = dist.FileStore(f"{folder}/meeting", COMM.size)
        dist.init_process_group("gloo", store=store, rank=COMM.rank, world_size=COMM.size)


def serve(pipes: str) -> None:
    peers: dict[str, Peer] = {}
    workloads: dict[str, list[Part]] = {}
    with open(f"{pipes}{COMM.rank}") as pipe:
        for order in map(json.loads, pipe):
            figures = {}
            if order["task"] == "forget":
                peers.clear()
                workloads.clear()
            elif order["task"] == "forget cached":  # Each host has a cache of its own.
                drop_from_cache(Path(order["path"]))
            else:
                who, layout = order["who"], order["layout"]
                if who != "ADIOS2":
                    start_process_group(pipes)
                if who not in peers:
                    peers[who] = PEERS[who]()
                if layout not in workloads:
                    workloads[layout] = parts_of(order["shapes"], layout)
                figures = perform(order["task"], peers[who], Path(order["path"]), workloads[layout])
            COMM.Barrier()
            if COMM.rank == 0:
                print("figures", json.dumps(figures), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    try:
        serve(sys.argv[1])
    except Exception:  # The other ranks would wait for ever.
        traceback.print_exc()
        COMM.Abort(1)
