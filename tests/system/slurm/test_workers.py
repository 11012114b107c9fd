"""A task that srun has started spawns the workers, or the readers."""

import os
import sys

import pytest
from support.programs import ROOT, call

import shardkeep as sk

JOBS = (sys.executable, "-B", "-m", "mpi4py", ROOT / "tests/python/launch/group_jobs.py")


def srun(tasks, mpi, *words):
    command = ("srun", f"--mpi={mpi}", "--partition=one", f"--ntasks={tasks}", *JOBS, *words)
    call(*command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"})


@pytest.mark.parametrize(("tasks", "mpi"), [(1, "none"), (1, "pmi2"), (2, "pmix")])
def test_the_workers_that_the_tasks_spawn_are_the_job(run, tasks, mpi):
    srun(tasks, mpi, "spawns", run)
    assert [one.ranks for one in sk.Run(run).list()] == [2 * tasks]
