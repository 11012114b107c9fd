"""Machines that lose their power in mid-save, and with it their page caches."""

import time

from jobs import each_of, scripted
from support.faults import injected
from support.hosts import require_steps, results


def held_in_second_save(run, stack, words):
    """Rank 0 stops before it syncs the data file. Trace and signal lie in each host's memory."""
    hold = "0 fsync v00000002.partial/model.h5 1 hold"
    trace, healed = (f"/run/tmp/{run.name}.{what}" for what in ("trace", "healed"))
    return [*injected(run, hold, trace, healed), *scripted(run, stack, words)]


def wait_until_held(cluster, run):
    cluster.script("h1", f"until grep -qsx held /run/tmp/{run.name}.trace; do sleep 0.2; done")


@each_of(mount=["nfs3", "nfs4.2"], stack=["ompio", "direct"])
def test_nothing_committed_is_lost_when_the_server_loses_power(cluster, run, stack):
    words = held_in_second_save(run, stack, "rows=6001 timeout=300 keep=3 save:1 save:2 save:3")
    with cluster.start("h1 h2", *words) as job:
        wait_until_held(cluster, run)
        cluster.crash("server")
        cluster.run("h1", "touch", f"/run/tmp/{run.name}.healed")
        cluster.boot("server")
        assert job.finish() == 0, job.output
    outcomes = results(job.output)
    print(f"the saves gave {outcomes}")
    committed = [step for step, outcome in enumerate(outcomes, 1) if isinstance(outcome, int)]
    assert committed[0] == 1

    cluster.crash("server")  # What it has promised must be on its disk, and not in its cache.
    cluster.boot("server")
    require_steps(cluster, "server", run, committed)
    output = cluster.mpirun("h3", *scripted(run, stack, "rows=6001 restore"))
    assert results(output) == committed[-1:], output


@each_of(mount=["nfs3", "nfs4.2"], successors=["rebooted", "other"])
def test_the_next_job_resumes_after_the_hosts_lost_power_and_says_why_it_waits(
    cluster, run, successors
):
    words = held_in_second_save(run, "ompio", "rows=6001 lease=4 save:1 save:2")
    with cluster.start("h1 h2", *words):
        wait_until_held(cluster, run)
        for host in ("h1", "h2"):
            cluster.crash(host)
    if successors == "rebooted":
        cluster.boot("h1", "h2")
    start = time.monotonic()
    hosts = "h1 h2" if successors == "rebooted" else "h3"
    output = cluster.mpirun(hosts, *scripted(run, "ompio", "rows=6001 restore save:3"))
    seconds = time.monotonic() - start
    print(f"the next job took {seconds:.0f} s")
    assert results(output) == [1, 3], output
    assert seconds < 30 or "waiting for the file server" in output, output
    require_steps(cluster, "server", run, [1, 3])
