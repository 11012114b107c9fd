"""Bytes between a device and a checkpoint."""

import gc
import threading
import weakref

import pytest
import torch
from device_checks import never_waiting, same
from support import devices
from support.devices import DEVICE, keep_busy

import shardkeep as sk


def tensors_of_all_forms(make):
    def one(*shape, dtype=torch.float32):
        return make(shape).mul(50).to(dtype).to(DEVICE)

    return [
        one(),
        one(0, 3),
        one(70_001, dtype=torch.int8),
        one(1 << 16, dtype=torch.bfloat16)[1:-3],
        one(9, 11).T,
        one(3, 1, 5).expand(3, 4, 5),
        one(5, 6, 7, dtype=torch.complex128).permute(2, 0, 1)[1:, :, ::2],
        one(31, 3, dtype=torch.complex64).conj(),
        one(2049, 2200).T,  # It is gathered in two parts.
        one(5 << 20),
    ]


@pytest.mark.parametrize(
    "how", ["blocking", "background", "overlap", "capped", "slot", "slot on disk"]
)
@pytest.mark.filterwarnings("ignore:shardkeep cannot register")
def test_tensors_of_any_form_come_back(tmp_path, run, memory, how):
    options = {
        "blocking": {"background_in_step": False},
        "overlap": {"overlap": True},
        "capped": {"overlap": True, "staging_cap_bytes": 9 << 20},
        "slot": {"overlap": True, "local_dir": memory, "local_every_steps": 1},
        "slot on disk": {"overlap": True, "local_dir": tmp_path, "local_every_steps": 1},
    }.get(how, {})
    saved, fresh = tensors_of_all_forms(torch.randn), tensors_of_all_forms(torch.zeros)
    with sk.Checkpointer(run, every_steps=2, block_bytes=1 << 20, **options) as ckpt:
        for step in (2, 3):
            ckpt.step({"model": saved}, step)
            ckpt.fence()
            ckpt.wait()
        assert ckpt.restore({"model": fresh}).local == how.startswith("slot")
    assert same(fresh, saved)
    assert same(sk.load(run)["model"], saved)


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("cap", [1 << 40, 4 << 20])
def test_a_save_sees_the_work_that_is_queued_before_it_and_none_after(run, overlap, cap):
    with torch.Stream(), sk.Checkpointer(run, overlap=overlap, staging_cap_bytes=cap) as ckpt:
        state = {"model": [torch.zeros(4 << 20, device=DEVICE) for _ in range(3)]}
        keep_busy(0.3)
        torch._foreach_add_(state["model"], 1)
        ckpt.save_async(state, 1)
        ckpt.fence()
        torch._foreach_add_(state["model"][::-1], 1)
    assert all((one == 1).all() for one in sk.load(run)["model"])


def test_a_restore_is_not_overwritten_by_work_that_was_queued_before_it(run):
    state = {"model": torch.ones(4 << 20, device=DEVICE)}
    with sk.Checkpointer(run) as ckpt:
        ckpt.save(state, 1)
        keep_busy(0.3)
        state["model"].zero_()
        ckpt.restore(state)
    assert (state["model"].cpu() == 1).all()


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("is_alone", [False, True])
def test_a_pinned_tensor_is_saved_and_restored_after_the_copy_into_it(run, overlap, is_alone):
    weight, offloaded = torch.ones(999, device=DEVICE), torch.zeros(999, pin_memory=True)
    state = {"offloaded": offloaded} | ({} if is_alone else {"model": weight})
    with sk.Checkpointer(run, overlap=overlap) as ckpt:
        keep_busy(0.3)
        offloaded.copy_(weight, non_blocking=True)
        ckpt.save_async(state, 1)
        offloaded.data.copy_(torch.zeros_like(weight), non_blocking=True)
        ckpt.wait()
        keep_busy(0.3)
        offloaded.copy_(torch.zeros_like(weight), non_blocking=True)
        ckpt.restore(state)
    torch.accelerator.synchronize()
    assert offloaded.all()


def test_a_restore_casts_and_fills_tied_weights(run):
    weight = torch.randn(300, 300)
    with sk.Checkpointer(run) as ckpt:
        ckpt.save({"model": {"a": weight, "b": weight}}, 1)
        room = torch.zeros(300, 300, dtype=torch.bfloat16, device=DEVICE)
        ckpt.restore({"model": {"a": room, "b": room}}, cast=True)
    assert same(room, weight.bfloat16())


def test_neither_an_overlapped_save_nor_its_fence_waits_and_a_buffer_may_change_at_once(run):
    model = torch.nn.BatchNorm1d(5000, device=DEVICE)
    with sk.Checkpointer(run, overlap=True) as ckpt:
        ckpt.save_async({"model": model}, 1).wait()
        with never_waiting(), torch.no_grad():
            ckpt.save_async({"model": model}, 2)
            model.running_var.zero_()
            ckpt.fence()
            model.weight.zero_()
    stored = sk.load(run)["model"]
    assert stored["running_var"].all()
    assert stored["weight"].all()


def test_a_save_from_a_device_commits_before_its_fence(run):
    committed = threading.Event()
    state = {"model": torch.ones(9, device=DEVICE), "rng": sk.RNG()}
    with sk.Checkpointer(run, overlap=True, on_commit=lambda *_: committed.set()) as ckpt:
        ckpt.save_async(state, 1)
        assert committed.wait(60)


def test_a_right_copy_needs_no_fence_however_far_the_device_is_behind(run):
    state = {"model": torch.ones(9, device=DEVICE)}
    with sk.Checkpointer(run, overlap=True) as ckpt:
        keep_busy(0.3)
        pending = ckpt.save_async(state, 1)
        ckpt.step(state, 2)
        assert pending.wait() == 1


def swap_two_rows(weight):
    weight.data[:2] = weight.data[[1, 0]]


@pytest.mark.parametrize("write", [swap_two_rows, lambda weight: weight.data[-1, -1:].add_(1)])
def test_a_write_that_reaches_the_copy_fails_the_save(tmp_path, run, write):
    weight = torch.randn(512, 512).to(DEVICE)
    with (
        sk.Checkpointer(tmp_path / "other", overlap=True) as other,
        sk.Checkpointer(run, overlap=True) as ckpt,
    ):
        ckpt.save_async({"model": {"w": weight}}, 1).wait()
        other.save_async({"model": weight}, 1).wait()
        with torch.Stream():  # This holds up the stream that both copy on.
            keep_busy(1)
            other.save_async({"model": torch.ones(1, device=DEVICE)}, 2)
        pending = ckpt.save_async({"model": {"w": weight}}, 2)
        write(weight)
        with pytest.raises(sk.MisuseError, match="model/w: it changed between the save and its"):
            pending.wait()
        assert ckpt.info().step == 1


def test_a_temporary_is_held_until_it_is_copied_and_no_longer(run):
    with sk.Checkpointer(run, overlap=True) as ckpt:
        keep_busy(0.3)
        state = {"model": torch.ones(1 << 20, device=DEVICE)}
        storage = weakref.ref(state["model"].untyped_storage())
        ckpt.save_async(state, 1)
        del state
        later = torch.zeros(1 << 20, device=DEVICE)
        ckpt.fence()
        torch.accelerator.synchronize()
        ckpt.step({"model": later}, 2)
        gc.collect()
        assert storage() is None
    assert sk.load(run)["model"].all()


@pytest.mark.parametrize("overlap", [False, True])
def test_a_save_takes_little_memory_on_the_device(run, overlap):
    state = {"model": [torch.ones(4096, 6144, device=DEVICE).T]}
    devices.reset_peak_device_bytes()
    before = devices.peak_device_bytes()
    with sk.Checkpointer(run, overlap=overlap) as ckpt:
        ckpt.save_async(state, 1).wait()
        ckpt.restore(state)
    assert devices.peak_device_bytes() - before <= 64 << 20


@pytest.mark.parametrize("overlap", [False, True])
def test_a_graph_can_be_captured_beside_a_save(run, memory, overlap):
    state = {"model": [torch.ones(1 << 20, device=DEVICE) for _ in range(16)]}
    local = {"local_dir": memory, "local_every_steps": 1}
    with sk.Checkpointer(run, overlap=overlap, **local) as ckpt:
        keep_busy(0.2)
        ckpt.save_async(state, 1)
        with devices.capturing():
            ckpt.fence()
            assert ckpt.wait() == 1


def test_memory_is_registered_once_and_given_back(run, memory, simgpu):
    state, before = {"model": torch.ones(1 << 20, device=DEVICE)}, simgpu.counts()
    with sk.Checkpointer(run, local_dir=memory, local_every_steps=1) as ckpt:
        for step in range(1, 7):
            assert ckpt.step(state, step).saving_locally
            ckpt.wait()
        assert simgpu.counts()["registrations"] - before["registrations"] == 2
        ckpt.step({"model": torch.ones(2 << 20, device=DEVICE)}, 7)
    assert simgpu.counts()["registered_bytes"] == before["registered_bytes"]


def test_without_registered_memory_a_save_is_right_and_says_that_it_is_slower(run, simgpu):
    simgpu.refuse_registration(True)
    saved = tensors_of_all_forms(torch.randn)
    expected = [one.cpu().clone() for one in saved]
    with sk.Checkpointer(run, overlap=True) as ckpt:
        with pytest.warns(UserWarning, match="do not overlap"):
            ckpt.save_async({"model": saved}, 1)
        saved[-1].zero_()
    assert same(sk.load(run)["model"], expected)


@pytest.mark.parametrize("options", [{"background_in_step": False}, {}, {"overlap": True}])
def test_rows_by_id_and_boxes_with_gaps_come_back(run, options):
    def make(ids, fill):
        rows = (ids[:, None] * torch.tensor([1, -1]) * fill).to(DEVICE)
        box = (torch.arange(6).view(2, 3) * fill).to(DEVICE)
        return {
            "rows": sk.Rows(rows, ids, 999),
            "box": sk.Shard(box, (4, 5), (1, 1), has_gaps=True),
        }

    with sk.Checkpointer(run, every_steps=1, **options) as ckpt:
        ckpt.step(make(torch.arange(999).flip(0), 1), 1)
        ckpt.fence()
    for ids in (torch.arange(999).roll(5), torch.arange(0, 999, 2)):
        sk.Reader(run).restore(state := make(ids, 0))
        for name, wanted in make(ids, 1).items():
            assert state[name].local.cpu().equal(wanted.local.cpu())
