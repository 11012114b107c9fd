"""Steps, background saves, their fences and their hooks, in one process."""

from functools import partial

import pytest
import torch
from support.saving import save, watches_host_tensors
from torch.multiprocessing.reductions import StorageWeakRef

import shardkeep as sk


def test_steps_retention_hooks_snapshots_and_switches(run):
    commits = []
    state = {"model": {"w": torch.zeros(1)}}
    options = {
        "every_steps": 1,
        "snapshot_epochs": 2,
        "keep_last": 1,
        "keep_best": (1, "loss", "min"),
    }
    with sk.Checkpointer(
        run, config={"betas": (1, 2)}, on_commit=lambda *given: commits.append(given), **options
    ) as ckpt:
        for step, loss in enumerate([3, 1, 2, 4], 1):
            state["model"]["w"] += 1
            assert ckpt.step(state, step, {"loss": torch.tensor(loss)}, epoch=step).saving
        ckpt.request_stop()
        assert ckpt.step(state, 5).exit_code == 76
        assert [path.name[-1] for path in sorted((run / "versions").iterdir())] == ["2", "5"]
        ckpt.switch_to("epoch_4")
        resumed = ckpt.restore(state)
        pending = [ckpt.save_async(state, step=step) for step in (5, 6)]
        assert [one.wait() for one in pending] == [6, 7]
    assert (resumed.version, resumed.step, resumed.metrics, resumed.config) == (
        4,
        4,
        {"loss": 4},
        {"betas": [1, 2]},
    )
    assert commits[:2] == [(1, 1), (2, 2)]


@watches_host_tensors
def test_a_change_before_the_fence_fails_an_overlapped_save(run):
    state = {"w": torch.zeros(1)}
    with sk.Checkpointer(run, overlap=True) as ckpt:
        pending = ckpt.save_async(state, step=1)
        state["w"] += 1
        with pytest.raises(sk.Error, match="changed"):
            pending.wait()


def test_a_save_of_a_later_step_needs_a_fence_as_in_cpp(run):
    state = {"w": torch.zeros(1)}
    with sk.Checkpointer(run, overlap=True) as ckpt:
        first = ckpt.save_async(state, step=1)
        ckpt.fence()
        ckpt.save_async(state, step=2)
        with pytest.raises(sk.MisuseError, match="fence"):
            ckpt.save(state, step=3)
        assert first.wait() == 1
    assert [one.step for one in sk.Run(run).list()] == [1]


def test_a_step_whose_notes_cannot_be_stored_is_not_saved_without_them(run):
    state = {"w": torch.zeros(1)}
    with sk.Checkpointer(run, every_steps=2) as ckpt:
        with pytest.raises(sk.MisuseError, match="extra/place"):
            ckpt.step(state, 2, extra={"place": object()})
        assert ckpt.step(state, 3, extra={"place": 3}).saving
        assert ckpt.info().extra == {"place": 3}


def test_a_stop_is_saved_with_the_notes_that_can_be_stored_and_raises_for_the_others(run):
    with sk.Checkpointer(run) as ckpt:
        ckpt.request_stop()
        with pytest.raises(sk.MisuseError, match="metrics/took"):
            ckpt.step({"w": torch.zeros(1)}, 1, {"took": object()}, extra={"place": 1})
        assert ckpt.info().extra == {"place": 1}


def test_a_refused_save_leaves_no_error_for_the_next(run):
    state = {"w": torch.zeros(1)}
    with sk.Checkpointer(run, overlap=True) as ckpt:
        ckpt.save_async(state, 1)
        with pytest.raises(sk.MisuseError, match="metrics/took"):
            ckpt.save(state, 2, {"took": object()})
        with pytest.raises(sk.MisuseError, match="fence"):
            ckpt.wait()
        assert ckpt.save(state, 3) > 0


@pytest.mark.parametrize("overlap", [False, True])
def test_a_temporary_of_a_state_dict_is_let_go_once_it_is_copied(run, overlap):
    made = []

    class Mean:
        def state_dict(self):
            mean = torch.ones(9) / 3
            made.append(StorageWeakRef(mean.untyped_storage()))
            return {"mean": mean}

        def load_state_dict(self, contents):
            pass

    with sk.Checkpointer(run, overlap=overlap) as ckpt:
        ckpt.save_async({"mean": Mean()}, 1)
        ckpt.fence()
        assert [one.expired() for one in made] == [True]


@watches_host_tensors
def test_an_epoch_snapshot_whose_pending_save_failed_is_made_at_the_next_step(run):
    state = {"w": torch.zeros(1)}
    with sk.Checkpointer(run, overlap=True, snapshot_epochs=1) as ckpt:
        pending = ckpt.save_async(state, step=1, epoch=1)
        state["w"] += 1
        with pytest.raises(sk.Error, match="changed"):
            pending.wait()
        assert ckpt.step(state, 2, epoch=1).saving
    assert (run / "snapshots/epoch_1").is_dir()


def test_an_exception_releases_the_run(run):
    with pytest.raises(ZeroDivisionError), sk.Checkpointer(run) as ckpt:
        ckpt.save_async({"w": torch.zeros(1)}, step=1).wait() / 0
    assert save(run, {}) == 2


def test_a_pending_save_knows_its_own_version_after_later_ones(run):
    with sk.Checkpointer(run, every_steps=1) as ckpt:
        pending = ckpt.save_async({}, 1)
        assert all(ckpt.step({}, step).saving for step in (2, 3))
        assert (pending.wait(), ckpt.wait()) == (1, 3)


def test_a_pending_save_that_committed_gives_its_version_whatever_follows(run):
    def hook(version, _):
        if version == 1:
            raise RuntimeError("the hook failed")

    with sk.Checkpointer(run, on_commit=hook, log_level="off") as ckpt:
        first = ckpt.save_async({}, 1)
        assert first.wait() == 1
        with pytest.raises(sk.Error, match=r"the hook failed.*version 1 itself is committed"):
            ckpt.wait()
        second = ckpt.save_async({}, 2)
        with pytest.raises(sk.Error, match="bad"):
            ckpt.save({"bad": {"value": object()}}, 3)
    assert (first.wait(), second.wait()) == (1, 2)


def test_an_interrupt_inside_a_call_stays_an_interrupt(run):
    def interrupt(_):
        raise KeyboardInterrupt

    with sk.Checkpointer(run, on_save_start=interrupt) as ckpt, pytest.raises(KeyboardInterrupt):
        ckpt.save({}, 1)


def test_a_step_that_does_not_save_never_looks_at_the_state(run):
    class Counted(dict):
        looks = 0

        def __iter__(self):
            self.looks += 1
            return super().__iter__()

        def items(self):
            self.looks += 1
            return super().items()

    state = Counted(w=torch.ones(1))
    with sk.Checkpointer(run, every_steps=3) as ckpt:
        assert not any(ckpt.step(state, step).saving for step in (1, 2))
        assert state.looks == 0
        assert ckpt.step(state, 3).saving
        assert state.looks > 0
        with pytest.raises(sk.MisuseError, match="dict of named components"):
            ckpt.step({1: 2}, 6)


@pytest.mark.parametrize("how", ["save", "save_async"])
def test_a_hook_cannot_wait_for_its_own_save_or_end_its_checkpointer(run, how):
    refusals, earlier = [], []

    def hook(*_):
        leave = partial(ckpt.__exit__, SystemExit, SystemExit(), None)
        for call_ in (*(one.wait for one in earlier), ckpt.close, leave):
            with pytest.raises(sk.MisuseError, match="hook"):
                call_()
            refusals.append(call_)

    with sk.Checkpointer(run, on_commit=hook) as ckpt:
        pending = ckpt.save_async({}, 1)
        pending.wait()
        earlier.append(pending)
        getattr(ckpt, how)({}, 2)
        assert ckpt.wait() == 2
    assert len(refusals) == 2 + 3
