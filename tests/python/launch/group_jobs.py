"""What test_groups.py runs, as `group_jobs.py JOB RUN ARGUMENT...`."""

import multiprocessing
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import shardkeep as sk

ROWS = 12


def refusal_of(call):
    try:
        call()
    except sk.MisuseError as error:
        return str(error)
    raise AssertionError("it was not refused")


def in_fork(work, *arguments):
    child = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    child.start()
    return child


def require_success(*children):
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * len(children)


def read_all(run, reader=None):
    state = {"rows": np.zeros(ROWS)}
    step = (reader or sk.Reader(run)).restore(state).step
    assert state["rows"].tolist() == [step * row for row in range(ROWS)]


def train(run, rank, size):
    """One more step, which adds each row's number to it."""
    first, end = (ROWS * one // size for one in (rank, rank + 1))
    rows = np.zeros(end - first)
    state = {"rows": sk.Shard(rows, [ROWS], [first])}
    with sk.Checkpointer(run, timeout_seconds=30) as ckpt:
        resumed = ckpt.restore(state, leave_out=["own"])
        rows += np.arange(first, end)
        ckpt.save(state | {"own": sk.PerRank(rank)}, resumed.step + 1 if resumed else 1)
    assert sk.load(run, numpy=True)["own"] == {str(one): one for one in range(size)}


def make_group(run, name, rank, size):
    import torch.distributed as dist

    if dist.is_initialized():
        dist.destroy_process_group()
    place = name if "://" in name else f"file://{run}.{name}"
    dist.init_process_group("gloo", place, rank=rank, world_size=size)


def train_in_group(run, name, rank, size):
    make_group(run, name, rank, size)
    assert len(sk.Sampler(ROWS)) == ROWS // size
    train(run, rank, size)
    read_all(run)


def only_reads(run):
    reader = sk.Reader(run)
    read_all(run, reader)
    assert not reader.verify().damage
    assert reader.info().step == sk.open(run, numpy=True)["rows"][1]
    reader.attach_metrics({"seen": 1})
    require_success(in_fork(read_all, run), in_fork(read_all, run, reader))
    assert not sk._core.mpi_has_started()
    assert "mpi4py.MPI" not in sys.modules


def works_apart(run):
    from mpi4py import MPI

    assert MPI.COMM_WORLD.size == 1
    assert len(sk.Sampler(ROWS)) == ROWS
    train(f"{run}.child", 0, 1)


def forked_from_rank(run):
    read_all(run)
    assert "forked from a rank" in refusal_of(lambda: sk.Checkpointer(f"{run}.forked"))


def has_children(run):
    def start(job, **variables):
        subprocess.run([sys.executable, __file__, job, run], check=True, env=os.environ | variables)

    rank = int(os.environ.get("PMIX_RANK") or os.environ.get("PMI_RANK") or os.environ["RANK"])
    if rank == 0:
        start("only_reads")  # Before this rank has started MPI.
    train(run, rank, 2)
    if rank == 0:
        start("only_reads")
        start("works_apart")
        start("works_apart", SHARDKEEP_JOINED="")  # As if the rank had used only mpi4py.
        require_success(in_fork(forked_from_rank, run))
    train(run, rank, 2)


def spawns(run, starts_mpi=""):
    """Each task has two workers."""
    if starts_mpi:
        from mpi4py import MPI  # noqa: F401
    names = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE")
    pair = next((one for one in names if one[0] in os.environ), ("SLURM_PROCID", "SLURM_NTASKS"))
    task, tasks = (int(os.environ[name]) for name in pair)
    workers = [
        multiprocessing.get_context("spawn").Process(
            target=train_in_group, args=(run, "group", 2 * task + local, 2 * tasks)
        )
        for local in range(2)
    ]
    for worker in workers:
        worker.start()
    require_success(*workers)


def sweeps(run):
    """The only task has two workers, each with a run of its own."""
    require_success(*(in_fork(train, f"{run}.{number}", 0, 1) for number in range(2)))


def under_other_launcher(run):
    import torch.distributed  # noqa: F401

    def task(rank):
        marks = {"PMI_RANK": rank, "PMI_SIZE": 2, "PMI_FD": 99}
        if not sk._core.IS_OPEN_MPI:
            marks = {"PMIX_RANK": rank, "PMIX_NAMESPACE": "other", "OMPI_COMM_WORLD_SIZE": 2}
        os.environ.update({name: str(value) for name, value in marks.items()})
        train_in_group(run, "group", rank, 2)

    require_success(*(in_fork(task, rank) for rank in range(2)))


def stand_by(run):
    while not Path(f"{run}.done").exists():
        time.sleep(0.05)


def shrink(run, rank, leaves=False):
    """Three, then the first and the last in the other order, and then one."""
    train_in_group(run, "three", rank, 3)
    save_by_dcp(f"{run}.three")
    older = sk.Checkpointer(f"{run}.older")
    if rank == 1:
        older._core.release()
        return os._exit(0) if leaves else stand_by(run)
    make_group(run, "two", 1 - rank // 2, 2)
    assert "made for a process group of 3" in refusal_of(lambda: older.save({}, 1))
    older._core.release()
    import torch.distributed as dist

    train(run, dist.get_rank(), 2)
    save_by_dcp(run)
    if rank == 2:
        train_in_group(run, "one", 0, 1)
        Path(f"{run}.done").touch()
    return None


def save_by_dcp(run):
    import torch
    import torch.distributed.checkpoint as dcp

    from shardkeep.dcp import Writer

    dcp.save({"w": torch.ones(2)}, storage_writer=Writer(f"{run}.dcp", step=1))


def shrinks_under_mpirun(run):
    from mpi4py import MPI

    shrink(run, MPI.COMM_WORLD.rank)


def shrinks_as_one_leaves(run):
    import torch.distributed.checkpoint  # noqa: F401

    require_success(*(in_fork(shrink, run, rank, True) for rank in range(3)))


def replaces_a_worker(run):
    import torch.distributed  # noqa: F401

    def work(worker):
        if worker < 2:
            train_in_group(run, "first", worker, 2)
        if worker != 1:
            make_group(run, "second", worker // 2, 2)
            assert "rank 1 of this process group" in refusal_of(lambda: sk.Checkpointer(run))

    require_success(*(in_fork(work, worker) for worker in range(3)))


def grows_from_one(run):
    import torch.distributed  # noqa: F401

    def work(worker):
        if worker == 0:
            train_in_group(run, "first", 0, 1)
        make_group(run, "second", worker, 2)
        assert "rank 1 of this process group" in refusal_of(lambda: sk.Checkpointer(run))

    require_success(*(in_fork(work, worker) for worker in range(2)))


def keeps_its_port(run):
    import torch.distributed as dist

    def work(rank):
        for size in (3, 2):
            if rank < size:
                train_in_group(run, "tcp://localhost:29411", rank, size)
                dist.barrier()
                dist.destroy_process_group()
            # The store of the last group must be gone before the next one looks for its own.
            if rank == 0:
                with socket.socket() as probe:
                    assert probe.connect_ex(("localhost", 29411)) != 0
                Path(f"{run}.done").touch()
            stand_by(run)

    require_success(*(in_fork(work, rank) for rank in range(3)))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
