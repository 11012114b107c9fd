"""Which releases of PyTorch are tested."""

import re
import sys

from .._messages import warn

OLDEST_TESTED = (2, 11)  # pyproject.toml declares the same.
WARNED_OF: set[str] = set()  # By version.


def imported_version() -> str:
    """It is empty if the program has not imported PyTorch."""
    return str(getattr(sys.modules.get("torch"), "__version__", ""))


def is_older_than(series: tuple[int, int]) -> bool:
    """Of the imported PyTorch. A build from before a release counts as that release."""
    found = re.match(r"(\d+)\.(\d+)", imported_version())
    return found is not None and (int(found[1]), int(found[2])) < series


def warn_of_old_pytorch() -> None:
    """Warns once in a process, if the program has imported a PyTorch older than any tested one.

    pip checks the release only for those who ask for the `torch` extra. It is no error, since
    most programs work on an older release too.
    """
    if is_older_than(OLDEST_TESTED) and (version := imported_version()) not in WARNED_OF:
        WARNED_OF.add(version)
        oldest = ".".join(map(str, OLDEST_TESTED))
        warn(
            f"PyTorch {version} is older than {oldest}, the oldest release that shardkeep is "
            f"tested with, so a save or a restore may fail: install PyTorch {oldest} or newer"
        )
