"""dist/gpu-kit on the simulator, as on a machine that has PyTorch, and no network or compiler.

`./run test kit` runs it. It downloads PyTorch from PyPI, which takes several GB.
"""

import json
import os
import shutil
import sys
import time

import pytest
from make import KIT, make
from support.programs import call
from support.torchrun import LOOPBACK

PACKAGES = ("torch==2.11.0", "numpy", "mpi4py", "pytest")
TOOLS = ("bash", "cat", "dirname", "grep", "mkdir", "mktemp", "rm", "tail", "tee", "timeout")
BRIEF = ("--gigabytes", "0.05", "--rounds", "1", "--only", "local stall")


class Machine:
    def __init__(self, folder):
        self.venv, self.tools, self.cache = folder / "venv", folder / "tools", folder / "simgpu"
        python = self.venv / "bin/python"
        call(sys.executable, "-m", "venv", self.venv, env={})
        call(python, "-I", "-m", "pip", "install", "--only-binary=:all:", *PACKAGES, timeout=3000)
        self.tools.mkdir()
        for name in TOOLS:
            (self.tools / name).symlink_to(shutil.which(name, path=os.defpath))
        # PyPI's PyTorch loads the system's C++ runtime, which may be too old for conda's compiler.
        compiling = {"PATH": os.defpath, "SIMGPU_CACHE": str(self.cache)}
        call(python, "-B", "-c", "import support.simgpu", cwd=KIT / "tests", env=compiling)

    def files(self):
        return {file: file.lstat().st_mtime_ns for file in self.venv.rglob("*")}

    def run(self, kit, home, *words, code=0, has_simulator=True):
        variables = {"PATH": f"{self.venv}/bin:{self.tools}", "OUT": str(home / "out")}
        variables |= {"HOME": str(home), "TMPDIR": str(home)}
        if has_simulator:
            variables["SIMGPU_CACHE"] = str(self.cache)
        command = (*LOOPBACK, kit / "run.sh", *words)
        return call(*command, cwd=home, env=variables, code=code, timeout=600).stdout


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    yield Machine(folder)
    shutil.rmtree(folder)


@pytest.fixture
def home(tmp_path_factory):
    """Its path is short, since Open MPI makes sockets in it."""
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def kit(tmp_path):
    """A copy that is away from the repository."""
    return shutil.copytree(KIT, tmp_path / "kit")


def test_it_runs_the_tests_and_the_benchmark_in_eight_minutes_and_installs_nothing(
    machine, kit, home
):
    before, start = machine.files(), time.monotonic()
    said = machine.run(kit, home)
    assert time.monotonic() - start < 8 * 60
    assert "PyTorch 2.11.0" in said
    assert "SIMULATOR" in said
    assert " passed" in (home / "out/tests.log").read_text()
    assert "targets met (modelled" in (home / "out/bench.log").read_text()
    assert machine.files() == before
    assert list(home.glob("tmp.*")) == []


def test_a_failing_test_fails_the_kit_and_the_benchmark_still_runs(machine, kit, home):
    tests = kit / "tests/python/device"
    shutil.rmtree(tests)
    tests.mkdir()
    (tests / "test_failing.py").write_text("def test_failing():\n    assert False\n")
    said = machine.run(kit, home, *BRIEF, "--json", code=1)
    assert said.endswith(" s: tests\n")
    results = json.loads((home / "out/bench.log").read_text())
    assert results["failures"] == []
    assert any("shardkeep / DCP" in one["figure"] for one in results["targets"])


def test_a_failing_benchmark_fails_the_kit(machine, kit, home):
    said = machine.run(kit, home, "bench", "--only", "no such case", code=1)
    assert said.endswith(" s: bench\n")


def test_without_a_gpu_or_a_compiler_it_names_the_library_that_it_needs(machine, kit, home):
    said = machine.run(kit, home, code=1, has_simulator=False)
    (library,) = machine.cache.glob("*.so")
    assert f"{library.name} in $SIMGPU_CACHE" in said


def test_a_kit_that_is_too_large_is_refused_and_not_left_behind(tmp_path):
    with pytest.raises(SystemExit, match="must be under 1,000,000"):
        make(tmp_path / "kit", limit_bytes=1_000_000)
    assert not (tmp_path / "kit").exists()
