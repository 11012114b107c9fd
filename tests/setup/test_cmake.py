"""Plain CMake, as on a cluster with its own modules."""

import pytest
from support.cmake import CACHE, PREFIX, TOOLS
from support.programs import ROOT, call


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
