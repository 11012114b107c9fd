"""These run on PyTorch's accelerator, or else on the simulator. The GPU kit carries them."""

import tempfile
from pathlib import Path

import pytest
from support import devices


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def memory():
    """A folder whose slots a device can register."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture
def simgpu():
    if not devices.IS_SIMULATED:
        pytest.skip("it needs the simulator's counts or faults")
    yield devices.simgpu
    devices.simgpu.refuse_registration(False)


@pytest.fixture(autouse=True)
def no_call_breaks_a_rule_of_cuda():
    before = devices.counts()["violations"] if devices.IS_SIMULATED else None
    yield
    assert before is None or devices.counts()["violations"] == before
