"""The real torchrun, on one host."""

import os
import re
import signal
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.programs import MPICH, ROOT, call, cli, wait_for
from support.torchrun import ENVIRONMENT, TORCHRUN, WORKER, Agent, torchrun

import shardkeep as sk

GROUP_JOBS = ROOT / "tests/python/launch/group_jobs.py"


def require_counted(run, steps, ranks):
    assert sk.load(run, numpy=True)["table"]["rows"].tolist() == [steps * i for i in range(12)]
    assert (sk.Run(run).list()[-1].step, sk.Run(run).list()[-1].ranks) == (steps, ranks)


@pytest.fixture(autouse=True)
def _leaves_no_shared_memory():
    def folders():
        return set(Path("/dev/shm").glob("shardkeep-mpi-*"))

    before = folders()
    yield
    wait_for(lambda: folders() <= before, 10)


def test_fsdp_resumes_bit_identically_with_a_group_made_before_or_after(tmp_path):
    torchrun(2, WORKER, "fsdp", tmp_path / "resumed", 2, "group")
    torchrun(2, WORKER, "fsdp", tmp_path / "resumed", 4, "checkpointer")
    torchrun(2, WORKER, "fsdp", tmp_path / "unbroken", 4, "group")
    cli("diff", tmp_path / "resumed", tmp_path / "unbroken")
    assert [one.step for one in sk.Run(tmp_path / "resumed").list()] == [2, 4]


def test_a_killed_worker_is_restarted_and_the_job_goes_on(run):
    with Agent(3, "--standalone", "--max-restarts", 1, WORKER, "count", run, 100) as job:
        job.read_until("step 35 is done")
        os.kill(job.rank_pids()[1], signal.SIGKILL)
        assert job.finish() == 0, job.output
    assert re.findall(r"starts at (\d+) on 3", job.output) in (["0", "30"], ["0", "20"])
    require_counted(run, 100, 3)


def test_an_elastic_job_grows_when_an_agent_joins_and_loses_no_step(run):
    elastic = ["--nnodes", "1:2", "--max-restarts", 3, "--rdzv-backend", "c10d", "--rdzv-id", "job"]
    elastic += ["--rdzv-endpoint", "localhost:29400", "--rdzv-conf", "last_call_timeout=1"]
    # With a shared store, an agent that joins waits for ever, before it has started any worker.
    agent = partial(Agent, variables={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"})
    with agent(2, *elastic, WORKER, "count", run, 10**6) as first:
        first.read_until("step 5 is done")
        with agent(1, *elastic, WORKER, "count", run, 10**6) as second:
            first.read_until("stopped at")
            stopped = int(re.search(r"stopped at (\d+)", first.output)[1])
            wait_for(lambda: sk.Run(run).list()[-1].ranks == 3)
            cli("stop", run, "--wait", 30)
            assert (first.finish(), second.finish()) == (0, 0), first.output + second.output
    assert f"starts at {stopped} on 3" in first.output + second.output
    require_counted(run, sk.Run(run).list()[-1].step, 3)


def test_a_term_to_the_agent_saves(run):
    with Agent(2, WORKER, "count", run, 10**6) as job:
        job.read_until("step 12 is done")
        job.process.terminate()
        job.finish()
    steps = re.findall(r"stopped at (\d+)", job.output)
    assert len(steps) == 2, job.output
    require_counted(run, int(steps[0]), 2)


def test_the_workers_of_a_killed_agent_do_not_go_on_saving(run):
    with Agent(2, WORKER, "count", run, 10**6) as job:
        job.read_until("step 12 is done")
        job.process.kill()
        job.finish()
    assert "the launcher of this rank has died" in job.output


def test_the_program_can_use_mpi_itself_and_its_children_stay_out_of_the_job(run):
    torchrun(3, WORKER, "own_mpi", run)
    require_counted(run, 1, 3)


def test_the_quick_start_goes_on_under_each_launcher(tmp_path):
    program, run = ROOT / "apps/examples/01_ddp.py", tmp_path / "runs/first"
    torchrun(2, program, cwd=tmp_path)
    for launcher in (["mpirun", "-n", 3], []):
        cli("switch", f"{run}@step=900")
        call(*launcher, sys.executable, program, cwd=tmp_path, env=ENVIRONMENT)
        last = sk.Run(run).list()[-1]
        assert (last.step, last.ranks) == (1000, 3 if launcher else 1)
        assert last.metrics["loss"] < 0.01


def test_a_rank_may_outlive_the_others(run):
    assert "has 66" in torchrun(3, WORKER, "uneven_end", run)


def test_torchrun_may_itself_be_launched_by_mpirun(run):
    command = ("mpirun", "-n", 1, "--bind-to", "none", *TORCHRUN, "--nproc-per-node", 2)
    call(*command, WORKER, "count", run, 3, env=ENVIRONMENT)
    require_counted(run, 3, 2)


def test_processes_with_only_a_process_group_are_connected_through_it(run):
    call(sys.executable, WORKER, "spawn", run, env=ENVIRONMENT)
    assert sk.load(run, numpy=True)["table"]["rows"].tolist() == [0, 1]


def test_a_group_is_made_anew_on_the_port_of_the_last(run):
    call(sys.executable, GROUP_JOBS, "keeps_its_port", run, env=ENVIRONMENT)
    assert [one.ranks for one in sk.Run(run).list()] == [3, 2]


def test_the_children_of_a_worker_are_jobs_of_their_own(run):
    with sk.Checkpointer(run) as ckpt:
        ckpt.save({"rows": np.arange(12.0), "own": sk.PerRank(0)}, 1)
    torchrun(2, GROUP_JOBS, "has_children", run)
    assert [one.ranks for one in sk.Run(run).list()] == [1, 2, 2]


@pytest.mark.parametrize("how", ["exit", "exception"])
def test_a_rank_that_fails_ends_the_job(run, how):
    start = time.monotonic()
    assert "exitcode" in torchrun(2, WORKER, "one_fails", run, how, code=1)
    assert time.monotonic() - start < 120
    assert sk.Run(run).list() == []


def test_an_mpi_abort_ends_the_job(run):
    assert re.search(
        rf"exitcode +: {-9 if MPICH else 7} ", torchrun(2, WORKER, "aborts", run, code=1)
    )


def test_a_rank_that_stays_away_is_named(run):
    variables = {"SHARDKEEP_CONNECT_SECONDS": "8"}
    said = torchrun(3, WORKER, "one_stays_away", run, variables=variables, code=1)
    assert "UnreachableError: shardkeep could not connect" in said
    assert "rank 1 has not come" in said
    assert not run.exists()


def test_one_rank_of_a_job_that_never_connects_can_still_use_mpi_and_the_command(run):
    said = torchrun(2, WORKER, "one_goes_alone", run, variables={"SHARDKEEP_CONNECT_SECONDS": "2"})
    assert said.count("MPI starts with this process alone") == 2  # With the line that warns.
    assert "alone in 1" in said
    assert sk.load(run)["model"]["w"].tolist() == [1, 1]


def test_a_store_that_is_not_there_is_an_error_within_a_minute(run):
    job = {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "9"}
    said = call(sys.executable, WORKER, "count", run, 1, env=ENVIRONMENT | job, code=1, timeout=60)
    assert "shardkeep could not connect" in said.stderr
    assert not run.exists()


def test_ctrl_c_ends_the_wait_for_a_store_that_is_not_there(run):
    job = {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "9"}
    program = (
        "import signal, torch.distributed, shardkeep; "
        "signal.signal(signal.SIGALRM, signal.default_int_handler); signal.alarm(1); "
        f"shardkeep.Checkpointer('{run}')"
    )
    env = ENVIRONMENT | job | {"SHARDKEEP_CONNECT_SECONDS": "999"}
    call(sys.executable, "-c", program, env=env, code=-signal.SIGINT, timeout=60)


def test_an_mpi_that_was_started_alone_is_refused_with_the_remedy(run):
    program = f"from mpi4py import MPI; import shardkeep; shardkeep.Checkpointer('{run}')"
    said = torchrun(2, "--no-python", sys.executable, "-c", program, code=1)
    assert "import shardkeep before mpi4py.MPI" in said
    assert not run.exists()
