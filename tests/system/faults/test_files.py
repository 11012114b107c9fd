"""Runs that people have touched, and runs that nobody should trust."""

import json
import os
import shutil

import pytest
from support.faults import MAIN_STACKS, launch, outcomes_in, perform, require_recovery
from support.programs import call, cli, manifest_of, version_folder
from xxhash import xxh3_64_hexdigest


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        str.strip,
        lambda text: f"\n  {text}  \n\n",
    ],
)
def test_derived_files_as_editors_save_them_behave_like_clean_ones(run, spell):
    for name in ("latest", "config.json", "stats.jsonl"):
        (run / name).write_text(spell((run / name).read_text()), newline="")
    assert launch(run, "restore").stderr == ""
    require_recovery(run, {2})


def test_an_edit_that_changes_the_meaning_is_undone_with_a_warning(run):
    (run / "latest").write_text("1\n")
    (run / "config.json").write_text('{"lr": 1,}')
    warnings = launch(run, "restore").stderr
    assert "latest disagreed" in warnings
    assert "config.json disagreed" in warnings
    require_recovery(run, {2})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda raw: raw.replace(b"\n", b"\r\n"), "CRLF"),
        (lambda raw: b"\xef\xbb\xbf" + raw, "byte-order mark"),
    ],
)
def test_a_manifest_that_an_editor_changed_gets_the_cause(run, change, cause):
    manifest = version_folder(run, 2) / "manifest.json"
    manifest.write_bytes(change(manifest.read_bytes()))
    assert cause in cli("verify", run, code=1).stdout


def test_a_line_of_stats_that_cannot_be_read_is_named_and_set_aside(run):
    stats = run / "stats.jsonl"
    stats.write_text(stats.read_text().replace("\n", "\r") + '{"version": 2.0}\n')
    listed = cli("stats", run, "--csv")
    assert listed.stdout.splitlines()[1:] == ["1,1,1,1", "2,2,2,2"]
    assert '{"version": 2.0}' in listed.stderr
    require_recovery(run, {2})
    assert (run / "stats.abandoned.jsonl").read_text() == '{"version": 2.0}\n'


def test_stray_files_are_left_alone(run):
    strays = [
        "notes.txt",
        "versions/.DS_Store",
        "versions/v1",
        "versions/v00000002.bak",
        "snapshots/README",
    ]
    for stray in strays:
        (run / stray).parent.mkdir(exist_ok=True)
        (run / stray).write_text("mine")
    perform(run, "keep=1 restore save:3")
    require_recovery(run, {3})
    assert all((run / stray).read_text() == "mine" for stray in strays)


@pytest.mark.parametrize(
    "copy",
    [
        "cp -r run/. new",
        "cp -al run/. new",
        "tar -C run -cf - . | tar -C new -xf -",
        "rsync -r run/ new",
    ],
)
def test_a_copied_run_goes_on_and_leaves_the_original_alone(run, copy):
    if not shutil.which(copy.split()[0]):
        pytest.skip(f"there is no {copy.split()[0]}")
    perform(run, "incremental=1 restore save:3 snapshot:x")
    (run.parent / "new").mkdir()
    call("sh", "-c", copy, cwd=run.parent)
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    require_recovery(run.parent / "new", {3})
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("stack", MAIN_STACKS)
@pytest.mark.parametrize(
    "name", ["my résumé 权重", "2026-01-01T12:30:00", "a@b", "/".join(["long" * 40] * 3)]
)
def test_odd_paths_work(tmp_path, name, stack):
    assert perform(tmp_path / name / "run", "save:1 restore", stack=stack) == [1, 1]


def reseal(path, document):
    del document["checksum"]
    rest = json.dumps(document)[1:] + "\n"
    path.write_text(f'{{"checksum":"{xxh3_64_hexdigest(rest)}",\n{rest}')


def rename_file(manifest, name):
    manifest["files"] = {name: manifest["files"]["model.h5"]}
    for tensor in manifest["tensors"]:
        tensor["file"] = name


def nest(manifest):
    for _ in range(200):
        manifest["config"] = [manifest["config"]]


@pytest.mark.parametrize(
    ("forge", "cause"),
    [
        (lambda m: rename_file(m, "../../../outside.h5"), "not the name of a file beside it"),
        (lambda m: rename_file(m, "/outside.h5"), "not the name of a file beside it"),
        (lambda m: m["tensors"][0].update(shape=[2**40, 2**40]), "above the limit"),
        (lambda m: m["tensors"][0].update(shape=[1] * 33), "above the limit"),
        (lambda m: m["tensors"][0].update(shape=[-1]), "not an integer from"),
        (lambda m: m["tensors"][0].update(offset=2**60), "past the end"),
        (lambda m: m.update(block_bytes=0), "not an integer from"),
        (lambda m: m.update(tensors=[0] * 1_000_001), "above the limit"),
        (nest, "nests deeper"),
    ],
)
def test_a_forged_manifest_is_refused_and_reaches_nothing_outside(run, forge, cause):
    outside = shutil.copy(version_folder(run, 2) / "model.h5", run.parent / "outside.h5")
    manifest = manifest_of(run, 2)
    forge(manifest)
    reseal(version_folder(run, 2) / "manifest.json", manifest)
    assert cause in cli("show", run, code=1).stderr
    version_folder(run, 2).rename(run / "versions/v00000002.trash")
    assert perform(run, "restore", ranks=1) == [1]
    assert outside.exists()


def test_a_huge_manifest_is_refused_unread(run):
    os.truncate(version_folder(run, 2) / "manifest.json", 2**40)
    assert "above the limit" in cli("show", run, code=1).stderr


@pytest.mark.parametrize(
    "name",
    [
        "versions/v00000002/model.h5",
        "versions/v00000002/manifest.json",
        "versions/v00000001",
        "versions/v00000005.partial",
        "versions/v00000005.trash",
        "versions",
        "snapshots",
        "stats.jsonl",
        "latest",
        "history.json.partial",
        "writer.lock",
    ],
)
def test_links_are_never_followed(run, name):
    outside = run.parent / "outside"
    if (run / name).exists():
        (run / name).rename(outside)
    else:
        shutil.copytree(version_folder(run, 2), outside)
    (run / name).symlink_to(outside)

    def contents():
        return {
            path: path.read_bytes() for path in [outside, *outside.rglob("*")] if path.is_file()
        }

    before = contents()
    result = launch(run, "keep=1 restore save:3 snapshot:x", ranks=1)
    assert contents() == before
    outcomes = outcomes_in(result.stdout)
    if "v00000002" in name:
        assert outcomes[0]["result"] == 1
    errors = [outcome["error"] for outcome in outcomes if "error" in outcome]
    assert not errors or "symbolic link" in errors[0]


@pytest.mark.parametrize("fault", ["* v00000001.trash/model.h5 1+ 13", "rename v00000001 1+ 1"])
def test_a_version_that_cannot_be_deleted_is_one_warning_and_stops_nothing(run, fault):
    for words in ("restore save:3 save:4 save:5", "restore save:6"):
        result = launch(run, words, faults=f"* {fault}")
        assert all("error" not in outcome for outcome in outcomes_in(result.stdout))
        assert result.stderr.count("version 1 could not be deleted") == 1
    assert [path.name[8] for path in sorted((run / "versions").iterdir())] == ["1", "5", "6"]
    perform(run, "restore save:7")
    assert [path.name[8] for path in sorted((run / "versions").iterdir())] == ["6", "7"]
