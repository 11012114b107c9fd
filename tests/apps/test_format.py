"""Real files, read with h5py and by docs/format.md alone."""

import json
import re
import shutil
from urllib.parse import unquote

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file
from support.programs import ROOT, cli, manifest_of, version_folder, write_sample
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

PAGE = (ROOT / "docs/format.md").read_text()


def documented_fields(heading):
    section = PAGE.split(f"### {heading}\n")[1].split("\n#")[0]
    first_cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return set(re.findall(r"`(\w+)`", " ".join(first_cells)))


def expected_bytes(name, generation, count):
    seed = generation
    for letter in name.encode():
        seed = seed * 131 + letter
    shift = 63 if name == "bool" else 56
    mixed = ((seed * 1_000_003 + i) * 0x9E3779B97F4A7C15 % 2**64 for i in range(count))
    return bytes(value >> shift for value in mixed)


@pytest.fixture
def model(sample_run):
    with h5py.File(version_folder(sample_run, 2) / "model.h5") as file:
        yield file


def test_h5py_reads_every_tensor_at_its_global_shape(sample_run, model):
    tensors = [t for t in manifest_of(sample_run, 2)["tensors"] if t["component"] == "model"]
    assert len(tensors) > 50
    for tensor in tensors:
        dataset = model[tensor["dataset"]]
        assert unquote(tensor["dataset"]) == tensor["name"]
        assert list(dataset.shape) == tensor["shape"]
        assert dataset.chunks is None
        if tensor["dtype"] not in ("bfloat16", "bcomplex32"):  # h5py widens these.
            values = dataset[...]
            assert values.tobytes() == expected_bytes(tensor["name"], 2, values.nbytes)


def test_h5py_sees_the_right_types(sample_run, model):
    for name in ("bool", "int8", "uint64", "float16", "float64", "complex64", "complex128"):
        assert model[name].dtype == np.dtype(name)
    assert (model.attrs["config/json"], model.attrs["iteration"]) == ('{"a":1}', 7)
    assert model["float8_e4m3fn"].dtype == np.uint8
    assert model["float8_e4m3fn"].attrs["dtype"] == "float8_e4m3fn"
    assert model["embed.weight"].shape == model["a/b"].shape == model["权重 é"].shape == (5,)
    with h5py.File(version_folder(sample_run, 2) / "other%3Apart.h5") as other:
        for name in ("half", "tied", "brain"):
            assert other[name][...].tolist() == [1, -2, 0.5]
        assert other["tied"] == other["half"]
        assert other["brain"].attrs["own_name"] == "private"
        assert json.loads(bytes(other[".shardkeep/per_rank/own/2"][...])) == {"rank": 2}


def test_the_page_lists_exactly_the_fields_that_are_written(sample_run, tmp_path):
    manifest = manifest_of(sample_run, 2)
    history = json.loads((sample_run / "history.json").read_text())
    assert set(history) == documented_fields("history.json")
    # Only objects from Python have hints.
    assert {*manifest, "hints"} == documented_fields("manifest.json")
    (hub := tmp_path / "hub").mkdir()
    (hub / "config.json").write_text("{}")
    save_file({"w": np.ones(1)}, hub / "model.safetensors")
    cli("import", hub, hub / "run")  # It keeps the config.
    files = manifest["files"] | manifest_of(hub / "run", 1)["files"]
    assert set().union(*files.values()) == documented_fields("An entry of files")
    write_sample(
        run := tmp_path / "run", 1, mebibytes=1
    )  # It has a tensor that only one rank holds.
    tensors = manifest["tensors"] + manifest_of(run, 1)["tensors"]
    assert set().union(*tensors) == documented_fields("An entry of tensors")
    assert f"This is format {manifest['format']}." in PAGE


def test_the_page_shows_every_name_in_a_run(sample_run):
    tree = PAGE.split("```")[1]
    for path in sample_run.iterdir():
        assert re.search(rf"^  {re.escape(path.name)}\b", tree, re.MULTILINE), path.name
    assert (sample_run / "latest").read_text() == "2\n"
    assert json.loads((sample_run / "config.json").read_text()) == {"limit": {"$float": "inf"}}


def test_every_checksum_is_what_the_page_says(sample_run):
    folder = version_folder(sample_run, 2)
    for path in (sample_run / "history.json", folder / "manifest.json"):
        first, rest = path.read_bytes().split(b"\n", 1)
        assert first.decode() == f'{{"checksum":"{xxh3_64_hexdigest(rest)}",'

    manifest = manifest_of(sample_run, 2)
    block = manifest["block_bytes"]
    for name, facts in manifest["files"].items():
        raw = (folder / name).read_bytes()
        assert len(raw) == facts["bytes"]
        assert raw[8] == 3  # The superblock of the 1.10 format.
        metadata = b"".join(raw[start : start + size] for start, size in facts["metadata"])
        assert xxh3_64_hexdigest(metadata) == facts["metadata_checksum"]
        with h5py.File(folder / name) as file:
            assert file.attrs["shardkeep/version_id"] == facts["version_id"] == manifest["id"]
            for tensor in (t for t in manifest["tensors"] if t["file"] == name):
                dataset = file[tensor["dataset"]].id
                assert (dataset.get_offset() or 0) == tensor["offset"]
                data = raw[tensor["offset"] :][: dataset.get_storage_size()]
                assert len(data) < block or tensor["offset"] % 4096 == 0
                sums = [xxh3_64_intdigest(data[i : i + block]) for i in range(0, len(data), block)]
                table = np.array(sums, "<u8").tobytes()
                assert raw[tensor["checksums_offset"] :].startswith(table)
                assert xxh3_64_hexdigest(table) == tensor["digest"]


def test_h5py_reads_an_incremental_version_after_its_parent_is_gone(tmp_path):
    for generation in (1, 2):
        write_sample(tmp_path / "run", generation, mebibytes=2)
    first_id = manifest_of(tmp_path / "run", 1)["id"]
    folder = version_folder(tmp_path / "run", 2).rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "run")
    with h5py.File(folder / "other%3Apart.h5") as file:
        assert file.get("large", getlink=True).filename == f"other%3Apart.{first_id}.h5"
        assert (file["large"][...] == 1).all()
        assert file["tied"][...].tolist() == [1, -2, 0.5]
