"""Plain CMake, as on a cluster with its own modules."""

import shutil
from pathlib import Path

import pytest
from support.programs import BUILD, ROOT, call, mpirun

CACHE = {
    line.split(":")[0]: line.partition("=")[2]
    for line in (BUILD / "CMakeCache.txt").read_text().splitlines()
}
TOOLS = [
    "-GNinja",
    f"-DCMAKE_C_COMPILER={CACHE['CMAKE_C_COMPILER']}",
    f"-DCMAKE_CXX_COMPILER={CACHE['CMAKE_CXX_COMPILER']}",
]
PREFIX = CACHE.get("CMAKE_PREFIX_PATH", "")


def test_an_installed_package_serves_a_project_outside_the_checkout(tmp_path):
    call("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    installed = (tmp_path / "first").rename(tmp_path / "moved")
    source = shutil.copytree(Path(__file__).parent / "downstream", tmp_path / "source")
    configure = ["cmake", "-S", source, *TOOLS, f"-DCMAKE_PREFIX_PATH={installed};{PREFIX}"]
    call(*configure, "-B", tmp_path / "build")
    call("cmake", "--build", tmp_path / "build")
    program = tmp_path / "build/downstream"
    assert "torch" not in call("ldd", program).stdout
    assert mpirun(2, program, tmp_path / "run").stdout.split() == ["1", "1"]
    assert mpirun(1, program, tmp_path / "run").stdout.split() == ["2"]
    call(installed / "bin/shardkeep", "verify", tmp_path / "run")
    if (BUILD / "lib/libshardkeep-torch.so").exists():
        call(*configure, "-B", tmp_path / "with-torch", "-DCOMPONENTS=torch")
        assert "libshardkeep-torch" in (tmp_path / "with-torch/build.ninja").read_text()


def test_the_core_is_configured_without_libtorch(tmp_path):
    flags = (f"-DCMAKE_PREFIX_PATH={PREFIX}", "-DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON")
    call("cmake", "-S", ROOT, "-B", tmp_path, *TOOLS, *flags)
    rules = (tmp_path / "build.ninja").read_text()
    assert "libshardkeep-core" in rules
    assert "libtorch" not in rules


@pytest.mark.parametrize(
    ("version", "parallel", "mpi", "cause"),
    [
        ("1.14.6", False, None, "is serial"),
        ("1.12.2", True, None, "too old"),
        ("1.14.6", True, "libmpi.so.12", "another MPI: it needs libmpi.so.12"),
    ],
)
def test_an_unfit_hdf5_is_refused_with_the_remedy(tmp_path, version, parallel, mpi, cause):
    hdf5 = tmp_path / "hdf5"
    (hdf5 / "include").mkdir(parents=True)
    (hdf5 / "lib").mkdir()
    (hdf5 / "include/hdf5.h").touch()
    (hdf5 / "include/H5pubconf.h").write_text(
        f'#define H5_VERSION "{version}"\n' + "#define H5_HAVE_PARALLEL 1\n" * parallel
    )
    link = [CACHE["CMAKE_C_COMPILER"], "-shared", "-xc", "/dev/null", "-xnone"]
    needed = []
    if mpi:
        call(*link, f"-Wl,-soname,{mpi}", "-o", hdf5 / "lib" / mpi)
        needed = ["-Wl,--no-as-needed", hdf5 / "lib" / mpi]
    call(*link, *needed, "-o", hdf5 / "lib/libhdf5.so")

    flags = (f"-DCMAKE_PREFIX_PATH={PREFIX}", f"-DHDF5_ROOT={hdf5}")
    result = call("cmake", "-S", ROOT, "-B", tmp_path / "build", *TOOLS, *flags, code=1)
    message = " ".join(result.stderr.split())
    assert cause in message
    assert "set HDF5_ROOT" in message
