"""Makes the manylinux wheel. `./run wheel` runs it, in an environment made for that."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from bundle import bundle

ROOT = Path(__file__).parents[3]
PREFIX = Path(sys.prefix)


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def compile_wheel(python: Path, build: Path, into: Path, *settings: str) -> Path:
    """A wheel that still needs this environment's libraries."""
    defined = {
        "CMAKE_PREFIX_PATH": PREFIX,
        "CMAKE_C_COMPILER": PREFIX / "bin/gcc",
        "CMAKE_CXX_COMPILER": PREFIX / "bin/g++",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "SHARDKEEP_PLOTS": "ON",
        "SHARDKEEP_S3": "ON",
    }
    shutil.rmtree(build, ignore_errors=True)  # With the same path, ccache has the core.
    run(
        *(python, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation"),
        *(f"-Ccmake.define.{name}={value}" for name, value in defined.items()),
        *(f"-Cbuild-dir={build}", *settings, f"--wheel-dir={into}", str(ROOT)),
    )
    return next(into.glob("*.whl"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("python311", type=Path, help="it lacks the stable ABI that nanobind needs")
    parser.add_argument("glibc", help="the oldest that the wheel runs on")
    parser.add_argument("dist", type=Path)
    arguments = parser.parse_args()
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory(dir=arguments.build) as name:
        work, build = Path(name), arguments.build / "cmake"
        print("wheel: compiling", file=sys.stderr)
        stable = compile_wheel(Path(sys.executable), build, work / "stable", "-Cwheel.py-api=cp312")
        older = compile_wheel(arguments.python311, build, work / "older")
        run("wheel", "unpack", stable, "--dest", work / "tree")
        tree = next((work / "tree").iterdir())
        # Python 3.11 prefers a module with its own suffix, so one wheel serves it and all later.
        with zipfile.ZipFile(older) as archive:
            archive.extractall(tree, [one for one in archive.namelist() if "_core.cpython" in one])
        print("wheel: bundling the libraries", file=sys.stderr)
        bundle(tree, PREFIX)
        run("wheel", "pack", tree, "--dest-dir", work)
        run("wheel", "tags", "--remove", "--python-tag", "cp311", *work.glob("*.whl"))
        for old in arguments.dist.glob("shardkeep-*.whl"):
            old.unlink()
        # All is inside already, so this only checks the promise of the tag, and then gives it.
        tag = f"manylinux_{arguments.glibc.replace('.', '_')}_{platform.machine()}"
        run(
            *("auditwheel", "repair", "--plat", tag, "--only-plat", "--exclude", "libmpi.so.40"),
            *("--wheel-dir", arguments.dist, *work.glob("*.whl")),
        )


if __name__ == "__main__":
    main()
