"""The answers of network and parallel file systems that no test host gives at will."""

import errno
import fcntl
import json
import signal

import pytest
from support.faults import injected, launch, outcomes_in, perform, require_recovery
from support.programs import CLI, cli, mpirun, version_folder


@pytest.mark.parametrize("code", [errno.ENOENT, errno.ESTALE])
def test_a_name_that_a_host_remembers_wrongly_is_looked_up_again(run, code):
    places = [
        "0 look history.json 1",
        "0 look history.json 3",
        "0 look v00000002/manifest.json 1",
        "0 look v00000002/manifest.json 3",
        "* look v00000002/model.h5 1",
        "1 open v00000003.partial/model.h5 1",
        "0 rename v00000003.partial 1",
        "0 link model.h5 1",
    ]
    faults = ";".join(f"{place} {code}" for place in places)
    result = launch(run, "restore save:3 snapshot:x", faults=faults)
    assert [outcome["result"] for outcome in outcomes_in(result.stdout)] == [2, 3, None]
    assert "shardkeep" not in result.stderr
    require_recovery(run, {3})


@pytest.mark.parametrize("name", ["history.json", "manifest.json", "latest", "stats.jsonl"])
def test_a_small_file_that_goes_stale_while_it_is_read_is_read_again(run, name):
    assert perform(run, "restore save:3", faults=f"0 read {name} 1 {errno.ESTALE}") == [2, 3]
    require_recovery(run, {3})


@pytest.mark.parametrize("nth", [1, 2, 3])
def test_bytes_that_a_cache_gets_wrong_once_are_no_damage(run, nth):
    result = launch(run, "restore", faults=f"* read v00000002/model.h5 {nth} half")
    assert outcomes_in(result.stdout)[0]["result"] == 2


def test_a_call_that_a_client_sends_again_after_it_has_worked_is_no_failure(run):
    twice = [
        "rename * 1+",
        "link * 1+",
        "remove * 1+",
        "mkdir .lease 1",
        "mkdir 3.partial 1",
        "mkdir /.partial 1",
    ]
    result = launch(
        run, "restore save:3 snapshot:x", faults=";".join(f"0 {one} twice" for one in twice)
    )
    assert [outcome.get("result", "failed") for outcome in outcomes_in(result.stdout)] == [
        2,
        4,
        None,
    ]
    assert "shardkeep" not in result.stderr
    require_recovery(run, {3})


def test_a_file_that_an_nfs_server_has_lent_out_is_waited_for(run):
    with open(run / "history.json", "r+") as lent:
        before = signal.signal(
            signal.SIGIO, lambda *_: fcntl.fcntl(lent, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        )
        fcntl.fcntl(lent, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        try:
            cli("verify", run)
        finally:
            signal.signal(signal.SIGIO, before)


def test_stale_data_that_is_still_there_is_an_error_that_may_pass_and_no_damage(run):
    result = launch(run, "restore heal restore", faults=f"1 read model.h5 1+ {errno.ESTALE}")
    failed, _, restored = outcomes_in(result.stdout)
    assert "Stale file handle" in failed["error"]
    assert restored["result"] == 2


@pytest.mark.parametrize(
    ("stripes", "warning"),
    [("", "shows no Lustre stripes"), ("1", "lfs setstripe -c 8"), ("8", None)],
)
def test_a_striping_hint_that_has_no_effect_is_reported_once(run, stripes, warning):
    lustre = ["env", f"FAULT_STRIPES={stripes}"]
    printed = launch(run, "stripes=8 restore save:3 save:4", before=lustre).stderr
    assert printed.count("ignored") == bool(warning)
    assert (warning or "") in printed


def test_doctor_finds_ranks_that_lose_bytes_in_a_shared_page(tmp_path):
    command = [*injected(tmp_path, "1 write page 1 drop"), CLI, "doctor", tmp_path, "--json"]
    found = json.loads(mpirun(2, *command, code=1).stdout)
    assert [one["topic"] for one in found if one["level"] == "broken"] == ["shared pages"]


def test_a_version_has_more_files_than_communicators_or_the_usual_descriptors(tmp_path):
    run, usual = tmp_path / "run", ["prlimit", "--nofile=1024:4096"]
    assert perform(run, "files=1100 save:1", before=usual) == [1]
    assert perform(run, "files=1100 restore", ranks=3, before=usual) == [1]
    assert len(list(version_folder(run, 1).glob("*.h5"))) == 1101
    cli("verify", run)
