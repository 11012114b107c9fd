"""torchrun, from outside. Use it only inside loopback.py or on a test host."""

import os
import sys

from support.programs import ROOT, Job, call, children_of

TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--monitor-interval", 0.1)
LOOPBACK = (sys.executable, "-I", ROOT / "tests/support/loopback.py")
WORKER = ROOT / "tests/system/torchrun/worker.py"
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")]),
    "PYTHONDONTWRITEBYTECODE": "1",
    "OMP_NUM_THREADS": "1",
}


def torchrun(ranks, *words, variables=None, **options):
    """Returns all that the job has printed."""
    env = ENVIRONMENT | (variables or {})
    done = call(*TORCHRUN, "--nproc-per-node", ranks, *words, env=env, timeout=300, **options)
    return done.stdout + done.stderr


class Agent(Job):
    """A torchrun in the background."""

    def __init__(self, ranks, *words, before=(), variables=None):
        env = ENVIRONMENT | (variables or {})
        self.start(*before, *TORCHRUN, "--nproc-per-node", ranks, *words, env=env)

    def rank_pids(self):
        return children_of(self.process.pid)
