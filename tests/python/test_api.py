"""The Python package's options, errors and readers, in one process."""

import re
import sys

import numpy as np
import pytest
import torch
from support.programs import ROOT, call, cli, damage
from support.saving import Holder, save

import shardkeep as sk


def test_errors_have_their_kinds(run):
    with pytest.raises(sk.AbsentError):
        sk.load(run)
    for wrong in ({"keep_lats": 1}, {"keep_last": "x"}, {"keep_best": (1, "loss", "least")}):
        with pytest.raises(sk.MisuseError, match=r"keep_la|least"):
            sk.Checkpointer(run, **wrong)
    save(run, {"model": {"w": torch.ones(9)}})
    with pytest.raises(sk.MismatchError, match="model/w"):
        sk.Reader(run).restore({"model": {"w": torch.ones(2)}})
    with pytest.raises(sk.MisuseError, match="read-only"):
        sk.Reader(run).restore({"model": {"w": np.frombuffer(bytes(36), "float32")}})
    damage(run, 1)
    with pytest.raises(sk.DamagedError, match="model/w"):
        sk.load(run)


def test_a_fallback_that_does_not_fit_names_the_version_to_switch_to(run):
    with sk.Checkpointer(run) as ckpt:
        for step in (1, 2):
            ckpt.save({"w": torch.ones(8 * step)}, step)
    damage(run, 2)
    with pytest.raises(sk.MismatchError, match="`shardkeep switch` makes version 1 current"):
        sk.Reader(run).restore({"w": torch.ones(16)})


def test_every_option_of_the_core_has_a_keyword(run):
    from shardkeep._options import Options

    header = (ROOT / "include/shardkeep/options.hpp").read_text()
    header = re.sub(r"(?s)namespace detail \{.*// namespace detail", "", header)
    bindings = "".join(
        (ROOT / f"src/python/bindings/{name}.cpp").read_text()
        for name in ("keywords", "checkpointer")
    )
    fields = set(re.findall(r"^  [^/\n]*?(\w+)(?:\{.*\}| = .*);", header, re.MULTILINE))
    assert len(fields) > 60
    unbound = {field for field in fields if not re.search(rf"\.{field}\b", bindings)}
    assert unbound == {
        "count",
        "metric",
        "goal",
        "epoch",
        "extra",
        "init_from",
    }  # These are arguments.
    assert set(Options.__annotations__) <= set(re.findall(r'\("(\w+)"', bindings))


def test_loading_needs_no_mpi_and_saving_no_torch(run):
    saving = f"import shardkeep, numpy, sys; c = shardkeep.Checkpointer('{run}')"
    saving += "; c.save_async({'a': numpy.ones(2)}, 1)"
    call(sys.executable, "-c", f"{saving}; assert 'torch' not in sys.modules")
    loading = f"import shardkeep, sys; assert shardkeep.load('{run}', numpy=True)['a'].sum() == 2"
    call(sys.executable, "-c", f"{loading}; assert 'mpi4py' not in sys.modules")


def test_both_writers_store_the_same(run):
    state = {"w": torch.arange(3_000_000)}
    for writer in ("collective", "direct"):
        save(run / writer, state, writer=writer)
    assert cli("diff", run / "collective", run / "direct").stdout == "identical\n"
    with pytest.raises(sk.Error, match=r"collective.*direct"):
        sk.Checkpointer(run, writer="posix")


def test_a_run_is_listed_pinned_and_verified(run):
    state, reader = {"w": torch.ones(9)}, sk.Reader(run)
    assert reader.wait_for_newer(0) is None
    with sk.Checkpointer(run, keep_last=1) as ckpt:
        ckpt.save(state, 10)
        assert reader.wait_for_newer(0) == 1
        reader.pin(60)
        reader.attach_metrics({"score": torch.tensor(2)})
        for step in (20, 30):
            ckpt.save(state, step)
        listed = [(one.step, one.pinned, one.current, one.metrics) for one in sk.Run(run).list()]
        assert listed == [(10, True, False, {"score": 2}), (30, False, True, {})]
        assert reader.verify() == sk.Verification(1, 1, 36, [])
        reader.unpin()
        ckpt.save(state, 40)
    assert [one.version for one in sk.Run(run).list()] == [4]
    damage(run, 4)
    assert [one.tensor for one in sk.Run(run).verify("step=40").damage] == ["w/.value"]


def test_a_reader_warns_of_a_path_that_is_no_run_and_not_of_a_run_that_has_not_saved(run, capfd):
    assert sk.Reader(run).restore({}) is None
    assert f"there is no run at {run}" in capfd.readouterr().err
    with sk.Checkpointer(run):
        assert "starts a new run" in capfd.readouterr().err
        assert sk.Reader(run).restore({}) is None
    assert capfd.readouterr().err == ""


def test_a_traceback_does_not_keep_a_finished_walk_usable(run):
    class Interrupted(Holder):
        def state_dict(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        save(run, {"a": Interrupted({})})
    (entries,) = [one.locals["entries"] for one in caught.traceback if one.name == "walk"]
    with pytest.raises(sk.MisuseError, match="the walk is over"):
        _ = entries.rank


def test_a_mistyped_keyword_or_component_gets_the_nearest(run):
    with pytest.raises(sk.MisuseError, match='did you mean "keep_last"'):
        sk.Checkpointer(run, keep_lats=3)
    save(run, {"optimizer": torch.ones(1)})
    with pytest.raises(sk.MisuseError, match='did you mean "optimizer"'):
        sk.Reader(run).restore({"optimizer": torch.ones(1)}, leave_out=["optimiser"])
