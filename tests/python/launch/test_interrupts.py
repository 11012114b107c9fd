"""Ctrl-C in each kind of wait. None of them would end by itself before the test times out."""

import os
import sys
import textwrap

from support.programs import call, mpirun

import shardkeep as sk

START = """
import os, signal, sys, threading
import numpy as np
import shardkeep as sk
run = sys.argv[1]
signal.signal(signal.SIGINT, signal.default_int_handler)

def soon(number=signal.SIGINT):
    threading.Timer(0.3, os.kill, (os.getpid(), number)).start()

def interrupted(wait, number=signal.SIGINT, raised=KeyboardInterrupt):
    soon(number)
    try:
        wait()
    except raised:
        return
    raise AssertionError("the wait has ended by itself")
"""


def python(run, text):
    return sys.executable, "-c", START + textwrap.dedent(text), run


def test_a_wait_for_a_version_or_for_the_lock_raises(run):
    script = """
    reader = sk.Reader(run)
    interrupted(lambda: reader.wait_for_newer(999))
    signal.signal(signal.SIGUSR1, lambda *_: 1 / 0)
    interrupted(lambda: reader.wait_for_next(999), signal.SIGUSR1, ZeroDivisionError)
    interrupted(lambda: sk.Checkpointer(run, lock_wait_seconds=999))
    assert reader.wait_for_newer(0) is None
    """
    with sk.Checkpointer(run):
        call(*python(run, script), timeout=60)


def test_a_wait_for_a_background_save_raises_and_the_save_goes_on(run):
    script = """
    gate, state = threading.Event(), {"w": np.ones(3)}
    with sk.Checkpointer(run, on_commit=lambda *_: gate.wait()) as ckpt:
        pending = ckpt.save_async(state, 1)
        for wait in (pending.wait, ckpt.wait, lambda: ckpt.save(state, 2), ckpt.close):
            interrupted(wait)
        gate.set()
    gate.clear()
    # A handler of the program's own waits for the call, and so may use the Checkpointer.
    with sk.Checkpointer(run, on_commit=lambda *_: gate.wait()) as ckpt:
        ckpt.restore(state)
        signal.signal(signal.SIGINT, lambda *_: ckpt.save(state, 4))
        ckpt.save_async(state, 3)
        threading.Timer(0.2, lambda: (os.kill(os.getpid(), 2), gate.wait(0.5), gate.set())).start()
        ckpt.wait()
    """
    call(*python(run, script), timeout=60)
    assert [one.step for one in sk.Run(run).list()] == [1, 3, 4]


def test_the_wait_for_a_save_after_an_exception_ends_the_process(run):
    script = """
    with sk.Checkpointer(run, on_commit=lambda *_: threading.Event().wait()) as ckpt:
        ckpt.save_async({"w": np.ones(3)}, 1)
        soon()
        raise ValueError
    """
    assert "waiting for a save" in call(*python(run, script), code=130, timeout=60).stderr


def test_one_ranks_interrupt_ends_the_wait_of_all_and_a_wait_for_a_rank_ends_the_job(run):
    script = """
    from mpi4py import MPI
    reader = sk.Reader(run)
    if MPI.COMM_WORLD.rank == 1:
        interrupted(lambda: reader.wait_for_newer(999))
        MPI.COMM_WORLD.barrier()
        soon()
        reader.info()
    try:
        reader.wait_for_newer(999)
    except sk.StorageError as error:
        print(error, flush=True)
    MPI.COMM_WORLD.barrier()
    threading.Event().wait()
    """
    ended = mpirun(2, *python(run, script), code=130, timeout=60, env=os.environ)
    assert "the call was interrupted" in ended.stdout
    assert "interrupted while waiting for the other ranks" in ended.stderr
