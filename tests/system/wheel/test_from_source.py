import os
import shutil
import sys

import pytest
from support.programs import ROOT, call

USE = """
import numpy, shardkeep
assert "site-packages" in shardkeep.__file__
with shardkeep.Checkpointer("run") as ckpt:
    ckpt.save({"model": {"w": numpy.ones(3)}}, step=1)
"""


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_wheel_that_pip_builds_from_a_git_url_works_without_the_checkout(tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(
        ROOT,
        clone,
        ignore=shutil.ignore_patterns(
            ".git", ".env", ".build", ".tools", "build", "runs", "fixtures"
        ),
    )
    author = (
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=false",
    )
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "all"]):
        call("git", *words, cwd=clone)
    # Without optimisation it builds in half the time.
    env = os.environ | {"PYTHONPATH": "", "SKBUILD_CMAKE_BUILD_TYPE": "None"}
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")
    call(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        *offline,
        f"git+file://{clone}",
        cwd=tmp_path,
        env=env,
        timeout=850,
    )
    shutil.rmtree(clone)

    call(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    call(python, "-m", "pip", "install", *offline, *tmp_path.glob("*.whl"), env=env)
    call(python, "-c", USE, cwd=tmp_path, env=env)
    call(
        tmp_path / "venv/bin/shardkeep",
        "export",
        "run",
        "out.pt",
        "--format",
        "torch",
        cwd=tmp_path,
        env=env,
    )
    assert (tmp_path / "out.pt").exists()
