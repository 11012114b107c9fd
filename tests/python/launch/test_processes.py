"""Forks, signals, and how a stopped job ends."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from support.programs import Job, call, mpirun

import shardkeep as sk


def script_of(run, text):
    path = run.with_name("job.py")
    start = f"import os, sys, time\nimport numpy as np\nimport shardkeep as sk\nrun = '{run}'\n"
    path.write_text(start + textwrap.dedent(text))
    return path


def test_a_forked_child_obeys_signals_ends_promptly_and_leaves_the_run_alone(run):
    script = """
    import mpi4py, signal
    mpi4py.rc.finalize = False
    state = {"w": np.ones(20 << 20)}
    with sk.Checkpointer(run, stop_on_signal=True) as ckpt:
        reader = sk.Reader(run)
        for step in range(6):
            pending = ckpt.save_async(state, step)
            time.sleep(step / 50)
            if (child := os.fork()) == 0:
                signal.alarm(20)
                for call in (pending.wait, lambda: ckpt.save(state, 9)):
                    try:
                        call()
                    except sk.MisuseError:
                        continue
                    os._exit(1)
                time.sleep(step % 2 * 30)
                sys.exit(0)
            if step % 2:
                os.kill(child, signal.SIGTERM)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), pending.wait(), flush=True)
        assert not ckpt.step(state, 7).stop
    mpi4py.MPI.Finalize()
    """
    said = call(sys.executable, script_of(run, script)).stdout
    assert said.split("\n")[:6] == ["0 1", "-15 2", "0 3", "-15 4", "0 5", "-15 6"]


SAVER = """
import gc
ending, fails = sys.argv[1], sys.argv[2] == "fails"
def before_the_end(version, step):
    time.sleep(0.2)
    print("committed", flush=True)
def start(ckpt):
    if fails:
        os.rmdir(run + "/versions")
    return ckpt.save_async({"w": np.ones(9)}, 1)
def opened():
    return sk.Checkpointer(run, overlap=True, on_commit=before_the_end)
exec(ending)
"""
ENDINGS = [
    "with opened() as ckpt: start(ckpt); exit()",
    "ckpt = opened(); start(ckpt)",
    "start(opened()); gc.collect(); sys.exit(0)",
    "ckpt = opened(); start(ckpt); from mpi4py import MPI; MPI.Finalize()",
    "import atexit; ckpt = opened(); atexit.register(ckpt.close); start(ckpt); ckpt.fence()",
    "import threading; threading.Thread(target=start(opened()).wait).start()",
]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_that_ends_with_a_save_in_flight_has_it_committed_or_fails(run, ending):
    script = script_of(run, SAVER)
    assert "No such file" in call(sys.executable, script, ending, "fails", code=1).stderr
    assert call(sys.executable, script, ending, "works", timeout=30).stdout == "committed\n"


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("with opened() as ckpt: start(ckpt); sys.exit(75)", 75),
        ("try: start(opened()).wait()\nexcept sk.StorageError: pass", 0),
        ("try:\n with opened() as ckpt: start(ckpt); exit()\nexcept sk.StorageError: pass", 0),
        (
            "try:\n with opened() as ckpt: start(ckpt); ckpt.fence(); 1 / 0\nexcept: pass",
            1,
        ),
    ],
)
def test_only_an_error_that_was_not_caught_changes_the_exit_code_and_only_0(run, ending, code):
    call(sys.executable, script_of(run, SAVER), ending, "fails", code=code)


def test_the_lock_outlasts_a_copy_of_the_run_and_not_a_writer_that_leaves_a_child(run):
    script = """
    import shutil
    ckpt = sk.Checkpointer(run)
    shutil.copytree(run, run + ".copy")
    if (child := os.fork()) == 0:
        os.setsid()
        os.close(1)
        time.sleep(60)
        os._exit(0)
    print(child, flush=True)
    time.sleep(60)
    """
    command = [sys.executable, script_of(run, script)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ) as job:
        child = int(job.stdout.readline())
        try:
            with pytest.raises(sk.BusyError):
                sk.Checkpointer(run, lock_wait_seconds=0)
            job.kill()
            sk.Checkpointer(run, lock_wait_seconds=5).close()
        finally:
            job.kill()
            os.kill(child, signal.SIGKILL)


TRAINER = """
import torch
from torch.utils.data import DataLoader
if __name__ == "__main__":
    from mpi4py import MPI
    sampler = sk.Sampler(400)
    workers = {"num_workers": 1, "multiprocessing_context": sys.argv[1]}
    loader = DataLoader(range(400), 2, sampler=sampler, **workers)
    state = {"seen": sk.PerRank([]), "sampler": sampler}
    with sk.Checkpointer(run, stop_on_signal=True) as ckpt:
        for step, batch in enumerate(sampler.follow(loader), 1):
            if step == 3:
                MPI.COMM_WORLD.barrier()
                print("ready", flush=True)
            time.sleep(1.5 if step == 3 else 0.1)
            state["seen"].value += batch.tolist()
            if (stepped := ckpt.step(state, step)).stop:
                sys.exit(stepped.exit_code)
"""


@pytest.mark.parametrize(
    ("start", "number"),
    [("fork", signal.SIGTERM), ("fork", signal.SIGUSR1), ("spawn", signal.SIGTERM)],
)
def test_a_signal_to_ranks_and_their_workers_saves_and_ends_with_75_and_no_abort(
    run, start, number
):
    with Job(
        2, sys.executable, "-m", "mpi4py", script_of(run, TRAINER), start, env=os.environ
    ) as job:
        job.read_until("ready")
        for rank in job.rank_pids():
            assert os.getpgid(rank) == rank
            os.killpg(rank, number)
        assert job.finish() == 75, job.output
    assert "MPI_ABORT" not in job.output
    assert "Traceback" not in job.output
    step, stored = sk.Reader(run).info().step, sk.load(run)
    assert 3 <= step < 10
    assert len({*stored["seen"]["0"], *stored["seen"]["1"]}) == 4 * step
    assert stored["sampler"]["state"]["position"] == 4 * step


def test_an_exception_after_a_stop_still_ends_the_other_ranks(run):
    script = """
    from mpi4py import MPI
    ckpt, step = sk.Checkpointer(run), 0
    ckpt.request_stop()
    while not ckpt.step({}, step := step + 1).stop:
        pass
    MPI.COMM_WORLD.recv() if MPI.COMM_WORLD.rank else 1 / 0
    """
    result = mpirun(2, sys.executable, "-m", "mpi4py", script_of(run, script), code=1, timeout=60)
    assert "ZeroDivisionError" in result.stderr


def test_a_rank_that_is_alone_in_a_call_says_so_long_before_the_timeout(run):
    script = """
    from mpi4py import MPI
    with sk.Checkpointer(run) as ckpt:
        while MPI.COMM_WORLD.rank == 0 and not os.path.exists(run + ".go"):
            time.sleep(0.1)
        ckpt.save({}, 7)
    """
    with Job(2, sys.executable, "-m", "mpi4py", script_of(run, script), env=os.environ) as job:
        job.read_until('rank 1 has waited at "save" for 30 s')
        run.with_suffix(".go").touch()
        assert job.finish() == 0
