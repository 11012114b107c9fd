"""Whatever happens between a job and its server, the bucket's history names a whole version."""

import json
import os
import shutil
from collections import Counter
from unittest import mock

import pytest
from support.faults import JOB, launch, outcomes_in, perform
from support.programs import Job, cli, cli_json, version_folder, wait_for
from support.s3 import history, keys, signed, unfinished_uploads

LARGE = "rows=60000"  # Three parts.


def require_whole(server, address):
    with mock.patch.dict(os.environ, AWS_ENDPOINT_URL=server):
        cli("verify", address, "--all")
    return history(address)["current"]


@pytest.mark.parametrize("fault", ["503", "reset", "lost answer", "short", "corrupt"])
def test_each_request_fails_once_and_the_run_gets_there_and_back(
    run, address, server, proxy, fault
):
    tries = Counter()

    def first_time(request):
        key = (request.method, request.path, request.headers.get("Range"))
        tries[key] += 1
        return fault if tries[key] == 1 else None

    proxy.fault_for = first_time
    perform(run, f"{LARGE} save_to={address} snapshots=2 save:1 finish save:2 close")
    assert require_whole(server, address) == 2
    shutil.rmtree(run)
    tries.clear()
    result = launch(run, f"{LARGE} load_from={address} restore")
    assert outcomes_in(result.stdout)[0].get("result") == 2, result.stdout + result.stderr
    assert "DAMAGED" not in result.stderr
    tries.clear()
    cli("pull", address, run)
    cli("verify", run, "--all")


@pytest.mark.parametrize("fault", ["503", "corrupt"])
def test_a_part_that_never_arrives_fails_only_close(run, address, server, proxy, fault):
    proxy.fault_for = lambda r: fault if "2/model.h5?partNumber=2" in r.path else None
    words = "keep=1 attempts=2 mirror_wait=4 save:1 finish save:2 mirrored close"
    outcomes = outcomes_in(launch(run, f"{LARGE} save_to={address} {words}").stdout)
    assert [o.get("result") for o in outcomes[2:4]] == [2, [1, 2, True]]
    assert "version 2 is committed in the folder, and is not in the bucket" in outcomes[4]["error"]
    assert require_whole(server, address) == 1


@pytest.mark.parametrize(
    "place",
    ["2/model.h5?partNumber=2", "2/model.h5?uploadId", "2/manifest", "epoch_2/manifest", "history"],
)
def test_a_job_that_is_killed_in_an_upload_is_caught_up_with(run, address, server, proxy, place):
    options = f"{LARGE} save_to={address} snapshots=2 keep=1"
    perform(run, f"{options} save:1 close")
    foreign = f"{address}-other/versions/v00000002/model.h5"
    signed("POST", f"{foreign}?uploads=")
    hung = []
    proxy.fault_for = lambda r: (
        r.method in ("PUT", "POST") and place in r.path and (hung.append(r) or "hang")
    )
    with Job(2, JOB, run, *f"{options} restore save:2 await:never".split()):
        wait_for(lambda: hung)
    assert require_whole(server, address) == 1
    own = f"{address}/versions/v00000002/model.h5"
    assert unfinished_uploads(own) == ("model.h5" in place)

    proxy.fault_for = lambda r: None
    perform(run, f"{options} restore close")
    assert require_whole(server, address) == 2
    assert not [key for key in keys(address) if "v00000001" in key]
    assert unfinished_uploads(foreign) == 1
    assert unfinished_uploads(own) == 0


def test_numbers_go_on_above_an_upload_whose_job_and_folder_are_lost(run, address, server, proxy):
    perform(run, f"save_to={address} save:1 close")
    proxy.fault_for = lambda r: r.method == "PUT" and "2/manifest" in r.path and "hang"
    with Job(2, JOB, run, f"save_to={address}", "restore", "save:2", "await:never"):
        wait_for(lambda: proxy.seen("PUT", "2/manifest"))
    shutil.rmtree(run)
    assert perform(run, f"save_to={address} load_from={address} restore save:2 close")[:2] == [1, 3]
    assert require_whole(server, address) == 3
    assert not [key for key in keys(address) if "v00000002" in key]


def test_a_stuck_server_stalls_no_save_and_the_mirror_skips_what_is_not_kept(run, address, proxy):
    proxy.fault_for = lambda r: r.method == "PUT" and "hang"
    words = "keep=1 snapshots=3 save:1 await:stuck save:2 save:3 save:4 save:5 await:free close"
    with Job(2, JOB, run, f"save_to={address}", *words.split()) as job:
        wait_for(lambda: proxy.seen("PUT", ""))
        run.with_suffix(".stuck").touch()
        job.read_until('"did":"save:5"')
        assert [path.name for path in sorted((run / "versions").iterdir())] == [
            "v00000001",
            "v00000005",
        ]
        proxy.released.set()
        run.with_suffix(".free").touch()
        assert job.finish() == 0
    assert '"error"' not in job.output
    assert [(v["version"], v["snapshot"]) for v in cli_json("ls", address)] == [
        (5, None),
        (3, "epoch_3"),
    ]
    assert not version_folder(run, 1).exists()


@pytest.mark.parametrize("ending", ["close", "finish", ""])
def test_a_job_gives_up_on_a_server_that_never_answers(run, address, proxy, ending):
    proxy.fault_for = lambda r: "partNumber" in r.path and "hang"
    words = f"{LARGE} save_to={address} mirror_wait=2 patience=999 save:1 {ending}"
    result = launch(run, words, code=0 if ending else 1)
    assert len(proxy.seen("PUT", "partNumber")) == 3
    assert "not in the bucket after a wait of 2 s" in (result.stdout if ending else result.stderr)


def test_of_two_jobs_that_race_for_the_history_one_loses(run, address, server, proxy):
    perform(run, f"save_to={address} save:1 finish save:2 close")
    rival = shutil.copytree(run, run.with_name("rival"))
    cli("switch", f"{rival}@1")
    proxy.fault_for = lambda r: r.method == "PUT" and "history" in r.path and "hang"
    proxy.requests.clear()
    with Job(1, JOB, run, f"save_to={address}", "restore", "save:3", "close") as job:
        wait_for(lambda: proxy.seen("PUT", "history"))
        cli("push", rival, address, "--endpoint", server)
        proxy.released.set()
        job.finish()
    assert "error" in json.loads(job.output.splitlines()[-1]), job.output
    assert require_whole(server, address) == 1
