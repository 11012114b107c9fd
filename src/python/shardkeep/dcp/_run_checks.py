"""Which runs a Writer may save into."""

import os
import re
from pathlib import Path

from .._errors import MisuseError
from .._options import S3, Options
from .._reader import Run
from .._results import Listing

NAME_OF_ONE_SAVE = re.compile(
    r"""
    ((.*[-_.])?(step|iter|iteration)|epoch|checkpoint|ckpt|chkpt) [-_=]? \d+ ((\.\d+)?k)?
        # Not any ending, since `step1-sft` and `epoch10-lr0.1` are runs.
        ([-_](last|latest|best|final|tmp) | [-_]([a-z]+_)?(loss|acc|accuracy|ppl)[-_=]?[\d.]+)*
        (\.\w+)?
    | (ep\d+-ba|epoch=\d+-step=) \d.*  # As Composer and Lightning name them.
    | 00\d{3,}
    """,
    re.IGNORECASE | re.VERBOSE,
)
ROUND_NUMBER = re.compile(r"\d{1,4}00")
ONE_RUN = "give each Writer the same run and `step=`, and load from it with a Reader"

SAVED: dict[str, int] = {}  # By a run's real path, the last version that this job saved into it.
# The versions of the runs that this job has loaded, by number and time, which a mirror's share.
LOADED: set[tuple[int, float]] = set()


def versions_of(run: str, options: Options) -> list[Listing]:
    """Local. What a Checkpointer with these options finds, in the folder and in the bucket."""
    listed = Run(run).list() if os.path.isdir(run) else []
    if bucket := options.get("load_from"):
        listed += Run(bucket, s3=options.get("load_from_s3")).list()
    return listed


def require_same_run(run: str, checkpoint_id: str) -> None:
    if os.path.realpath(checkpoint_id) != os.path.realpath(run):
        raise MisuseError(
            f"checkpoint_id is {checkpoint_id}, but a Writer's saves are versions of its run, "
            f"{run}, and a restart would find nothing under that id; leave it out, {ONE_RUN}"
        )


def is_name_of_one_save(name: str, step: int | None) -> bool:
    if name in (os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_ARRAY_JOB_ID")):
        return False
    if NAME_OF_ONE_SAVE.fullmatch(name):
        return True
    if step is None:
        return bool(ROUND_NUMBER.fullmatch(name))
    return name.isdecimal() and int(name) == step


def require_name_of_run(run: str, step: int | None, options: Options) -> None:
    """A restart looks for `.metadata` in folders such as `step-900`, and a run has none."""
    for name in Path(run).parts[-2:]:
        if is_name_of_one_save(name, step) and not versions_of(run, options):
            raise MisuseError(
                f"{run}: {name} is the name of one save, but a run holds all saves, and a restart "
                f"would not find this one; keep the number out of the folder's name, {ONE_RUN}"
            )


def note_saved(run: str, version: int) -> None:
    SAVED[os.path.realpath(run)] = version


def run_of(address: str) -> str:
    """The address without its selector."""
    return address if os.path.isdir(address) else re.sub(r"@[^@/]*$", "", address)


def note_loaded(address: str, s3: S3 | None) -> None:
    """A job that loads an earlier version means to go back, so all versions count as known."""
    run = run_of(address)
    if "://" in run or os.path.isdir(run):
        LOADED.update((one.version, one.time_seconds) for one in Run(run, s3=s3).list())


def require_later_step(
    run: str, step: int | None, options: Options, current_version: int, current_step: int
) -> None:
    """Resumes and retention go by the order of the saves, whatever their steps are."""
    saved = SAVED.get(os.path.realpath(run), 0)
    if current_version <= saved:
        return
    listed = versions_of(run, options)
    known = max([saved, *(v.version for v in listed if (v.version, v.time_seconds) in LOADED)])
    if current_version <= known:
        return
    steps = [v.step for v in listed if v.version > known and not (v.snapshot or v.abandoned)]
    highest = max([current_step, *steps])
    if step is None or step <= highest:
        save = "a save with no step" if step is None else f"a save of step {step}"
        remedy = "load the run with a Reader first, or use another folder"
        if options.get("load_from"):
            remedy = "load with a Reader that has this load_from, or use another folder and prefix"
        raise MisuseError(
            f"{run}: it has versions up to step {highest} that this job has not loaded, and "
            f"{save} would take their place; {remedy}"
        )
