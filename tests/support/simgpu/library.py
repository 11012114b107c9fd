"""Finds or compiles the simulator's library for the PyTorch that is imported."""

import fcntl
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import torch

SOURCES = Path(__file__).resolve().parent
DEFAULT_BUILD = SOURCES.parent.parent.parent / ".build"


def is_for_this_pytorch(library):
    """Whether it has this release's number, and looks for LibTorch in this environment."""
    release = re.match(r"\d+\.\d+\.\d+", torch.__version__)[0]
    content = library.read_bytes()
    return f"simgpu for PyTorch {release}\0".encode() in content and (
        os.fsencode(Path(sys.prefix) / "lib") in content
    )


def cached_name():
    """It depends on no path or time, so that a cache can be carried to another machine."""
    digest = hashlib.sha256(torch.version.git_version.encode())
    for source in sorted(SOURCES.glob("*.[ch]pp")):
        digest.update(source.read_bytes())
    return f"libsimgpu-{torch.__version__}-{digest.hexdigest()[:12]}.so"


def compile_to(library):
    home = Path(torch.__file__).parent
    partial = library.with_suffix(".partial")
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-O1", "-w", "-shared", "-fPIC"]
    command += [f"-I{home / 'include'}", f"-I{sys.prefix}/include", SOURCES / "simgpu.cpp"]
    command += [f"-L{home / 'lib'}", f"-L{sys.prefix}/lib", "-ltorch_cpu", "-lc10", "-o", partial]
    try:
        subprocess.run(command, check=True)
    except FileNotFoundError:
        raise ImportError(
            f"the simulated accelerator needs a C++20 compiler, or {library.name} in $SIMGPU_CACHE"
        ) from None
    partial.rename(library)


def find_library():
    built = Path(os.environ.get("SHARDKEEP_BUILD", DEFAULT_BUILD)) / "lib/libsimgpu.so"
    if built.exists() and is_for_this_pytorch(built):
        return built
    cache = Path(os.environ.get("SIMGPU_CACHE", DEFAULT_BUILD / "simgpu")).absolute()
    library = cache / cached_name()
    if not library.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with library.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # The ranks of a job all come here at once.
            if not library.exists():
                compile_to(library)
    return library
