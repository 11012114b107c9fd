import contextlib
import os
import subprocess
import sys
from pathlib import Path

import torch
from support import devices


def same(one, other):
    """Bit for bit, wherever the tensors are."""
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if not isinstance(one, torch.Tensor):
        return one == other
    plain = [t.detach().cpu().resolve_conj().contiguous().view(-1) for t in (one, other)]
    return one.shape == other.shape and torch.equal(*(t.view(torch.uint8) for t in plain))


@contextlib.contextmanager
def never_waiting():
    """Fails if the block waits for the work that is queued before it."""
    devices.keep_busy(1.5)
    queued = torch.accelerator.current_stream().record_event()
    yield
    assert not queued.query(), "the host has waited for the device"


def run_job(name, *words, ranks=1, check=True):
    """Calls a function of device_jobs.py in processes of its own."""
    folders = (Path(devices.__file__).parents[1], os.environ.get("PYTHONPATH", ""))
    variables = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "GLOO_SOCKET_IFNAME": "lo"}
    launch = ["mpirun", "-n", str(ranks), "--bind-to", "none"] if ranks > 1 else []
    script = Path(__file__).with_name("device_jobs.py")
    done = subprocess.run(
        [*launch, sys.executable, "-B", "-m", "mpi4py", script, name, *map(str, words)],
        env=os.environ | variables | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert not check or done.returncode == 0, done.stderr[-4000:]
    return done
