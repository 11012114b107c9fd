"""What DCP's own storage takes beside plain tensors and values, in one process."""

import dataclasses

import pytest
import torch
from support.programs import cli
from support.subclasses import Blocks, Marked
from torch.distributed import checkpoint as dcp

import shardkeep as sk
from shardkeep.dcp import Reader, Writer

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")
VALUES = torch.arange(48.0).view(6, 8).sin()


def through(run, saved, live, **options):
    dcp.save({"model": {"w": saved}}, storage_writer=Writer(run))
    dcp.load({"model": {"w": live}}, storage_reader=Reader(run, **options))
    return live


def test_a_parameter_takes_another_dtype(run):
    live = through(run, VALUES.double(), torch.nn.Parameter(torch.zeros(6, 8)))
    assert torch.equal(live, VALUES)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_wrapper_is_stored_as_its_values(run, dtype):
    live = through(run, Marked(VALUES), Marked(torch.zeros(6, 8, dtype=dtype)))
    assert torch.equal(live.plain, VALUES.to(dtype))
    assert torch.equal(sk.load(run)["model"]["w"], VALUES)


def test_a_quantised_subclass_comes_back_with_its_own_codes(run):
    saved = Blocks.of(VALUES)
    saved.codes //= 3  # Quantising its values again would give other codes.
    with torch.serialization.safe_globals([Blocks]):
        live = through(run, saved, Blocks.of(-VALUES))
    assert torch.equal(live.codes, saved.codes)
    assert torch.equal(live.scales, saved.scales)
    facts = Reader(run).read_metadata().state_dict_metadata["model.w"]
    assert (facts.size, facts.properties.dtype) == ((6, 8), torch.float32)


def test_plain_values_load_into_a_quantised_subclass(run):
    assert torch.equal(through(run, VALUES, Blocks.of(-VALUES)).codes, Blocks.of(VALUES).codes)


def test_a_pickled_subclass_needs_leave_to_load_and_is_not_exported(run, tmp_path):
    with pytest.raises(dcp.CheckpointException, match="add_safe_globals"):
        through(run, Blocks.of(VALUES), live := Blocks.of(-VALUES))
    dcp.load({"model": {"w": live}}, storage_reader=Reader(run, trust=True))
    assert torch.equal(live.codes, Blocks.of(VALUES).codes)
    assert "in parts" in cli("export", run, tmp_path / "out", "--format", "dcp", code=1).stderr


@pytest.mark.filterwarnings("ignore:Validating sparse")
def test_a_sparse_tensor_loads(run):
    saved = VALUES.relu().to_sparse()
    assert torch.equal(through(run, saved, saved * 0).to_dense(), VALUES.relu())


class Cut(torch.Tensor):
    """A tensor of which this rank has some boxes, by DCP's protocol for such classes."""

    @staticmethod
    def __new__(cls, boxes, make):
        return torch.Tensor._make_wrapper_subclass(cls, VALUES.shape, dtype=VALUES.dtype)

    def __init__(self, boxes, make):
        self.boxes, self.parts = boxes, {box[:2]: make(part_of(box)) for box in boxes}

    @classmethod
    def __torch_dispatch__(cls, *_, **__):
        raise NotImplementedError

    def __create_chunk_list__(self):
        sides = ((torch.Size(box[:2]), torch.Size(box[2:])) for box in self.boxes)
        return [dcp.ChunkStorageMetadata(*pair) for pair in sides]

    def __create_write_items__(self, name, _):
        properties = dcp.metadata.TensorProperties(self.dtype)
        return [
            dcp.WriteItem(
                dcp.metadata.MetadataIndex(name, chunk.offsets),
                dcp.planner.WriteItemType.SHARD,
                tensor_data=dcp.planner.TensorWriteData(chunk, properties, self.shape),
            )
            for chunk in self.__create_chunk_list__()
        ]

    def __get_tensor_shard__(self, index):
        return self.parts[tuple(index.offset)]


def part_of(box):
    row, column, rows, columns = box
    return VALUES[row : row + rows, column : column + columns].clone()


UNEVEN = [(4, 0, 2, 8), (0, 3, 4, 5), (0, 0, 4, 3)]


@pytest.mark.parametrize(
    "boxes",
    [
        UNEVEN,
        [(0, 0, 6, 8)],
        [(0, 6, 6, 2), (0, 0, 6, 2)],  # With a gap.
        [(0, 0, 4, 6), (2, 1, 4, 7)],  # They overlap.
    ],
)
@pytest.mark.parametrize("kind", [torch.clone, Marked])
def test_several_shards_of_one_rank_load_into_others(run, boxes, kind):
    live = through(run, Cut(UNEVEN, kind), Cut(boxes, torch.zeros_like))
    assert all(torch.equal(live.parts[box[:2]], part_of(box)) for box in boxes)
    assert torch.equal(sk.load(run)["model"]["w"], VALUES)


def test_several_quantised_shards_of_one_rank_load(run):
    boxes = [(2, 0, 4, 8), (0, 0, 2, 8)]
    saved, live = Cut(boxes, Blocks.of), Cut(boxes, lambda part: Blocks.of(-part))
    through(run, saved, live, trust=True)
    assert all(torch.equal(live.parts[at].codes, one.codes) for at, one in saved.parts.items())


class FromOneName(dcp.DefaultLoadPlanner):
    """Fills `copy` from what is stored as the same name as the original."""

    def create_local_plan(self):
        copies = self.state_dict.pop("copy")
        plan = super().create_local_plan()
        self.state_dict["copy"] = copies
        index = dataclasses.replace(plan.items[0].dest_index, fqn="copy")
        return dcp.LoadPlan([*plan.items, dataclasses.replace(plan.items[0], dest_index=index)])


@pytest.mark.parametrize("saved", [VALUES, torch.tensor(3.0)])
def test_a_plan_may_read_one_tensor_twice(run, saved):
    dcp.save({"w": saved}, storage_writer=Writer(run))
    state = {"w": torch.zeros_like(saved), "copy": torch.zeros_like(saved)}
    dcp.load(state, storage_reader=Reader(run), planner=FromOneName())
    assert all(torch.equal(one, saved) for one in state.values())


def test_a_plan_that_was_cached_for_other_storage_is_saved(run, tmp_path):
    planner = type("OwnCache", (dcp.DefaultSavePlanner,), {})(enable_plan_caching=True)
    dcp.save({"w": -VALUES}, checkpoint_id=tmp_path / "dcp", planner=planner)
    dcp.save({"w": VALUES}, storage_writer=Writer(run), planner=planner)
    dcp.load(state := {"w": torch.zeros(6, 8)}, storage_reader=Reader(run))
    assert torch.equal(state["w"], VALUES)


class Listening(dcp.DefaultSavePlanner):
    def set_up_planner(self, state_dict, storage_meta=None, is_coordinator=False):
        self.heard = storage_meta
        super().set_up_planner(state_dict, storage_meta, is_coordinator)


def test_storage_meta_names_the_checkpoint_the_save_and_the_load(run):
    writer, planner = Writer(run, metadata=[lambda: {"team": "a"}]), Listening()
    older = dcp.save({"w": VALUES}, storage_writer=writer).storage_meta
    newer = dcp.async_save({"w": VALUES}, storage_writer=writer, planner=planner).result()
    assert planner.heard == newer.storage_meta != older
    read, old = (Reader(one).read_metadata().storage_meta for one in (run, f"{run}@1"))
    assert (read.checkpoint_id, read.save_id) == (str(run), planner.heard.save_id)
    assert (old.checkpoint_id, old.save_id) == (f"{run}@1", older.save_id)
    assert writer.save_id == read.save_id
    assert None is not read.load_id != old.load_id
    assert sk.Reader(run).info().attributes["team"] == "a"
