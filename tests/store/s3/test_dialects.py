"""A proxy plays the ways in which other servers differ from MinIO.

tests/system/buckets has real ones.
"""

import os
import shlex
import shutil
from collections import Counter

import pytest
from support.faults import launch, perform
from support.programs import cli
from support.s3 import Refusal, history, rclone, unfinished_uploads

LARGE = "rows=60000"  # Three parts.


def give_long_stats(run):
    line = (run / "stats.jsonl").read_text()
    (run / "stats.jsonl").write_text(line + line.replace('"loss"', f'"{"x" * 1000}"') * 6000)


def require_mirror(run, address):
    cli("verify", address, "--all")
    assert cli("diff", run, address).stdout == "identical\n"
    assert rclone("cat", f"{address}/stats.jsonl") == (run / "stats.jsonl").read_text()


def refuse_quoted_etags(request):
    return (
        Refusal(412, "PreconditionFailed") if '"' in request.headers.get("If-Match", "") else None
    )


def test_a_server_that_takes_only_bare_etags_is_asked_once_with_quotes(run, address, proxy):
    proxy.fault_for = refuse_quoted_etags
    perform(run, f"save_to={address} save:1 finish save:2 finish save:3 close")
    require_mirror(run, address)
    assert len([r for r in proxy.requests if refuse_quoted_etags(r)]) == 1


def test_a_bare_etag_is_not_tried_on_an_object_that_has_changed(run, address, proxy, tmp_path):
    perform(run, f"save_to={address} save:1 close")
    perform(run, "restore save:2")
    (tmp_path / "rival").write_text("another job's")

    def rival_comes_first(request):
        if request.method == "PUT" and request.path.endswith("lm/stats.jsonl"):
            rclone("copyto", tmp_path / "rival", f"{address}/stats.jsonl")

    proxy.fault_for = rival_comes_first
    assert "another job has written it" in cli("push", run, address, code=1).stderr
    assert all(
        r.headers["If-Match"].startswith('"') for r in proxy.requests if "If-Match" in r.headers
    )
    assert history(address)["current"] == 1


@pytest.mark.parametrize(
    "refusal", [Refusal(501, "NotImplemented"), Refusal(400, "InvalidArgument")]
)
def test_what_a_server_cannot_copy_is_uploaded(run, address, proxy, refusal):
    proxy.fault_for = lambda r: refusal if "x-amz-copy-source" in r.headers else None
    perform(run, f"{LARGE} save:1")
    give_long_stats(run)
    perform(run, f"{LARGE} save_to={address} snapshots=1 restore save:2 finish save:3 close")
    require_mirror(run, address)
    assert len(proxy.seen("PUT", "epoch_3/model.h5")) == 3
    assert not [r for r in proxy.seen("PUT", "epoch_3") if "x-amz-copy-source" in r.headers]
    assert unfinished_uploads(f"{address}/snapshots/epoch_2/model.h5") == 0


@pytest.mark.parametrize("later", [None, Refusal(404, "NoSuchUpload")])
def test_a_conflict_is_tried_again_and_an_upload_that_it_drops_is_started_again(
    run, address, proxy, later
):
    tries, dropped = Counter(), []

    def conflict(request):
        if request.path in dropped:
            return later if request.method == "POST" else None
        key = request.path.partition("?")[0]
        if {"If-Match", "If-None-Match"} & {name.title() for name in request.headers}:
            tries[key] += 1
            if tries[key] == 1:
                dropped.extend([request.path] * (request.method == "POST"))
                return Refusal(409, "ConditionalRequestConflict")
        return None

    proxy.fault_for = conflict
    said = launch(run, f"{LARGE} save_to={address} save:1 finish save:2 close").stderr
    assert "tries version" not in said
    require_mirror(run, address)
    assert len(proxy.seen("POST", "1/model.h5?uploads")) == (2 if later else 1)


def test_a_bucket_in_another_region_is_found_there(run, address, proxy):
    def moved(request):
        here = "/eu-north-1/s3/" in request.headers["Authorization"]
        return (
            None
            if here
            else Refusal(301, "PermanentRedirect", [("x-amz-bucket-region", "eu-north-1")])
        )

    proxy.fault_for = moved
    perform(run, f"{LARGE} save_to={address} save:1 close")
    require_mirror(run, address)
    shutil.rmtree(run)
    proxy.requests.clear()
    cli("pull", address, run)
    assert len([r for r in proxy.requests if moved(r)]) == 1
    proxy.fault_for = lambda r: Refusal(301, "PermanentRedirect")
    assert "another endpoint or in another region" in cli("ls", address, code=1).stderr


def test_the_bucket_can_be_named_in_the_host(run, address, proxy):
    host = f"{address.split('/')[2]}.localhost:{proxy.server_port}"
    proxy.fault_for = lambda r: None if r.headers["Host"] == host else Refusal(403, "PathStyle")
    perform(run, f"{LARGE} snapshots=1 save:1")
    flags = ("--endpoint", f"http://localhost:{proxy.server_port}")
    cli("push", run, address, *flags, code=1)
    cli("push", run, address, *flags, "--virtual-host")
    cli("verify", address, "--all", *flags, "--virtual-host")


def test_a_command_sends_only_the_new_stats_also_for_a_snapshot(run, address, proxy):
    def sent_by_a_push():
        proxy.requests.clear()
        cli("push", run, address)
        return sum(int(r.headers.get("Content-Length", 0)) for r in proxy.seen("PUT", "stats"))

    perform(run, "save:1")
    assert sent_by_a_push() == (run / "stats.jsonl").stat().st_size
    assert sent_by_a_push() == 0
    give_long_stats(run)
    assert sent_by_a_push() > 6_000_000
    perform(run, "keep=9 snapshots=2 restore save:2 save:3")
    assert 0 < sent_by_a_push() < 1000
    require_mirror(run, address)
    name = "snapshots/epoch_2/stats.jsonl"
    assert rclone("cat", f"{address}/{name}") == (run / name).read_text()
    cli("switch", f"{run}@1")
    perform(run, "keep=9 restore save:7 save:8 save:9")
    cli("push", run, address)
    require_mirror(run, address)


def test_a_profiles_process_gives_keys_and_the_environment_does_not_override_a_named_one(
    address, tmp_path, monkeypatch
):
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    keys = f'{{"Version": 1, "AccessKeyId": "tester", "SecretAccessKey": "{secret}"}}'
    (tmp_path / "keys").write_text(keys)
    command = shlex.join(["cat", str(tmp_path / "keys")])
    (tmp_path / "config").write_text(f"[profile lab]\ncredential_process = {command}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    cli("ls", address, "--profile", "lab", code=3)
    assert "[other] has no keys" in cli("ls", address, "--profile", "other", code=1).stderr


def test_a_containers_role_is_asked_for_only_when_allowed(address, proxy, monkeypatch):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{proxy.url}/role")
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", proxy.url)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    proxy.fault_for = lambda r: Refusal(404, "None")
    cli("ls", address, code=1)
    assert not proxy.requests
    cli("ls", address, "--instance-metadata", code=1)
    assert proxy.seen("GET", "/role")
