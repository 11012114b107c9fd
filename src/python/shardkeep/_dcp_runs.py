"""Which runs a Writer may save into."""

import os
import re
from pathlib import Path

from ._errors import MisuseError
from ._reader import Run

NAME_OF_ONE_SAVE = re.compile(
    r"((.*[-_.])?(step|iter|iteration)|epoch|checkpoint|ckpt|chkpt)[-_=]?\d+(\.\w+)?", re.IGNORECASE
)
ONE_RUN = "give each Writer the same run and `step=`, and load from it with a Reader"

# By a run's real path, its newest version when this job last loaded it or saved into it.
KNOWN: dict[str, int] = {}


def require_same_run(run: str, checkpoint_id: str) -> None:
    if os.path.realpath(checkpoint_id) != os.path.realpath(run):
        raise MisuseError(
            f"checkpoint_id is {checkpoint_id}, but a Writer's saves are versions of its run, "
            f"{run}, and a restart would find nothing under that id; leave it out, {ONE_RUN}"
        )


def require_name_of_run(run: str, step: int | None) -> None:
    """A restart looks for `.metadata` in folders such as `step-900`, and a run has none."""
    for name in Path(run).parts[-2:]:
        is_of_save = NAME_OF_ONE_SAVE.fullmatch(name) or (name.isdecimal() and int(name) == step)
        if is_of_save and not (os.path.isdir(run) and Run(run).list()):
            raise MisuseError(
                f"{run}: {name} is the name of one save, but a run holds all saves, and a restart "
                f"would not find this one; keep the number out of the folder's name, {ONE_RUN}"
            )


def known_version(run: str) -> int:
    return KNOWN.get(os.path.realpath(run), 0)


def note_saved(run: str, version: int) -> None:
    KNOWN[os.path.realpath(run)] = version


def note_loaded(address: str) -> None:
    """A job that loads an earlier version means to go back, so all versions count as known."""
    run = address if os.path.isdir(address) else address.rpartition("@")[0]
    if os.path.isdir(run):
        KNOWN[os.path.realpath(run)] = max((one.version for one in Run(run).list()), default=0)


def require_later_step(run: str, step: int | None) -> None:
    """Resumes and retention go by the order of the saves, whatever their steps are."""
    known = known_version(run)
    steps = [
        one.step
        for one in Run(run).list()
        if one.version > known and not (one.snapshot or one.abandoned)
    ]
    if steps and (step is None or step <= max(steps)):
        save = "a save with no step" if step is None else f"a save of step {step}"
        raise MisuseError(
            f"{run}: it has versions up to step {max(steps)} that this job has not loaded, and "
            f"{save} would take their place; load the run with a Reader first, or use another "
            "folder"
        )
