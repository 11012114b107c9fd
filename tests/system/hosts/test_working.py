"""Jobs, commands and readers on hosts that are well."""

import json
import re

from support.faults import JOB, outcomes_in
from support.hosts import SHARED, job_words, trainer
from support.programs import CLI, cli, cli_json, wait_for


def test_a_killed_job_resumes_on_other_hosts_at_another_size(cluster, run, writer):
    with cluster.start("h1 h2", *trainer(run, writer, "--shard", "rows")) as job:
        job.read_until("as version 2")
        cluster.end_jobs()
    step = cli_json("show", run, before=cluster.on("h3"))["step"]
    words = trainer(run, writer, "--shard", "flat", steps=step + 5)
    output = cluster.mpirun("h3 h2 h3", *words)
    assert "the rank count was 2 and is 3" in output
    assert f"step {step + 1} loss" in output
    assert f"step {step} loss" not in output
    assert "is whole" in cluster.mpirun("h1 h2", CLI, "verify", run, "--all")
    stats = cli_json("stats", run, before=cluster.on("h1"))
    assert [line["step"] for line in stats] == list(range(1, step + 6))


def test_a_third_host_verifies_saves_and_stops_a_job_and_cannot_write_beside_it(
    cluster, run, writer
):
    third = cluster.on("h3")
    with cluster.start("h1 h2", *trainer(run, writer, "--save-every", 0, "--log-every", 50)) as job:
        job.read_until(" loss ")
        assert cli_json("save-now", run, before=third) == {"taken": True}
        job.read_until("as version 1")
        wait_for(lambda: cli("verify", run, before=third, code=None).returncode == 0, 5)
        second = outcomes_in(cluster.mpirun("h3", JOB, run, "lock_wait=0.5", "restore"))
        assert 'another writer (host "h1"' in second[0]["error"]
        assert "has the run" in cli("switch", f"{run}@1", before=third, code=None).stderr
        assert cli_json("stop", run, before=third) == {"taken": True}
        assert job.finish() == 76, job.output
    assert re.search("no job is|the job ended", cli("stop", run, before=third, code=1).stderr)
    assert cli_json("switch", f"{run}@1", before=third)


def test_a_job_with_the_shortest_lease_is_heard_on_another_host(cluster, run):
    with cluster.start("h1", *trainer(run, "collective", "--save-every", 0, "--lease", 1)) as job:
        job.read_until(" loss ")
        second = outcomes_in(cluster.mpirun("h2", JOB, run, "lock_wait=4", "restore"))
        assert "has the run" in second[0]["error"]


def test_a_reader_beside_a_pruning_writer_gets_whole_versions(cluster, run, writer):
    with cluster.start("h3 h2", JOB, run, "follow:40") as reader:
        cluster.mpirun("h1 h2", *job_words(run, writer, "keep=1 saves:40"))
        assert reader.finish() == 0, reader.output
    assert "DAMAGED" not in reader.output
    assert outcomes_in(reader.output)[0].get("result", 0) > 1, reader.output


def test_verify_beside_a_pruning_writer_never_takes_a_stale_cache_for_damage(cluster, run):
    with cluster.start("h1 h2", *job_words(run, "collective", "keep=1 saves:100000")):
        wait_for(lambda: cli("show", run, before=cluster.on("h3"), code=None).returncode == 0)
        for _ in range(15):
            verified = cli("verify", run, before=cluster.on("h3"), code=None)
            assert verified.returncode in (0, 3), verified.stdout + verified.stderr


def test_partitions_that_two_hosts_wrote_are_read_on_a_third(cluster, run, writer):
    for hosts, words, results in [
        ("h1 h2", "save:1 save:2", [1, 2]),
        ("h3", "restore async:3", [2, 3]),
        ("h2 h1 h3", "restore save:4", [3, 4]),
        ("h1", "restore", [4]),
    ]:
        output = cluster.mpirun(hosts, *job_words(run, writer, f"store=disk {words}"))
        assert [outcome.get("result") for outcome in outcomes_in(output)] == results, output


def test_doctor_tells_the_file_systems_apart(cluster):
    output = cluster.mpirun("h1 h2", CLI, "doctor", SHARED, "--json")
    found = {one["topic"]: one for one in json.loads(output[output.index("[\n") :])}
    assert found["hosts"]["detail"] == "2"
    limited = {"moosefs": [], "glusterfs": [], "sshfs": ["locks"]}
    assert ("MooseFS" in found["profile"]["detail"]) == (cluster.file_system == "moosefs")
    assert [topic for topic in found if found[topic]["level"] != "fine"] == limited[
        cluster.file_system
    ]
    assert "MiB/s" in found["write rate"]["detail"]
    assert "MiB/s" in found["direct writer"]["detail"]
    assert "all ranks share" in cluster.mpirun("h1 h2", CLI, "doctor", "/tmp", code=1)
