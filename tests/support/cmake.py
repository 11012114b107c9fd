"""How this build was configured, for tests that configure another."""

from support.programs import BUILD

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
