"""Arrays of structs, arrays whose length changes, rows by id, and attributes."""

import h5py
import numpy as np
import pytest
import torch
from support.programs import python_job, version_folder
from support.saving import Holder, restore, save

import shardkeep as sk

NESTED = np.dtype([("flag", "u1"), ("inner", [("x", "f8", (2, 3)), ("n", ">i2")])])


def structs(count):
    return np.frombuffer(bytes(range(1, 52)) * count, NESTED).copy()


def test_the_layouts_of_simulations_come_back_on_the_same_ranks_and_on_others(run):
    for ranks in (2, 2, 3):
        python_job(ranks, run, script="layout_jobs.py")
    assert sk.load(run, numpy=True)["by id"]["id"].tolist() == list(range(50))


def test_an_array_of_structs_is_filled_in_place_wherever_it_is(run):
    def make(array):
        return {"own": array(), "list": [array(), 1], "object": Holder({"a": array()})}

    save(run, make(lambda: structs(3)))
    state = make(lambda: np.zeros(3, NESTED))
    before = state["own"]
    restore(run, state)
    for array in (before, state["list"][0], state["object"].contents["a"]):
        assert array.tobytes() == structs(3).tobytes()
    assert sk.open(run)["own/inner/x"].shape == (3, 2, 3)


@pytest.mark.parametrize("marker", [sk.PerRank, sk.Dealt])
@pytest.mark.parametrize("make", [structs, torch.arange, lambda rows: np.eye(rows, 3)])
@pytest.mark.parametrize(("saved", "live"), [(5, 0), (0, 2)])
def test_a_restore_gives_a_ranks_array_its_length(run, marker, make, saved, live):
    save(run, {"a": marker(make(saved)), "object": Holder({"b": marker(make(saved))})})
    own, inner = marker(make(live)), marker(make(live))
    restore(run, {"a": own, "object": Holder({"b": inner})})
    for one in (own, inner):
        assert len(one.value) == saved
        assert (one.value == make(saved)).all()


def test_a_tensor_that_is_sized_stays_the_programs_own(run):
    save(run, {"a": sk.PerRank(torch.ones(4, 2))})
    restore(run, {"a": sk.PerRank(own := torch.zeros(1, 2))})
    assert own.equal(torch.ones(4, 2))


def test_a_refused_restore_leaves_the_length_alone(run):
    save(run, {"a": sk.Dealt(np.ones((4, 2)))})
    dealt = sk.Dealt(np.zeros((1, 3)))
    with pytest.raises(sk.MismatchError, match="stored as"):
        restore(run, {"a": dealt})
    assert dealt.value.shape == (1, 3)


@pytest.mark.parametrize("make", [np.array, lambda ids: torch.tensor(ids).int(), list])
def test_rows_follow_ids_that_the_same_restore_loads(run, make):
    class Table:
        def __init__(self, ids):
            self.ids, self.rows = make(ids), np.array(ids) * 10

        def state_dict(self):
            return {"ids": self.ids, "rows": sk.Rows(self.rows, self.ids, 4)}

        def load_state_dict(self, state):
            self.ids = state["ids"]

    save(run, {"table": Table([2, 0, 3, 1])})
    restore(run, {"table": (table := Table([0, 1, 2, 3]))})
    assert (list(table.ids), list(table.rows)) == ([2, 0, 3, 1], [20, 0, 30, 10])


def test_ids_are_read_anew_at_each_save(run):
    rows = sk.Rows(np.array([10, 11, 12]), np.array([0, 1, 2], "i4"), 3)
    with sk.Checkpointer(run) as ckpt:
        ckpt.save({"a": rows}, 1)
        rows.ids[:] = [2, 0, 1]
        ckpt.save({"a": rows}, 2)
    assert sk.open(run)["a"][...].tolist() == [11, 12, 10]
    with pytest.raises(sk.MisuseError, match="integers"):
        save(run, {"a": sk.Rows(np.ones(1), [0.5], 1)})


@pytest.mark.parametrize("incremental", [False, True])
def test_each_file_says_its_step_and_each_dataset_its_attributes(run, incremental):
    shard = sk.Shard(np.ones(10**5), (10**5,), (0,))
    saves = [(10**18, "K"), (7, "K"), (8, "°C")]
    with sk.Checkpointer(run, incremental=incremental) as ckpt:
        for step, units in saves:
            shard.attributes = {"units": units, "scale": np.float32(0.5)}
            ckpt.save({"plate": {"heat": shard}}, step)
    for version, (step, units) in enumerate(saves, 1):
        with h5py.File(version_folder(run, version) / "plate.h5") as file:
            assert file.attrs["shardkeep/step"] == str(step)
            assert dict(file["heat"].attrs) == {"units": units, "scale": 0.5}
