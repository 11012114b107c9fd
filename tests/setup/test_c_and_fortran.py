"""Programs in C and Fortran that use an installed shardkeep."""

import os
import re
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.cmake import CACHE, PREFIX, TOOLS, build_example
from support.programs import ROOT, Job, call, cli, cli_json, mpirun

HERE = Path(__file__).parent
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")


def killed_on_four_and_resumed_on_three(program, folder):
    """Returns the folders of the last version, and of an unbroken run's."""
    with Job(4, program, folder / "resumed", 10**8) as job:
        job.read_until("saved step 400")
    steps = cli_json("show", folder / "resumed")["step"] + 250
    assert "the rank count was 4" in mpirun(3, program, folder / "resumed", steps).stderr
    mpirun(2, program, folder / "unbroken", steps)
    assert cli_json("show", folder / "resumed")["step"] == steps
    return steps, [max((folder / run / "versions").iterdir()) for run in ("resumed", "unbroken")]


def test_the_particles_in_c_end_like_an_unbroken_run(installed, tmp_path):
    program = build_example("09_particles", installed, tmp_path) / "particles"
    steps, folders = killed_on_four_and_resumed_on_three(program, tmp_path)
    ends = []
    for folder in folders:
        with h5py.File(folder / "particles.h5") as file:
            order = file["id"][:, 0].argsort()
            assert file["id"][:, 0][order].tolist() == list(range(2000))
            assert file["motion"].attrs["units"] == "m, m/s"
            assert file.attrs["shardkeep/step"] == str(steps)
            ends.append(file["motion"][...][order])
    assert np.array_equal(*ends)
    assert np.abs(ends[0][:, 3:]).mean() > 0.01


def test_the_stencil_in_fortran_ends_like_an_unbroken_run(installed, tmp_path):
    program = build_example("10_stencil", installed, tmp_path) / "stencil"
    steps, folders = killed_on_four_and_resumed_on_three(program, tmp_path)
    cli("diff", tmp_path / "resumed", tmp_path / "unbroken")
    with h5py.File(folders[0] / "block.h5") as file:
        assert (file["u"].shape, file["u"].attrs["units"]) == ((16, 20, 24), "K")
        assert 100 > file["u"][8, 10, 0] > file["u"][8, 10, 1] > 0
        assert file["time"][()] == pytest.approx(steps / 100)


def test_each_example_has_under_25_lines_for_its_checkpoints():
    source = (ROOT / "apps/examples/09_particles/main.c").read_text()
    ours = source.partition("/* The checkpoints. */")[2].partition("int main")[0]
    assert "shardkeep_" not in source.replace(ours, "")
    assert 0 < len([line for line in ours.splitlines() if re.search(r"\w", line)]) < 25
    source = (ROOT / "apps/examples/10_stencil/main.f90").read_text()
    assert 0 < len(re.findall(r"(?m)^[^!\n]*(ckpt|shardkeep)", source)) < 25


def pkg_config(installed, *words):
    folders = [next(installed.glob("lib*/pkgconfig")), Path(PREFIX, "share/pkgconfig")]
    environment = os.environ | {"PKG_CONFIG_PATH": os.pathsep.join(map(str, folders))}
    return shlex.split(call("pkg-config", *words, env=environment).stdout)


def test_a_program_in_c99_builds_by_pkg_config(installed, tmp_path):
    flags = pkg_config(installed, "--cflags", "--libs", "shardkeep")
    call("mpicc", "-std=c99", *STRICT, HERE / "calls.c", *flags, "-o", tmp_path / "calls")
    mpirun(2, tmp_path / "calls", tmp_path / "run", tmp_path / "drifted")
    with h5py.File(next(tmp_path.glob("run/versions/*/mesh.h5"))) as file:
        assert (file["u"][:].tolist(), file["cells"][:].tolist()) == (
            [1, 2, 3, 4],
            [10, 20, 30, 40],
        )


def test_a_program_in_fortran_builds_by_pkg_config(installed, tmp_path):
    sources = pkg_config(installed, "--variable=fortran_sources", "shardkeep")
    flags = ("-std=f2018", *STRICT, "-O3", "-flto", *sources, HERE / "calls.f90")
    call("mpifort", *flags, *pkg_config(installed, "--libs", "shardkeep"), cwd=tmp_path)
    mpirun(2, tmp_path / "a.out", tmp_path / "run")


def test_the_slurm_scripts_are_installed(installed):
    (folder,) = pkg_config(installed, "--variable=slurmdir", "shardkeep")
    assert sorted(os.listdir(folder)) == sorted(os.listdir(ROOT / "slurm"))
    assert os.access(Path(folder, "chain.sh"), os.X_OK)


@pytest.mark.parametrize(
    ("flag", "message"),
    [("-std=c++17", r"needs C\+\+20"), ("-DJSON_DIAGNOSTICS=1", r"built with nlohmann_json 3\.")],
)
def test_a_compiler_or_a_json_that_does_not_fit_gets_one_message(
    installed, tmp_path, flag, message
):
    flags = (
        "-std=c++20",
        flag,
        "-fsyntax-only",
        *pkg_config(installed, "--cflags", "shardkeep-cxx"),
    )
    (source := tmp_path / "main.cpp").write_text("#include <shardkeep/shardkeep.hpp>\n")
    (error,) = re.findall("error.*", call("mpicxx", *flags, source, code=1).stderr)
    assert re.search(message, error)


def test_a_project_in_cpp17_without_that_json_can_use_the_c_api(installed, tmp_path):
    (tmp_path / "main.cpp").write_text("""#include <shardkeep/shardkeep.h>
static_assert(__cplusplus < 202002L);
int main() { return shardkeep_save(nullptr, 1) == SHARDKEEP_MISUSE ? 0 : 1; }""")
    (tmp_path / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.24)
project(old CXX)
set(CMAKE_CXX_STANDARD 17)
find_package(shardkeep REQUIRED ${wanted})
add_executable(old main.cpp)
target_link_libraries(old shardkeep::c)""")
    configure = ("cmake", "-S", tmp_path, "-B", tmp_path / "build", *TOOLS)
    paths = f"-DCMAKE_PREFIX_PATH={installed};{PREFIX}"
    refusal = call(*configure, paths, "-DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON", code=1)
    assert "ask for COMPONENTS c" in " ".join(refusal.stderr.split())
    call(*configure, "-Dwanted=c")
    call("cmake", "--build", tmp_path / "build")
    call(tmp_path / "build/old")


def test_shardkeep_itself_refuses_a_compiler_below_cpp20(tmp_path):
    (old := tmp_path / "c++").write_text(
        f'#!/bin/sh\nexec {CACHE["CMAKE_CXX_COMPILER"]} "$@" -std=c++17\n'
    )
    old.chmod(0o755)
    tools = (*TOOLS, f"-DCMAKE_CXX_COMPILER={old}")
    assert "needs C++20" in call("cmake", "-S", ROOT, "-B", tmp_path / "b", *tools, code=1).stderr
