"""Jobs that save to a bucket and come back from it."""

import re
import shutil

import pytest
from support.faults import launch, outcomes_in, perform
from support.programs import (
    TRAINER,
    cli,
    cli_json,
    damage,
    manifest_of,
    mpirun,
    version_folder,
)
from support.s3 import history, keys, rclone

LARGE = "rows=80000"  # 16 MB, in parts of 5 MiB.


def both(address):
    return f"save_to={address} load_from={address}"


def errors_of(run, words, **options):
    return [o["error"] for o in outcomes_in(launch(run, words, **options).stdout) if "error" in o]


def test_a_run_on_four_ranks_resumes_on_three_from_the_bucket_alone(run, address):
    def train(ranks, folder, steps, *flags):
        small = ("--width", 32, "--context", 16, "--batch", 6, "--shard", "rows", "--no-plots")
        return mpirun(ranks, TRAINER, "--dir", folder, "--steps", steps, *small, *flags)

    train(4, run, 20, "--save-to", address, "--keep-last", 1)
    assert cli("diff", run, address).stdout == "identical\n"
    kept = run.rename(run.with_name("kept"))
    train(3, run, 30, "--load-from", address, "--save-to", address, "--keep-last", 1)
    train(3, kept, 30)
    assert cli("diff", run, kept).stdout == cli("diff", address, kept).stdout == "identical\n"
    assert cli("stats", address).stdout == cli("stats", run).stdout == cli("stats", kept).stdout
    assert [version["version"] for version in cli_json("ls", address)] == [3]
    assert "warm start" in train(2, run.with_name("new"), 1, "--init-from", address).stderr


def test_the_bucket_has_the_layout_of_the_folder_and_every_write_is_conditional(
    run, address, proxy
):
    perform(
        run, f"{LARGE} save_to={address} snapshots=2 save:1 save:2 finish save:3 close", ranks=3
    )
    copy = run.with_name("copy")
    rclone("copy", address, copy)
    for key in keys(address):
        assert (copy / key).read_bytes() == (run / key).read_bytes(), key
    assert keys(address) >= {"latest", "config.json", "stats.jsonl", "snapshots/epoch_2/model.h5"}
    cli("verify", copy, "--all")
    writes = [r for r in proxy.seen("PUT", "") if "partNumber" not in r.path] + proxy.seen(
        "POST", "uploadId"
    )
    assert all("If-Match" in r.headers or "If-None-Match" in r.headers for r in writes)
    parts = [r for r in proxy.seen("PUT", "partNumber") if "x-amz-copy-source" not in r.headers]
    assert len(parts) >= 4
    assert all("x-amz-checksum-crc32c" in r.headers for r in parts)
    order = [r.path for r in proxy.requests if r.method in ("PUT", "POST")]
    last = [
        max(i for i, path in enumerate(order) if end in path)
        for end in ("3/model", "3/manifest", "history")
    ]
    assert last == sorted(last)


def test_the_ranks_share_the_parts(run, address):
    trace = run.with_suffix(".trace")
    perform(run, f"{LARGE} save_to={address} save:1 close", ranks=3, trace=trace)
    reads = re.findall(r"^(\d)\tread\t\S+/v00000001/model.h5\t", trace.read_text(), re.MULTILINE)
    assert all(reads.count(rank) > 40 for rank in "012")  # A check alone takes about 10.


def test_unchanged_files_are_copied_on_the_server(run, address, proxy):
    words = "store=memory save:1 finish save:2 finish snapshot:é+%x close"
    perform(run, f"save_to={address} {words}")
    assert len(proxy.seen("PUT", "frozen.h5")) == 3
    assert len([r for r in proxy.seen("PUT", "frozen.h5") if "x-amz-copy-source" in r.headers]) == 2
    shutil.rmtree(run)
    assert perform(run, f"{both(address)} store=disk restore save:3 close", ranks=1)[:2] == [2, 3]
    cli("verify", address, "--all")


@pytest.mark.parametrize(("ranks", "most_requests"), [(1, 4), (3, 20)])
def test_a_restore_fetches_each_needed_byte_once(run, address, proxy, ranks, most_requests):
    perform(run, f"{LARGE} save_to={address} save:1 close")
    perform(run.with_name("new"), f"{LARGE} load_from={address} restore", ranks=ranks)
    ranges = [re.findall(r"\d+", r.headers["Range"]) for r in proxy.seen("GET", "model.h5")]
    size = (version_folder(run, 1) / "model.h5").stat().st_size
    assert 0.99 < sum(int(last) - int(first) + 1 for first, last in ranges) / size <= 1
    assert len(ranges) <= most_requests


def test_retention_and_switches_reach_the_bucket_and_spare_what_is_not_ours(run, address, tmp_path):
    (tmp_path / "note").write_text("mine")
    foreign = {"note", "versions/v00000001/note", "versions/v00000001/other.h5"}
    perform(run, f"save_to={address} save:1 finish save:2 finish switch:1 close")
    for key in foreign:
        rclone("copyto", tmp_path / "note", f"{address}/{key}")
    assert history(address)["current"] == 1
    assert [v["abandoned"] for v in cli_json("ls", address)] == [False, True]
    perform(run, f"save_to={address} restore save:3 finish save:4 finish save:5 close")
    assert [v["version"] for v in cli_json("ls", address)] == [4, 5]
    assert {key for key in keys(address) if "note" in key or "v00000001" in key} == foreign


def test_the_later_history_wins_and_numbers_go_on_above_both(run, address):
    perform(run, f"{both(address)} save:1 close")
    other = run.with_name("other")
    assert perform(other, f"{both(address)} restore info save:2 save:3 close")[:4] == [1, 1, 2, 3]
    assert "has come further" in errors_of(run, f"save_to={address} restore close")[0]
    assert perform(run, f"load_from={address} restore save:4")[:2] == [3, 4]
    assert perform(run, f"{both(address)} restore close")[0] == 4
    assert history(address)["current"] == 4
    assert [line["step"] for line in cli_json("stats", address)] == [1, 2, 3, 4]


def test_a_snapshot_or_switch_fetches_what_only_the_bucket_has(run, address):
    perform(run, f"save_to={address} save:1 finish save:2 close")
    shutil.rmtree(run)
    assert perform(run, f"{both(address)} restore snapshot:x switch:1 restore close")[3] == 1
    cli("verify", run, "--all")
    assert cli_json("show", f"{address}@x")["step"] == 2


def test_the_bucket_stands_in_for_damage_and_never_takes_it(run, address):
    perform(run, f"save_to={address} save:1 finish save:2 close")
    damage(run, 2)
    assert perform(run, f"load_from={address} restore save:3")[:2] == [2, 3]
    damage(run, 3)
    assert "checksum" in cli("push", run, address, code=1).stderr
    assert history(address)["current"] == 2
    assert perform(run, f"{both(address)} restore close")[0] == 2
    cli("verify", run)


def test_a_job_that_cannot_upload_a_damaged_version_names_the_tensor(run, address):
    perform(run, "save:1")
    damage(run, 1)
    tensor = manifest_of(run, 1)["tensors"][0]
    [error] = errors_of(run, f"save_to={address} snapshot:x close")
    assert f"{tensor['component']}/{tensor['name']}" in error


@pytest.mark.parametrize("ahead", ["save:2", "save:2 save:3 save:4 save:5"])
def test_diverged_histories_are_an_error(run, address, ahead):
    perform(run, f"save_to={address} save:1 close")
    perform(run.with_name("other"), f"{both(address)} restore save:2 close")
    before = history(address)
    perform(run, f"restore {ahead}")
    assert "diverged" in errors_of(run, f"load_from={address} restore")[0]
    assert "diverged" in errors_of(run, f"save_to={address} restore close")[0]
    assert history(address) == before


def test_different_runs_are_an_error(run, address):
    perform(run.with_name("other"), f"save_to={address} save:1 close")
    assert "different runs" in errors_of(run, f"save_to={address} save:1 close")[0]
    assert "different runs" in errors_of(run, f"load_from={address} restore")[0]
    cli("verify", address)


def test_a_later_push_lists_nothing_and_sends_only_the_new_stats(run, address, proxy):
    perform(run, "save:1")
    line = (run / "stats.jsonl").read_text().replace('"loss"', f'"{"x" * 1000}"')
    (run / "stats.jsonl").write_text(line * 6000)
    perform(run, f"keep=9 save_to={address} restore save:2 finish save:3 finish save:4 close")
    third = next(i for i, request in enumerate(proxy.requests) if "v00000003" in request.path)
    later = proxy.requests[third:]
    assert not [r.path for r in later if "list-type" in r.path]
    assert sum(int(r.headers.get("Content-Length", 0)) for r in later) < 200_000
    assert rclone("cat", f"{address}/stats.jsonl") == (run / "stats.jsonl").read_text()
