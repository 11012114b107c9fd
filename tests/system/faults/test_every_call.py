"""Each phase of each operation fails on each rank, by a kill and by an error.

The table of places comes from a trace of the operation, so a new call joins it by itself.
"""

import errno
import os
import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.faults import MAIN_STACKS, calls_of, launch, outcomes_in, perform, require_recovery

# What is done, which calls to leave to another row, and the steps that a restart may find.
OPERATIONS = {
    "save, snapshot and prune": ("snapshots=3 restore save:3", None, {2, 3}),
    "background, incremental": ("incremental=1 restore async:3", r"\.h5$|history", {2, 3}),
    "partitions": ("store=disk restore save:3", r"\.partition$|3.partial/tables|/history", {2, 3}),
    "direct_io": (
        "rows=25000 restore save:3",
        r"3.partial/model|/history.json.partial|/run$",
        {2, 3},
    ),
    "named snapshot": ("restore snapshot:x", "snapshots", {2}),
    "switch": ("restore switch:1", "history|stats|latest", {1, 2}),
}


def places(calls, run, only):
    """For each rank, kind of call and path, its first and its last time."""
    up_to_random_part = r".*(?=\.\d+\.\d+\.partition$|\.lease)"
    counts = Counter(
        (
            call.rank,
            call.name,
            re.sub(up_to_random_part, "", call.path.removeprefix(str(run.parent))),
        )
        for call in calls
        if ".returned" not in call.path and (not only or re.search(only, call.path))
    )
    found = []
    for (rank, name, path), count in counts.items():
        count = 1 if path.endswith("heartbeat") else count  # The others come by the clock.
        if name != "read" or path.endswith(".h5"):
            found += [f"{rank} {name} {path} {nth}" for nth in sorted({1, count})]
    return found


@pytest.mark.parametrize("how", ["kill", "error"])
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("stack", MAIN_STACKS)
def test_a_failure_anywhere_leaves_the_old_version_or_the_new(
    two_versions, run, stack, operation, how
):
    words, only, steps = OPERATIONS[operation]
    options = " ".join(re.findall(r"(?:store|rows)=\S+", words))
    if options:
        shutil.rmtree(run)
        perform(run, f"{options} save:1 save:2")
        two_versions = shutil.copytree(run, run.with_name("base"))
    table = places(calls_of(run, words, stack=stack), run, only)
    assert len(table) > 5

    def fail_at(number, place):
        copy = shutil.copytree(two_versions, run.parent / str(number) / "run")
        try:
            if how == "kill":
                assert (
                    launch(copy, words, faults=f"{place} kill", stack=stack, code=None).returncode
                    != 0
                )
                return require_recovery(copy, steps, options)
            result = launch(copy, words, faults=f"{place} {errno.EIO}", stack=stack, code=None)
            if result.returncode != 0:
                assert "the ranks hang in a collective call" in result.stderr, result.stderr
                return require_recovery(copy, steps, options)
            outcomes = outcomes_in(result.stdout)
            errors = [outcome["error"] for outcome in outcomes if "error" in outcome]
            if errors:
                assert re.search(rf"failed on rank \d: {copy}", errors[0]), errors
                assert (
                    os.strerror(errno.EIO) in errors[0]
                    or "H5" in errors[0]
                    or "MPI-IO" in errors[0]
                )
            # What has returned without an error has happened.
            done = "error" not in outcomes[-1]
            return require_recovery(
                copy, {1 if "switch" in words else max(steps)} if done else steps, options
            )
        except AssertionError as error:
            raise AssertionError(f"at {place}: {error}") from error

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(fail_at, range(len(table)), table)) == steps
    if "save:" in words or "async:" in words:
        assert {place[0] for place in table} == {"0", "1"}
