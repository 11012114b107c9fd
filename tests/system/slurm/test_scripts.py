"""The scripts beside a stand-in for Slurm, for what the private cluster lacks: hosts and GPUs."""

import os
import re
import shlex
import shutil
import sys

import pytest
from support.programs import BUILD, call, write_sample
from support.slurm import SCRIPTS
from support.torchrun import LOOPBACK, TORCHRUN

# Each notes its call. A launcher runs the tasks one after another, and exits with 0.
NOTE = 'echo "${0##*/} gpus=${SLURM_GPUS:-} ${*:1:8}" | head -1 >>calls\n'
TASKS = 'for ((i = 0; i < SLURM_NTASKS - ${LOST:-0}; ++i)); do "$@"; done; exit 0\n'
STAND_INS = {
    "scancel": "",
    "scontrol": """
        [[ $2 != hostnames ]] || exec tr , '\\n' <<<"$3"
        echo "JobId=7 JobName=$SLURM_JOB_NAME"
        echo "   JobState=RUNNING Reason=None Restarts=0"
        echo "   NodeList=${ALL:-n1,n2} NumTasks=$SLURM_NTASKS"
        echo "   Command=$SUBMITTED"
    """,
    "mpirun": "shift 2; " + TASKS,
    "srun": "while [[ $1 == -* ]]; do shift; done; " + TASKS,
}
PROGRAM = """
import os, sys, numpy, shardkeep as sk
ckpt = sk.Checkpointer("run")
state = {"x": numpy.ones(3)}
if not ckpt.restore(state):
    ckpt.save(state, 1)
"""


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bin").mkdir()
    for name, text in STAND_INS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{NOTE}{text}")
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "calls").touch()
    return tmp_path


def start(*words, script="train.sbatch", run="run", code=0, before=(), **variables):
    """Returns the log, and the calls of Slurm's commands."""
    env = os.environ | {
        "PATH": f"{os.getcwd()}/bin:{os.environ['PATH']}",
        "SUBMITTED": str(SCRIPTS / script),
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NAME": "train",
        "SLURM_JOB_NODELIST": "n1,n2",
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_NTASKS": "1",
        "SLURM_TASKS_PER_NODE": "1(x2)",
        "SHARDKEEP_LAUNCHER": "mpirun",
    }
    done = call(*before, "bash", SCRIPTS / script, run, *words, env=env | variables, code=code)
    with open("calls") as calls:
        return done.stdout + done.stderr, calls.read()


def careless(ending):
    """A program behind a script that exits with 0 whatever happens."""
    return ["sh", "-c", '"$@"; echo done', "-", sys.executable, "-c", PROGRAM + ending]


@pytest.mark.parametrize("script", ["train.sbatch", "elastic.sbatch"])
def test_a_launcher_s_0_does_not_finish_a_run_that_has_lost_a_task(script):
    log, calls = start("true", script=script, code=1, SLURM_NTASKS="2", LOST="1")
    assert "only 1 of 2 tasks" in log
    assert "requeue 7" in calls


def test_a_launcher_s_0_does_not_pass_a_check_that_has_not_ended(site):
    write_sample(site / "run", 1, ranks=1)
    assert "before the check had ended" in start(script="verify.sbatch", code=1, LOST="1")[0]
    assert "is whole" in start(script="verify.sbatch", SHARDKEEP_LAUNCHER="srun")[0]


UNSEEN_FAILURE = "os.rename('run/versions', 'gone'); ckpt.save_async(state, 2)"


@pytest.mark.parametrize(
    ("ending", "code", "requeues"),
    [
        ("sys.exit(75)", 75, 1),
        ("sys.exit(76)", 76, 0),
        ("os.kill(os.getpid(), 9)", 1, 1),
        ("ckpt.close(); os.kill(os.getpid(), 9)", 1, 1),  # As between two saves of a DCP Writer.
        (UNSEEN_FAILURE, 1, 1),
    ],
)
def test_a_script_around_the_program_cannot_hide_how_that_ended(ending, code, requeues):
    assert start(*careless(ending), code=code)[1].count("requeue") == requeues


def shell(line, **programs):
    """A line of bash, in which each `{name}` runs that Python program."""
    commands = {name: shlex.join([sys.executable, "-c", text]) for name, text in programs.items()}
    return ["bash", "-c", line.format(**commands)]


EARLY_FAILURE = "import shardkeep; raise SystemExit(3)"
OTHER_RUN = PROGRAM.replace('"run"', '"other"')


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("{early} | cat", 3),
        ("{other}; {early}; {other}", 3),
        ("{killed}; {other}; true", 1),
        ("{killed} || {good}", 0),  # Bash becomes its last command.
        ("{early} || {good}; true", 0),
        ("{good}; {other_killed} || true", 0),
        ("{good}; {early} || true", 0),
        ("shardkeep ls nowhere || true", 0),
    ],
)
def test_of_several_programs_the_last_to_open_the_run_counts_or_else_any_failure(line, code):
    kill = "os.kill(os.getpid(), 9)"
    programs = {"early": EARLY_FAILURE, "good": PROGRAM, "killed": PROGRAM + kill}
    words = shell(line, **programs, other=OTHER_RUN, other_killed=OTHER_RUN + kill)
    assert ("requeue" in start(*words, code=code)[1]) == (code != 0)


@pytest.mark.skipif(not (BUILD / "bin/shardkeep-train").exists(), reason="it needs LibTorch")
def test_a_pipe_does_not_hide_that_a_trainer_failed_before_it_opened_the_run():
    log, _ = start(*shell("shardkeep-train --dir run --text missing | cat"), code=2)
    assert "the program exited with 2" in log


def test_a_program_answers_for_its_workers():
    forks = f"""import os
if os.fork() == 0:
    exec({PROGRAM!r}); ckpt.close(); os._exit(0)
os.wait()
"""
    spawns = (
        f"import shardkeep, subprocess; subprocess.run({[sys.executable, '-c', EARLY_FAILURE]})"
    )
    start(sys.executable, "-c", forks)
    start(sys.executable, "-c", spawns)
    start(*shell("{parent} | cat", parent=forks + EARLY_FAILURE), code=3)


def test_a_finished_program_is_not_requeued_however_it_leaves(site):
    (site / "program.py").write_text(PROGRAM)
    for words in (
        careless(""),
        [sys.executable, "-c", PROGRAM + "os._exit(0)"],
        [*TORCHRUN, "--nproc-per-node", 2, "program.py"],
    ):
        log, calls = start(*words, before=LOOPBACK)
        assert "train.sbatch: finished" in log
        assert "requeue" not in calls
        assert not list(site.glob("run/attempts*"))


def test_a_run_that_has_been_moved_away_is_not_started_afresh():
    log, calls = start("mv", "run", "elsewhere", code=1)
    assert "is gone" in log
    assert "requeue" not in calls


def test_srun_gets_the_cpus_and_asks_for_all_gpus_only_on_all_nodes():
    job = {"SLURM_CPUS_PER_TASK": "4", "SLURM_GPUS": "8", "SHARDKEEP_LAUNCHER": "srun"}
    _, calls = start("sh", "-c", "! mkdir once", script="no-kill.sbatch", **job)
    first, *probes, second = (line for line in calls.splitlines() if line.startswith("srun"))
    assert first.startswith("srun gpus=8 ")
    assert all(line.startswith("srun gpus= ") for line in [*probes, second])
    assert "--cpus-per-task=4" in first
    assert "--cpus-per-task=4" in second
    last = start(script="verify.sbatch", code=1, LOST="1", **job)[1].splitlines()[-1]
    assert last.startswith("srun gpus= --mpi=pmix --cpus-per-task=4 ")


def test_mpirun_does_not_bind_a_task_of_several_cpus_to_one(site):
    (site / "bin/mpirun").unlink()
    job = {"SLURM_CPUS_PER_TASK": "2", "SLURM_GPUS": "8"}
    alone = ["env", "-u", "SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID=7", "SLURM_ARRAY_TASK_ID=1"]
    log, _ = start("sh", "-c", 'echo "$(nproc) CPUs, gpus=$SLURM_GPUS."', before=alone, **job)
    assert f"{call('nproc').stdout.strip()} CPUs, gpus=." in log


@pytest.mark.parametrize(
    "name",
    ["a NumTasks=in_place[$(>evaluated)]", "a JobState=CANCELLED", "a\n   Command=/no/b.sbatch"],
)
def test_a_job_s_name_is_only_text(site, name):
    once = {"SHARDKEEP_RESTARTS_IN_PLACE": "0", "SLURM_JOB_NAME": name}
    log, calls = start("sh", "-c", "exit 3", script="no-kill.sbatch", code=1, **once)
    assert ": 1 tasks on" in log
    assert "requeue 7" in calls
    assert not (site / "evaluated").exists()


@pytest.mark.parametrize(
    ("text", "attempt"),
    [
        ("0 1\r\n", 2),
        ("0 in_place[$(>evaluated)]\n", 1),
        ("0 08", 1),
        ("0 -5\n", 1),
        ("0 99999999999999999999\n", 1),
        ("\0\0\0\0", 1),
        ("", 1),
    ],
)
def test_a_damaged_count_of_attempts_starts_over(site, text, attempt):
    (site / "run").mkdir()
    (site / "run/attempts.7").write_text(text)
    assert f"0 {attempt}\n" in start("cat", "run/attempts.7")[0]
    assert not (site / "evaluated").exists()


@pytest.mark.parametrize("run", ["~/run", "run@1", "s3://bucket/run"])
def test_no_folder_is_made_of_what_is_no_path(site, run):
    (site / "run").mkdir()
    (site / "run/history.json").touch()
    assert "RUN must be the path of a folder" in start("true", run=run, code=2)[0]
    assert sorted(path.name for path in site.iterdir()) == ["bin", "calls", "run"]


# A node is silent while a file has its name. Only the first task of a start runs the program.
SRUN_ON_NODES = """
    [[ $1 != --mpi=none ]] || { [[ ! -e ${!#} ]] && echo "${!#}"; exit; }
    while [[ $1 == -* ]]; do shift; done
    "$@"
"""


def starts_on_nodes(site, rooms, tasks, spares, events, **variables):
    """Each start runs the next of `events`, and crashes. Returns what each got, and the calls."""
    (site / "bin/srun").write_text(f"#!/bin/bash\n{NOTE}{SRUN_ON_NODES}")
    (site / "bin/mpirun").write_text('#!/bin/bash\nshift 2; "$@"')
    (site / "events").write_text("\n".join([*events, "exit 76\n"]))
    script = """
        echo "got $SLURM_NTASKS on $SLURM_NODELIST gpus=$SLURM_GPUS."
        event=$(head -1 events); sed -i 1d events; eval "$event"; exit 3
    """
    nodes = [f"n{index + 1}" for index in range(len(rooms))]
    job = dict.fromkeys(("ALL", "SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(nodes)) | {
        "SLURM_JOB_NUM_NODES": str(len(nodes)),
        "SLURM_TASKS_PER_NODE": ",".join(map(str, rooms)),
        "SLURM_NTASKS": str(tasks),
        "SLURM_STEP_ID": "0",
        "SLURM_GPUS": "8",
        "SHARDKEEP_SPARE_NODES": str(spares),
    }
    log, calls = start(
        "sh", "-c", script, script="no-kill.sbatch", **{"code": 76} | job | variables
    )
    return re.findall(r"got (.*) gpus=\.", log), calls


def test_spares_are_taken_one_by_one_and_a_node_that_returns_displaces_none(site, launcher):
    events = ["touch n2", "rm n2", "touch n3 n5", "touch n4", "rm n3 n4 n5"]
    got, _ = starts_on_nodes(site, [2] * 5, 10, 2, events, SHARDKEEP_LAUNCHER=launcher)
    assert got == [
        "6 on n1,n2,n3",
        "6 on n1,n3,n4",
        "6 on n1,n3,n4",
        "6 on n1,n2,n4",
        "4 on n1,n2",
        "6 on n1,n2,n3",
    ]


@pytest.mark.parametrize(
    ("rooms", "tasks", "spares", "expected"),
    [
        ([2, 2, 1, 1], 6, 2, ["4 on n1,n2", "4 on n1,n3,n4"]),
        ([2, 2, 1], 5, 1, ["4 on n1,n2", "3 on n1,n3"]),
        ([1, 1, 4], 6, 1, ["2 on n1,n2", "2 on n1,n3"]),
        ([64, 64, 64], 3, 1, ["2 on n1,n2", "2 on n1,n3"]),
    ],
)
def test_unlike_spares_keep_the_size_if_they_can(site, rooms, tasks, spares, expected):
    assert starts_on_nodes(site, rooms, tasks, spares, ["touch n2"])[0] == expected


def test_spares_are_not_asked_while_all_other_nodes_answer(site):
    _, calls = starts_on_nodes(site, [1] * 3, 3, 1, [":"])
    assert sorted(re.findall(r"--nodelist=(\w+) echo", calls)) == ["n1", "n2"]


def test_a_job_is_requeued_only_if_too_few_nodes_are_left_with_the_spares(site):
    events = ["touch n2", "touch n3"]
    got, calls = starts_on_nodes(site, [1] * 3, 3, 1, events, code=3, SHARDKEEP_MIN_NODES="2")
    assert got == ["2 on n1,n2", "2 on n1,n3"]
    assert "requeue 7" in calls


@pytest.mark.parametrize(
    ("spares", "settings", "why"),
    [
        *(
            (bad, {}, f"must be a whole number, 0 or more, and is {bad}")
            for bad in ("-1", "1.5", "08", "two", "in_place[$(>evaluated)]")
        ),
        ("2", {}, "needs --nodes=3 or more, and the job has 2"),
        ("1", {"SHARDKEEP_MIN_NODES": "2"}, "needs --nodes=3 or more, and the job has 2"),
        ("1", {"SHARDKEEP_RESTARTS_IN_PLACE": "0"}, "needs no-kill.sbatch, with"),
        ("1", {"script": "train.sbatch"}, "needs no-kill.sbatch"),
    ],
)
def test_spares_that_cannot_be_kept_are_refused(site, spares, settings, why):
    settings = {"script": "no-kill.sbatch", "SHARDKEEP_SPARE_NODES": spares} | settings
    assert re.search(
        f"SHARDKEEP_SPARE_NODES.*{re.escape(why)}", start("true", code=2, **settings)[0]
    )
    assert sorted(path.name for path in site.iterdir()) == ["bin", "calls"]


def test_the_scripts_work_from_another_folder_without_being_executable(site):
    installed = site / "a prefix/share/shardkeep/slurm"
    shutil.copytree(SCRIPTS, installed, copy_function=shutil.copyfile)
    script = installed / "no-kill.sbatch"
    log, _ = start("true", script=script, SLURM_NTASKS="2", SHARDKEEP_SPARE_NODES="1")
    assert "1 tasks on 1 nodes" in log
