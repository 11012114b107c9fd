import signal
import tempfile
from pathlib import Path

import pytest
from support.hosts import SHARED, Cluster


def pytest_addoption(parser):
    parser.addoption("--file-systems", default="moosefs", help="their names, with spaces between")
    parser.addoption("--kills", type=int, default=6, help="in the soak on each")


def pytest_generate_tests(metafunc):
    names = metafunc.config.getoption("--file-systems").split()
    metafunc.parametrize("file_system", names, scope="session")


@pytest.fixture(scope="session")
def running_cluster(file_system):
    with Cluster(file_system) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def _deadline(request):
    """A job that hangs fails its test, and does not hold up the rest."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test took too long"))
    extra = 15 * request.config.getoption("--kills") if "soak" in request.node.name else 0
    signal.alarm(360 + extra)
    yield
    signal.alarm(0)


@pytest.fixture
def cluster(running_cluster):
    """It is left idle, with all hosts up."""
    yield running_cluster
    running_cluster.end_jobs()


@pytest.fixture
def run(cluster):
    """A run that does not exist yet, as the hosts name it."""
    return SHARED / Path(tempfile.mkdtemp(dir=cluster.seen_by("h1", SHARED))).name / "run"


@pytest.fixture(params=["collective", "direct"])
def writer(request):
    return request.param
