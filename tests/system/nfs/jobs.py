"""The jobs of this suite, as words for mpirun, and the mounts and stacks that they are tried on."""

import itertools
import json
import sys
from pathlib import Path

import pytest
from support.faults import IO_STACKS, JOB

EVERY_MOUNT = ("nfs3", "nfs4.1", "nfs4.2", "nolock")


def each_of(*, quick=(), **choices):
    """Parametrises a test by every combination. Those not in `quick` are long."""
    cases = [
        pytest.param(*case, marks=[] if case in quick else [pytest.mark.long])
        for case in itertools.product(*choices.values())
    ]
    return pytest.mark.parametrize(list(choices), cases)


def _under(stack):
    return ["env", *(f"{name}={value}" for name, value in IO_STACKS[stack][0].items())]


def scripted(run, stack, words):
    """With `rows` above 1000, it has the default blocks and budget."""
    return [*_under(stack), JOB, run, *IO_STACKS[stack][1], *words.split()]


def saver(run, stack, sizes, saves=1, **options):
    """Runs saver.py. `sizes` has pairs of a length in floats, and how many tensors have it."""
    options |= {"writer": "direct"} if stack == "direct" else {}
    program = [sys.executable, "-B", "-m", "mpi4py", Path(__file__).with_name("saver.py")]
    return [*_under(stack), *program, run, json.dumps(sizes), saves, json.dumps(options)]
