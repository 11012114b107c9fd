"""Jobs, commands and readers on each kind of mount, while all machines are well."""

import sys
import time

import pytest
from jobs import EVERY_MOUNT, each_of, saver, scripted
from support.faults import MAIN_STACKS
from support.hosts import SHARED, require_steps, results, trainer
from support.programs import CLI, cli, cli_json

# No tensor ends where a page does, and the longest have several blocks.
ODD_SIZES = [(3, 4), (191, 6), (1025, 4), (36_865, 6), (577, 4), (147_457, 4), (600_001, 2)]


@each_of(
    mount=EVERY_MOUNT,
    stack=MAIN_STACKS,
    quick=[("nfs3", "direct"), ("nfs4.1", "romio"), ("nfs4.2", "ompio"), ("nolock", "ompio")],
)
def test_odd_sized_tensors_from_two_hosts_reach_the_servers_disk_whole(
    cluster, run, stack, request
):
    saves = 30 if request.config.getoption("--all") else 6
    cluster.mpirun("h1 h2", *saver(run, stack, ODD_SIZES, saves))
    require_steps(cluster, "server", run, list(range(1, saves + 1)))


@each_of(mount=EVERY_MOUNT, stack=MAIN_STACKS, quick=[("nfs3", "ompio")])
def test_columns_in_blocks_shorter_than_a_page_reach_the_servers_disk_whole(cluster, run, stack):
    output = cluster.mpirun("h1 h2 h3", *scripted(run, stack, "rows=333 keep=4 saves:4"))
    assert results(output) == [None], output
    require_steps(cluster, "server", run, [1, 2, 3, 4])


@each_of(mount=EVERY_MOUNT, quick=[("nfs4.2",)])
def test_doctor_finds_nothing_broken(cluster, mount):
    output = cluster.mpirun("h1 h2", CLI, "doctor", SHARED / mount)
    assert "between hosts is not tried" not in output


@each_of(
    mount=["small3", "small4.2"],
    stack=MAIN_STACKS,
    quick=[("small3", "ompio"), ("small4.2", "direct")],
)
def test_a_full_export_fails_a_save_within_seconds_and_says_why(cluster, run, stack):
    cluster.mpirun("h1 h2", *scripted(run, stack, "rows=10000 save:1"))
    ballast = run.with_name("ballast")
    free = int(cluster.script("server", f"sync; df -B1 --output=avail {run}").split()[-1])
    cluster.run("server", "fallocate", "--length", free - (512 << 10), ballast)
    try:
        with cluster.start("h1 h2", *scripted(run, stack, "rows=10000 restore save:2")) as job:
            job.read_until('"did":"restore"')
            start = time.monotonic()
            job.read_until('"did":"save:2"')
            seconds = time.monotonic() - start
            assert job.finish() == 0, job.output
    finally:
        cluster.run("server", "rm", ballast)
    restored, failure = results(job.output)
    assert restored == 1
    assert "No space left" in str(failure)
    assert seconds < 15
    require_steps(cluster, "server", run, [1])


@each_of(mount=EVERY_MOUNT, quick=[("nfs4.2",)])
def test_a_trainer_on_two_hosts_is_killed_and_resumes_on_one(cluster, run):
    with cluster.start("h1 h2", *trainer(run, "collective", "--shard", "rows")) as job:
        job.read_until("as version 2")
        cluster.end_jobs()
    step = cli_json("show", run, before=cluster.on("server"))["step"]
    output = cluster.mpirun("h3", *trainer(run, "collective", steps=step + 5))
    assert "the rank count was 2 and is 1" in output
    assert f"step {step + 1} loss" in output
    assert f"step {step} loss" not in output
    require_steps(cluster, "server", run, list(range(1, step + 6)))


@each_of(mount=["nfs3", "nfs4.2"], stack=["ompio", "direct"], quick=[("nfs4.2", "ompio")])
def test_a_reader_beside_a_pruning_writer_gets_whole_versions(cluster, run, stack):
    later = " ".join(f"save:{step}" for step in range(2, 13))
    with cluster.start("h1 h2", *scripted(run, stack, f"rows=2001 keep=1 save:1 {later}")) as job:
        job.read_until('"did":"save:1"')
        output = cluster.mpirun("h3", *scripted(run, stack, "rows=2001 follow:12"))
        assert job.finish() == 0, job.output
    assert results(job.output) == list(range(1, 13))
    assert "DAMAGED" not in output
    assert results(output)[0] in range(1, 13), output


@each_of(mount=["nfs3", "nfs4.2"], quick=[("nfs3",)])
def test_a_version_that_another_client_has_just_renamed_away_cannot_be_pinned(cluster, run):
    cluster.mpirun("h1", *scripted(run, "ompio", "save:1"))
    elsewhere = SHARED / "nfs4.1" / run.name / "versions/v00000001"  # A mount has its own cache.
    program = f"""
import os, shardkeep as sk
reader = sk.Reader("{run}")
reader.wait_for_newer(60)
reader.pin(60)
os.rename("{elsewhere}", "{elsewhere}.trash")
try:
    reader.pin(60)
except sk.AbsentError as error:
    print(error)
"""
    assert "version 1 has been pruned" in cluster.mpirun("h1", sys.executable, "-c", program)


@pytest.mark.parametrize("mount", ["nfs4.2"])
def test_the_server_itself_verifies_what_clients_have_just_written_and_read(cluster, run):
    """The clients may hold delegations of the files then."""
    words = "rows=2001 save:1 restore await:never"
    with cluster.start("h1 h2", *scripted(run, "ompio", words)) as job:
        job.read_until('"did":"restore"')
        assert "is whole" in cli("verify", run, before=cluster.on("server")).stdout
