"""How often the host waits for the device."""

import json

import pytest
import torch
from device_checks import never_waiting
from support.devices import DEVICE, keep_busy

import shardkeep as sk


def stats_of(run):
    lines = map(json.loads, (run / "stats.jsonl").read_text().splitlines())
    return [(line["step"], line["metrics"]) for line in lines]


def test_steps_that_do_not_save_never_wait_and_their_metrics_are_those_of_the_call(run):
    loss, pair = torch.zeros((), device=DEVICE), torch.zeros(2, dtype=torch.int64, device=DEVICE)
    state, expected = {"model": loss}, []

    def take_steps(steps):
        for step in steps:
            loss.fill_(step)
            metrics = {"loss": loss, "more": {"pair": pair.fill_(step)}} if step % 7 else {"a": 1}
            ckpt.step(state, step, metrics, extra=[loss])
            ckpt.log(step, {"half": torch.mul(loss, 0.5, out=loss)})
            plain = {"loss": step, "more": {"pair": [step] * 2}} if step % 7 else {"a": 1}
            expected.extend([(step, plain), (step, {"half": step / 2})])

    with sk.Checkpointer(run, every_steps=200) as ckpt:
        take_steps(range(1, 101))  # A GPU's first launch of a kernel may wait.
        with never_waiting():
            take_steps(range(101, 200))
        take_steps([200])
        info = ckpt.info()
    assert (info.metrics, info.extra) == ({"loss": 200, "more": {"pair": [200, 200]}}, [200])
    assert stats_of(run) == expected


def test_a_restore_drops_the_unread_metrics_of_the_steps_that_it_undoes(run):
    state = {"model": torch.ones((), device=DEVICE)}
    with sk.Checkpointer(run) as ckpt:
        ckpt.save(state, 1, {"loss": state["model"]})
        ckpt.step(state, 2, {"loss": state["model"] * 9})
        ckpt.restore(state)
        ckpt.step(state, 2, {"loss": state["model"] * 2})
        ckpt.finish(state)
    assert stats_of(run) == [(1, {"loss": 1}), (2, {"loss": 2})]


def test_metrics_that_are_no_mapping_are_refused_without_a_save(run):
    state = {"model": torch.ones((), device=DEVICE)}
    with sk.Checkpointer(run) as ckpt:
        ckpt.step(state, 1, {"loss": state["model"]})
        with pytest.raises(sk.MisuseError, match="must be a JSON object"):
            [ckpt.step(state, step, state["model"]) for step in range(2, 20)]


@pytest.mark.parametrize("what", ["number", "dtype"])
def test_a_refused_metric_does_not_fail_a_later_save(run, what):
    state = {"model": torch.ones((), device=DEVICE)}
    bad = 2**70 if what == "number" else torch.empty(1, dtype=torch.bits8, device=DEVICE)
    with sk.Checkpointer(run) as ckpt:
        with pytest.raises(sk.MisuseError):
            ckpt.step(state, 1, {"loss": state["model"], "bad": bad})
        assert ckpt.save(state, 2, {"loss": state["model"]}) == 1
    assert stats_of(run) == [(2, {"loss": 1})]


@pytest.mark.parametrize("how", ["blocking", "background", "overlap"])
def test_the_waits_of_a_save_do_not_grow_with_its_tensors(run, simgpu, how):
    model = torch.nn.ParameterList(torch.ones(999, device=DEVICE) for _ in range(100))
    groups = [{"params": [one], "lr": torch.tensor(0.1, device=DEVICE)} for one in model]
    optimizer = torch.optim.AdamW(groups)
    for one in model:  # As a fused one has it.
        moments = {name: torch.zeros_like(one) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[one] = {"step": torch.full((), 3.0, device=DEVICE), **moments}
    state = {"model": model, "optimizer": optimizer, "rng": sk.RNG()}
    options = {"background_in_step": how != "blocking", "overlap": how == "overlap"}
    with sk.Checkpointer(run, every_steps=1, **options) as ckpt:
        before = simgpu.counts()["host_waits"]
        keep_busy(0.1)
        ckpt.step(state, 1, {"loss": model[0].sum(), "norm": model[1].double().sum()})
        ckpt.wait()
        assert simgpu.counts()["host_waits"] - before <= 4
        optimizer.state.clear()
        optimizer.param_groups[7]["lr"].zero_()
        ckpt.restore(state)
    assert (optimizer.state[model[7]]["step"], optimizer.param_groups[7]["lr"].cpu()) == (3, 0.1)
