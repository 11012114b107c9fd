"""Who is in the job: a process group's members, and not a rank's children."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from support.programs import call, mpirun

import shardkeep as sk

JOBS = (sys.executable, "-B", "-m", "mpi4py", Path(__file__).with_name("group_jobs.py"))
ENVIRONMENT = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def ranks_of(run):
    return [one.ranks for one in sk.Run(run).list()]


@pytest.fixture
def saved(run):
    with sk.Checkpointer(run) as ckpt:
        ckpt.save({"rows": np.arange(12.0), "own": sk.PerRank(0)}, 1)
    return run


def test_a_process_that_only_reads_starts_no_mpi_and_can_fork(saved):
    call(*JOBS, "only_reads", saved)


def test_the_children_of_a_rank_are_jobs_of_their_own(saved):
    mpirun(2, *JOBS, "has_children", saved)
    assert ranks_of(saved) == [1, 2, 2]
    assert ranks_of(f"{saved}.child") == [1, 1]


def test_the_workers_of_a_task_that_has_started_mpi_are_the_job(run):
    mpirun(1, *JOBS, "spawns", run, "starts MPI", env=ENVIRONMENT)
    assert ranks_of(run) == [2]


def test_the_workers_of_a_task_that_have_no_group_are_each_a_job(run):
    mpirun(1, *JOBS, "sweeps", run)
    assert [ranks_of(f"{run}.{number}") for number in range(2)] == [[1], [1]]


def test_the_workers_of_several_tasks_are_one_job(run):
    mpirun(2, *JOBS, "spawns", run, env=ENVIRONMENT)
    assert ranks_of(run) == [4]


def test_a_group_is_connected_under_the_variables_of_another_mpis_launcher(run):
    call(*JOBS, "under_other_launcher", run, env=ENVIRONMENT)
    assert ranks_of(run) == [2]


@pytest.mark.parametrize(
    ("launcher", "job"),
    [(("mpirun", "-n", 3), "shrinks_under_mpirun"), ((), "shrinks_as_one_leaves")],
)
def test_a_group_that_is_made_anew_with_fewer_members_goes_on(run, launcher, job):
    call(*launcher, *JOBS, job, run, env=ENVIRONMENT)
    assert ranks_of(run) == [3, 2, 1]
    assert ranks_of(f"{run}.dcp") == [2]


@pytest.mark.parametrize(("job", "size"), [("replaces_a_worker", 2), ("grows_from_one", 1)])
def test_a_group_with_a_new_process_is_refused_on_all_members(run, job, size):
    call(*JOBS, job, run, env=ENVIRONMENT)
    assert ranks_of(run) == [size]
