"""Local saves, in one process. test_jobs.py has them under mpirun."""

import pytest
import torch
from support.models import Net, same, train

import shardkeep as sk


def job(seed):
    net = Net(seed)
    return {"model": net, "optimizer": torch.optim.AdamW(net.parameters()), "rng": sk.RNG()}


@pytest.fixture
def open_run(tmp_path):
    def opened(**options):
        local = {"local_dir": tmp_path / "memory", "local_every_steps": 2}
        return sk.Checkpointer(tmp_path / "run", **local, **options)

    return opened


@pytest.mark.parametrize("overlap", [False, True])
def test_a_resume_from_a_local_save_is_exact(open_run, overlap):
    state = job(1)
    with open_run(overlap=overlap) as ckpt:
        for step in (1, 2):
            train(state["model"], state["optimizer"], 1)
            stepped = ckpt.step(state, step, {"loss": step})
            assert (stepped.saving, stepped.saving_locally) == (False, step == 2)
            ckpt.fence()
    other = job(2)
    with open_run() as ckpt:
        restored = ckpt.restore(other)
    assert (restored.local, restored.step, restored.version) == (True, 2, 0)
    for part in ("model", "optimizer"):
        assert same(other[part].state_dict(), state[part].state_dict())


def test_a_local_save_comes_before_a_warm_start_and_loads_by_its_own_options(open_run, tmp_path):
    with open_run() as ckpt:
        ckpt.step(job(1), 2)
    state = job(2)
    state["model"].double()
    with open_run() as ckpt:
        restored = ckpt.restore(state, init_from=tmp_path / "nowhere", cast=True)
    assert (restored.local, restored.warm_start) == (True, False)
    assert same(state["model"].state_dict(), Net(1).double().state_dict())


@pytest.mark.parametrize("failure", [FloatingPointError, SystemExit])
def test_a_save_that_keeps_ending_the_program_is_passed_over(open_run, failure):
    with open_run(background_in_step=False) as ckpt:
        for step in (2, 4):
            ckpt.step(job(step), step)
    starts = []

    def crash():
        with open_run() as ckpt:
            starts.append(ckpt.restore(job(0)).step)
            assert ckpt.info().step == ckpt.restore(job(0)).step == starts[-1]
            raise failure

    for _ in range(3):
        with pytest.raises(failure):
            crash()
    assert starts == [4, 4, 2]


def test_the_loss_of_the_lineage_is_given_as_the_reason(open_run, tmp_path, capfd):
    with open_run() as ckpt:
        ckpt.step(job(1), 2)
    (tmp_path / "run/local.json").unlink()
    with open_run() as ckpt:
        assert ckpt.restore(job(2)) is None
    assert "step 2: without local.json" in capfd.readouterr().err
