"""Storage that is full, refuses, or lies, under each MPI-IO implementation."""

import errno
import os
import time

import pytest
from support.faults import (
    IO_STACKS,
    JOB,
    MAIN_STACKS,
    calls_of,
    launch,
    outcomes_in,
    perform,
    require_recovery,
)
from support.programs import MPICH, Job, call, cli, cli_json, damage, version_folder

NEW_FILE = "v00000003.partial/model.h5"
NO_FALLOCATE = f"* allocate * 1+ {errno.EOPNOTSUPP}"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def require_clean_failure(run, faults, cause, stack, words=""):
    """All ranks get one error and can save again, or else the watchdog says why in time."""
    before = contents(version_folder(run, 2))
    start = time.monotonic()
    result = launch(
        run, f"{words} restore save:3 heal save:3", faults=faults, stack=stack, code=None
    )
    assert contents(version_folder(run, 2)) == before
    if result.returncode != 0:
        assert "the ranks hang in a collective call" in result.stderr, result.stderr
        assert cause in result.stderr
        assert time.monotonic() - start < 30
        require_recovery(run, {2})
        return "hung"
    _, failed, _, saved = outcomes_in(result.stdout)
    assert "failed on rank" in failed["error"]
    assert str(run) in failed["error"]
    assert cause in failed["error"]
    assert "error" not in saved
    require_recovery(run, {3})
    return "reported"


@pytest.mark.parametrize("stack", IO_STACKS)
@pytest.mark.parametrize(
    ("rank", "name", "code"),
    [
        ("0", "allocate", errno.ENOSPC),
        ("0", "allocate", errno.EDQUOT),
        ("1", "open", errno.EROFS),
        ("1", "fsync", errno.EIO),
        ("*", "fsync", errno.EIO),
    ],
)
def test_a_failure_outside_mpi_io_is_always_reported(run, stack, rank, name, code):
    faults = f"{rank} {name} {NEW_FILE} 1+ {code}"
    assert require_clean_failure(run, faults, os.strerror(code), stack) == "reported"


def data_writes(two_versions, run, stack):
    """By rank, the number of its first write of tensor data. Rank 0 writes the metadata first."""
    probe = run.with_name("probe")
    call("cp", "-r", two_versions, probe)
    counts, first = {}, {}
    for one in calls_of(probe, "restore save:3", stack=stack):
        if one.name == "write" and one.path.endswith(NEW_FILE):
            counts[one.rank] = counts.get(one.rank, 0) + 1
            if (
                int(one.second) >= 4096 and len(one.data) >= 2 * 1024 and "47434f4c" not in one.data
            ):  # GCOL
                first.setdefault(one.rank, counts[one.rank])
    return first


@pytest.mark.parametrize("stack", IO_STACKS)
@pytest.mark.parametrize("who", ["one", "all"])
def test_a_disk_that_fills_during_the_collective_write(two_versions, run, stack, who):
    first = data_writes(two_versions, run, stack)
    ranks = first if who == "all" else [max(first)]
    faults = [f"{rank} write {NEW_FILE} {first[rank]}+ {errno.ENOSPC}" for rank in ranks]
    require_clean_failure(run, ";".join([NO_FALLOCATE, *faults]), os.strerror(errno.ENOSPC), stack)


@pytest.mark.parametrize("stack", IO_STACKS)
@pytest.mark.parametrize("more", [[], [NO_FALLOCATE]])
def test_a_short_write_is_completed_or_never_committed(two_versions, run, stack, more):
    rank, nth = max(data_writes(two_versions, run, stack).items())
    faults = ";".join([f"{rank} write {NEW_FILE} {nth} short", *more])
    _, saved = outcomes_in(launch(run, "restore save:3", faults=faults, stack=stack).stdout)
    require_recovery(run, {2} if "error" in saved else {3})


@pytest.mark.parametrize("stack", IO_STACKS)
@pytest.mark.parametrize(("action", "more"), [("drop", []), ("half", []), ("half", [NO_FALLOCATE])])
def test_behind_aggregators_or_on_request_a_write_that_is_dropped_silently_is_never_committed(
    two_versions, run, stack, action, more
):
    rank, nth = max(data_writes(two_versions, run, stack).items())
    faults = ";".join([f"{rank} write {NEW_FILE} {nth} {action}", *more])
    words = "read_back_all=1" if stack in MAIN_STACKS else ""
    assert require_clean_failure(run, faults, "did not reach the file", stack, words) == "reported"


@pytest.mark.skipif(MPICH, reason="the components are Open MPI's")
@pytest.mark.parametrize("ranks", [1, 2])
def test_aggregators_that_a_site_forces_are_read_back(run, ranks):
    forced = ["env", "OMPI_MCA_fcoll=vulcan"]
    calls = calls_of(run, "restore save:3", ranks=ranks, before=forced)
    assert [one for one in calls if one.name == "read" and one.path.endswith(NEW_FILE)]


@pytest.mark.parametrize("stack", MAIN_STACKS)
@pytest.mark.parametrize("verb", ["save", "async"])
def test_storage_that_lies_does_not_cost_the_last_whole_version(two_versions, run, stack, verb):
    rank, nth = max(data_writes(two_versions, run, stack).items())
    faults = f"{rank} write {NEW_FILE} {nth} half"
    result = launch(run, f"keep=1 restore {verb}:3", faults=faults, stack=stack)
    assert "no version is pruned" in outcomes_in(result.stdout)[1]["error"]
    assert "no version is pruned" in cli("prune", run, "--keep-last", 1, code=None).stderr
    assert perform(run, "keep=1 restore save:4") == [2, 4]
    assert [one["version"] for one in cli_json("ls", run)] == [3, 4]  # Damage is kept to look at.


def test_a_file_that_the_survivors_share_is_verified_before_the_last_without_it_goes(tmp_path):
    run = tmp_path / "run"
    perform(run, "keep=9 save:1 save:2")
    perform(run, "keep=9 incremental=1 restore save:3")
    damage(run, 3, "frozen")  # Version 2 has that very file.
    assert "no version is pruned" in cli("prune", run, "--keep-last", 2, code=1).stderr
    assert perform(run, "restore") == [1]


def test_a_survivor_that_lacks_a_file_is_damaged(two_versions, run):
    (version_folder(run, 2) / "model.h5").unlink()
    assert "the file is missing" in cli("prune", run, "--keep-last", 1, code=1).stderr
    assert perform(run, "restore") == [1]


def test_an_incremental_job_stops_linking_a_file_that_it_has_found_damaged(tmp_path):
    run, words = tmp_path / "run", "keep=1 incremental=1 save:1 save:2 await:go save:3 save:4"
    with Job(2, JOB, run, *words.split()) as job:
        job.read_until('"did":"save:2"')
        damage(run, 2, "frozen")
        run.with_suffix(".go").touch()
        assert job.finish() == 0, job.output
    *_, found, mended = outcomes_in(job.output)
    assert "no version is pruned" in found["error"]
    assert mended["result"] == 4
    assert perform(run, "restore") == [4]


@pytest.fixture(scope="module")
def direct_io(tmp_path_factory):
    """The words of a save that is large enough to go past the page cache."""
    folder = tmp_path_factory.mktemp("large")
    if call("stat", "-f", "-c", "%t", folder).stdout.strip() not in ("ef53", "58465342"):
        pytest.skip("direct I/O is used on ext4 and XFS")
    return "rows=50000 save:1"


@pytest.mark.parametrize("stack", IO_STACKS)
def test_most_of_a_large_file_is_written_directly_and_no_page_both_ways(tmp_path, direct_io, stack):
    pages = {"write": set(), "direct": set()}
    for one in calls_of(tmp_path / "run", direct_io, stack=stack):
        if one.name in pages and one.path.endswith(".h5"):
            end = int(one.second) + len(one.data) // 2
            pages[one.name].update(range(int(one.second) // 4096, -(-end // 4096)))
    assert not pages["write"] & pages["direct"]
    share = len(pages["direct"]) / len(pages["write"] | pages["direct"])
    assert share > 0.98 if stack in MAIN_STACKS else share == 0  # An aggregator has its own buffer.


@pytest.mark.parametrize("stack", MAIN_STACKS)
@pytest.mark.parametrize("action", ["drop", "half", errno.EINVAL])
def test_a_direct_write_that_is_lost_or_refused_is_made_again(tmp_path, direct_io, stack, action):
    run, faults = tmp_path / "run", f"* direct model.h5 1 {action}"
    result = launch(run, f"{direct_io} save:2 restore", faults=faults, stack=stack)
    assert [outcome["result"] for outcome in outcomes_in(result.stdout)] == [1, 2, 2]
    assert result.stderr.count("saves go through the page cache") == 1
    cli("verify", run, "--all")


@pytest.mark.parametrize("stack", MAIN_STACKS)
def test_a_save_is_read_back_only_on_request_and_then_after_every_sync(tmp_path, stack):
    def calls_on_data(words):
        calls = calls_of(tmp_path / words[:4], words, stack=stack)
        return [one for one in calls if one.path.endswith("partial/model.h5")]

    assert "read" not in {one.name for one in calls_on_data("save:1")}
    calls = calls_on_data("read_back_all=1 save:1")
    done = [(one.rank, one.name) for one in calls]
    after = calls[max(done.index((rank, "fsync")) for rank in "01") + 1 :]
    assert {(one.rank, one.name, one.second) for one in after} == {
        ("0", "read", ""),
        ("1", "read", ""),
    }


def test_a_file_size_limit_is_an_error_and_no_signal(tmp_path):
    result = call(
        "mpirun", "-n", 1, "prlimit", "--fsize=30000000", JOB, tmp_path, "rows=200000", "save:1"
    )
    assert "File too large" in outcomes_in(result.stdout)[0]["error"]


@pytest.mark.parametrize("stack", IO_STACKS)
@pytest.mark.parametrize("faults", ["", NO_FALLOCATE])
def test_a_disk_that_is_really_full(tmp_path, stack, faults):
    if call("unshare", "-rm", "true", code=None).returncode != 0:
        pytest.skip("this system gives no mount namespace, which a small disk needs")
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = f"mount -t tmpfs -o size=3m none {disk}"
    fill = f'{mount} && head -c 1400k /dev/zero >{disk}/ballast && exec "$@"'
    words = "rows=5000 save:1 save:2 heal restore save:2 restore"
    result = launch(
        disk / "run",
        words,
        faults=faults,
        stack=stack,
        code=None,
        before=["unshare", "-rm", "sh", "-c", fill, "sh"],
    )
    if result.returncode != 0:
        assert faults
        assert "the ranks hang in a collective call" in result.stderr, result.stderr
        return
    first, failed, _, old, _, new = outcomes_in(result.stdout)
    assert "No space left" in failed["error"]
    assert (first["result"], old["result"], new["result"]) == (1, 1, 2)


def test_without_hard_links_snapshots_are_copies_and_saves_are_whole(run):
    perform(run, "incremental=1 restore save:3 snapshot:x", faults=f"* link * 1+ {errno.EPERM}")
    assert sorted(contents(version_folder(run, 3))) == ["manifest.json", "model.h5"]
    assert (run / "snapshots/x/model.h5").stat().st_nlink == 1
    cli("verify", run, "--all")


@pytest.mark.parametrize("code", [errno.EIO, errno.EACCES])
def test_an_error_that_may_pass_causes_no_fallback(run, code):
    result = launch(run, "restore heal restore", faults=f"1 read v00000002/model.h5 1+ {code}")
    failed, _, restored = outcomes_in(result.stdout)
    assert os.strerror(code) in failed["error"]
    assert restored["result"] == 2
