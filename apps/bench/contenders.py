"""The MPI jobs that host the contenders. They stay between orders, and sleep meanwhile."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Figures = dict[str, float]
MPIRUN = ["mpirun", "--bind-to", "none", "-n"]
ROOT = Path(__file__).parents[2]
TORCHRUN = [sys.executable, "-I", str(ROOT / "tests/support/loopback.py"), "torchrun"]
PEERS = ROOT / ".build/peers"
IN_PYTHON = ("Python", "DCP", "TorchSnapshot", "safetensors", "HDF5")


def figures_in(lines: Any) -> Figures:
    for line in lines:
        if line.startswith("figures "):
            return dict(json.loads(line.removeprefix("figures ")))
    raise RuntimeError("a job ended without its figures")


def run_once(*command: str) -> Figures:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return figures_in(done.stdout.splitlines())


class Host:
    def __init__(self, command: list[str], ranks: int, pipes: str | None) -> None:
        self.folder = tempfile.TemporaryDirectory(dir=pipes)
        self.pipes = []
        for rank in range(ranks):
            os.mkfifo(f"{self.folder.name}/{rank}")
            self.pipes.append(os.open(f"{self.folder.name}/{rank}", os.O_RDWR))
        self.job = subprocess.Popen(
            [*command, f"{self.folder.name}/"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, **order: Any) -> Figures:
        for pipe in self.pipes:
            os.write(pipe, json.dumps(order, default=str).encode() + b"\n")
        return figures_in(self.job.stdout)

    def close(self) -> None:
        for pipe in self.pipes:
            os.close(pipe)
        self.job.communicate()
        self.folder.cleanup()


class Contenders:
    def __init__(self, pipes: str | None) -> None:
        self.pipes = pipes
        self.hosts: dict[tuple[str, ...], Host] = {}

    def ask(self, who: str, ranks: int = 2, **order: Any) -> Figures:
        serve = str(Path(__file__).with_name("serve.py"))
        mpirun, python = [*MPIRUN, str(ranks)], [sys.executable, "-B", serve]
        if who == "ADIOS2":
            command = [f"{PEERS}/bin/mpirun", *mpirun[1:], f"{PEERS}/bin/python", *python[1:]]
        elif who.endswith("torchrun"):
            command = [*TORCHRUN, "--no-python", "--nproc-per-node", str(ranks), *python]
        elif who.startswith(IN_PYTHON):
            path = f"PYTHONPATH={os.environ['PYTHONPATH']}:{PEERS}/for-torch"
            command = [*mpirun, "env", path, *python]
        else:
            command = [*mpirun, "shardkeep-bench"]
        key = tuple(command)
        if key not in self.hosts:
            self.hosts[key] = self.start(command, ranks)
        return self.hosts[key].ask(who=who, **order)

    def start(self, command: list[str], ranks: int) -> Host:
        return Host(command, ranks, self.pipes)

    def forget(self) -> None:
        """Ends a case: its tensors are freed, and its runs closed."""
        for host in self.hosts.values():
            host.ask(task="forget")

    def close(self) -> None:
        while self.hosts:
            self.hosts.popitem()[1].close()
