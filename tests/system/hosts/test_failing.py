"""Hosts that die or are cut off, and a file server that stands still."""

import random
import signal
import time

from support.faults import injected
from support.hosts import HOSTS, SCRATCH, job_words, require_steps, results
from support.programs import TRAINER, cli, wait_for
from support.soak import one_round


def held_at(run, place):
    """The words that hold a job at a call, and a function that waits until it is there."""
    trace = SCRATCH / f"{run.parent.name}.trace"
    words = injected(run, f"{place} hold", trace)
    return words, lambda: wait_for(lambda: trace.exists() and "held" in trace.read_text())


def test_the_writers_host_crashes_in_mid_save_and_the_next_job_gets_the_run(cluster, run, writer):
    hold, wait = held_at(run, "0 fsync v00000002.partial/model.h5 1")
    with cluster.start("h1 h2", *hold, *job_words(run, writer, "lease=4 save:1 save:2")):
        wait()
        cluster.crash("h1")
        output = cluster.mpirun("h3 h2", *job_words(run, writer, "lock_wait=0 restore save:3"))
    assert results(output) == [1, 3], output
    assert ("still holds its lock" in output) == (cluster.file_system != "sshfs")
    require_steps(cluster, "h3", run, [1, 3])


def test_a_host_that_dies_in_a_heartbeat_holds_the_next_job_up_for_its_lease_alone(cluster, run):
    """MooseFS keeps data that was being written locked for 120 s, even against readers."""
    hold, wait = held_at(run, "0 mkdir v00000002.partial 1")
    with cluster.start("h1", *hold, *job_words(run, "collective", "lease=2 save:1 save:2")):
        wait()
        with cluster.file_server_paused(["/usr/sbin/mfschunkserver"]):
            time.sleep(1)  # A write that starts now does not end.
            cluster.crash("h1")
        output = cluster.mpirun("h3 h2", *job_words(run, "collective", "timeout=30 restore save:3"))
    assert results(output) == [1, 2], output


def test_another_host_crashes_in_mid_save_and_the_job_ends_with_a_message(cluster, run, writer):
    hold, wait = held_at(run, "1 fsync v00000002.partial/model.h5 1")
    with cluster.start("h1 h2", *hold, *job_words(run, writer, "timeout=6 save:1 save:2")) as job:
        wait()
        cluster.crash("h2")
        job.read_until("ending the job")
        output = cluster.mpirun("h3", *job_words(run, writer, "restore save:3"))
    assert results(output) == [1, 3], output
    require_steps(cluster, "h3", run, [1, 3])


def test_a_host_that_was_cut_off_comes_back_and_cannot_commit(cluster, run, writer):
    hold, wait = held_at(run, "0 rename history.json.partial 3")
    with cluster.start(
        "h1 h1", *hold, *job_words(run, writer, "lease=4 keep=1 save:1 save:7 save:8")
    ) as old:
        wait()  # It has made its last check, and only the commit of step 7 is left.
        cluster.cut_off("h1")
        output = cluster.mpirun("h2 h3", *job_words(run, writer, "keep=5 restore save:2"))
        assert results(output) == [1, 3], output
        cluster.reconnect("h1")
        cluster.run("h1", "touch", f"{run}.healed")
        assert old.finish() == 0, old.output
    assert ["taken the run over" in error for error in results(old.output)[1:]] == [True] * 2, (
        old.output
    )
    require_steps(cluster, "h2", run, [1, 2])
    assert results(cluster.mpirun("h1", *job_words(run, writer, "restore"))) == [2]


def test_saves_outlast_a_file_server_that_pauses_for_a_minute(cluster, run):
    """One is in its collective open then, and the other at its first write."""

    def start(writer, place):
        folder, trace = run.with_name(writer), SCRATCH / f"{run.parent.name}.{writer}"
        late = injected(folder, f"{place} hold", trace, healed=SCRATCH / run.parent.name)
        job = cluster.start(
            "h1 h2", *late, *job_words(folder, writer, "timeout=300 save:1 save:2 save:3")
        )
        wait_for(lambda: trace.exists() and "held" in trace.read_text())
        return job

    with (
        start("collective", "1 open v00000002.partial/model.h5 2") as one,
        start("direct", "0 write v00000002.partial/model.h5 1") as other,
    ):
        with cluster.file_server_paused():
            (SCRATCH / run.parent.name).touch()
            time.sleep(60)
            assert [job.process.poll() for job in (one, other)] == [None, None]
        for job, writer in (one, "collective"), (other, "direct"):
            assert job.finish() == 0, job.output
            assert results(job.output) == [1, 2, 3]
            require_steps(cluster, "h3", run.with_name(writer), [1, 2, 3])


class ManyHosts:
    """Kills a rank, all of them, or a whole host."""

    def __init__(self, cluster):
        self.cluster, self.hosts = cluster, []

    def start(self, rng, *command):
        self.hosts = rng.choices(HOSTS, k=rng.randint(1, 4))
        return self.cluster.start(" ".join(self.hosts), *command, "--lease", 2)

    def kill(self, rng, _):
        victim = rng.choice(self.hosts)
        if rng.random() < 0.25:
            self.cluster.crash(victim)
        else:
            self.cluster.signal(victim, signal.SIGKILL, TRAINER)
        self.cluster.end_jobs()

    def inspector(self):
        return self.cluster.on(self.hosts[0])


def test_a_soak(cluster, run, request):
    rng, step, interrupted = random.Random(1), 0, 0
    for number in range(kills := request.config.getoption("--kills")):
        writer = ("collective", "direct")[number % 2]
        step, unfinished = one_round(run, rng, step, writer, ManyHosts(cluster))
        interrupted += unfinished
    cli("verify", run, "--all", before=cluster.on("h1"))
    print(f"{kills} kills, {interrupted} inside a save or prune; {step} steps")
