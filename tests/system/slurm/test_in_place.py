"""no-kill.sbatch keeps its allocation, and the program goes on from its local saves."""

import os
import re
import shutil
import signal

import pytest
from support.programs import call, cli, cli_json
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


AN_HOUR = {"SHARDKEEP_RANK_WAIT": "3600"}


def two_ranks(run, script, launcher="srun", **settings):
    """Without MPI, so that Slurm's PMIx sees no death. A second start finishes the run."""
    script = f"""
        [ ! -e started.$PMIX_RANK ] || exit 0
        trap '' TERM
        touch started.$PMIX_RANK
        until [ -e started.0 ] && [ -e started.1 ]; do sleep 0.05; done
        {script}
    """
    options = ["--nodes=2", "--ntasks-per-node=1"] if launcher == "srun" else ["--ntasks=2"]
    words = ["sh", "-c", script]
    return submit("no-kill.sbatch", run, *words, launcher=launcher, options=options, **settings)


@pytest.mark.parametrize(("rank", "death", "code"), [(0, "exit 3", 3), (1, "kill -9 $$", 137)])
def test_the_other_ranks_are_not_waited_for_after_a_crash(run, launcher, rank, death, code):
    job = two_ranks(run, f"[ $PMIX_RANK != {rank} ] || {death}; sleep 3600", launcher, **AN_HOUR)
    assert job.outcome() == ("COMPLETED", 0, 0), job.log()
    assert re.findall(r"exit code (\d+); starting again", job.log()) == [str(code)]


@pytest.mark.parametrize(
    ("code", "verdict"), [(0, "finished"), (75, "exit code 75; requeueing"), (76, "stopped by")]
)
def test_ranks_that_end_one_after_another_are_not_cut_off(run, code, verdict):
    job = two_ranks(run, f"[ $PMIX_RANK = 1 ] || (sleep 2; echo last words); exit {code}")
    job.wait_for_log(f"train.sbatch: {verdict}")
    assert "last words" in job.log()
    assert "in place" not in job.log()


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("case $SLURM_PROCID in 0) sleep 2;; 1) exit 76;; 2) exit 9;; esac", 76),
        ("[ $SLURM_PROCID = 0 ] || { touch run/stop.request; exit 9; }; sleep 2", 9),
    ],
    ids=["by the program", "by the operator"],
)
def test_a_rank_that_fails_during_a_stop_does_not_cut_the_others_off(run, script, code):
    words = ["sh", "-c", f"{script}; echo last words"]
    job = submit("no-kill.sbatch", run, *words, options=["--ntasks=3"])
    assert job.outcome() == ("FAILED", code, 0), job.log()
    assert "last words" in job.log()
    assert "in place" not in job.log()


@pytest.mark.parametrize(("target", "saving"), [("job", ":"), ("step", "sleep 0.5")])
def test_a_rank_that_fails_after_term_does_not_cut_the_others_off(run, target, saving):
    script = f"""
        trap '{saving}; [ $SLURM_PROCID = 0 ] || exit 9; sleep 2; echo last words; exit 76' TERM
        echo listening
        while true; do sleep 0.1; done
    """
    job = submit("no-kill.sbatch", run, "sh", "-c", script, options=["--ntasks=2"])
    job.wait_for_log("listening.*listening")
    call("scancel", *([job.id] if target == "job" else ["--signal=TERM", f"{job.id}.0"]))
    job.wait_for_log("train.sbatch: (stopped|cancelled|exit code)")
    assert "last words" in job.log()
    assert "in place" not in job.log()


def test_the_next_start_takes_the_run_from_a_killed_rank_0(run, launcher):
    options = ["--nodes=2", "--ntasks-per-node=1"] if launcher == "srun" else ["--ntasks=2"]
    patient = AN_HOUR | {"SHARDKEEP_LEASE_SECONDS": "3600", "SHARDKEEP_LOCK_WAIT_SECONDS": "3600"}
    words = locally(run, FOR_EVER)
    job = submit("no-kill.sbatch", run, *words, launcher=launcher, options=options, **patient)
    job.wait_for_log("step 70 loss")
    os.kill(pid_of(run, 0), signal.SIGKILL)
    require_little_lost(job, "2 and is 2")
    assert job.log().count("starting again in place") == 1


def test_a_spare_takes_the_place_of_a_dead_node_and_then_the_job_shrinks(run):
    options = ["--nodes=3", "--ntasks-per-node=1"]
    words = locally(run, FOR_EVER)
    job = submit("no-kill.sbatch", run, *words, options=options, SHARDKEEP_SPARE_NODES="1")
    job.wait_for_log("step 70 loss")
    assert not run.with_suffix(".n3").exists()
    os.kill(pid_of(run, 1), signal.SIGSTOP)
    lose_memory(run, "n2")
    with node_down("n2"):
        require_little_lost(job, "2 and is 2")
        job.wait_for_log("taking n3 into use.*2 tasks on 2 nodes.*is a local save.*loss")
        with node_down("n3"):
            job.wait_for_log("1 tasks on 1 nodes.*resumed from a local save.*loss")
            cli("stop", run)
            assert job.outcome() == ("FAILED", 76, 0), job.log()


@pytest.mark.parametrize("tasks", ["--ntasks-per-node=2", "--ntasks=6"])
def test_a_spare_runs_no_tasks_and_its_death_disturbs_none(run, tasks):
    script = "echo task on $SLURMD_NODENAME; until [ -e go ]; do sleep 0.1; done"
    words, options = ["sh", "-c", script], ["--nodes=3", tasks]
    job = submit("no-kill.sbatch", run, *words, options=options, SHARDKEEP_SPARE_NODES="1")
    job.wait_for_log("(task on.*){4}")
    with node_down("n3"):
        run.with_name("go").touch()
        assert job.outcome() == ("COMPLETED", 0, 0), job.log()
    assert sorted(re.findall(r"task on (\w+)", job.log())) == ["n1", "n1", "n2", "n2"]
