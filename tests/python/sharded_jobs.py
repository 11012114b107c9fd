"""Sharded optimizers under mpirun, as `sharded_jobs.py JOB FOLDER`. Each job checks itself."""

import itertools

import pytest
import torch
from jobs import RANK, SIZE, main, whole
from support.models import same
from support.optimizers import RULES, Unusual, Wrapper
from support.saving import Holder, restore, save
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh

import shardkeep as sk

RESIZABLE = {"rows", "counter", "wrapper", "state dicts", "several"}
KINDS = [*RULES, "wrapper", "state dicts", "several"]


class StateDicts:
    """It hides the model and the optimizer, as DCP's tutorials do."""

    def __init__(self, parts):
        self.parts = parts

    def state_dict(self):
        return {name: part.state_dict() for name, part in self.parts.items()}

    def load_state_dict(self, contents):
        for name, part in self.parts.items():
            part.load_state_dict(contents[name])


class Several(StateDicts):
    """One optimizer for each layer."""

    @property
    def param_groups(self):
        return [group for part in self.parts.values() for group in part.param_groups]

    def step(self):
        for part in self.parts.values():
            part.step()


def layers(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(5, 7, bias=False), nn.Linear(7, 6, bias=False))


def job(kind, seed):
    """The parts, and the state that has them."""
    model = fsdp.fully_shard(layers(seed), mesh=init_device_mesh("cpu", (SIZE,)))
    if kind == "several":
        optimizer = Several({name: torch.optim.Adam([p]) for name, p in model.named_parameters()})
    elif kind in RULES:
        optimizer = Unusual(model.parameters(), kind)
    else:
        optimizer = torch.optim.NAdam(model.parameters())
    parts = {"model": model, "optimizer": Wrapper(optimizer) if kind == "wrapper" else optimizer}
    return parts, {"app": StateDicts(parts)} if kind == "state dicts" else parts


def train(parts, steps):
    """All ranks have the same batch, so the result is about the same at any rank count."""
    for step in range(steps):
        torch.manual_seed(step)
        parts["model"].zero_grad()
        parts["model"](torch.randn(4, 5)).square().mean().backward()
        parts["optimizer"].step()
    return whole(parts["model"].state_dict())


def same_size(folder):
    model, renamed = job("plain", 0)[0]["model"], Holder({"new": torch.zeros(0)})
    save(folder / "renamed", {"model": model, "held": Holder({"old": model[0].weight * 2})})
    restore(
        folder / "renamed", {"model": model, "held": renamed}, rename={"held": [("new", "old")]}
    )
    assert renamed.contents["new"].placements == model[0].weight.placements
    for kind in KINDS:
        (first, saved), (second, fresh) = job(kind, 0), job(kind, 1)
        train(first, 2)
        save(folder / kind, saved)
        restore(folder / kind, fresh)
        assert same(train(second, 2), train(first, 2)), kind
    for original, sharded in itertools.product((False, True), repeat=2):
        first, second = (first_fsdp(seed, original, sharded) for seed in (0, 1))
        train(first, 2)
        save(folder / "first fsdp", first)
        restore(folder / "first fsdp", second)
        for parts in (first, second):
            fsdp.FullyShardedDataParallel.set_state_dict_type(
                parts["model"], fsdp.StateDictType.FULL_STATE_DICT
            )
        assert same(train(second, 2), train(first, 2))
    detached_shards(folder)
    ragged(folder)
    norm = nn.utils.clip_grad_norm_(job_with_gradients().parameters(), 1e9)
    own = {"n": sk.PerRank(RANK + 1), "all": sk.PerRank(Holder({"seen": torch.ones(RANK + 1)}))}
    with sk.Checkpointer(folder / "merged") as ckpt:
        ckpt.save(own, 1, {"norm": norm})
        assert ckpt.info().metrics["norm"] == pytest.approx(norm.full_tensor().item())
        with pytest.raises(sk.MisuseError, match="full_tensor"):
            ckpt.log(1, {"norm": job_with_gradients()[0].weight.grad.sum()})


def job_with_gradients():
    parts, _ = job("rows", 0)
    train(parts, 1)
    return parts["model"]


def first_fsdp(seed, original, sharded):
    model = fsdp.FullyShardedDataParallel(
        layers(seed), device_id=torch.device("cpu"), use_orig_params=original
    )
    if sharded:
        model.set_state_dict_type(model, fsdp.StateDictType.SHARDED_STATE_DICT)
    return {"model": model, "optimizer": torch.optim.Adam(model.parameters(), 0.05)}


def ragged(folder):
    """Each rank's own state has a form of its own."""

    def state(contents, items, rate):
        optimizer = torch.optim.SGD([torch.ones(1)], 0.1)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5)
        optimizer.param_groups[0]["lr"] = rate
        own = {"own": Holder(contents), "items": items, "optimizer": optimizer}
        return {name: sk.PerRank(one) for name, one in own.items()} | {"schedule": schedule}

    pairs = [(torch.ones(1), RANK)] * (3 - 2 * RANK)
    contents = {key: [torch.ones(1)] for key in ("ba", "ac")[RANK]} | {"pairs": pairs}
    contents["kind"] = torch.ones(1) if RANK else torch.ones(1).numpy()
    save(folder / "ragged", state(contents, [torch.ones(2)] * (RANK + 1), RANK + 1.0))
    restore(folder / "ragged", fresh := state({}, [], 0.1))
    assert repr(fresh["own"].value.contents) == repr(contents)
    assert same(fresh["items"].value, [torch.ones(2)] * (RANK + 1))
    assert fresh["optimizer"].value.param_groups[0]["lr"] == RANK + 1


def detached_shards(folder):
    def table(rule, place):
        rows = torch.ones(2, 3, requires_grad=True)
        rows.grad = torch.full((2, 3), RANK + 1.0)
        optimizer = Unusual([rows], rule) if rule else torch.optim.Adam([rows])
        return {
            "rows": sk.Shard(rows.detach(), (2 * SIZE, 3), (2 * place, 0)),
            "optimizer": optimizer,
        }

    for rule in (None, "local rows"):
        first, second = table(rule, RANK), table(rule, RANK)
        first["optimizer"].step()
        save(folder / "shards", first)
        restore(folder / "shards", second)
        assert same(second["optimizer"].state_dict(), first["optimizer"].state_dict())
    with pytest.raises(sk.MismatchError, match="own: it is not known how"):
        restore(folder / "shards", table("local rows", SIZE - 1 - RANK))


def other_size(folder):
    for kind in KINDS:
        parts, state = job(kind, 1)
        if kind not in RESIZABLE:
            with pytest.raises(sk.MismatchError, match=r"optimizer.*0.weight/.*not known how"):
                restore(folder / kind, state)
            restore(folder / kind, state, leave_out=["optimizer"])
            continue
        restore(folder / kind, state)
        unbroken, _ = job(kind, 0)
        train(unbroken, 2)
        torch.testing.assert_close(train(parts, 2), train(unbroken, 2), msg=kind)
    with pytest.raises(sk.MismatchError, match=r"optimizer.*not known how"):
        restore(folder / "first fsdp", first_fsdp(0, True, False))
    restore(folder / "first fsdp", first_fsdp(0, True, False), leave_out=["optimizer"])

    def join(stored):
        return {"seen": torch.cat([one["seen"] for one in stored.values()]), "ids": list(stored)}

    state = {"n": sk.PerRank(0, merge=lambda stored: sum(stored.values()))}
    state["all"] = sk.PerRank(Holder({"seen": torch.zeros(1)}), merge=join)
    restore(folder / "merged", state)
    assert state["n"].value == 3
    assert same(state["all"].value.contents, {"seen": torch.ones(3), "ids": ["0", "1"]})
    items = sk.PerRank([], merge=lambda stored: [one for some in stored.values() for one in some])
    restore(folder / "ragged", {"items": items})
    assert same(items.value, [torch.ones(2)] * 3)
    with pytest.raises(sk.MismatchError, match="on_resize or merge"):
        restore(folder / "merged", {"all": sk.PerRank(Holder({}))})
    kept = Holder({"seen": torch.zeros(9)})
    restore(folder / "merged", {"all": sk.PerRank(kept, on_resize="keep")})
    assert len(kept.contents["seen"]) == [1, 2, 9][RANK]


if __name__ == "__main__":
    main(globals())
