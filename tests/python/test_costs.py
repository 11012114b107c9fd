"""What a save costs, and what the core says, reach the program's own tools."""

import logging
import os
import sys

import numpy as np
import pytest
from support.programs import call

import shardkeep as sk

MEBIBYTE = 2**20


def a_state():
    return {"model": {"frozen": np.ones(MEBIBYTE, "f4"), "trained": np.ones(256, "f4")}}


@pytest.fixture
def records():
    found, logger = [], logging.getLogger("shardkeep")
    handler, level = logging.Handler(), logger.level
    handler.emit = found.append
    logger.addHandler(handler)
    yield found
    logger.removeHandler(handler)
    logger.setLevel(level)


def test_each_save_gives_its_cost_to_the_caller_and_the_hook(run):
    state, told = a_state(), []
    with sk.Checkpointer(run, incremental=True, on_saved=told.append) as ckpt:
        first = ckpt.save(state, 10)
        state["model"]["trained"] += 1
        second = ckpt.save_async(state, 20).wait()
    assert [(one, one.step, one.local) for one in told] == [(1, 10, False), (2, 20, False)]
    assert [vars(one) for one in told] == [vars(first), vars(second)]
    assert first.written_bytes > 4 * MEBIBYTE > 100 * second.written_bytes > 0
    assert all(0 < one.stall_seconds <= one.seconds for one in told)
    assert second.metrics == {
        "checkpoint/stall_seconds": second.stall_seconds,
        "checkpoint/seconds": second.seconds,
        "checkpoint/written_bytes": second.written_bytes,
    }


def test_a_local_save_has_a_cost_of_its_own(run, tmp_path):
    state, told = a_state(), []
    options = {"local_dir": tmp_path / "local", "local_every_steps": 1, "on_saved": told.append}
    with sk.Checkpointer(run, **options) as ckpt:
        ckpt.step(state, 1)
        ckpt.finish(state)
    assert [(one, one.step, one.local) for one in told] == [(0, 1, True), (1, 1, False)]
    assert told[0].metrics["local_checkpoint/written_bytes"] == 4 * MEBIBYTE + 1024


def test_the_result_serves_wherever_a_version_does(run):
    with sk.Checkpointer(run) as ckpt:
        saved = ckpt.save(a_state(), 1)
        state = {"last": saved, "more": {"all": [saved] * 20}, "alone": {"one": saved}}
        ckpt.save(state, 2, {"version": saved}, extra=saved)
        assert (ckpt.info().metrics, ckpt.info().extra) == ({"version": 1}, 1)
        assert sk.load(run) == {"last": 1, "more": {"all": [1] * 20}, "alone": {"one": 1}}
        assert ckpt.restore(state).step == 2
        ckpt.switch_to(saved)
    assert sk.Reader(f"{run}@{saved}").info().step == 1


def test_a_handler_gets_the_messages_in_place_of_standard_error(run, records, capfd):
    with sk.Checkpointer(run) as ckpt:
        ckpt.save_async(a_state(), 7, {"loss": 1}).wait()
    assert "[shardkeep" not in capfd.readouterr().err
    (record,) = (one for one in records if "saved step 7 as version 1" in one.getMessage())
    assert (record.name, record.levelno) == ("shardkeep", logging.INFO)


def test_the_loggers_level_counts(run, records):
    logging.getLogger("shardkeep").setLevel(logging.WARNING)
    with sk.Checkpointer(run) as ckpt:
        ckpt.save(a_state(), 1, {"loss": float("nan")})
        ckpt.restore(a_state())
    assert {one.levelno for one in records} == {logging.WARNING}


def test_a_program_that_logs_only_errors_gets_no_other_messages(run, records, monkeypatch):
    monkeypatch.setattr(logging.root, "level", logging.ERROR)
    with sk.Checkpointer(run) as ckpt:
        ckpt.save(a_state(), 1)
    assert records == []


@pytest.mark.parametrize(
    ("set_up", "prefix"),
    [("", "[shardkeep info] "), ("logging.basicConfig()", "INFO:shardkeep:")],
)
def test_the_last_message_of_a_program_is_printed_once(run, set_up, prefix):
    program = f"""import logging, numpy, shardkeep
{set_up}
ckpt = shardkeep.Checkpointer({os.fspath(run)!r})
ckpt.save_async({{"w": numpy.ones(10**7)}}, 3)"""
    printed = call(sys.executable, "-c", program).stderr
    assert printed.count("saved step 3") == printed.count(f"{prefix}saved step 3") == 1
