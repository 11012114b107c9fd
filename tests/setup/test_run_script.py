"""How ./run gets its environment. A script that records its arguments stands in for the manager."""

import functools
import http.server
import shutil
import threading

import pytest
from support.programs import ROOT, call

MANAGER = """#!/bin/bash
[[ $1 == --version ]] && exit
echo "${0##*/} $*" >>"$HOME/calls"
while [[ $1 != --prefix ]]; do shift; done
mkdir -p "$2/bin"
printf '#!/bin/bash\\n' >"$2/bin/cmake"
chmod +x "$2/bin/cmake"
"""
BASICS = "bash cat chmod curl dirname mkdir mv nproc readlink rm uname wget"


@pytest.fixture
def home(tmp_path):
    """A checkout, and a PATH with no package manager."""
    for folder in ("checkout", "bin", "served"):
        (tmp_path / folder).mkdir()
    for name in ("run", "environment.yml"):
        shutil.copy(ROOT / name, tmp_path / "checkout")
    for tool in BASICS.split():
        if found := shutil.which(tool):
            (tmp_path / "bin" / tool).symlink_to(found)
    return tmp_path


@pytest.fixture
def server(home):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=home / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def run_script(home, server, *words, code=0):
    env = {"PATH": home / "bin", "HOME": home, "SHARDKEEP_MICROMAMBA_URL": f"{server}/micromamba"}
    return call(home / "checkout/run", *words, code=code, env=env, cwd="/")


def calls(home):
    return (home / "calls").read_text().splitlines()


def test_micromamba_is_downloaded_and_the_environment_made_once(home, server):
    (home / "served/micromamba").write_text(MANAGER)
    run_script(home, server, "build")
    run_script(home, server, "build")
    assert len(calls(home)) == 1
    assert calls(home)[0].startswith("micromamba create")

    (home / "served/micromamba").unlink()
    with open(home / "checkout/environment.yml", "a") as file:
        file.write("  - zlib\n")
    run_script(home, server, "build")
    assert len(calls(home)) == 2


@pytest.mark.parametrize("served", [None, "<html>Please log in</html>"])
def test_a_failed_download_says_so_and_is_not_kept(home, server, served):
    if served:
        (home / "served/micromamba").write_text(served)
    assert f"{server}/micromamba" in run_script(home, server, "build", code=1).stderr
    assert not (home / "checkout/.tools/micromamba").exists()


@pytest.mark.parametrize("name", ["mamba", "conda"])
def test_a_manager_on_the_path_is_used(home, server, name):
    (home / "bin" / name).write_text(MANAGER)
    (home / "bin" / name).chmod(0o755)
    run_script(home, server, "build")
    assert calls(home)[0].startswith(f"{name} env create")


def test_exec_sets_nothing_up(home, server):
    assert "./run build" in run_script(home, server, "exec", "true", code=1).stderr
    run_script(home, server, "frobnicate", code=2)
