"""no-kill.sbatch keeps its allocation, and the program goes on from its local saves."""

import os
import re
import shutil
import signal

from support.programs import cli, cli_json
from support.slurm import FOR_EVER, node_down, saves, submit, trainer

EVERY = 20


def locally(run, steps):
    """Each node has a folder for its memory, and each rank notes its pid."""
    local = f"--local-dir {run}.$SLURMD_NODENAME --local-every {EVERY}"
    words = trainer(run, steps)
    words[words.index("--log-every") + 1] = 1
    return ["sh", "-c", f'echo $$ >{run}.$PMIX_RANK; exec "$@" {local}', "-", *words]


def pid_of(run, rank):
    return int(run.with_suffix(f".{rank}").read_text())


def lose_memory(run, node):
    shutil.rmtree(run.with_suffix(f".{node}"))


def require_little_lost(job, ranks):
    pattern = rf"resumed from a local save at step (\d+); the rank count was {ranks}"
    job.wait_for_log(pattern)
    resume = re.search(pattern, job.log())
    reached = max(map(int, re.findall(r"step (\d+) loss", job.log()[: resume.start()])))
    assert 0 <= reached - int(resume[1]) <= 2 * EVERY, job.log()


def test_a_job_that_loses_a_node_with_its_memory_goes_on_with_the_others(run):
    options = ["--nodes=3", "--exclusive"]
    job = submit("no-kill.sbatch", run, *locally(run, FOR_EVER), options=options)
    job.wait_for_log("step 70 loss")
    os.kill(pid_of(run, 1), signal.SIGSTOP)
    lose_memory(run, "n2")
    with node_down("n2"):
        require_little_lost(job, "3 and is 2")
        job.wait_for_log("2 tasks on 2 nodes.*resumed.*loss")
        cli("stop", run)
        assert job.outcome() == ("FAILED", 76, 0), job.log()
    (version,) = saves(run)
    assert version["ranks"] == 2
    assert [line["step"] for line in cli_json("stats", run)] == list(range(1, version["step"] + 1))
    assert not list(run.parent.rglob("*.slot"))


def test_a_job_with_a_killed_rank_goes_on_in_place_and_ends_bit_identical(run, launcher):
    options = ["--nodes=2", "--ntasks-per-node=1"] if launcher == "srun" else ["--ntasks=2"]
    job = submit("no-kill.sbatch", run, *locally(run, 400), launcher=launcher, options=options)
    job.wait_for_log("step 70 loss")
    os.kill(pid_of(run, 1), signal.SIGSTOP)
    if launcher == "srun":  # mpirun has only one node here.
        lose_memory(run, "n2")
    os.kill(pid_of(run, 1), signal.SIGKILL)
    require_little_lost(job, "2 and is 2")
    assert job.outcome() == ("COMPLETED", 0, 0), job.log()
    unbroken = run.with_name("unbroken")
    job = submit("train.sbatch", unbroken, *trainer(unbroken, 400), launcher=launcher)
    assert job.outcome() == ("COMPLETED", 0, 0), job.log()
    assert cli("diff", run, unbroken).stdout == "identical\n"


def test_a_job_that_fails_after_its_warning_saves_in_place_before_it_is_requeued(run):
    job = submit("no-kill.sbatch", run, *locally(run, FOR_EVER), options=["--nodes=2"])
    job.wait_for_log("step 70 loss")
    os.kill(pid_of(run, 1), signal.SIGSTOP)
    job.warn()
    os.kill(pid_of(run, 1), signal.SIGKILL)
    job.wait_for_log("exit code 75; requeueing")
    assert job.log().count("starting again in place") == 1
    assert "resumed from a local save" in job.log()


def test_a_program_that_always_fails_is_started_in_place_only_so_often(run):
    settings = {"SHARDKEEP_RESTARTS_IN_PLACE": "2", "SHARDKEEP_MAX_ATTEMPTS": "1"}
    job = submit("no-kill.sbatch", run, "false", options=["--nodes=2"], **settings)
    assert job.outcome() == ("FAILED", 1, 0), job.log()
    assert job.log().count("starting again in place") == 2


def test_a_job_with_too_few_nodes_left_is_requeued(run):
    words = trainer(run, FOR_EVER)
    job = submit("no-kill.sbatch", run, *words, options=["--nodes=2"], SHARDKEEP_MIN_NODES="2")
    job.wait_for_training()
    with node_down("n2"):
        job.wait_for_log("requeueing.*restart 1: 2 tasks on 2 nodes")
    assert "in place" not in job.log()
