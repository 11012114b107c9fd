"""Refuses a torchtitan that has not been tried. Each release changes what a manager implements."""

import torchtitan

from .. import UnsupportedError

TESTED_SERIES = "0.3"  # pyproject.toml pins it.

if not torchtitan.__version__.startswith(f"{TESTED_SERIES}."):
    raise UnsupportedError(
        f"torchtitan {torchtitan.__version__} has not been tested with this shardkeep, and a job "
        f"might not resume: install torchtitan {TESTED_SERIES}"
    )
