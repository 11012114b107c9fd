"""On a server that ignores conditions, one job works as ever, and two never both succeed."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.faults import JOB, perform
from support.programs import Job, cli, cli_json, wait_for
from support.s3 import history, keys, proxy_for, rclone, versions_in


@pytest.fixture(autouse=True)
def lax_server(proxy, address):
    proxy.ignore_conditions(address)


def hang_at(proxy, place):
    """The first such write hangs. Returns a list that then has it."""
    hung = []

    def fault_for(request):
        if request.method == "PUT" and place in request.path and not hung:
            hung.append(request)
            return "hang"
        return None

    proxy.fault_for = fault_for
    return hung


def require_same(run, address):
    cli("verify", address, "--all")
    assert cli("diff", run, address).stdout == "identical\n"
    assert rclone("cat", f"{address}/stats.jsonl") == (run / "stats.jsonl").read_text()


@pytest.mark.parametrize("ignored", ["If-Match", "If-None-Match", "nothing"])
def test_the_probe_finds_either_condition_ignored_and_leaves_nothing(run, address, proxy, ignored):
    proxy.ignore_conditions(address, lambda r: ignored in r.headers)
    words = f"save_to={address} snapshots=2 save:1 finish save:2 finish switch:1 save:3 close"
    perform(run, words, ranks=1)
    require_same(run, address)
    left = sorted(key.rpartition(".")[2] for key in keys(address) if "claim" in key)
    assert left == ([] if ignored == "nothing" else ["json", "jsonl"])


@pytest.mark.parametrize(
    ("rival_does", "place"),
    [
        ("save:4", "3/model.h5"),
        ("save:4", "history"),
        ("switch:1", ".jsonl"),
        ("switch:1", "lm/stats"),
    ],
)
def test_a_rival_that_comes_between_two_writes_never_succeeds_too(
    run, address, proxy, place, rival_does
):
    perform(run, "keep=9 save:1 save:2", ranks=1)
    cli("push", run, address)
    rival = shutil.copytree(run, run.with_name("rival"))
    perform(run, "keep=9 restore save:3", ranks=1)
    perform(rival, f"keep=9 restore {rival_does}", ranks=1)
    hung = hang_at(proxy, place)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(cli, "push", run, address, code=None)
        wait_for(lambda: hung)
        codes = {rival: cli("push", rival, address, code=None).returncode}
        proxy.released.set()
        codes[run] = first.result().returncode
    assert sorted(codes.values()) == [0, 1]
    require_same(min(codes, key=codes.get), address)


def test_of_two_runs_that_claim_at_the_same_moment_one_wins(run, address, server, proxy):
    runs = [run, run.with_name("rival")]
    for step, folder in enumerate(runs, 1):
        perform(folder, f"save:{step}", ranks=1)
    meeting = threading.Barrier(2)

    def meet(request):
        if request.method == "PUT" and "/claim." in request.path:
            meeting.wait(60)

    def push(folder):
        with proxy_for(server) as own:
            own.fault_for, own.ignores = meet, proxy.ignores
            return cli("push", folder, address, "--endpoint", own.url, code=None).returncode

    with ThreadPoolExecutor() as threads:
        codes = list(threads.map(push, runs))
    assert sorted(codes) == [0, 1]
    require_same(runs[codes.index(0)], address)


def test_an_upload_in_parts_is_claimed_though_the_probe_passes(run, address, proxy):
    proxy.ignore_conditions(address, lambda r: r.method == "POST")
    rival = run.with_name("rival")
    perform(rival, "rows=90000 save:2", ranks=1)
    hung = hang_at(proxy, "partNumber=1")
    with Job(1, JOB, run, "rows=90000", f"save_to={address}", "save:1", "close") as job:
        wait_for(lambda: hung)
        cli("push", rival, address, code=1)
        proxy.released.set()
        job.finish()
    require_same(run, address)


@pytest.mark.parametrize(
    ("folder_is_lost", "place", "step"),
    [
        (False, "2/manifest", 2),
        (False, "history", 2),
        (True, "2/manifest", 1),
        (True, "lm/stats", 2),
    ],
)
def test_a_successor_goes_on_at_once_after_a_crash(
    run, address, proxy, folder_is_lost, place, step
):
    options = f"keep=1 save_to={address} load_from={address}"
    perform(run, f"{options} save:1 close", ranks=1)
    hung = hang_at(proxy, place)
    with Job(1, JOB, run, *f"{options} restore save:2 await:never".split()):
        wait_for(lambda: hung)
    if folder_is_lost:
        shutil.rmtree(run)
    resumed = perform(run, f"{options} restore finish save:3 close", ranks=1)[0]
    assert resumed == step
    require_same(run, address)
    assert [line["step"] for line in cli_json("stats", address)] == [*range(1, resumed + 1), 3]
    assert not [key for key in keys(address) if "v00000002" in key]


@pytest.mark.parametrize("place", ["2/manifest", "history"])
def test_a_job_that_was_taken_for_dead_leaves_its_successors_work_whole(run, address, proxy, place):
    options = f"keep=1 save_to={address} load_from={address}"
    perform(run, f"{options} save:1 close", ranks=1)
    hung = hang_at(proxy, place)
    successor = run.with_name("successor")
    with Job(1, JOB, run, *f"{options} restore save:2 close".split()) as job:
        wait_for(lambda: hung)
        perform(successor, f"{options} restore save:3 close", ranks=1)
        proxy.released.set()
        job.finish()
    assert '"error"' in job.output
    assert [history(address)["current"]] == versions_in(address) == [3]
    require_same(successor, address)
