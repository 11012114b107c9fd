import os
import shutil
import sys

import pytest
from minio import free_port
from support.faults import launch, outcomes_in, perform
from support.programs import (
    BUILD,
    CLI,
    call,
    cli,
    cli_json,
    flip_bit,
    manifest_of,
    mpirun,
    version_folder,
)
from support.s3 import Refusal, keys, rclone


@pytest.fixture
def pushed(run, address):
    perform(run, "keep=9 snapshots=2 save:1 save:2 save:3")
    cli("push", run, address, "--current")
    return address


def test_push_and_pull_take_the_current_version_and_snapshots_or_all(run, pushed):
    copy = run.with_name("copy")
    assert cli_json("pull", pushed, copy) == {"current": 3}
    assert [v["version"] for v in cli_json("ls", copy)] == [3, 2]
    cli("push", run, f"{pushed}/")
    cli("push", run, pushed, "--all")
    cli("pull", pushed, copy, "--all")
    assert cli_json("ls", copy) == cli_json("ls", pushed) == cli_json("ls", run)
    for name in (
        "history.json",
        "latest",
        "config.json",
        "stats.jsonl",
        "snapshots/epoch_2/stats.jsonl",
    ):
        assert (copy / name).read_text() == (run / name).read_text()
    assert perform(copy, "restore save:4") == [3, 4]
    assert cli_json("pull", pushed, copy) == {"current": 4}


def test_show_and_verify_read_a_bucket(run, pushed):
    for selector in ("", "@3", "@step=3", "@epoch_2"):
        unshared = cli_json("show", f"{run}{selector}") | {"shares": []}  # A bucket has no links.
        assert cli_json("show", pushed + selector) == unshared
    cli("show", f"{pushed}@1", code=3)
    cli("ls", f"{pushed}-not", code=3)
    assert "needs a folder" in cli("switch", f"{pushed}@3", code=2).stderr
    mpirun(2, CLI, "verify", pushed, "--all")

    tensor = manifest_of(run, 3)["tensors"][0]
    flip_bit(version_folder(run, 3) / "model.h5", tensor["offset"])
    rclone(
        "copyto", "-I", version_folder(run, 3) / "model.h5", f"{pushed}/versions/v00000003/model.h5"
    )
    assert tensor["name"] in cli("verify", pushed, code=1).stdout
    assert "checksum" in cli("pull", pushed, run.with_name("copy"), code=1).stderr
    cli("ls", run.with_name("copy"), code=3)
    assert perform(run.with_name("new"), f"load_from={pushed} restore save:3") == [2, 4]


def test_listings_of_more_than_a_thousand_keys_are_whole(run, pushed, tmp_path):
    (tmp_path / "many").mkdir()
    for number in range(1100):
        (tmp_path / "many" / str(number)).touch()
    rclone("copy", "--transfers", 8, tmp_path / "many", f"{pushed}/versions/a")
    assert [v["version"] for v in cli_json("ls", pushed)] == [3, 2]
    perform(run, f"save_to={pushed} keep=1 restore save:4 close")
    assert not [key for key in keys(pushed) if "v00000003" in key]


def test_three_failures_are_told_apart_and_none_is_a_fresh_start(run, pushed, monkeypatch):
    secret = "a-wrong-secret-that-must-not-be-shown"
    cases = {
        "refuses the credentials": (pushed, {"AWS_SECRET_ACCESS_KEY": secret}),
        "does not exist": ("s3://no-such-bucket/run", {}),
        "cannot reach": (pushed, {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}),
    }
    for words, (address, variables) in cases.items():
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            said = [cli("ls", address, code=1).stderr, cli("push", run, address, code=1).stderr]
            new = run.with_name("new")
            said.append(outcomes_in(launch(new, f"load_from={address} restore").stdout)[0]["error"])
            saved, closed = outcomes_in(
                launch(new, f"save_to={address} attempts=1 mirror_wait=1 save:1 close").stdout
            )
            assert saved["result"] == 1
            shutil.rmtree(new)
        for message in [*said, closed["error"]]:
            assert [one for one in cases if one in message] == [words]
            assert secret not in message


def test_credentials_come_from_a_file_and_a_profile(pushed, tmp_path, server, monkeypatch):
    file = tmp_path / "credentials"
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    keys = f"aws_access_key_id = tester\r\naws_secret_access_key = {secret}"
    file.write_text(f"[lab]\r\n# a comment\r\n{keys}")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    cli("ls", pushed, "--credentials", file, "--profile", "lab", "--endpoint", server)
    assert "under [default]" in cli("ls", pushed, "--credentials", file, code=1).stderr
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    cli("ls", pushed, "--profile", "lab")


def test_no_metadata_service_is_asked_by_default(address, proxy, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", proxy.url)  # It stands in for one.
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "no credentials" in cli("ls", address, code=1).stderr
    assert not proxy.requests


def test_a_secret_in_an_address_is_refused_and_neither_shown_nor_stored(run, address, server):
    perform(run, "save:1")
    for words in (
        ["s3://key:hunter2@bucket/run"],
        ["s3://key:hunter2@bucket"],
        ["s3://key:a/hunter2@bucket/run"],
        [f"{address}?X-Amz-Signature=hunter2"],
        [address, "--endpoint", server.replace("//", "//key:hunter2@")],
        [address, "--endpoint", f"{server}/?sig=hunter2"],
        [address, "--credentials", server.replace("//", "//key:hunter2@")],
    ):
        for verb in (["ls"], ["push", run]):
            result = cli(*verb, *words, code=2)
            assert "hunter2" not in result.stdout + result.stderr
    assert not keys(address.rpartition("/")[0])


@pytest.mark.parametrize(
    "form",
    [
        "http://key:hunter2@127.0.0.1:{}",
        "http://key:hunter2@127.0.0.1:{}x",
        "key:hunter2 hunter2@127.0.0.1:{}",
        "wrong://key:hunter2@127.0.0.1:{}",
    ],
)
def test_the_password_of_a_proxy_that_fails_is_not_shown(address, monkeypatch, form):
    monkeypatch.setenv("http_proxy", form.format(free_port()))
    said = cli("ls", address, code=1).stderr
    assert "cannot reach" in said
    assert "hunter2" not in said


def test_a_signed_address_in_a_servers_answer_is_not_shown(address, proxy):
    message = "Go to https://mirror.example/lm?X-Amz-Signature=hunter2 instead"
    proxy.fault_for = lambda r: Refusal(400, "Moved", message=message)
    said = cli("ls", address, code=1).stderr
    assert "Go to" in said
    assert "hunter2" not in said


def test_a_version_that_a_pull_replaces_keeps_its_modes(run, pushed):
    folder = version_folder(run, 3)
    (folder / "manifest.json").write_text("damaged")
    modes = {folder: 0o750, folder / "manifest.json": 0o600, folder / "model.h5": 0o640}
    for path, mode in modes.items():
        path.chmod(mode)
    cli("pull", pushed, run)
    cli("verify", run)
    assert {path: path.stat().st_mode & 0o777 for path in modes} == modes


@pytest.mark.parametrize("name", ["config.json", "history.json", "latest", "stats.jsonl"])
def test_a_push_overwrites_no_object_of_the_users(run, address, tmp_path, name):
    perform(run, "save:1", ranks=1)
    (tmp_path / "own").write_text("mine")
    rclone("copyto", tmp_path / "own", f"{address}/{name}")
    assert "use another prefix" in cli("push", run, address, code=2).stderr
    assert keys(address) == {name}
    assert rclone("cat", f"{address}/{name}") == "mine"


def test_a_pull_keeps_numbers_that_the_bucket_has_used_from_coming_again(run, pushed):
    rclone("copyto", version_folder(run, 3) / "model.h5", f"{pushed}/versions/v00000007/model.h5")
    cli("pull", pushed, run)
    assert perform(run, "restore save:4") == [3, 8]


def test_a_push_mends_a_version_that_has_lost_a_file_in_the_bucket(run, pushed):
    rclone("deletefile", f"{pushed}/versions/v00000003/model.h5")
    cli("push", run, pushed)
    cli("verify", pushed)


def test_a_bucket_keeps_the_contract_of_a_source(address):
    mpirun(1, BUILD / "tests/core-tests", "[bucket]", env=os.environ | {"TEST_BUCKET": address})


def test_a_pull_of_many_files_raises_the_limit_on_descriptors(run, address):
    program = "import numpy, sys, shardkeep as sk\nwith sk.Checkpointer(sys.argv[1]) as ckpt:\n"
    call(
        sys.executable,
        "-c",
        program + " ckpt.save({str(n): numpy.ones(1) for n in range(80)}, 1)",
        run,
    )
    cli("push", run, address)
    cli("pull", address, run.with_name("copy"), before=("prlimit", "--nofile=64:4096"))
    cli("diff", run, run.with_name("copy"))


def test_a_dcp_job_that_has_lost_its_folder_must_load_the_mirror(run, address):
    program = """if True:
        import shutil, sys, pytest, torch, torch.distributed.checkpoint as dcp, shardkeep as sk
        from shardkeep.dcp import Reader, Writer
        run, bucket = sys.argv[1:]
        state = {"w": torch.zeros(2)}
        def save(step):
            writer = Writer(run, step=step, keep_last=2, save_to=bucket, load_from=bucket)
            dcp.save(state, storage_writer=writer)
        def steps():
            return [one.step for one in sk.Run(bucket).list()]

        assert steps() == []
        for step in (800, 900):
            with sk.Checkpointer(run, save_to=bucket, save_without_restore=True) as other:
                other.save({"model": {"w": torch.full((2,), float(step))}}, step)
            if step == 800:
                shutil.copytree(run, run + "-stale")
        state = {"model": state}
        shutil.rmtree(run)
        for step in (1, 900, None):
            with pytest.raises(dcp.CheckpointException, match="up to step 900 that this job"):
                save(step)
        shutil.rmtree(run)
        shutil.move(run + "-stale", run)
        dcp.load(state, storage_reader=Reader(run))
        with pytest.raises(dcp.CheckpointException, match="up to step 900 that this job"):
            save(801)
        assert steps() == [800, 900]

        shutil.rmtree(run)
        dcp.load(state, storage_reader=Reader(bucket + "@step=800"))
        save(801)
        save(None)
        assert steps() == [801, 802]

        shutil.rmtree(run)
        state["model"]["w"].zero_()
        reader = Reader(run, load_from=bucket)
        if reader.has_checkpoint():
            dcp.load(state, storage_reader=reader)

        dcp.save(state, storage_writer=Writer(run, step=1000, save_to=bucket, load_from=bucket))
        assert sk.load(bucket + "@step=1000")["model"]["w"].tolist() == [800, 800]
    """
    call(sys.executable, "-c", program, run, address)


def test_a_dcp_reader_takes_the_copy_whose_history_has_come_further(run, address):
    program = """if True:
        import shutil, sys, pytest, torch, torch.distributed.checkpoint as dcp, shardkeep as sk
        from shardkeep.dcp import Reader, Writer
        run, bucket = sys.argv[1:]
        stale, other = run + "-stale", run + "-other"
        def save(folder, step, **options):
            writer = Writer(folder, step=step, **options)
            dcp.save({"w": torch.tensor([step])}, storage_writer=writer)
        def loaded(address):
            state = {"w": torch.tensor([0])}
            dcp.load(state, storage_reader=Reader(address, load_from=bucket))
            return state["w"].item()

        assert not Reader(run, load_from=bucket).has_checkpoint()
        save(run, 1)
        assert Reader(run, load_from=bucket).has_checkpoint()
        assert loaded(run) == 1
        save(run, 2, save_to=bucket)
        shutil.copytree(run, stale)
        shutil.copytree(run, other)
        with sk.Checkpointer(run, save_to=bucket) as ckpt:
            ckpt.switch_to("1")
        assert loaded(stale) == 1  # Its highest version is the bucket's too.
        assert loaded(run + "-lost@2") == 2
        save(run, 3)
        assert loaded(run) == 3

        save(stale, 4, save_to=bucket, load_from=bucket)
        assert loaded(stale) == 4
        assert [one.step for one in sk.Run(bucket).list() if not one.abandoned] == [1, 4]
        save(other, 5)
        with pytest.raises(dcp.CheckpointException, match="have diverged"):
            loaded(other)
    """
    call(sys.executable, "-c", program, run, address)
