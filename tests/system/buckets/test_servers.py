"""A run's whole life on S3 servers other than MinIO. docs/s3.md has what each of them does."""

import secrets
import shutil

import pytest
import servers
from support.faults import perform
from support.programs import cli, cli_json
from support.s3 import proxy_for

LARGE = "rows=60000"  # Three parts.


@pytest.fixture(scope="module", params=["ceph", "seaweedfs", "garage"])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with servers.Daemons(folder) as daemons:
        yield request.param, getattr(servers, request.param)(daemons)
    shutil.rmtree(folder)


@pytest.fixture
def proxy(server, monkeypatch):
    with proxy_for(server[1]) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", servers.KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", servers.SECRET)
        yield running


@pytest.fixture
def address():
    return f"s3://{servers.BUCKET}/{secrets.token_hex(4)}"


@pytest.mark.usefixtures("proxy")
def test_a_run_is_mirrored_pruned_switched_and_resumed_from_the_bucket_alone(tmp_path, address):
    run, options = (
        tmp_path / "run",
        f"{LARGE} save_to={address} load_from={address} keep=2 snapshots=2",
    )
    perform(run, f"{options} save:1 finish save:2 finish save:3 finish switch:2 close")
    shutil.rmtree(run)
    assert perform(run, f"{options} restore save:3 finish save:5 close", ranks=3)[:2] == [2, 4]
    assert [one["version"] for one in cli_json("ls", address) if not one["snapshot"]] == [4, 5]
    cli("verify", address, "--all")
    cli("pull", address, tmp_path / "copy")
    assert cli("diff", run, tmp_path / "copy").stdout == "identical\n"
    assert [line["step"] for line in cli_json("stats", address)] == [1, 2, 3, 5]


def test_only_new_stats_are_sent(tmp_path, address, proxy):
    run = tmp_path / "run"
    perform(run, "save:1")
    line = (run / "stats.jsonl").read_text().replace('"loss"', f'"{"x" * 1000}"')
    (run / "stats.jsonl").write_text(line * 6000)
    cli("push", run, address)
    perform(run, "restore save:2")
    proxy.requests.clear()
    cli("push", run, address)
    assert sum(int(r.headers.get("Content-Length", 0)) for r in proxy.seen("PUT", "stats")) < 1000
    assert cli("stats", address).stdout == cli("stats", run).stdout


def test_of_two_writers_that_race_one_loses(tmp_path, address, proxy, server):
    run = tmp_path / "run"
    perform(run, f"save_to={address} save:1 finish save:2 close")
    rival = shutil.copytree(run, tmp_path / "rival")
    cli("switch", f"{rival}@1")
    perform(run, "restore save:3")
    pushes = []

    def rival_comes_between(request):
        if request.method == "PUT" and "history" in request.path and not pushes:
            pushes.append(cli("push", rival, address, "--endpoint", server[1], code=None))

    proxy.fault_for = rival_comes_between
    pushes.append(cli("push", run, address, code=None))
    # Under conditions the first to write wins, and under claims the first to claim.
    uses_claims = server[0] == "garage"
    assert [push.returncode for push in pushes] == ([1, 0] if uses_claims else [0, 1])
    assert "another job has written it" in pushes[0].stderr + pushes[1].stderr
    assert cli_json("show", address)["version"] == (3 if uses_claims else 1)
    cli("verify", address, "--all")


def test_only_ceph_needs_an_etag_without_quotes(tmp_path, address, proxy, server):
    perform(tmp_path / "run", f"save_to={address} save:1 finish save:2 close")
    bare = [r for r in proxy.requests if r.headers.get("If-Match", '"')[0] != '"']
    assert bool(bare) == (server[0] == "ceph")
