import json
import os
import shutil
import struct

import pytest
from support.faults import perform
from support.programs import CLI, ROOT, cli, cli_json, manifest_of, on_terminal


@pytest.fixture(scope="module")
def large_run(tmp_path_factory):
    """A model of 1,001 tensors: 100 layers that are alike, and a head."""
    folder = tmp_path_factory.mktemp("large")
    parts = [
        f"{part}.{kind}"
        for part in ("q", "k", "v", "mlp.up", "mlp.down")
        for kind in ("weight", "bias")
    ]
    names = [*(f"layers.{layer}.{part}" for layer in range(100) for part in parts), "head.weight"]
    header = {
        name: {"dtype": "F32", "shape": [4], "data_offsets": [16 * at, 16 * at + 16]}
        for at, name in enumerate(names)
    }
    text = json.dumps(header | {"__metadata__": {"note": "long " * 500}}).encode()
    (folder / "a.safetensors").write_bytes(
        struct.pack("<Q", len(text)) + text + bytes(16 * len(names))
    )
    cli("import", folder / "a.safetensors", folder / "run")
    return folder / "run"


def rows_of(*words):
    return [line.split() for line in cli("show", *words).stdout.splitlines()]


def test_show_gives_metadata_and_tensors_and_keeps_names_as_text(sample_run):
    shown = cli_json("show", f"{sample_run}@step=10")
    assert (shown["version"], shown["ranks"], shown["metrics"]) == (1, 3, {"loss": 1.0})
    assert ["model/int16", "int16", "[7,", "50]", "700", "B"] in [
        row[:6] for row in rows_of(sample_run, "--filter", "*")
    ]
    for view in (["--tree"], ["--filter", "red"]):
        text = cli("show", sample_run, *view).stdout
        assert "\x1b" not in text
        assert r"\x1b[31mred" in text


def test_the_summary_fits_one_screen_and_is_the_same_in_a_pipe(large_run):
    screen = on_terminal(CLI, "show", large_run)
    assert len(screen.splitlines()) <= 24
    assert max(map(len, screen.splitlines())) <= 100
    assert cli("show", large_run).stdout == screen
    assert ["model", "1001", "0", "15.6", "KiB", "float32", "one", "rank"] in rows_of(large_run)
    assert cli("show", large_run, "--filter", "*").stdout.count("\nmodel/") == 1001


def test_the_tree_prints_layers_that_are_alike_once(large_run):
    assert rows_of(large_run, "--depth", 3)[1:] == [
        ["model/", "1001", "15.6", "KiB"],
        ["head.weight", "16", "B", "float32", "[4]", "one", "rank"],
        ["layers.", "1000", "15.6", "KiB"],
        ["{0..99}.", "10", "160", "B", "each"],
    ]
    assert len(rows_of(large_run, "--tree")) == 21
    labels = [row[0] for row in rows_of(large_run, "--tree", "--filter", "layers.*1.q.bias")]
    assert labels[3:] == [f"{layer}.q.bias" for layer in range(1, 100, 10)]


def test_a_filter_takes_part_of_a_name_and_suggests_the_nearest(large_run):
    assert [row[0] for row in rows_of(large_run, "--filter", "s.7.*.up")] == [
        "TENSOR",
        "model/layers.7.mlp.up.bias",
        "model/layers.7.mlp.up.weight",
    ]
    assert len(cli_json("show", large_run, "--filter", "head")["tensors"]) == 1
    for typed, meant in (("haed", "head"), ("layer.7.q.wieght", "layers.7.q.weight")):
        assert (
            f'did you mean "{meant}"?' in cli("show", large_run, "--filter", typed, code=3).stderr
        )


def test_it_tells_the_layout_and_the_cost(sample_run):
    shown = cli_json("show", sample_run)
    assert {"split(0)", "per rank", "replicated"} <= {
        tensor["layout"] for tensor in shown["tensors"]
    }
    assert shown["cost"]["bytes"] == sum(
        file["bytes"] for file in manifest_of(sample_run, 2)["files"].values()
    )
    assert 0 < shown["cost"]["stall"] <= shown["cost"]["seconds"] + 1e-3
    assert f"with a stall of {shown['cost']['stall']:.3f} s" in cli("show", sample_run).stdout


def test_it_tells_which_files_are_shared_and_a_copy_shares_none(tmp_path):
    run = tmp_path / "run"
    perform(run, "keep=9 save:1 save:2")
    assert cli_json("show", run)["shares"] == []
    cli("snapshot", run, "kept")
    size = cli_json("ls", run)[1]["bytes"]
    assert cli_json("show", run)["shares"] == [{"version": None, "snapshot": "kept", "bytes": size}]
    for snapshot in (f"{run}@kept", run / "snapshots/kept"):
        assert cli_json("show", snapshot)["shares"] == [
            {"version": 2, "snapshot": None, "bytes": size}
        ]
    assert "iB with snapshot kept" in cli("show", run).stdout
    assert cli_json("show", shutil.copytree(run, tmp_path / "copy"))["shares"] == []


def test_a_version_is_shown_although_other_folders_cannot_be_listed(tmp_path):
    run = tmp_path / "run"
    perform(run, "keep=9 save:1 save:2")
    cli("snapshot", run, "kept")
    (run / "versions").chmod(0o300)
    (run / "snapshots/kept").chmod(0o300)
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)
    assert json.loads(cli("show", run, "--json", before=as_user).stdout)["shares"] == []


def test_a_version_that_records_no_layout_or_cost_is_shown_without():
    run = ROOT / "tests/fixtures/format-1/sample"
    shown = cli_json("show", run)
    assert (shown["cost"], {tensor["layout"] for tensor in shown["tensors"]}) == (None, {None})
    assert "cost" not in [row[0] for row in rows_of(run) if row]
