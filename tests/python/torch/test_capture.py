"""Tensors that need a copy to reach the host, and changes during an overlapped capture."""

import sys
import weakref

import numpy as np
import pytest
import torch
from support.models import same
from support.optimizers import Wrapper
from support.programs import call
from support.saving import Holder, save, watches_host_tensors

import shardkeep as sk


def test_lazily_conjugated_and_negated_tensors_of_any_strides_come_back(run):
    def tensors(make):
        def one(*shape):
            return make(shape, dtype=torch.complex64).conj()

        both = torch._neg_view(one(40))
        return [one(), one(70).imag, one(9, 11).T, one(5, 6, 7).permute(2, 0, 1)[1:, :, ::2], both]

    saved, fresh = tensors(torch.randn), tensors(torch.zeros)
    with sk.Checkpointer(run, block_bytes=256) as ckpt:
        ckpt.save_async({"model": saved}, 1)
        ckpt.restore({"model": fresh})
    plain = [one.resolve_conj().resolve_neg() for one in saved]
    assert same([one.resolve_conj().resolve_neg() for one in fresh], plain)
    assert same(sk.load(run)["model"], plain)


def test_temporaries_that_could_reuse_an_address_keep_their_own_values(run):
    free = []

    class Temporary(Holder):
        def state_dict(self):
            block = free.pop() if free else bytearray(32)
            array = np.frombuffer(block, np.complex64)
            weakref.finalize(array, free.append, block)
            return {"t": torch.from_numpy(array).fill_(self.contents).conj()}

    save(run, {"all": [Temporary(number) for number in range(4)]})
    assert [one["t"][0].real for one in sk.load(run)["all"]] == [0, 1, 2, 3]


def test_copied_tensors_stay_under_the_staging_cap(run):
    script = f"""
import resource, torch, shardkeep as sk
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
with sk.Checkpointer('{run}', staging_cap_bytes=32 << 20, budget_bytes=32 << 20) as ckpt:
    ckpt.save_async({{'model': torch.ones(9, dtype=torch.complex64).conj()}}, 1).wait()
    state = {{'model': [torch.ones(8 << 20, dtype=torch.complex64).conj() for _ in range(4)]}}
    before = peak()
    ckpt.save_async(state, 2).wait()
    ckpt.restore(state)
print(peak() - before)
"""
    assert int(call(sys.executable, "-c", script).stdout) <= 32 + 32 + 8


@pytest.mark.parametrize("cap", [1 << 40, 1 << 20])
def test_what_has_no_version_counter_is_saved_as_it_was_at_the_call(run, cap):
    with torch.inference_mode():
        state = {"arrays": [np.ones(4 << 20) for _ in range(3)], "tensor": torch.ones(4 << 20)}
        with sk.Checkpointer(run, overlap=True, staging_cap_bytes=cap) as ckpt:
            ckpt.save_async(state, 1)
            for one in (state["tensor"], *reversed(state["arrays"])):
                one[-1] = 2
    stored = sk.load(run)
    assert [one.max() for one in (*stored["arrays"], stored["tensor"])] == [1] * 4


def test_a_pytorch_that_cannot_lock_a_storage_copies_at_the_call_and_says_so(run, monkeypatch):
    monkeypatch.setattr(torch.UntypedStorage, "_swap_data_ptr_", property(), raising=False)
    weight = torch.ones(1 << 20)
    with sk.Checkpointer(run, overlap=True) as ckpt:
        with pytest.warns(UserWarning, match="overlap needs PyTorch 2.12"):
            ckpt.save_async({"model": weight}, 1)
        weight.untyped_storage().resize_(0)
    assert sk.load(run)["model"].all()


@watches_host_tensors
def test_a_storage_cannot_be_freed_until_the_fence(run):
    weight = torch.ones(1 << 20)
    address = weight.data_ptr()
    with sk.Checkpointer(run, overlap=True) as ckpt:
        ckpt.save_async({"model": {"w": weight, "tied": weight[:9]}}, 1)
        with pytest.raises(RuntimeError, match="not resizable"):
            weight.untyped_storage().resize_(0)
        ckpt.fence()
        assert weight.data_ptr() == address
        weight.untyped_storage().resize_(0)
        assert ckpt.wait() == 1
        with pytest.raises(sk.MisuseError, match=r"w: its storage has been freed"):
            ckpt.save({"model": {"w": weight}}, 2)
    assert sk.load(run)["model"]["w"].all()


def write_one_element(weights):
    weights[-1].data[500, 7] += 1


def take_a_fused_step(weights):
    torch.optim.SGD(weights[::-1], fused=True).step()


@pytest.mark.parametrize("write", [write_one_element, take_a_fused_step])
def test_a_write_that_no_version_counter_sees_is_never_committed(run, write):
    weights = [torch.zeros(1024, 1024, requires_grad=True) for _ in range(16)]
    for weight in weights:
        weight.grad = torch.ones(1).expand_as(weight).contiguous()
    take_a_fused_step([torch.zeros(1, requires_grad=True)])  # Its first call imports much.
    with sk.Checkpointer(run, overlap=True) as ckpt:
        pending = ckpt.save_async({"model": weights}, 1)
        write(weights)
        try:
            pending.wait()
        except sk.MisuseError as error:
            refusal = str(error)
        else:
            refusal = None
            assert not any(one.any() for one in sk.load(run)["model"])
    assert refusal is None or "changed between the save and its fence" in refusal


@pytest.mark.parametrize("has_hook", [False, True])
@pytest.mark.parametrize("has_closure", [False, True])
def test_an_optimizer_in_the_state_fences_before_it_steps(run, has_closure, has_hook):
    weight = torch.zeros(4 << 20, requires_grad=True)
    weight.grad = -torch.ones_like(weight)
    optimizer = torch.optim.SGD([weight], 1.0, fused=True)
    if has_hook:
        optimizer.register_step_pre_hook(lambda *_: weight.detach().mul_(1).grad)
    state = {"model": {"w": weight}, "optimizer": Wrapper(optimizer)}
    with sk.Checkpointer(run, overlap=True, every_steps=1) as ckpt:
        for step in range(1, 5):
            if step != 3:  # As when a scaler leaves a step out.
                optimizer.step(**{"closure": lambda: 0} if has_closure else {})
            ckpt.step(state, step)
    stored = [sk.load(f"{run}@{number}")["model"]["w"].unique().tolist() for number in range(1, 5)]
    assert stored == [[1], [2], [2], [3]]
    assert len(optimizer._optimizer_step_pre_hooks) == has_hook
