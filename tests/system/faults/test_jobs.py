"""Ranks that are late or alone, and jobs that meet on one run."""

import errno
import json
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest
from support.faults import JOB, calls_of, injected, launch, outcomes_in, perform, require_recovery
from support.programs import CLI, MPICH, Job, call, children_of, cli, cli_json, mpirun, wait_for


def test_a_rank_that_never_arrives_ends_in_a_message(run):
    result = launch(run, "timeout=1 restore absent:1 save:3", code=70)
    assert 'rank 0 has waited at "save (step 3, epoch 3)" for 1 s' in result.stderr
    require_recovery(run, {2})


def test_a_rank_that_is_stuck_in_a_collective_write_ends_in_a_message(run):
    result = launch(
        run, "timeout=1 restore save:3", faults="1 write model.h5 1 sleep50000", code=70
    )
    assert 'has waited at "save: write"' in result.stderr
    require_recovery(run, {2})


@pytest.mark.parametrize(
    "faults", ["0 fsync * 1+ sleep600", "1 read v00000002/model.h5 1+ sleep600"]
)
def test_a_slow_but_moving_job_is_left_alone(run, faults):
    assert perform(run, "timeout=2 restore save:3", ranks=3, faults=faults) == [2, 3]


@pytest.mark.parametrize("place", ["open model.h5 2", "write model.h5 1"])
def test_a_slow_collective_call_is_waited_for_and_nothing_is_written_meanwhile(run, place):
    def writes(folder, faults):
        calls = calls_of(folder, "restore save:3", faults=faults)
        return sorted(
            (one.rank, one.second)
            for one in calls
            if one.name == "write" and one.path.endswith(".h5")
        )

    quick = writes(shutil.copytree(run, run.with_name("quick")), "")
    assert writes(run, f"1 {place} sleep23000") == quick


def test_the_timeout_holds_while_every_write_hangs(run):
    result = launch(run, "timeout=9 restore save:3", faults="1 write model.h5 1+ hold", code=70)
    assert "for 9 s" in result.stderr


def test_a_manifest_is_parsed_on_one_rank_and_its_failure_reaches_all(run):
    assert perform(run, "info restore", ranks=3, faults="1 read manifest.json 1+ half") == [2, 2]
    result = launch(run, "info restore", ranks=3, faults="0 read v00000002/manifest.json 1+ half")
    info, restored = outcomes_in(result.stdout)
    assert "checksum does not match" in result.stderr
    assert info["result"] == restored["result"] == 1


@pytest.mark.parametrize(
    "launcher",
    [
        "SLURM_STEP_NUM_TASKS=4",
        "PMI_SIZE=4 SLURM_STEP_NUM_TASKS=1",
        "TORCHELASTIC_RUN_ID=x WORLD_SIZE=4",
    ],
)
def test_a_process_that_mpi_has_left_alone_among_several_is_refused(run, launcher):
    before = (run / "writer.json").read_text()
    result = call("env", *launcher.split(), JOB, run, "restore", "follow:1")
    errors = [outcome["error"] for outcome in outcomes_in(result.stdout)]
    assert ["has 4 processes, but MPI sees only one" in error for error in errors] == [True] * 2
    assert (run / "writer.json").read_text() == before
    assert perform(run, "restore", ranks=1, before=["env", "SLURM_STEP_NUM_TASKS=4"]) == [2]


def test_a_folder_that_the_ranks_do_not_share_is_refused_at_open(tmp_path):
    def apart(*command):
        for name in "ab":
            (tmp_path / name).mkdir(exist_ok=True)
        first, second = (("-n", 1, "--wdir", tmp_path / name, *command) for name in "ab")
        return call("mpirun", *first, ":", *second, code=None)

    assert "all ranks share" in outcomes_in(apart(JOB, "run", "restore").stdout)[0]["error"]
    doctor = apart(CLI, "doctor", ".", "--json")
    assert doctor.returncode == 1
    assert json.loads(doctor.stdout)[-1]["topic"] == "shared"


def test_a_second_writer_is_refused_and_a_killed_one_blocks_nobody(run):
    with Job(1, JOB, run, "restore", "await:never") as first:
        first.read_until("restore")
        error = outcomes_in(launch(run, "lock_wait=0.2 restore").stdout)[0]["error"]
        assert socket.gethostname() in error
        assert f"pid {first.rank_pids()[0]}" in error
        cli("verify", run)
        trace = run.with_suffix(".trace")
        with Job(1, *injected(run, trace=trace), JOB, run, "restore", "save:3") as second:
            wait_for(lambda: trace.exists() and trace.read_text().count("\tlock\t") > 2)
            first.kill()
            assert second.finish() == 0
    assert [outcome["result"] for outcome in outcomes_in(second.output)] == [2, 3]


@pytest.mark.parametrize("locks", [errno.ENOLCK, "drop"])
def test_without_working_locks_a_second_writer_is_refused_and_commands_are_heard(run, locks):
    faults = f"* lock * 1+ {locks}"
    with Job(2, *injected(run, faults), JOB, run, "lease=3", "restore", "train") as job:
        job.read_until("restore")
        second = launch(run, "lock_wait=0 restore", faults=faults)
        assert "has the run" in outcomes_in(second.stdout)[0]["error"]
        assert cli_json("save-now", run) == cli_json("stop", run) == {"taken": True}
        assert job.finish() == 0
    assert outcomes_in(job.output)[1]["result"] == 76


@pytest.mark.parametrize("locks", [errno.ENOLCK, "drop"])
def test_without_working_locks_a_silent_writer_gives_way(run, locks):
    faults = f"* lock * 1+ {locks}"
    words = ["lease=1", "keep=1", "restore", "await:go", "save:7", "switch:1"]
    with Job(
        2, *injected(run, f"{faults};* open heartbeat 2+ {errno.EIO}"), JOB, run, *words
    ) as older:
        older.read_until("restore")
        perform(run, "keep=5 restore save:3", faults=faults)
        run.with_suffix(".go").touch()
        assert older.finish() == 0
    assert ["taken the run over" in one["error"] for one in outcomes_in(older.output)[2:]] == [
        True
    ] * 2
    assert [version["step"] for version in cli_json("ls", run)] == [1, 2, 3]


@pytest.mark.parametrize(
    "place",
    [
        "mkdir v00000003.partial 1",
        "open v00000003.partial/model.h5 1",
        "rename v00000003.partial 1",
        "open stats.jsonl 1",
        "write stats.jsonl 1",
        "open history.json.partial 1",
        "rename history.json.partial 1",
    ],
)
def test_a_requeued_job_takes_over_and_a_call_of_the_old_one_that_lands_late_does_no_harm(
    run, place
):
    def start(count):
        return ["env", "SLURM_JOB_ID=7", f"SLURM_RESTART_COUNT={count}"]

    trace = run.with_suffix(".trace")
    late = injected(run, f"0 {place} hold", trace)
    with Job(1, *start(0), *late, JOB, run, "keep=1", "restore", "save:7") as old:
        wait_for(lambda: trace.exists() and "held" in trace.read_text())
        refused = launch(run, "lock_wait=0 restore", before=start(0))
        assert "has the run" in outcomes_in(refused.stdout)[0]["error"]
        assert perform(run, "lock_wait=0 restore save:3", before=start(1))[0] == 2
        run.with_suffix(".healed").touch()
        assert old.finish() == 0
    assert "taken the run over" in outcomes_in(old.output)[1]["error"]
    require_recovery(run, {3})


def alone(run, words, faults, code, *variables):
    """Without mpirun, which answers an exit before MPI_Finalize with a code of its own."""
    hooked = injected(run, faults, run.with_suffix(".trace"))
    return call(*hooked, *variables, JOB, run, *words.split(), code=code, timeout=30)


def test_the_heartbeat_and_the_timeout_do_not_wait_for_the_wall_clock(run):
    stuck = "* open v00000003.partial/model.h5 2+ hold"
    alone(run, "lease=1 timeout=1 restore save:3", stuck, 70, "FAULT_CLOCK=3600")
    assert run.with_suffix(".trace").read_text().count("heartbeat") > 10


ENDINGS = ["", "drop", "exit:0", "finalize", "finalize exit:0"]
FULL = f"* mkdir v00000003.partial 1 {errno.ENOSPC}"


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_that_ends_with_a_save_in_flight_has_it_committed_or_fails(run, ending):
    words = f"overlap=1 restore start:3 {ending}"
    assert "no call has reported this" in alone(run, words, FULL, 1).stderr
    alone(run, words, "* mkdir v00000003.partial 1 sleep200", 0)
    require_recovery(run, {3})


@pytest.mark.parametrize(("ending", "code"), [("wait", 0), ("close", 0), ("drop exit:7", 7)])
def test_an_error_that_was_caught_or_a_code_of_the_program_stands(run, ending, code):
    alone(run, f"restore start:3 {ending}", FULL, code)


def test_an_unseen_error_fails_an_mpi_job_and_not_a_forked_child(run):
    result = launch(run, "restore start:3 drop fork", faults=FULL, code=1)
    assert outcomes_in(result.stdout)[-1]["result"] == 0


@pytest.mark.parametrize("ending", ["", "exit:0", "finalize"])
def test_a_periodic_saver_makes_its_last_save_at_any_end_or_fails(run, ending):
    alone(run, f"restore serve {ending}", "", 0)
    assert cli_json("show", run)["step"] == 4
    alone(run, f"restore serve {ending}", f"* mkdir v00000006.partial 1 {errno.ENOSPC}", 1)


@pytest.mark.parametrize("calls", [("mkdir", "write", "allocate"), ("write",)])
def test_a_run_on_a_full_disk_can_be_pruned_and_opened_and_saves_once_there_is_room(run, calls):
    full = ";".join(f"* {name} * 1+ {errno.ENOSPC}" for name in calls)
    cli("prune", run, "--keep-last", 1, before=injected(run, full))
    assert [version["step"] for version in cli_json("ls", run)] == [2]
    restored, failed, _, saved = outcomes_in(
        launch(run, "restore save:3 heal save:3", faults=full).stdout
    )
    assert (restored["result"], "No space left" in failed["error"], "error" in saved) == (
        2,
        True,
        False,
    )
    require_recovery(run, {3})


def test_a_writer_that_had_no_room_for_a_lease_gives_way_to_one_that_has(run):
    faults = f"* lock * 1+ drop;* mkdir .lease 1+ {errno.ENOSPC}"
    with Job(1, *injected(run, faults), JOB, run, "restore", "await:go", "heal", "save:7") as first:
        first.read_until("restore")
        perform(run, "restore save:3", ranks=1)
        run.with_suffix(".go").touch()
        assert first.finish() == 0
    assert "taken the run over" in outcomes_in(first.output)[-1]["error"]
    require_recovery(run, {3})


@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$@"; exit', "sh"]])
def test_ranks_whose_launcher_has_died_stop(run, wrapper):
    log = run.with_suffix(".log")
    quiet = ["sh", "-c", f'trap "" TERM PIPE HUP; exec "$@" 2>>{log}', "sh"]
    with Job(1, *quiet, *wrapper, JOB, run, "restore", "train") as job:
        job.read_until("restore")
        rank = json.loads((run / "writer.json").read_text())["pid"]
        launcher = children_of(job.process.pid)[0] if MPICH else job.process.pid  # Its proxy.
        os.kill(launcher, signal.SIGKILL)
        wait_for(lambda: "launcher of this rank has died" in log.read_text(), 20)
        wait_for(lambda: not Path(f"/proc/{rank}/cwd").exists(), 20)
    require_recovery(run, {2})


@pytest.mark.parametrize(
    ("place", "code"), [("read v00000002/manifest.json", 3), ("read v00000002/model.h5", 0)]
)
def test_a_reader_under_pruning_finishes_its_version_or_says_why_not(run, place, code):
    trace = run.with_suffix(".trace")
    with Job(
        1, *injected(run, f"0 {place} 1 sleep3000", trace), CLI, "verify", f"{run}@2"
    ) as reader:
        wait_for(lambda: trace.exists() and place.split()[1] in trace.read_text())
        perform(run, "keep=1 restore save:3", ranks=1)
        assert reader.finish() == code
    assert ("was pruned" if code else "version 2 is whole") in reader.output


def test_a_reader_writes_nothing(run):
    trace = run.with_suffix(".trace")
    mpirun(2, *injected(run, trace=trace), CLI, "verify", run)
    assert {line.split("\t")[1] for line in trace.read_text().splitlines()} == {"read"}


def test_doctor_says_what_the_file_system_lacks(tmp_path):
    def levels(faults):
        result = mpirun(2, *injected(tmp_path, faults), CLI, "doctor", tmp_path, "--json")
        assert not list(tmp_path.iterdir())
        return {finding["topic"]: finding["level"] for finding in json.loads(result.stdout)}

    topics = [
        "ranks",
        "hosts",
        "MPI",
        "HDF5",
        "MPI threads",
        "in force",
        "shared",
        "profile",
        "coherent reads",
        "shared pages",
        "locks",
        "hard links",
        "fallocate",
        "direct I/O",
        "striping",
        "write rate",
        "direct writer",
        "settings",
    ]
    assert levels("") == dict.fromkeys(topics, "fine")
    poor = levels(f"* lock * 1+ drop;* link * 1+ {errno.EPERM};* allocate * 1+ {errno.EOPNOTSUPP}")
    assert [topic for topic in topics if poor[topic] != "fine"] == [
        "locks",
        "hard links",
    ]
