import signal
import uuid

import pytest
from support.hosts import SHARED
from support.nfs import NfsCluster


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also the tests that are marked long")
    parser.addoption("--kills", type=int, default=100, help="in the soak, over all mounts")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: runs only with --all")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        long = [one for one in items if one.get_closest_marker("long")]
        config.hook.pytest_deselected(items=long)
        items[:] = [one for one in items if one not in long]


@pytest.fixture(scope="session")
def running_cluster():
    with NfsCluster(hosts=3) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def _deadline(request):
    """A job that hangs fails its test, and does not hold up the rest."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test took too long"))
    extra = 30 * request.config.getoption("--kills") if "soak" in request.node.name else 0
    signal.alarm(360 + extra)
    yield
    signal.alarm(0)


@pytest.fixture
def cluster(running_cluster):
    """It is left idle, with all machines up."""
    yield running_cluster
    running_cluster.end_jobs()


@pytest.fixture
def run(mount):
    """A run that does not exist yet. The server has it on its own disk under the same path."""
    return SHARED / mount / uuid.uuid4().hex[:8]
