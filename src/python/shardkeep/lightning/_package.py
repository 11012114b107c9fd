"""Imports Lightning, under the name that the program uses."""

import importlib
import sys
from typing import Any

from .. import UnsupportedError
from .._launch.launchers import has_mpi_launcher

TESTED_SERIES = "2.6"  # The adapter relies on private parts of the loops. pyproject.toml pins it.

# Lightning has two names, and a Trainer takes only the callbacks of its own.
_is_old = "pytorch_lightning" in sys.modules and "lightning" not in sys.modules
lightning: Any = importlib.import_module("pytorch_lightning" if _is_old else "lightning.pytorch")

if not lightning.__version__.startswith(f"{TESTED_SERIES}."):
    raise UnsupportedError(
        f"Lightning {lightning.__version__} has not been tested with this shardkeep, and a fit "
        f"might not resume: install Lightning {TESTED_SERIES}"
    )


def submodule(name: str) -> Any:
    return importlib.import_module(f"{lightning.__name__}.{name}")


# A Trainer starts MPI to see whether mpirun has launched it, which would leave each process alone.
if not has_mpi_launcher():
    submodule("plugins.environments").MPIEnvironment.detect = staticmethod(lambda: False)
