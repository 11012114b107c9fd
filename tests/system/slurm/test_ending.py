"""What ends a job for good, and chains of jobs."""

from support.programs import call, cli, damage, write_sample
from support.slurm import (
    FOR_EVER,
    SCRIPTS,
    SlurmJob,
    environment,
    node_down,
    saves,
    submit,
    trainer,
)


def chain(links, run, *words, nodes=1, **variables):
    log = run.with_suffix(".log")
    options = ["--partition=many", f"--nodes={nodes}", "--ntasks=2", f"--output={log}"]
    command = [SCRIPTS / "chain.sh", links, *options, run, *words]
    ids = call(*command, env=environment("srun", **variables)).stdout.split()
    return [SlurmJob(job_id, log) for job_id in ids]


def test_a_program_that_always_fails_stops_being_retried(run, launcher):
    run.with_name("short.txt").write_text("too short")
    words = trainer(run, 5, "--text", "short.txt")
    job = submit("train.sbatch", run, *words, launcher=launcher, SHARDKEEP_MAX_ATTEMPTS="2")
    assert job.outcome() == ("FAILED", 1, 1), job.log()
    assert job.log().count("2 tasks on") == 2
    assert "needs at least" in job.log()
    assert "giving up after 2 attempts" in job.log()


def test_a_crash_after_a_commit_does_not_count(run):
    script = f"[ $SLURM_RESTART_COUNT ] || echo 1 >{run}/latest; exit 9"
    job = submit("train.sbatch", run, "sh", "-c", script, SHARDKEEP_MAX_ATTEMPTS="1")
    assert job.outcome() == ("FAILED", 9, 1), job.log()


def test_a_cancelled_job_is_not_requeued_and_a_late_stop_names_it(run, launcher):
    job = submit("train.sbatch", run, *trainer(run, FOR_EVER), launcher=launcher)
    job.wait_for_training()
    call("scancel", job.id)
    state, _, restarts = job.outcome()
    assert (state, restarts) == ("CANCELLED", 0), job.log()
    assert "train.sbatch: cancelled" in job.log()
    assert f"scancel {job.id}" in cli("stop", run, code=1).stderr


def test_a_chain_goes_on_after_a_warning_and_cancels_what_it_does_not_need(run):
    first, second, third = chain(3, run, *trainer(run, 1500))
    first.wait_for_training()
    first.warn()
    assert first.outcome() == ("FAILED", 75, 0), first.log()
    assert second.outcome() == ("COMPLETED", 0, 0), first.log()
    assert third.outcome()[0] == "CANCELLED"
    assert [version["job_id"] for version in saves(run)] == [first.id, second.id]


def test_a_chain_ends_when_its_running_link_is_cancelled(run):
    first, second = chain(2, run, *trainer(run, FOR_EVER))
    first.wait_for_training()
    call("scancel", first.id)
    assert second.outcome()[0] == "CANCELLED", first.log()


def test_a_chain_gives_up_too(run):
    jobs = chain(3, run, "false", SHARDKEEP_MAX_ATTEMPTS="2")
    assert [job.outcome()[0] for job in jobs] == ["FAILED", "FAILED", "CANCELLED"]


def test_the_follow_up_job_fails_on_damage(run):
    write_sample(run, 1)
    damage(run, 1)
    job = submit("verify.sbatch", run)
    assert job.outcome()[0] == "FAILED"
    assert "DAMAGED" in job.log()


def test_a_stop_holds_although_the_program_then_fails(run):
    words = ["sh", "-c", '"$@"; exit 9', "-", *trainer(run, FOR_EVER)]
    job = submit("train.sbatch", run, *words)
    job.wait_for_training()
    cli("stop", run)
    assert job.outcome() == ("FAILED", 9, 0), job.log()


def test_a_chain_outlives_a_dead_node(run):
    first, second = chain(2, run, *trainer(run, FOR_EVER), nodes=2)
    first.wait_for_training()
    node = call("scontrol", "show", "hostnames", first.field("NodeList")).stdout.split()[-1]
    with node_down(node):
        second.wait_for_training()
