"""torchrun, with an agent on each of two hosts."""

import re
import signal
import sys

import pytest
from support.programs import cli_json
from support.torchrun import WORKER, Agent

import shardkeep as sk


@pytest.fixture(autouse=True)
def _ends_workers(cluster):
    yield
    for host in set(cluster.machines) - {"server"}:
        cluster.signal(host, signal.SIGKILL, sys.prefix)


def agent(cluster, host, ranks, *words, nodes="2", **variables):
    meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "h1:29400", "--rdzv-id", "job"]
    meeting += ["--rdzv-conf", "last_call_timeout=5,keep_alive_interval=1", "--nnodes", nodes]
    return Agent(ranks, *meeting, *words, before=cluster.on(host), variables=variables)


def test_fsdp_saves_from_two_hosts_and_resumes_on_one(cluster, run):
    words = (WORKER, "fsdp", run, 2, "group")
    with agent(cluster, "h1", 2, *words) as one, agent(cluster, "h2", 1, *words) as two:
        assert (one.finish(), two.finish()) == (0, 0), one.output + two.output
    with Agent(2, WORKER, "fsdp", run, 3, "checkpointer", before=cluster.on("h3")) as job:
        assert job.finish() == 0, job.output
    listed = cli_json("ls", run, before=cluster.on("h1"))
    assert [(one["step"], one["ranks"]) for one in listed] == [(2, 3), (3, 2)]


def test_a_rank_may_outlive_those_of_another_host(cluster, run):
    words = (WORKER, "uneven_end", run)
    with agent(cluster, "h1", 1, *words) as one, agent(cluster, "h2", 2, *words) as two:
        assert (one.finish(), two.finish()) == (0, 0), one.output + two.output
    assert "has 66" in one.output + two.output


def test_the_program_may_use_and_finalise_mpi_itself(cluster, run):
    words = (WORKER, "own_mpi", run)
    with agent(cluster, "h1", 1, *words) as one, agent(cluster, "h2", 1, *words) as two:
        assert (one.finish(), two.finish()) == (0, 0), one.output + two.output


def test_an_elastic_job_loses_a_host_and_restarts_smaller(cluster, run):
    words = ("--max-restarts", 3, WORKER, "count", run, 150)
    with (
        agent(cluster, "h1", 2, *words, nodes="1:2") as one,
        agent(cluster, "h2", 1, *words, nodes="1:2"),
    ):
        one.read_until("saved step 30")
        cluster.signal("h2", signal.SIGKILL, sys.prefix)
        assert one.finish() == 0, one.output
    starts = re.findall(r"starts at (\d+) on (\d)", one.output)
    assert (starts[0], starts[-1][1], int(starts[-1][0]) >= 30) == (("0", "3"), "2", True)
    rows = sk.load(cluster.seen_by("h1", run), numpy=True)["table"]["rows"]
    assert rows.tolist() == [150 * row for row in range(12)]


def test_a_network_that_mpi_cannot_use_is_an_error_that_names_the_remedy(cluster, run):
    """Each host has a card whose packets vanish, as a bridge for containers may be."""
    variables = {"OMPI_MCA_btl_tcp_if_include": "side", "SHARDKEEP_CONNECT_SECONDS": "10"}
    words = (WORKER, "count", run, 1)
    for host, own, other in (("h1", 1, 2), ("h2", 2, 1)):
        for change in (
            "link add side up type veth peer nowhere",
            "link set nowhere up",
            f"address add 10.99.0.{own}/24 dev side",
            f"neighbour add 10.99.0.{other} lladdr 02:00:00:00:00:99 dev side",
        ):
            cluster.run(host, "ip", *change.split())
    try:
        with (
            agent(cluster, "h1", 1, *words, **variables) as one,
            agent(cluster, "h2", 1, *words, **variables) as two,
        ):
            assert (one.finish(), two.finish()) == (1, 1), one.output + two.output
    finally:
        for host in ("h1", "h2"):
            cluster.run(host, "ip", "link", "delete", "side")
    assert "OMPI_MCA_btl_tcp_if_include" in one.output + two.output
