"""Measures the layouts of simulations, each beside the same bytes in slabs of C's order."""

import argparse
import ctypes
import statistics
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


def measure(folder: str, states: list[State]) -> tuple[float, float, int]:
    """The median wall and CPU seconds of a save after the first, and the most memory of all."""
    walls, cpus = [], []
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # It resets the peak.
    before = memory_bytes("VmRSS")
    run = COMM.bcast(tempfile.mkdtemp(dir=folder) if COMM.rank == 0 else None)
    with sk.Checkpointer(f"{run}/run", keep_last=2, log_level="warning") as ckpt:
        for step, state in enumerate(states):
            COMM.barrier()
            wall, cpu = time.perf_counter(), time.process_time()
            ckpt.save(state, step)
            walls.append(COMM.allreduce(time.perf_counter() - wall, MPI.MAX))
            cpus.append(COMM.allreduce(time.process_time() - cpu))
    grown = COMM.allreduce(memory_bytes("VmHWM") - before, MPI.MAX)
    return statistics.median(walls[1:]), statistics.median(cpus[1:]), grown


def ids_by(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(ROWS * COMM.size)[COMM.rank :: COMM.size].copy()


def compare_rows(folder: str, width: int, saves: int) -> None:
    rows, count, ids = np.ones((ROWS, width)), ROWS * COMM.size, ids_by(0)
    slab = sk.Shard(rows, (count, width), (ROWS * COMM.rank, 0))
    slab_seconds, _, slab_bytes = measure(folder, [{"u": slab}] * saves)
    choices = {"the same ids": [ids] * saves, "new ids each time": list(map(ids_by, range(saves)))}
    for title, all_ids in choices.items():
        seconds, _, grown = measure(folder, [{"u": sk.Rows(rows, one, count)} for one in all_ids])
        if COMM.rank == 0:
            print(
                f"rows of {8 * width} bytes by id, {title}: {seconds:.3f} s, "
                f"{seconds / slab_seconds:.2f}x slabs; memory {grown / 2**20:.0f} MiB, which is "
                f"{(grown - slab_bytes) / ROWS:.0f} bytes a row above theirs"
            )


def compare_ghosts(folder: str, saves: int) -> None:
    """The Fortran module declares this very box, with the axes of its array reversed."""
    size = 256
    block, whole = np.ones((size + 2,) * 3), (size * COMM.size, size, size)
    inner, corner = block[1:-1, 1:-1, 1:-1], (size * COMM.rank, 0, 0)
    plain, ghosts = sk.Shard(inner.copy(), whole, corner), sk.Shard(inner, whole, corner)
    _, plain_cpu, _ = measure(folder, [{"u": plain}] * saves)
    _, cpu, _ = measure(folder, [{"u": ghosts}] * saves)
    if COMM.rank == 0:
        print(f"256^3 cells within ghosts: {cpu:.3f} s of CPU, {cpu / plain_cpu:.2f}x without them")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", default=".", help="where to save")
    parser.add_argument(
        "--saves", type=int, default=10, help="the median of all but the first counts"
    )
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.dir) as folder:
        for width in (1, 3, 16):
            compare_rows(folder, width, given.saves)
        compare_ghosts(folder, given.saves)
        COMM.barrier()


if __name__ == "__main__":
    main()
