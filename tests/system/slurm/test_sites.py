"""Ways in which sites and their users differ."""

import re
import shutil

import pytest
from support.programs import call, cli
from support.slurm import FOR_EVER, SCRIPTS, SlurmJob, saves, submit, trainer


def test_the_last_task_of_an_array_requeues_itself_alone(run):
    script = f'exec "$@" --dir {run}$SLURM_ARRAY_TASK_ID'
    program, _, _, *flags = trainer(run, FOR_EVER)
    options = ["--array=1-2", "--ntasks=1"]
    array = submit("train.sbatch", run, "sh", "-c", script, "-", program, *flags, options=options)
    first, last = (SlurmJob(f"{array.id}_{task}", array.log_path) for task in (1, 2))
    for task in (1, 2):
        array.wait_until(run.with_name(f"run{task}").joinpath("writer.json").exists)
        cli("save-now", f"{run}{task}")
    last.warn()
    array.wait_for_log(f"job {last.id}, restart 1:.*resumed")
    assert (first.field("JobState"), first.field("Restarts")) == ("RUNNING", "0")
    assert saves(run.with_name("run2"))[-1]["job_id"] == last.id


@pytest.mark.parametrize(
    ("options", "started"),
    [
        ("", "1 tasks on 1 nodes"),
        ("--ntasks=1", "1 tasks on 1 nodes"),
        ("--ntasks=2 --cpus-per-task=2", "2 tasks on 2 nodes"),
        ("--ntasks=5", "5 tasks on 3 nodes"),
        ("--nodes=3 --ntasks-per-node=1", "3 tasks on 3 nodes"),
        ("--nodes=2 --ntasks-per-node=2", "4 tasks on 2 nodes"),
    ],
)
def test_a_job_gets_the_tasks_that_it_asks_for(run, options, started):
    job = submit("train.sbatch", run, "echo", "a task ran", options=options.split())
    assert job.outcome() == ("COMPLETED", 0, 0), job.log()
    assert started in job.log()
    assert job.log().count("a task ran") == int(started[0])


@pytest.mark.parametrize("script", ["elastic.sbatch", "no-kill.sbatch"])
def test_a_script_under_another_ending_says_why_it_cannot_start(run, script):
    renamed, log = run.with_name("job.sh"), run.with_name("job.log")
    shutil.copy(SCRIPTS / script, renamed)
    call("sbatch", "--wait", "--partition=many", f"--output={log}", renamed, run, "true", code=1)
    assert "submit this script by its path, as NAME.sbatch" in log.read_text()


def test_ranks_that_srun_leaves_unconnected_are_refused(run):
    settings = {"SHARDKEEP_SRUN_MPI": "pmi2", "SHARDKEEP_MAX_ATTEMPTS": "1"}
    job = submit("train.sbatch", run, *trainer(run, 5), **settings)
    assert job.outcome() == ("FAILED", 1, 0), job.log()
    assert job.log().count("this job has 2 processes, but MPI sees only one") == 2
    assert not (run / "history.json").exists()


def test_a_script_around_the_program_outlives_a_warning_even_an_early_one(run, launcher):
    wrapper = run.with_name("wrapper.sh")
    wrapper.write_text('#!/bin/bash\necho loading modules\nsleep 2\n"$@"\nexit $?\n')
    wrapper.chmod(0o755)
    job = submit("train.sbatch", run, wrapper, *trainer(run, FOR_EVER), launcher=launcher)
    job.wait_for_log("loading modules.*loading modules")
    job.warn()
    job.wait_for_log("restart 1.*loading modules.*loading modules")
    assert re.search(r"a signal came.*exit code 75", job.log(), re.DOTALL), job.log()


def test_a_program_saves_although_term_ends_the_script_around_it(run):
    words = ["sh", "-c", '"$@"; exit $?', "-", *trainer(run, FOR_EVER)]
    job = submit("train.sbatch", run, *words)
    job.wait_for_training()
    call("scancel", job.id)
    assert job.outcome()[0] == "CANCELLED"
    assert len(saves(run)) == 1, job.log()


def test_a_script_that_traps_the_warning_still_gets_it(run):
    script = 'trap "exit 76" USR1; echo listening; while true; do sleep 0.1; done'
    job = submit("train.sbatch", run, "sh", "-c", script, options=["--ntasks=1"])
    job.wait_for_log("listening")
    job.warn()
    assert job.outcome() == ("FAILED", 76, 0), job.log()
