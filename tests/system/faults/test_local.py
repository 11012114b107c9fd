"""The local tier under faults, and its commands. Each rank's folder plays a host."""

import errno
import json
import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.faults import JOB, calls_of, injected, launch, outcomes_in, perform
from support.programs import CLI, Job, call, cli, cli_json, mpirun


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def local(run, words):
    return f"local={run.parent}/host {words}"


def steps_in_stats(run):
    return [line["step"] for line in cli_json("stats", run)]


def test_a_local_save_makes_no_call_on_the_run_folder(run):
    def calls(folder, steps):
        words = " ".join(f"step:{step}" for step in range(2, 2 + steps))
        traced = calls_of(folder, local(folder, f"lease=9000 save:1 {words}"))
        assert perform(folder, local(folder, "restore")) == [1 + steps]
        return Counter((one.rank, one.name) for one in traced if "heartbeat" not in one.path)

    assert calls(run.with_name("one"), 1) == calls(run.with_name("many"), 9)


@pytest.mark.parametrize("how", ["kill", errno.EIO])
def test_a_failure_at_any_call_on_a_slot_loses_no_sealed_save_and_fails_no_step(tmp_path, how):
    def attempt(name, faults=""):
        run = tmp_path / name / "run"
        perform(run, local(run, "save:1 step:2"))
        trace = run.with_name("trace")
        words = local(run, "restore step:3 step:4 async:5").split()
        hosts = injected(run.with_name("host"), faults, trace)
        job = mpirun(2, "--bind-to", "none", *hosts, JOB, run, *words, code=None)
        return run, job, trace.read_text()

    calls = [line.split("\t") for line in attempt("traced")[2].splitlines()]
    counts = Counter((rank, name) for rank, name, *_ in calls if name in ("open", "write"))
    places = [
        f"{rank} {name} * {nth}"
        for (rank, name), count in counts.items()
        for nth in range(1, count + 1, 2)
    ]

    def fail_at(number, place):
        run, job, _ = attempt(str(number), f"{place} {how}")
        if how != "kill":
            assert job.returncode == 0, job.stderr
            assert '"error"' not in job.stdout, job.stdout
            assert job.stderr.count("warning") == 1, job.stderr
        done = [int(step) for step in re.findall(r'"did":"\w+:(\d)"', job.stdout)]
        shutil.rmtree(run.with_name("host1"))
        step, _ = perform(run, local(run, "restore finish"), ranks=1)
        assert step >= max([2, *done]), place
        assert steps_in_stats(run) == list(range(1, step + 1))
        return step

    with ThreadPoolExecutor(3) as pool:
        found = set(pool.map(fail_at, range(len(places)), places))
    assert found == ({2, 3, 4, 5} if how == "kill" else {5})


@pytest.mark.parametrize("mebibytes", [1, 2, 4, 5])
def test_a_small_memory_is_one_warning_whichever_slot_it_cannot_hold(run, mebibytes):
    if call("unshare", "-rm", "true", code=None).returncode != 0:
        pytest.skip("this system gives no mount namespace, which a small disk needs")
    (small := run.with_name("host1")).mkdir()
    mount = f'mount -t tmpfs -o size={mebibytes}m none {small} && "$@" && du -k {small}'
    words = local(run, "rows=13000 step:1 async:2 step:3 async:4 step:5")
    job = launch(run, words, before=["unshare", "-rm", "sh", "-c", mount, "sh"])
    assert [outcome.get("error") for outcome in outcomes_in(job.stdout)] == [None] * 5
    (warning,) = job.stderr.splitlines()
    assert re.search("without local saves.*rank 1.*are free", warning)
    assert int(job.stdout.splitlines()[-1].split()[0]) < 64
    assert perform(run, "rows=13000 restore") == [4]


def test_a_job_that_cannot_record_its_branch_leaves_no_abandoned_save_valid(run):
    perform(run, local(run, "save:1 step:2 step:3"))
    full = f"0 write local.json.partial 1+ {errno.ENOSPC}"
    elsewhere = launch(run, f"local={run.parent}/other restore step:2", faults=full)
    assert "may ignore this one's local saves" in elsewhere.stderr
    assert perform(run, local(run, "restore")) == [1]


def test_a_writer_that_has_lost_the_run_and_only_saves_locally_is_told_so(run):
    with Job(2, JOB, run, *local(run, "lease=3 save:1 step:2 await:taken train").split()) as old:
        old.read_until('"step:2"')
        second = outcomes_in(launch(run, local(run, "lock_wait=0 restore")).stdout)
        assert "has the run" in second[0]["error"]
        assert "has the run" in cli("local", "commit", run.with_name("host0"), run, code=1).stderr
        (run / "writer.lock").unlink()  # As if its host had been given up.
        shutil.rmtree(next(run.glob("*.lease")))
        assert perform(run, local(run, "restore step:3")) == [2, True]
        run.with_suffix(".taken").touch()
        assert old.finish() == 0
    assert "taken the run over" in outcomes_in(old.output)[-1]["error"]
    assert perform(run, local(run, "restore")) == [3]


def test_the_commands_list_commit_and_free_what_a_killed_job_has_left(run):
    hosts = [run.with_name(f"host{rank}") for rank in range(3)]
    other = run.with_name("other $(name)\x1b")
    perform(other, local(other, "step:1"))
    with Job(3, JOB, run, *local(run, "save:1 step:2 step:3 await:never").split()) as job:
        for _ in hosts:
            job.read_until('"step:3"')
        assert "in use" in cli("local", "ls", hosts[0], run).stdout
        assert "kept" in cli("local", "free", hosts[0], run, code=1).stdout
    (listed,) = cli_json("local", "ls", hosts[1], f"{run}/")
    assert (listed["run"], listed["in_use"]) == (str(run), False)
    saves = [(save["step"], save["parent"], save["held"]) for save in listed["saves"]]
    assert saves == [(3, 1, [0, 1]), (2, 1, [0, 1])]
    assert "\x1b" not in cli("local", "ls", hosts[0]).stdout

    assert "no host has" in cli("local", "commit", hosts[1], run, code=3).stderr
    second = [":", "-n", 1, CLI, "local", "commit", hosts[2], run, "--json"]
    made = mpirun(1, CLI, "local", "commit", hosts[1], run, "--json", *second)
    assert json.loads(made.stdout) == {"version": 2}
    assert perform(run, "restore") == [3]
    assert steps_in_stats(run) == [1, 2, 3]

    assert cli("local", "free", hosts[0], run).stdout.count("freed") == 1
    assert "--force" in cli("local", "free", hosts[0], other, code=1).stdout
    assert [slots["freed"] for slots in cli_json("local", "free", hosts[0], "--force")] == [True]
    assert cli("local", "ls", hosts[0]).stdout == "no slots\n"
    assert "no such folder" in cli("local", "ls", run / "nowhere", code=3).stderr
