"""Where a version came from, and that the user's `extra` has no say in it."""

import json
import shutil

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from support import pbg
from support.programs import ROOT, cli, manifest_of
from support.saving import restore
from torch import nn

import shardkeep as sk
from shardkeep.dcp import Writer

# What `make` gave when manifests had no provenance, with its sources in /tmp/pretrained.
OLDER = ROOT / "tests/fixtures/before-provenance"
WEIGHTS = {"weight": torch.ones(2, 2), "bias": torch.zeros(2)}
TRAINING = {"model": WEIGHTS, "step": 7, "loops": {"done": 3}, "rate": 0.5}
KINDS = {
    "safetensors": {"imported_from": "safetensors", "bare_weights": True, "kept": {"by": "us"}},
    "bare": {"imported_from": "torch", "bare_weights": True},
    "torch": {"imported_from": "torch", "bookkeeping": ["loops"]},
    "dcp": {"imported_from": "dcp", "bookkeeping": ["loops"]},
    "pbg": {"imported_from": "pbg"},
    "writer": {"adapter": "dcp"},
    "torch-version": {},
    "torch-among-others": {},
    "saved-again": {},
}
EXTRAS = [
    {"torch": "2.9"},
    {"torch": {"rate": 0.5}, "bookkeeping": ["loops"]},
    {"safetensors": {"by": "us"}},
    {"bare_weights": True},
    {"names": "dcp"},
    {"pbg": 3},
]


def make(kind, source, run):
    source.mkdir()
    if kind == "safetensors":
        save_file(WEIGHTS, source / "model.safetensors", {"by": "us"})
        (source / "config.json").write_text("{}")
    elif kind in ("bare", "torch"):
        torch.save(WEIGHTS if kind == "bare" else TRAINING, source := source / "in.pt")
    elif kind == "dcp":
        dcp.save(TRAINING, checkpoint_id=source, no_dist=True)
    elif kind == "pbg":
        source = pbg.make_folder(source / "pbg", {"a": [2]})
    elif kind == "writer":
        return dcp.save({"model": WEIGHTS}, storage_writer=Writer(run), no_dist=True)
    else:
        model, extra = {
            "torch-version": (WEIGHTS, {"torch": "2.9"}),
            "torch-among-others": (WEIGHTS, {"torch": {"threads": 2}, "seed": 1}),
            "saved-again": (nn.Linear(2, 2), {"torch": {"rate": 0.5}}),
        }[kind]
        with sk.Checkpointer(run) as ckpt:
            return ckpt.save({"model": model}, 8, extra=extra)
    return cli("import", source, run, *["--trust"] * (kind == "dcp"))


def provenance_of(run):
    return {name: value for name, value in sk.Reader(run).info().provenance.items() if value}


def wrapped_model():
    """Only an import's names are fitted to it."""
    return {"model": nn.ModuleDict({"module": nn.Linear(2, 2)})}


def require_kind(run, expected, source):
    found = provenance_of(run)
    if expected.get("imported_from") == "pbg":
        assert found.pop("kept")["keys"] == pbg.MODEL
    if expected.get("imported_from") == "safetensors":
        assert found.pop("model_folder") == str(source)
    assert found == expected
    if expected.get("imported_from", "pbg") != "pbg":
        assert restore(run, wrapped_model()).missing == []
    else:
        with pytest.raises(sk.MismatchError):
            restore(run, wrapped_model())


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_version_says_where_it_came_from(tmp_path, run, kind):
    make(kind, tmp_path / "source", run)
    require_kind(run, KINDS[kind], tmp_path / "source")
    # Users, and readers that do not know the provenance, find what they always have.
    assert manifest_of(run, 1)["extra"] == manifest_of(OLDER / kind, 1)["extra"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_version_from_before_the_field_is_known_by_its_exact_shape(kind):
    assert "provenance" not in manifest_of(OLDER / kind, 1)
    expected = KINDS["torch" if kind == "dcp" else kind]  # Those two imports left the same marks.
    require_kind(OLDER / kind, expected, "/tmp/pretrained/safetensors")


@pytest.mark.parametrize("extra", EXTRAS, ids=json.dumps)
def test_no_extra_makes_a_version_an_import(run, extra):
    with sk.Checkpointer(run) as ckpt:
        ckpt.save({"model": WEIGHTS, "loops": {"done": 3}}, 0, extra=extra)
        with pytest.raises(sk.MismatchError, match="loops"):
            ckpt.restore({"model": nn.Linear(2, 2)})
    require_kind(run, {}, None)


def test_no_extra_changes_an_export(tmp_path, run):
    with sk.Checkpointer(run) as ckpt:
        extra = {"torch": "2.9", "bare_weights": True, "safetensors": {"by": "us"}}
        ckpt.save({"model": WEIGHTS}, 0, extra=extra)
    cli("export", run, tmp_path / "all.pt")
    assert torch.load(tmp_path / "all.pt").keys() == {"model", "step"}
    cli("export", run, tmp_path / "model.safetensors")
    assert b'"by"' not in (tmp_path / "model.safetensors").read_bytes()


@pytest.mark.parametrize("kind", ["safetensors", "bare", "torch"])
def test_saving_an_imports_extra_again_inherits_only_the_model_folder(run, kind):
    shutil.copytree(OLDER / kind, run)
    folder = {"model_folder": "/tmp/pretrained/safetensors"} if kind == "safetensors" else {}
    state = {"model": nn.Linear(2, 2)}
    with sk.Checkpointer(run) as ckpt:
        resumed = ckpt.restore(state)
        ckpt.save(state, resumed.step, extra=resumed.extra)
    require_kind(run, folder, None)


def test_a_local_save_names_the_model_folder_as_a_version_does(tmp_path, run):
    make("safetensors", source := tmp_path / "source", tmp_path / "imported")
    state, local = {"model": nn.Linear(2, 2)}, {"local_dir": tmp_path / "slots"}
    with sk.Checkpointer(run, local_every_steps=1, metadata=[lambda: {"a": 1}], **local) as ckpt:
        ckpt.restore(state, init_from=source)
        ckpt.step(state, 1)
        info = ckpt.info()
    assert (info.local, info.attributes) == (True, {"a": 1, "shardkeep.started_from": str(source)})
