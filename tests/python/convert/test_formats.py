"""Import and export, against each format's own reader and writer."""

import decimal
import json
import os
import shutil
import zipfile

import h5py
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import pbg
from support.models import Net, same, train
from support.programs import (
    BUILD,
    CLI,
    ROOT,
    call,
    cli,
    cli_json,
    flip_bit,
    manifest_of,
    mpirun,
    python_job,
    version_folder,
)

import shardkeep as sk


def weights():
    dtypes = (
        torch.bool,
        torch.int8,
        torch.bfloat16,
        torch.float64,
        torch.float8_e4m3fn,
        torch.complex64,
    )
    tensors = {f"layer.{dtype}": torch.arange(15).reshape(3, 5).to(dtype) for dtype in dtypes}
    return tensors | {
        "scalar": torch.tensor(2.0),
        "none": torch.ones(0, 4),
        "é/large": torch.rand(3 << 20),
    }


def require_refusal(source, run, cause, *flags, code=1):
    assert cause in cli("import", source, run, *flags, code=code).stderr
    assert not run.exists()


def test_safetensors_go_in_and_out_single_or_sharded(tmp_path, run):
    tensors = weights()
    save_file(tensors, tmp_path / "in.bin", {"licence": "none"})
    assert cli_json("import", tmp_path / "in.bin", run) == {"version": 1}
    cli("export", run, tmp_path / "out.safetensors", "--format", "safetensors")
    assert same(load_file(tmp_path / "out.safetensors"), tensors)
    assert b'"licence":"none"' in (tmp_path / "out.safetensors").read_bytes()

    cli("export", run, tmp_path / "shards", "--format", "safetensors", "--max-shard-size", "1MB")
    index = json.loads((tmp_path / "shards/model.safetensors.index.json").read_text())["weight_map"]
    assert len(set(index.values())) == 2
    assert same(
        {name: load_file(tmp_path / "shards" / file)[name] for name, file in index.items()}, tensors
    )
    mpirun(3, CLI, "import", tmp_path / "shards", run)
    cli("diff", f"{run}@1", f"{run}@2")

    state = {"model": {name: torch.empty_like(tensor) for name, tensor in tensors.items()}}
    with sk.Checkpointer(tmp_path / "warm") as ckpt:
        ckpt.restore(state, init_from=tmp_path / "shards")
    assert same(state["model"], tensors)
    (tmp_path / "shards" / index["scalar"]).unlink()
    require_refusal(tmp_path / "shards", tmp_path / "new", "is missing")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:20], "cut short inside its header"),
        (lambda data: data + b"x", "too long"),
        (lambda data: b"", "does not start as"),
        (lambda data: b"<html>not found</html>", "does not start as"),
        (lambda data: data.replace(b"F32", b"F33"), "F33"),
        (lambda data: data.replace(b"[2]", b"[3]"), "its shape needs 12"),
        (lambda data: data.replace(b"[8,16]", b"[4,12]"), "overlap"),
    ],
)
def test_a_broken_safetensors_file_is_refused_with_its_cause(tmp_path, run, change, cause):
    path = tmp_path / "w.safetensors"
    save_file({"a": torch.ones(2), "b": torch.ones(2)}, path)
    path.write_bytes(change(path.read_bytes()))
    require_refusal(path, run, cause)


@pytest.mark.parametrize("name", ["safetensors", "torch", "pbg"])
def test_an_export_overwrites_only_by_force_and_never_with_damage(tmp_path, run, name):
    cli("import", pbg.make_folder(tmp_path / "pbg", {"a": [9]}), run)
    out = tmp_path / "out/it"
    mine = out / "config.json" if name == "pbg" else out
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    mine.chmod(0o600)
    assert "--force" in cli("export", run, out, "--format", name, code=1).stderr
    tensor = manifest_of(run, 1)["tensors"][-2]
    flip_bit(version_folder(run, 1) / tensor["file"], tensor["offset"])
    assert "checksum" in cli("export", run, out, "--format", name, "--force", code=1).stderr
    assert (list(mine.parent.iterdir()), mine.read_text()) == ([mine], "mine")
    flip_bit(version_folder(run, 1) / tensor["file"], tensor["offset"])
    cli("export", run, out, "--format", name, "--force")
    assert mine.read_bytes() != b"mine"
    assert mine.stat().st_mode & 0o777 == 0o600


def test_a_state_dict_goes_in_and_out_of_a_torch_file(tmp_path, run):
    tensors = weights() | {"view": torch.rand(4, 6).T[1:]}
    tensors["tied"] = tensors["é/large"]
    tensors["é.large"] = tensors.pop("é/large")
    torch.save(tensors, tmp_path / "in.pt")
    cli("import", tmp_path / "in.pt", run)
    cli("export", run, tmp_path / "out.pt", "--format", "torch")
    for mmap in (False, True):
        back = torch.load(tmp_path / "out.pt", mmap=mmap)
        assert same(back, tensors)
        assert back["tied"].data_ptr() == back["é.large"].data_ptr()
    assert zipfile.ZipFile(tmp_path / "out.pt").testzip() is None


def test_a_training_checkpoint_resumes_after_an_import_and_after_an_export(tmp_path, run):
    def job(seed):
        net = Net(seed)
        return {"model": net, "optimizer": torch.optim.AdamW(net.parameters(), 0.01 + seed)}

    def go_on(state):
        train(*state.values(), 2)
        return {name: part.state_dict() for name, part in state.items()}

    first, imported, exported = job(0), job(1), job(2)
    parts = go_on(first)
    torch.save(
        {
            "model_state_dict": parts["model"],
            "optimizer": parts["optimizer"],
            "step": 2,
            "best": (1, 0.5),
        },
        tmp_path / "in.pt",
    )
    cli("import", tmp_path / "in.pt", run)
    with sk.Checkpointer(run) as ckpt:
        resumed = ckpt.restore(imported)
        ckpt.save(imported, resumed.step, extra=resumed.extra)
    cli("export", run, tmp_path / "out.pt", "--format", "torch")
    back = torch.load(tmp_path / "out.pt")
    assert same(back, parts | {"step": 2, "best": (1, 0.5)})
    for name, part in exported.items():
        part.load_state_dict(back[name])
    expected = go_on(first)
    assert same(go_on(imported), expected)
    assert same(go_on(exported), expected)


def test_an_optimizer_from_cpp_is_exported_in_its_order(tmp_path):
    call(
        BUILD / "tests/torch-tests", "[twin]", env=os.environ | {"TWIN_RUN": str(tmp_path / "Adam")}
    )
    cli(
        "export",
        tmp_path / "Adam",
        tmp_path / "out.pt",
        "--format",
        "torch",
        "--component",
        "optimizer",
    )
    nets = [Net(0), Net(0)]
    loaded, restored = (torch.optim.Adam(net.parameters()) for net in nets)
    loaded.load_state_dict(torch.load(tmp_path / "out.pt"))
    sk.Reader(tmp_path / "Adam").restore({"model": nets[1], "optimizer": restored})
    assert same(loaded.state_dict()["state"], restored.state_dict()["state"])


def test_torch_files_that_are_foreign_unsafe_or_broken_are_refused(tmp_path, run):
    path = tmp_path / "in.pt"
    path.write_text("just text")
    require_refusal(path, run, "it is not safetensors, a torch.save file")
    require_refusal(tmp_path / "nowhere", run, "no such file", code=3)
    torch.save({"w": torch.ones(1), "rate": decimal.Decimal(1)}, path)
    require_refusal(path, run, "decimal.Decimal")
    torch.save({"w": torch.ones(9999)}, path)
    flip_bit(path, 20000)
    require_refusal(path, run, "CRC")
    path.write_bytes(path.read_bytes()[:-200])
    require_refusal(path, run, "cut short")
    assert (
        "pip install"
        in cli("import", path, run, env=os.environ | {"PYTHONPATH": ""}, code=1).stderr
    )


def test_a_dcp_folder_needs_trust_and_resumes_on_other_ranks(tmp_path, run):
    python_job(2, "dcp", tmp_path)
    require_refusal(tmp_path / "dcp", run, "--trust", code=2)
    cli("import", tmp_path / "dcp", run, "--trust")
    model = torch.nn.Sequential(
        torch.nn.Embedding(13, 7), torch.nn.Linear(7, 2), torch.nn.Dropout(), torch.nn.Linear(2, 13)
    )
    state = {"model": model, "optimizer": torch.optim.AdamW(model.parameters())}
    with sk.Checkpointer(run) as ckpt:
        schedule = torch.optim.lr_scheduler.MultiStepLR(state["optimizer"], [9])
        assert ckpt.restore(state | {"scheduler": schedule}).step == 1
    assert schedule.milestones == {2: 1, 4: 1}
    assert same(
        {name: part.state_dict() for name, part in state.items()}, torch.load(tmp_path / "dcp.pt")
    )
    os.truncate(tmp_path / "dcp/__1_0.distcp", 100)
    require_refusal(tmp_path / "dcp", tmp_path / "new", "cut short", "--trust")


def test_a_biggraph_folder_round_trips(tmp_path, run):
    source = pbg.make_folder(tmp_path / "in", {"user": [60000, 0, 13], "a_b": [5]})
    mpirun(2, CLI, "import", source, run)
    cli("export", run, tmp_path / "out", "--format", "pbg")
    assert pbg.describe(tmp_path / "out") == pbg.describe(source)
    with h5py.File(version_folder(run, 1) / "entities.user.h5") as user:
        assert user["offsets"][...].tolist() == [0, 60000, 60000, 60013]

    os.truncate(source / "embeddings_user_2.v5.h5", 2000)
    require_refusal(source, tmp_path / "new", "embeddings_user_2.v5.h5")
    (source / "embeddings_user_2.v5.h5").unlink()
    require_refusal(source, tmp_path / "new", "the file is missing")


def test_a_biggraph_snapshot_with_a_bad_config_is_refused_by_the_file_that_has_it(tmp_path, run):
    source = pbg.make_folder(tmp_path / "in", {"a": [9]})
    (source / "config.json").unlink()
    with h5py.File(source / "model.v5.h5", "r+") as model:
        model.attrs["config/json"] = "{}"
    require_refusal(source, run, "model.v5.h5")


def test_our_own_embeddings_go_to_biggraph_and_come_back_as_the_same_entity_type(tmp_path, run):
    call(BUILD / "bin/shardkeep-embed", "--dir", run, "--epochs", 1)
    assert "left out" in cli("export", run, tmp_path / "pbg", "--format", "pbg").stderr
    with h5py.File(tmp_path / "pbg/model.v1.h5") as model:
        real = model["model/relations/0/operator/rhs/real"]
        assert real.attrs["state_dict_key"] == "rhs_operators.0.real"
    stats = json.loads((tmp_path / "pbg/training_stats.json").read_text())
    assert (stats.keys(), stats["stats"].keys()) == ({"index", "stats"}, {"count", "metrics"})
    names = [
        json.loads((tmp_path / f"pbg/entity_names_entity_{i}.json").read_text()) for i in range(8)
    ]
    cli("import", tmp_path / "pbg", tmp_path / "back")
    before, after = sk.load(run), sk.load(tmp_path / "back")
    assert [name for part in names for name in part] == bytes(
        before["names"]["entities"]
    ).decode().split()
    for number, relation in before["model"]["relations"].items():
        ours = relation["operator"]["lhs"]
        conjugate = {"rhs": {"real": ours["real"], "imag": -ours["imag"]}}
        assert same(after["model"]["relations"][number]["operator"], conjugate)
    table = before["entities.entity"]
    del table["state"], table["state_present"]
    assert same(after["entities.entity"], table)


def test_distilgpt2_keeps_its_logits_through_import_three_ranks_and_export(tmp_path):
    from huggingface_hub import hf_hub_download
    from transformers import AutoModelForCausalLM

    try:
        cache = ROOT / ".build/models"
        config, _ = (
            hf_hub_download("distilbert/distilgpt2", name, cache_dir=cache)
            for name in ("config.json", "model.safetensors")
        )
    except Exception as error:
        pytest.skip(f"distilbert/distilgpt2 cannot be downloaded: {error}")
    original = os.path.dirname(config)
    cli("import", original, tmp_path / "imported")
    python_job(3, "resplit", tmp_path)
    assert cli_json("show", tmp_path / "split")["ranks"] == 3
    cli(
        "export",
        tmp_path / "split",
        tmp_path / "out",
        "--format",
        "safetensors",
        "--max-shard-size",
        "200MB",
    )
    shutil.copy(config, tmp_path / "out")
    tokens = torch.arange(0, 50000, 1999)[None]
    with torch.no_grad():
        logits = [
            AutoModelForCausalLM.from_pretrained(folder)(tokens).logits
            for folder in (original, tmp_path / "out")
        ]
    assert torch.equal(*logits)


def test_optimizers_in_a_list_are_imported_and_exported_as_such(tmp_path, run):
    net = Net(0)
    optimizer = torch.optim.Adam(net.parameters())
    train(net, optimizer, 1)
    tree = {"model": net.state_dict(), "optimizers": [optimizer.state_dict()], "step": 5}
    torch.save(tree | {"step": torch.tensor(5)}, tmp_path / "in.pt")
    cli("import", tmp_path / "in.pt", run)
    cli("export", run, tmp_path / "out.pt", "--format", "torch")
    assert same(torch.load(tmp_path / "out.pt"), tree)
