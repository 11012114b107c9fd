"""Which releases of PyTorch are tested."""

import re
import sys

from .._messages import warn

OLDEST_TESTED = (2, 11)  # pyproject.toml declares the same.
WARNED_OF: set[str] = set()  # By version.


def warn_of_old_pytorch() -> None:
    """Warns once in a process, if the program has imported a PyTorch older than any tested one.

    pip checks the release only for those who ask for the `torch` extra. It is no error, since
    most programs work on an older release too.
    """
    version = str(getattr(sys.modules.get("torch"), "__version__", ""))
    series = re.match(r"(\d+)\.(\d+)", version)
    if series and (int(series[1]), int(series[2])) < OLDEST_TESTED and version not in WARNED_OF:
        WARNED_OF.add(version)
        oldest = ".".join(map(str, OLDEST_TESTED))
        warn(
            f"PyTorch {version} is older than {oldest}, the oldest release that shardkeep is "
            f"tested with, so a save or a restore may fail: install PyTorch {oldest} or newer"
        )
