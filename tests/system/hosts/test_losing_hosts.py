"""A host is lost with its memory, and the job goes on from the others'."""

import os
import re

from support.hosts import trainer
from support.programs import CLI, cli, cli_json

EVERY = 20


def words(run, *flags, steps=10**8):
    local = ["--local-dir", "/dev/shm", "--local-every", EVERY, "--save-every", 0, "--lease", 2]
    return trainer(run, "collective", *local, "--dropout", 0.1, *flags, steps=steps)


def lose(cluster, job, host):
    """Returns the last step that was reached."""
    cluster.crash(host)
    for other in set(cluster.machines) - {"server"}:
        cluster.end_programs(other)
    os.set_blocking(job.process.stdout.fileno(), False)  # A shell to the lost host keeps it open.
    job.finish()
    return max(map(int, re.findall(r"step (\d+) loss", job.output)))


def require_little_lost(output, reached):
    resumed = re.search(r"resumed from a local save at step (\d+)", output)
    assert resumed, output
    assert 0 <= reached - int(resumed[1]) <= 2 * EVERY, output


def test_a_job_goes_on_smaller_after_each_lost_host_and_is_protected_again(cluster, run):
    with cluster.start("h1 h2 h3", *words(run, "--shard", "rows")) as job:
        job.read_until("step 70 loss")
        reached = lose(cluster, job, "h1")
    with cluster.start("h3 h2", *words(run, "--shard", "flat")) as job:
        job.read_until("is a local save")
        require_little_lost(job.output, reached)
        reached = lose(cluster, job, "h2")
    output = cluster.mpirun("h3", *words(run, steps=reached + 5))
    require_little_lost(output, reached)
    stats = cli_json("stats", run, before=cluster.on("h3"))
    assert [line["step"] for line in stats] == list(range(1, reached + 6))
    assert cli_json("local", "ls", "/dev/shm", run, before=cluster.on("h3")) == []


def test_with_a_new_host_in_place_of_a_lost_one_the_weights_end_bit_identical(cluster, run):
    with cluster.start("h1 h2", *words(run, "--shard", "rows")) as job:
        job.read_until("step 70 loss")
        reached = lose(cluster, job, "h2")
    last = reached + 30
    require_little_lost(
        cluster.mpirun("h3 h1", *words(run, "--shard", "rows", steps=last)), reached
    )
    unbroken = run.with_name("unbroken")
    plain = trainer(
        unbroken, "collective", "--save-every", 0, "--dropout", 0.1, "--shard", "rows", steps=last
    )
    cluster.mpirun("h1 h3", *plain)
    assert cli("diff", run, unbroken, before=cluster.on("h1")).stdout == "identical\n"


def test_a_dead_jobs_local_save_becomes_a_version(cluster, run):
    with cluster.start("h1 h2 h3", *words(run, "--shard", "rows")) as job:
        job.read_until("step 70 loss")
        reached = lose(cluster, job, "h3")
    assert "version 1 is current" in cluster.mpirun(
        "h2 h1", CLI, "local", "commit", "/dev/shm", run
    )
    cli("verify", run, before=cluster.on("h1"))
    assert 0 <= reached - cli_json("show", run, before=cluster.on("h1"))["step"] <= 2 * EVERY
