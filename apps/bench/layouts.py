"""Measures saves of rows by id, beside the same bytes in slabs."""

import ctypes
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

import shardkeep as sk

COMM = MPI.COMM_WORLD
ROWS = 10**6
State = dict[str, object]


def memory_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def measure(folder: str, states: list[State]) -> tuple[float, int]:
    """The median seconds of a save after the first, and the most memory of all."""
    walls = []
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # It resets the peak.
    before = memory_bytes("VmRSS")
    run = COMM.bcast(tempfile.mkdtemp(dir=folder) if COMM.rank == 0 else None)
    with sk.Checkpointer(f"{run}/run", keep_last=2, log_level="warning") as ckpt:
        for step, state in enumerate(states):
            COMM.barrier()
            wall = time.perf_counter()
            ckpt.save(state, step)
            walls.append(COMM.allreduce(time.perf_counter() - wall, MPI.MAX))
    grown = COMM.allreduce(memory_bytes("VmHWM") - before, MPI.MAX)
    return statistics.median(walls[1:]), grown


def ids_by(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(ROWS * COMM.size)[COMM.rank :: COMM.size].copy()


def compare_rows(folder: str, width: int, saves: int) -> None:
    rows, count, ids = np.ones((ROWS, width)), ROWS * COMM.size, ids_by(0)
    slab = sk.Shard(rows, (count, width), (ROWS * COMM.rank, 0))
    slab_seconds, slab_bytes = measure(folder, [{"u": slab}] * saves)
    choices = {"the same ids": [ids] * saves, "new ids each time": list(map(ids_by, range(saves)))}
    for title, all_ids in choices.items():
        seconds, grown = measure(folder, [{"u": sk.Rows(rows, one, count)} for one in all_ids])
        if COMM.rank == 0:
            print(
                f"rows of {8 * width} bytes by id, {title}: {seconds:.3f} s, "
                f"{seconds / slab_seconds:.2f}x slabs; {grown / 2**20:.0f} MiB of memory, "
                f"where slabs take {slab_bytes / 2**20:.0f}"
            )


for width in (1, 3, 16):
    compare_rows(sys.argv[1], width, saves=20)
