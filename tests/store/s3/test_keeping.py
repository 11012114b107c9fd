"""A bucket ends up with all that the folder keeps, and loses nothing because a folder was lost."""

import re
import shutil
import sys
import time

from support.faults import JOB, launch, outcomes_in, perform
from support.programs import Job, call, cli, cli_json, damage, version_folder, wait_for
from support.s3 import history, new_address, proxied_server, versions_in

START = """
import os, sys, time, numpy, shardkeep as sk
run, address = sys.argv[1:]
state = {"model": {"w": numpy.zeros(10)}}
def job(**options):
    return sk.Checkpointer(run, save_to=address, load_from=address, **options)
def reader(version):
    one = sk.Reader(f"{run}@{version}")
    one.restore({})
    return one
def wait_for(name):
    while not os.path.exists(f"{run}.{name}"):
        time.sleep(0.01)
"""


def program(text, run, address):
    return sys.executable, "-c", START + text, run, address


def versions_of(run):
    return sorted(int(path.name[1:]) for path in (run / "versions").iterdir())


def order_of_uploads(proxy):
    paths = " ".join(request.path for request in proxy.seen("PUT", "manifest.json"))
    return re.findall(r"/(?:v0+)?(\w+)/manifest", paths)


def test_a_slow_bucket_gets_the_newest_first_and_then_all_that_is_kept(run, tmp_path):
    text = """
with job(keep_last=2, keep_every_steps=4, keep_best=(1, "loss", "min")) as ckpt:
    for step, loss in enumerate([9, 1, 8, 7, 6, 5, 4, 3, 2, 2, 2], 1):
        ckpt.save(state, step, {"loss": loss})
        if step == 1:
            wait_for("held")
        if step == 3:
            (pinning := reader(3)).pin(600)
        if step == 5:
            ckpt.snapshot("five")
    open(f"{run}.saved", "w").close()
"""
    (tmp_path / "server").mkdir()
    with proxied_server(tmp_path / "server") as proxy:
        address = new_address()
        proxy.hold()
        with Job(1, *program(text, run, address)) as job:
            wait_for(lambda: proxy.held)
            run.with_suffix(".held").touch()
            wait_for(run.with_suffix(".saved").exists)
            proxy.release()
            assert job.finish() == 0
        assert order_of_uploads(proxy) == ["1", "11", "five", "2", "3", "4", "8", "10"]
        assert versions_in(address) == versions_of(run) == [2, 3, 4, 8, 10, 11]
        cli("verify", address, "--all")


def test_older_versions_get_a_turn_while_the_saves_stay_ahead(run, address, proxy):
    perform(run, "keep=99 save:1 save:2", ranks=1)
    proxy.hold()
    words = [word for step in range(3, 8) for word in (f"await:{step}", f"save:{step}")]
    with Job(1, JOB, run, "keep=99", f"save_to={address}", "restore", *words, "close") as job:
        for step in range(3, 8):
            wait_for(lambda step=step: len(proxy.seen("PUT", "model.h5")) == step - 2)
            run.with_suffix(f".{step}").touch()
            job.read_until(f'"did":"save:{step}"')
            proxy.release(1)
        proxy.release()
        job.finish()
    assert order_of_uploads(proxy) == ["2", "3", "4", "5", "1", "7", "6"]


def test_what_an_outage_and_a_roll_back_left_behind_follows_at_a_restart(run, address, proxy):
    proxy.fault_for = lambda r: "reset"
    options = f"keep=99 save_to={address}"
    result = launch(run, f"{options} attempts=1 mirror_wait=0 save:1 save:2 save:3 switch:2 close")
    assert "is not in the bucket" in outcomes_in(result.stdout)[-1]["error"]
    proxy.fault_for = lambda r: None
    perform(run, f"{options} restore close")
    assert cli_json("ls", address) == cli_json("ls", run)
    assert versions_in(address) == [1, 2, 3]


def test_a_push_and_a_pull_move_a_whole_run_with_its_marks(run, address):
    perform(run, "keep=9 save:1 save:2 save:3 switch:2", ranks=1)
    call(*program('reader(1).attach_metrics({"score": 3}); reader(3).pin(600)', run, address))
    cli("push", run, address)
    cli("pull", address, run.with_name("copy"), "--all")
    listed = cli_json("ls", run.with_name("copy"))
    assert listed == cli_json("ls", run)
    assert (listed[0]["metrics"]["score"], listed[2]["pinned"]) == (3, True)
    cli("verify", run.with_name("copy"), "--all")
    assert cli_json("stats", f"{run.with_name('copy')}@3") == cli_json("stats", f"{run}@3")


def test_a_pull_adds_nested_scores_beside_those_of_the_folder(run, address):
    call(*program("with sk.Checkpointer(run) as ckpt: ckpt.save(state, 1)", run, address))
    copy = shutil.copytree(run, run.with_name("copy"))
    theirs = '{"val": {"loss": 1, "accuracy": 2}, "by": "them"}'
    call(*program(f"reader(1).attach_metrics({theirs})", run, address))
    call(*program('reader(1).attach_metrics({"val": {"loss": 3}})', copy, address))
    cli("push", run, address)
    cli("pull", address, copy)
    metrics = cli_json("ls", copy)[0]["metrics"]
    assert (metrics["val"], metrics["by"]) == ({"loss": 3, "accuracy": 2}, "them")


def test_a_version_whose_score_may_be_lost_with_the_folder_stays(run, address):
    call(*program("with job() as ckpt: ckpt.save(state, 1)", run, address))
    shutil.rmtree(run)
    second = """
with job(keep_last=1, keep_best=(1, "score", "max")) as ckpt:
    ckpt.restore(state)
    for step, metrics in ((2, {}), (3, {"score": 1})):
        ckpt.save(state, step, metrics)
        ckpt.finish(state)
"""
    call(*program(second, run, address))
    assert versions_in(address) == [1, 3]


def test_versions_that_only_the_bucket_has_are_judged_with_their_marks(run, address):
    first = """
with job() as ckpt:
    for step, score in enumerate([5, 1, 4, 3, 2], 1):
        reader(ckpt.save(state, step)).attach_metrics({"score": score})
    (pinning := reader(3)).pin(600)
"""
    second = """
with job(keep_last=1, keep_best=(1, "score", "min")) as ckpt:
    ckpt.restore(state)
    ckpt.save(state, 6, {"score": 9})
"""
    call(*program(first, run, address))
    shutil.rmtree(run)
    call(*program(second, run, address))
    assert versions_in(address) == [2, 3, 6]


def test_a_stale_folder_does_not_prune_what_another_found_to_be_the_best(run, address):
    options = 'keep_last=1, keep_best=(1, "score", "min")'
    start = f"with job({options}) as ckpt:\n ckpt.restore(state)\n "
    call(*program(start + "ckpt.save(state, 1)", run, address))
    other = shutil.copytree(run, run.with_name("other"))
    call(*program(start + 'reader(1).attach_metrics({"score": 1})', other, address))
    call(*program(start + 'ckpt.save(state, 2, {"score": 2})', run, address))
    assert versions_in(address) == [1, 2]


def test_a_kept_version_that_is_purged_from_the_folder_stays_in_the_bucket(run, address):
    words = f"keep=1 best=loss save_to={address} save:1 finish save:2 finish await:go save:3 close"
    with Job(1, JOB, run, *words.split()) as job:
        job.read_until('"did":"save:2"')
        shutil.rmtree(version_folder(run, 1))
        run.with_suffix(".go").touch()
        job.finish()
    assert versions_in(address) == [1, 2, 3]


def test_the_old_best_stays_in_the_bucket_until_the_new_one_is_there(run, address, proxy):
    text = """
with job(keep_last=1, keep_best=(1, "loss", "min")) as ckpt:
    ckpt.save(state, 1, {"loss": 5})
    ckpt.finish(state)
    ckpt.save(state, 2, {"loss": 6})
    wait_for("held")
    ckpt.save(state, 3, {"loss": 1})
    ckpt.save(state, 4, {"loss": 7})
    open(f"{run}.saved", "w").close()
"""

    def hold_all_but_the_first(request):
        if request.method == "PUT" and "1/manifest" in request.path:
            proxy.hold()

    proxy.fault_for = hold_all_but_the_first
    with Job(1, *program(text, run, address)) as job:
        wait_for(lambda: proxy.held)
        run.with_suffix(".held").touch()
        wait_for(run.with_suffix(".saved").exists)
        proxy.release(2)
        wait_for(lambda: proxy.seen("PUT", "3/model.h5"))
        assert history(address)["current"] == 4
        assert 1 in versions_in(address)
        proxy.release()
        assert job.finish() == 0
    assert versions_in(address) == [3, 4]


def test_a_damaged_version_is_reported_once_all_else_is_there(run, address):
    perform(run, "keep=9 save:1 save:2 save:3", ranks=1)
    damage(run, 1)
    closed = outcomes_in(launch(run, f"keep=9 save_to={address} restore close").stdout)[-1]
    assert "v00000001 cannot be uploaded" in closed["error"]
    assert versions_in(address) == [2, 3]
    assert "v00000001 cannot be uploaded" in cli("push", run, address, code=1).stderr
    shutil.rmtree(version_folder(run, 1))
    cli("push", run, address)


def test_a_job_waits_as_long_as_any_rank_gets_further(run, address, proxy):
    def slow(request):
        if "partNumber=2" in request.path and len(proxy.seen("PUT", request.path)) < 6:
            time.sleep(0.6)
            return "503"
        return None

    proxy.fault_for = slow  # Rank 1's part takes 4.5 s, and never stands still for 1.5 s.
    perform(run, f"rows=60000 save_to={address} mirror_wait=3 save:1 close")
    assert versions_in(address) == [1]
