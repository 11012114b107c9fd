"""Writes dist/gpu-kit around the wheel in dist. `./run gpu-kit` runs it."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
KIT = ROOT / "dist/gpu-kit"
LIMIT_BYTES = 55_000_000
# They keep their paths, so that they import each other as they do in the repository.
SOURCES = (
    "tests/python/device",
    "tests/support/devices.py",
    "tests/support/simgpu",
    "apps/bench/devices*.py",
    "dist/shardkeep-*.whl",
)


def copy_sources(kit):
    for pattern in SOURCES:
        if not (found := sorted(ROOT.glob(pattern))):
            sys.exit(f"gpu-kit: there is no {pattern}")
        for source in found:
            target = kit / source.relative_to(ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(source, target)
    (kit / "dist").rename(kit / "wheels")
    shutil.copy(HERE / "run.sh", kit)
    # Without this, pytest would take the settings of a project that the kit lies in.
    (kit / "pytest.ini").write_text(
        "[pytest]\naddopts = -p no:logging\ntmp_path_retention_policy = failed\n"
    )


def download_mpi(folder):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    command += ["--only-binary=:all:", "--python-version=3.11", "--platform=manylinux_2_28_x86_64"]
    subprocess.run([*command, *project["optional-dependencies"]["mpi"]], check=True)


def make(kit, limit_bytes=LIMIT_BYTES):
    """Returns its size. It leaves no kit if it fails."""
    shutil.rmtree(kit, ignore_errors=True)
    try:
        copy_sources(kit)
        download_mpi(kit / "wheels")
        size_bytes = sum(file.stat().st_size for file in kit.rglob("*") if file.is_file())
        if size_bytes >= limit_bytes:
            sys.exit(f"gpu-kit: it has {size_bytes:,} bytes, and must be under {limit_bytes:,}")
    except BaseException:
        shutil.rmtree(kit, ignore_errors=True)
        raise
    return size_bytes


if __name__ == "__main__":
    print(f"gpu-kit: {KIT} has {make(KIT) / 1e6:.1f} MB; copy it to a GPU and run its run.sh")
