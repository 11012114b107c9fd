"""How this build was configured, for tests that configure another."""

import shutil

from support.programs import BUILD, ROOT, call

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


def build_example(name, installed, folder):
    source = shutil.copytree(ROOT / "apps/examples" / name, folder / "source")
    paths = f"-DCMAKE_PREFIX_PATH={installed};{PREFIX}"
    call("cmake", "-S", source, "-B", folder / "build", *TOOLS, paths)
    call("cmake", "--build", folder / "build", timeout=400)
    return folder / "build"
