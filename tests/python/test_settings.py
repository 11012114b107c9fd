"""Settings from outside the program. They are read once, so each test starts a process."""

import json
import os
import re
import sys

import pytest
from support.programs import ROOT, call, cli

SAVE = """import json, sys, numpy, shardkeep as sk
with sk.Checkpointer(sys.argv[1], **json.loads(sys.argv[2])) as ckpt:
    ckpt.restore(state := {"w": numpy.ones(3)})
    ckpt.step(state, 1)
    ckpt.save(state, 1)"""


@pytest.fixture
def outside(tmp_path):
    def environment(site="", user="", **variables):
        (tmp_path / "shardkeep").mkdir(exist_ok=True)
        for path, text in (("site.toml", site), ("shardkeep/settings.toml", user)):
            (tmp_path / path).write_bytes(text if isinstance(text, bytes) else text.encode())
        given = {"SHARDKEEP_SITE_FILE": tmp_path / "site.toml", "XDG_CONFIG_HOME": tmp_path}
        return os.environ | {name: str(value) for name, value in (given | variables).items()}

    return environment


def save(run, environment, code=0, **options):
    return call(sys.executable, "-c", SAVE, run, json.dumps(options), env=environment, code=code)


def test_the_program_wins_over_the_environment_the_user_and_the_site(outside, run):
    quiet, loud = 'log_level = "off"', 'log_level = "info"'
    assert "saved" not in save(run, outside(quiet)).stderr
    assert "saved" in save(run, outside(quiet, loud)).stderr
    assert "saved" not in save(run, outside(quiet, loud, SHARDKEEP_LOG_LEVEL="off")).stderr
    # Also with the value that is the built-in default.
    assert "saved" in save(run, outside(SHARDKEEP_LOG_LEVEL="off"), log_level="info").stderr


def test_a_site_gives_the_local_folder(outside, run, tmp_path):
    (memory := tmp_path / "memory").mkdir()
    save(run, outside(f'local_dir = "{memory}"'), local_every_steps=1)
    assert list(memory.iterdir())


def test_a_programs_hints_are_added_to_the_sites(outside, run):
    site = outside(f'hints.cb_nodes = "{"1" * 2000}"')
    assert "cb_nodes" in save(run, site, code=1, hints={"other": "1"}).stderr
    save(run, site, hints={"cb_nodes": "1"})


@pytest.mark.parametrize("hint", ["cb_nodes = 0", "cb_nodes = -2", "cb_buffer_size = 0"])
def test_a_hint_that_would_crash_mpi_is_refused(outside, run, hint):
    assert "must be a positive integer" in save(run, outside(f"hints.{hint}"), code=1).stderr


def test_doctor_says_what_is_in_force_and_where_it_came_from(outside, tmp_path):
    site = (
        '\ufeff# The site\r\nwriter = "direct"\r\nlease_seconds = 5\r\n[hints]\r\ncb_nodes = 2\r\n'
    )
    environment = outside(site, "lease_seconds = 7.5", SHARDKEEP_HINTS="{a = true}")
    findings = json.loads(cli("doctor", tmp_path, "--json", env=environment).stdout)
    assert [one["detail"] for one in findings if one["topic"] == "in force"] == [
        'hints.a = "true", from the variable SHARDKEEP_HINTS',
        f'hints.cb_nodes = "2", from {tmp_path}/site.toml',
        f"lease_seconds = 7.5, from {tmp_path}/shardkeep/settings.toml",
        f'writer = "direct", from {tmp_path}/site.toml',
    ]


def test_no_other_variable_of_ours_is_taken_for_a_mistyped_setting(outside, tmp_path):
    sources = [*ROOT.glob("slurm/*"), *ROOT.glob("src/python/**/*.py")]
    names = {name for one in sources for name in re.findall(r"SHARDKEEP_\w+", one.read_text())}
    assert len(names) > 10
    assert (
        "the built-in defaults"
        in cli("doctor", tmp_path, env=outside(**dict.fromkeys(names, 1))).stdout
    )


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"site": "timout_seconds = 5"}, ['did you mean "timeout_seconds"', "site.toml"]),
        ({"user": 'writer = "dirct"'}, ['did you mean "direct"', "settings.toml"]),
        ({"user": "\nwriter = direct"}, ["not TOML", "line 2"]),
        ({"user": 'writer = "direct"'.encode("utf-16")}, ["UTF-8"]),
        ({"user": '[hints]\na = 1\nwriter = "direct"'}, ["above the line [hints]"]),
        ({"user": 'lease_seconds = "5"'}, ["must be a number"]),
        ({"SHARDKEEP_TIMEOUT_SECONDS": "0"}, ["from 1 to", "SHARDKEEP_TIMEOUT_SECONDS"]),
        ({"SHARDKEEP_WRITTER": "direct"}, ['did you mean "writer"']),
        ({"SHARDKEEP_SITE_FILE": "/nowhere.toml"}, ["no such file", "/nowhere.toml"]),
    ],
)
def test_a_wrong_setting_is_refused_before_the_run_is_made(outside, run, given, words):
    said = save(run, outside(**given), code=1).stderr
    assert [one for one in ["MisuseError", *words] if one not in said] == []
    assert not run.exists()
