"""A Python program that reads a bucket, or waits for one."""

import os
import signal
import sys

import numpy as np
import pytest
from support.programs import Job, wait_for

import shardkeep as sk

BLOCK_BYTES = 1 << 16


def test_a_slice_fetches_only_its_blocks_and_checks_them(run, address, proxy):
    whole = np.arange(8 * BLOCK_BYTES, dtype=np.int32).reshape(8, -1)  # Four blocks a row.
    with sk.Checkpointer(run, save_to=address, block_bytes=BLOCK_BYTES) as ckpt:
        ckpt.save({"w": whole}, 1)
    tensor = sk.open(address, numpy=True)["w"]
    assert tensor[0, 0] == 0
    proxy.requests.clear()
    assert np.array_equal(tensor[2::2, 5:900:7], whole[2::2, 5:900:7])
    spans = [one.headers["Range"][6:].split("-") for one in proxy.seen("GET", ".h5")]
    assert sum(int(last) + 1 - int(first) for first, last in spans) == 3 * BLOCK_BYTES
    proxy.fault_for = lambda _: "corrupt"
    with pytest.raises(sk.DamagedError):
        tensor[1, 1]
    with pytest.raises(sk.MisuseError, match="need a folder"):
        sk.Reader(address).wait_for_next(0)


@pytest.mark.parametrize(
    ("wait", "request_with"),
    [
        ("sk.Reader(address).wait_for_newer(999)", "history.json"),
        ("ckpt = sk.Checkpointer(run, save_to=address); ckpt.save(state, 1); ckpt.close()", ".h5"),
    ],
)
def test_ctrl_c_ends_a_wait_for_a_server_that_does_not_answer(
    run, address, proxy, wait, request_with
):
    proxy.fault_for = lambda request: "hang" if request_with in request.path else None
    program = (
        "import numpy, signal, shardkeep as sk\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"run, address, state = '{run}', '{address}', {{'w': numpy.ones(3)}}\n"
        f"try: {wait}\n"
        "except KeyboardInterrupt: print('left the wait')"
    )
    with Job(1, sys.executable, "-c", program, env=os.environ) as job:
        wait_for(lambda: any(request_with in one.path for one in proxy.requests))
        os.kill(job.rank_pids()[0], signal.SIGINT)
        assert job.process.wait(20) == 0
        job.read_until("left the wait")
