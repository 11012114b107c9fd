"""Runs the built programs from outside, as a user would."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SHARDKEEP_BUILD", ROOT / ".build"))
# Tests run jobs side by side, which must not spin while they wait.
os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
CLI = BUILD / "bin/shardkeep"
TRAINER = BUILD / "bin/shardkeep-train"
MPICH = Path(sys.executable).with_name("mpichversion").exists()


def call(*command, code=0, timeout=120, **options):
    """Runs a command and checks its exit code, unless `code` is None."""
    # Without this, a child would get what MPI has added to this process's own environment.
    options.setdefault("env", os.environ)
    result = subprocess.run(
        [str(word) for word in command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        check=False,
        **options,
    )
    assert code in (None, result.returncode), f"{result.returncode}\n{result.stdout}{result.stderr}"
    return result


def mpirun(ranks, *command, **options):
    return call("mpirun", "-n", ranks, *command, **options)


def cli(*words, before=(), **options):
    return call(*before, CLI, *words, **options)


def cli_json(*words, **options):
    return json.loads(cli(*words, "--json", **options).stdout)


def write_sample(run, generation, mebibytes=0, ranks=3):
    mpirun(ranks, BUILD / "tests/write-sample", run, generation, mebibytes)


def version_folder(run, number):
    return run / "versions" / f"v{number:08}"


def manifest_of(run, number):
    return json.loads((version_folder(run, number) / "manifest.json").read_text())


def flip_bit(path, offset, bit=0):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ (1 << bit)]))


def damage(run, version, *names):
    """Flips a bit in each named tensor, or else in the first that has bytes."""
    tensors = [tensor for tensor in manifest_of(run, version)["tensors"] if tensor["offset"]]
    chosen = [tensor for tensor in tensors if tensor["name"] in names] if names else tensors[:1]
    assert chosen
    for tensor in chosen:
        flip_bit(version_folder(run, version) / tensor["file"], tensor["offset"])


def add_stats(run, metrics, **stamps):
    with open(run / "stats.jsonl", "a") as file:
        print(json.dumps({"version": 2, "step": 20, "metrics": metrics} | stamps), file=file)


def on_terminal(*command, code=0, columns=80):
    """What a terminal gets from the command, with its own line ends made plain."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    with subprocess.Popen(
        [str(word) for word in command],
        stdin=subprocess.DEVNULL,
        stdout=theirs,
        stderr=theirs,
        env=os.environ,
    ) as process:
        os.close(theirs)
        drawn = b""
        with contextlib.suppress(OSError):  # That is how a terminal says that it has closed.
            while True:
                drawn += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == code, drawn
    return drawn.decode().replace("\r\n", "\n")


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def children_of(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for task in tasks for child in task.read_text().split()]


class Job:
    """An mpirun in the background, which is killed at the end of a `with` block."""

    def __init__(self, ranks, *command, before=(), **options):
        self.start(*before, "mpirun", "-n", ranks, *command, **options)

    def start(self, *command, **options):
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )
        self.output = ""

    def __enter__(self):
        return self

    def __exit__(self, _, failure, __):
        if failure:
            failure.add_note(f"A job had printed:\n{self.output[-3000:]}")
        self.kill()
        self.process.stdout.close()

    def read_until(self, text):
        for line in self.process.stdout:
            self.output += line
            if text in line:
                return
        raise AssertionError(f"the job ended without {text!r}:\n{self.output}")

    def rank_pids(self):
        below = children_of(self.process.pid)
        return [rank for proxy in below for rank in children_of(proxy)] if MPICH else below

    def kill(self):
        if self.process.poll() is not None:
            return
        for pid in [*self.rank_pids(), self.process.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()

    def finish(self):
        """Waits for the job, and returns its exit code."""
        for line in self.process.stdout:
            self.output += line
        return self.process.wait()


def python_job(ranks, *words, script="jobs.py"):
    path = os.pathsep.join(
        [str(ROOT / "tests"), str(ROOT / "tests/python"), os.environ.get("PYTHONPATH", "")]
    )
    command = (sys.executable, "-m", "mpi4py", ROOT / "tests/python" / script, *words)
    return mpirun(ranks, *command, timeout=300, env=os.environ | {"PYTHONPATH": path})
