"""The command's help, its suggestions, and its progress."""

import re
import shlex
import sys

import pytest
from support.faults import injected, perform
from support.programs import CLI, cli, mpirun, on_terminal, write_sample


def verbs_of(*words):
    listed = cli(*words, "--help").stdout.partition("SUBCOMMANDS:")[2].partition("\n\n")[0]
    return [(*words, verb) for verb in re.findall(r"^  (\S+)", listed, re.MULTILINE)]


def test_every_verb_has_examples_and_they_are_right(tmp_path):
    perform(tmp_path / "runs/lm", "keep=9 save:1 save:900")
    (tmp_path / "shm").mkdir()
    verbs = [*verbs_of(), *verbs_of("local")]
    assert len(verbs) == 20
    for verb in verbs:
        lines = cli(*verb, "--help").stdout.partition("EXAMPLES:")[2].split("\n")
        examples = [shlex.split(line.partition("shardkeep ")[2]) for line in lines if line.strip()]
        assert examples, verb
        for words in examples:
            assert tuple(words[: len(verb)]) == verb
            words = [word.replace("/dev/shm", "shm") for word in words]
            if "s3://bucket/lm" in words:
                words += ["--credentials", "absent", "--endpoint", "http://127.0.0.1:1"]
            done = cli(*words, cwd=tmp_path, code=None)
            assert done.returncode in (0, 1, 3), (words, done.stderr)


@pytest.mark.parametrize(
    ("words", "code", "meant"),
    [
        ("verfy run", 2, "verify"),
        ("local comit a run", 2, "commit"),
        ("show run --tre", 2, "--tree"),
        ("prune run --keep-lats=1", 2, "--keep-last"),
        ("show run@before_decay", 3, "before-decay"),
        ("switch run@before", 3, "before-decay"),
        ("prune run --keep-best 1 --metric Loss", 2, "loss"),
        ("export run out/ --component modle", 2, "model"),
    ],
)
def test_a_slip_gets_the_nearest_name(run, words, code, meant):
    cli("snapshot", run, "before-decay")
    assert f'; did you mean "{meant}"?' in cli(*words.split(), cwd=run.parent, code=code).stderr


def test_a_verb_that_is_like_none_gets_the_help():
    assert 'no verb "frobnicate"; see shardkeep --help' in cli("frobnicate", code=2).stderr


def test_work_of_over_two_seconds_shows_its_rate_and_time_left_on_a_terminal_only(tmp_path):
    write_sample(tmp_path, 1, mebibytes=40, ranks=1)
    slowed = injected(tmp_path, "* read .h5 1+ sleep500")
    assert cli("verify", tmp_path, before=slowed).stderr == ""
    drawn = on_terminal(*slowed, CLI, "verify", tmp_path)
    assert re.search(r"verifying \[.*\] \d+%, [\d.]+ \w*B/s, (\d+ (h|min|s) )+left", drawn), drawn
    assert drawn.rpartition("\r\x1b[K")[2].startswith(f"{tmp_path}: version 1 is whole")
    assert "listing" not in on_terminal(CLI, "ls", tmp_path)


def test_the_bar_fits_a_narrow_terminal_whose_locale_is_not_installed(tmp_path, monkeypatch):
    write_sample(tmp_path, 1, mebibytes=40, ranks=1)
    monkeypatch.setenv("LC_ALL", "xx_XX.UTF-8")
    slowed = injected(tmp_path, "* read .h5 1+ sleep500")
    drawn = on_terminal(*slowed, CLI, "verify", tmp_path, "--all", columns=30)
    assert {len(line) for line in re.findall(r"\r(verifying \[.*?)\x1b", drawn)} == {29}


def test_under_a_launcher_the_bar_counts_the_bytes_of_all_ranks(tmp_path):
    write_sample(tmp_path, 1, mebibytes=200, ranks=1)
    slowed = injected(tmp_path, "0 read part.h5 1+ sleep900")
    # No launcher gives a rank a terminal for its errors.
    spawn = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
    drawn = mpirun(2, sys.executable, "-c", spawn, *slowed, CLI, "verify", tmp_path, "--all").stdout
    assert max(int(percent) for percent in re.findall(r"(\d+)%", drawn)) > 60
