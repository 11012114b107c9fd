"""CephFS, through the kernel's client."""

import pytest
from jobs import saver, scripted
from support.ceph import MOUNT, cephfs
from support.faults import MAIN_STACKS
from support.hosts import require_steps, results
from support.programs import CLI

pytestmark = pytest.mark.long


@pytest.fixture(scope="module", autouse=True)
def _mounted(running_cluster):
    with cephfs(running_cluster):
        yield


@pytest.mark.parametrize("stack", MAIN_STACKS)
def test_odd_sized_tensors_from_two_hosts_are_whole_on_a_third(cluster, stack):
    run = MOUNT / f"odd-{stack}"
    cluster.mpirun("h1 h2", *saver(run, stack, [(191, 6), (36_865, 6), (600_001, 2)], saves=4))
    require_steps(cluster, "h3", run, [1, 2, 3, 4])


@pytest.mark.parametrize("stack", ["ompio", "direct"])
def test_a_job_resumes_on_another_host_at_another_size(cluster, stack):
    run = MOUNT / f"resumed-{stack}"
    for hosts, words in ("h1 h2", "save:1 save:2"), ("h3", "restore save:3"):
        output = cluster.mpirun(hosts, *scripted(run, stack, f"rows=6001 {words}"))
    assert results(output) == [2, 3], output
    require_steps(cluster, "h1", run, [1, 2, 3])


def test_doctor_finds_nothing_broken(cluster):
    assert "between hosts is not tried" not in cluster.mpirun("h1 h2", CLI, "doctor", MOUNT)
