"""What comes back on which device, and that the program's own devices stay as they were."""

import pytest
import torch
from device_checks import run_job, same
from support import devices
from support.devices import DEVICE

import shardkeep as sk

needs_two = pytest.mark.skipif(devices.COUNT < 2, reason="there is only one device")


class Holder:
    def __init__(self, **contents):
        self.contents = contents

    def state_dict(self):
        return self.contents

    def load_state_dict(self, contents):
        self.contents = contents


def test_a_tensor_that_an_object_makes_comes_back_on_its_kind_of_device(run):
    made = {"here": torch.ones(3, device=DEVICE), "there": torch.ones(3)}
    first = {"object": Holder(**made), "list": list(made.values())}
    second = {"object": Holder(here=torch.empty(0)), "list": []}
    with sk.Checkpointer(run) as ckpt:
        ckpt.save(first, 1)
        ckpt.restore(second)
    for tensors in (list(second["object"].contents.values()), second["list"]):
        assert [one.device.type for one in tensors] == [DEVICE, "cpu"]
        assert same(tensors, first["list"])
    assert sk.load(run)["object"]["here"].is_cpu


def test_optimizer_state_that_is_kept_on_the_host_comes_back_there(run):
    def job():
        model = torch.nn.Linear(3, 3, bias=False, device=DEVICE)
        return {"model": model, "optimizer": torch.optim.SGD(model.parameters())}

    first, second = job(), job()
    fields = {"near": torch.ones(3, 3, device=DEVICE), "far": torch.ones(3, 3)}
    first["optimizer"].state[first["model"].weight] = fields
    with sk.Checkpointer(run) as ckpt:
        ckpt.save(first, 1)
        ckpt.restore(second)
    state = second["optimizer"].state[second["model"].weight]
    assert {name: one.device.type for name, one in state.items()} == {"near": DEVICE, "far": "cpu"}


@pytest.mark.parametrize("where", ["cpu", DEVICE])
def test_an_optimizer_s_scalars_follow_their_parameter(run, where):
    def job(device):
        model = torch.nn.Linear(3, 3, bias=False, device=device)
        return {"model": model, "optimizer": torch.optim.SGD(model.parameters())}

    first, second = job(DEVICE), job(where)
    first["optimizer"].state[first["model"].weight] = {"eta": torch.ones((), device=DEVICE)}
    with sk.Checkpointer(run) as ckpt:
        ckpt.save(first, 1)
        ckpt.restore(second)
    assert second["optimizer"].state[second["model"].weight]["eta"].device.type == where


@needs_two
def test_a_device_that_only_a_new_tensor_is_on_gets_that_and_its_stream_back(run):
    def job(**made):
        return {"rng": sk.RNG(), "model": torch.ones(2, device=DEVICE), "object": Holder(**made)}

    made = torch.empty(64, device=f"{DEVICE}:1").uniform_()
    with sk.Checkpointer(run) as ckpt:
        ckpt.save(job(made=made), 1)
        expected = made.uniform_().cpu()
        ckpt.restore(state := job())
    assert state["object"].contents["made"].device == made.device
    assert same(made.uniform_(), expected)


@needs_two
@pytest.mark.parametrize(
    ("before", "after"), [([1], [1]), ([0, 1], [0, 1]), ([0], [1]), ([1], [0])]
)
def test_random_streams_and_new_tensors_follow_the_state_to_its_devices(run, before, after):
    def draws(indices):
        return [torch.empty(64, device=f"{DEVICE}:{one}").uniform_().cpu() for one in indices]

    def job(indices, **made):
        model = [torch.ones(2, device=f"{DEVICE}:{one}") for one in indices]
        return {"rng": sk.RNG(), "model": model, "object": Holder(**made)}

    draws(before + before[:1])
    with sk.Checkpointer(run) as ckpt:
        ckpt.save(job(before, made=torch.ones(2, device=f"{DEVICE}:{before[-1]}")), 1)
        expected = draws(before)
        torch.manual_seed(5)
        ckpt.restore(state := job(after))
    assert same(draws(after), expected)
    assert state["object"].contents["made"].device.index == after[-1]


def test_two_checkpointers_leave_the_device_and_the_stream_as_they_are(tmp_path):
    with torch.accelerator.device_index(devices.COUNT - 1), torch.Stream() as own:
        state = {"model": [torch.ones(1 << 18, device=DEVICE) for _ in range(40)]}
        with (
            sk.Checkpointer(tmp_path / "a", overlap=True, staging_cap_bytes=1 << 20) as first,
            sk.Checkpointer(tmp_path / "b") as second,
        ):
            for step in range(1, 4):
                first.save_async(state, step)
                second.save_async(state, step)
                first.fence()
                assert torch.accelerator.current_device_index() == devices.COUNT - 1
                assert torch.accelerator.current_stream() == own


@needs_two
@pytest.mark.parametrize("is_current", [False, True])
def test_no_context_appears_on_another_device(run, memory, is_current):
    run_job("use_the_last_device", run, memory, int(is_current))
