"""A job comes back by itself, whatever interrupted it."""

import os
import re
import signal

from support.programs import call, cli
from support.slurm import FOR_EVER, TWO_TASKS, node_down, saves, submit, trainer

STEPS = 1500  # They must outlast a signal on its way, and a step can take as little as 1.5 ms.


def require_unbroken(run, launcher):
    reference = run.with_name("unbroken")
    job = submit("train.sbatch", reference, *trainer(reference, STEPS), launcher=launcher)
    assert job.outcome() == ("COMPLETED", 0, 0), job.log()
    assert cli("diff", run, reference).stdout == "identical\n"


def stop(job, run, restarts):
    job.wait_for_training(restarts)
    cli("stop", run)
    assert job.outcome() == ("FAILED", 76, restarts), job.log()


def test_a_warned_job_saves_requeues_and_ends_bit_identical(run, launcher):
    job = submit("train.sbatch", run, *trainer(run, STEPS), launcher=launcher)
    check = submit("verify.sbatch", run, launcher=launcher, options=[f"-dafterany:{job.id}"])
    job.wait_for_training()
    job.warn()
    assert job.outcome() == ("COMPLETED", 0, 1), job.log()
    first, last = saves(run)
    assert [(v["job_id"], v["restart_count"]) for v in (first, last)] == [(job.id, 0), (job.id, 1)]
    assert first["step"] < last["step"] == STEPS
    assert re.search(r"a signal came.*exit code 75.*resumed from version 1", job.log(), re.DOTALL)
    assert check.outcome() == ("COMPLETED", 0, 0)
    assert "version 2 is whole" in check.log()
    require_unbroken(run, launcher)


def test_the_warning_comes_from_slurms_own_timer(run):
    words = trainer(run, FOR_EVER, "--stop-margin", 0)
    options = [*TWO_TASKS, "--time=4"]  # It is warned at 5 minutes.
    job = submit("train.sbatch", run, *words, options=options)
    job.wait_for_log("requeueing")
    job.wait_for_log("restart 1")


def test_a_job_that_runs_into_its_time_limit_is_requeued(run):
    options = [*TWO_TASKS, "--signal=B:CONT@1"]
    job = submit("train.sbatch", run, *trainer(run, FOR_EVER), options=options)
    job.wait_for_training()
    call("scontrol", "update", f"JobId={job.id}", "EndTime=now+1")
    stop(job, run, restarts=1)
    assert "TIME LIMIT" in job.log()


def test_a_job_stops_by_the_clock_when_no_signal_comes(run):
    options = [*TWO_TASKS, "--time=1", "--signal=B:CONT@1"]
    job = submit("train.sbatch", run, *trainer(run, FOR_EVER, "--stop-margin", 50), options=options)
    job.wait_for_training()
    stop(job, run, restarts=1)
    assert "the job's end is near" in job.log()
    assert "a signal came" not in job.log()


def test_a_job_comes_back_with_another_number_of_tasks(run, launcher):
    job = submit("train.sbatch", run, *trainer(run, FOR_EVER), launcher=launcher)
    job.wait_for_training()
    cli("save-now", run)
    job.wait_for_log("as version 1")
    call("scontrol", "requeuehold", job.id)
    job.wait_until(lambda: job.field("JobState") == "PENDING")
    call("scontrol", "update", f"JobId={job.id}", "NumTasks=3", "NumCPUs=3", "NumNodes=1-3")
    call("scontrol", "release", job.id)
    stop(job, run, restarts=1)
    assert "the rank count was 2 and is 3" in job.log()
    assert saves(run)[-1]["ranks"] == 3


def test_an_elastic_job_shrinks_when_a_node_dies_and_grows_when_it_is_back(run):
    job = submit("elastic.sbatch", run, *trainer(run, FOR_EVER, "--save-every", 40))
    job.wait_for_log("3 tasks on 3 nodes.*as version 1")
    with node_down("n3"):
        job.wait_for_log("2 tasks on 2 nodes.*the rank count was 3 and is 2.*loss")
    job.wait_until(lambda: call("sinfo", "-h", "-nn3", "-pmany", "-o%t").stdout == "idle\n")
    job.warn()
    stop(job, run, restarts=2)
    assert "the rank count was 2 and is 3" in job.log()


def test_a_preempted_job_saves_and_resumes(run, launcher):
    job = submit("train.sbatch", run, *trainer(run, FOR_EVER), launcher=launcher)
    job.wait_for_training()
    urgent = [f"--partition={job.field('Partition')}-urgent", f"--nodelist={job.field('NodeList')}"]
    call("sbatch", *urgent, "--exclusive", "--wrap=true")
    stop(job, run, restarts=1)
    assert "resumed from version 1" in job.log()
    assert [version["restart_count"] for version in saves(run)] == [0, 1]


def test_a_job_with_a_killed_rank_resumes_and_ends_bit_identical(run, launcher):
    note_pid = ["sh", "-c", f'echo $$ >{run}.$PMIX_RANK; exec "$@"', "-"]
    words = [*note_pid, *trainer(run, STEPS, "--save-every", 40)]
    job = submit("train.sbatch", run, *words, launcher=launcher)
    job.wait_for_log("as version 1")
    os.kill(int(run.with_suffix(".1").read_text()), signal.SIGKILL)
    assert job.outcome() == ("COMPLETED", 0, 1), job.log()
    assert "resumed from version" in job.log()
    require_unbroken(run, launcher)
