import signal
import socket

import pytest


@pytest.fixture(autouse=True)
def _enclosed():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "use ./run test torchrun"
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test took too long"))
    signal.alarm(400)
    yield
    signal.alarm(0)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"
