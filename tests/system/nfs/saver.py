"""saver.py RUN SIZES SAVES OPTIONS: saves tensors of any sizes, with any of the options.

Every other tensor is replicated, and the rest are sharded. All of them change between saves.
"""

import json
import socket
import sys

import numpy as np
from mpi4py import MPI

import shardkeep as sk

COMM = MPI.COMM_WORLD


def main(run, sizes, saves, options):
    assert len(set(COMM.allgather(socket.gethostname()))) == COMM.size, "ranks share a host"
    arrays, model = [], {}
    for number, size in enumerate(size for size, count in sizes for _ in range(count)):
        sharded = number % 2 == 1
        cuts = [size * rank // COMM.size for rank in (COMM.rank, COMM.rank + 1)]
        start, end = cuts if sharded else (0, size)
        arrays.append(np.arange(start, end, dtype=np.float32) + number)
        model[f"t{number}"] = sk.Shard(arrays[-1], (size,), (start,)) if sharded else arrays[-1]
    with sk.Checkpointer(run, log_level="warning", **options) as ckpt:
        for step in range(1, saves + 1):
            for array in arrays:
                array += 1
            ckpt.save({"model": model}, step, {"loss": step})


if __name__ == "__main__":
    main(sys.argv[1], *map(json.loads, sys.argv[2:]))
