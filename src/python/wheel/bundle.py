"""Puts into an unpacked wheel all that its binaries need, but for the C runtime and MPI.

auditwheel would leave the C++ runtime, GLib and X11 to the system, where the first is often too old
and the others are missing. A second C++ runtime in a process would share symbols with the first,
whatever its file is called, and crash. So each symbol of a bundled library gets a prefix too. The
order of imports then cannot matter, and nothing that another package has loaded is used.
"""

import json
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util|gcc_s|mpi))\.so")
# What src/base/bundled.hpp finds, by its name there.
DATA = {"cacert.pem": "ssl/cacert.pem", "DejaVuSans.ttf": "fonts/DejaVuSans.ttf"}


def output_of(*command: str | Path) -> list[str]:
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.splitlines()


def libraries_of(binaries: Iterable[Path], prefix: Path) -> dict[str, Path]:
    """The environment's libraries that they need at any remove, by the names that they use."""
    found: dict[str, Path] = {}
    waiting = list(binaries)
    while waiting:
        for name in output_of("patchelf", "--print-needed", waiting.pop()):
            if name not in found and not SYSTEM.match(name) and "shardkeep" not in name:
                found[name] = (prefix / "lib" / name).resolve(strict=True)
                waiting.append(found[name])
    return found


def private_name(library: str) -> str:
    return library.replace("lib", "libshardkeep-", 1)


def symbols_of(binary: Path) -> set[str]:
    rows = (line.split() for line in output_of("nm", "--dynamic", "--defined-only", binary))
    return {name.partition("@")[0] for _, kind, name in rows if kind != "A"}


def forget_prefix(binary: Path, prefix: Path) -> None:
    """Libraries look there for settings and plugins. On a user's machine anyone might own it."""
    path = bytes(prefix)
    binary.write_bytes(binary.read_bytes().replace(path, b"/dev/null".ljust(len(path), b"/")))


def rename_versions(binary: Path) -> None:
    """auditwheel takes these for demands on the system, whichever library has them."""
    known = rb"(?<=\0)(GLIBCXX|CXXABI|ZLIB|LIBATOMIC)_[0-9A-Z_.]+(?=\0)"
    binary.write_bytes(re.sub(known, lambda name: name[0].lower(), binary.read_bytes()))


def copy_licences(files: set[Path], prefix: Path, into: Path) -> None:
    for record in prefix.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if files & {prefix / name for name in package["files"]}:
            folder = into / f"{package['name']}-{package['version']}"
            texts = Path(package["link"]["source"], "info/licenses")
            folder.mkdir(parents=True)
            if texts.exists():
                shutil.copytree(texts, folder, dirs_exist_ok=True)
            (folder / "ORIGIN").write_text(
                f"The conda-forge package {record.stem}, under {package['license']}.\n"
                "Its file names, symbol names and search paths have been changed.\n"
            )


def bundle(tree: Path, prefix: Path) -> None:
    package, folder = tree / "shardkeep", tree / "shardkeep/bundled"
    ours = [*package.glob("*.so"), package / "shardkeep"]
    libraries = libraries_of(ours, prefix)
    data = {name: prefix / source for name, source in DATA.items()} | {
        f"plplot/{file.name}": file
        for pattern in ("*.fnt", "*_default.pal")
        for file in prefix.glob(f"share/plplot*/{pattern}")
    }
    (folder / "plplot").mkdir(parents=True)
    for name, source in data.items():
        shutil.copy(source, folder / name)
    copies = [
        Path(shutil.copy(one, folder / private_name(name))) for name, one in libraries.items()
    ]
    licences = next(tree.glob("*.dist-info")) / "licenses"
    copy_licences({*libraries.values(), *data.values()}, prefix, licences)

    symbols = set().union(*map(symbols_of, [*copies, *package.glob("lib*.so")]))
    table = tree.parent / "symbols"
    table.write_text("".join(f"{name} shardkeep_{name}\n" for name in sorted(symbols)))
    renames = [
        word for name in libraries for word in ("--replace-needed", name, private_name(name))
    ]
    for binary in (*ours, *copies):
        path = "$ORIGIN" if binary in copies else "$ORIGIN/bundled:$ORIGIN"
        # Like mpi4py, it prefers the MPI in the environment of lib/pythonX.Y/site-packages.
        path += ":$ORIGIN/" + "../" * (len(binary.relative_to(tree).parts) + 2) + "lib"
        output_of("strip", "--strip-unneeded", binary)
        forget_prefix(binary, prefix)
        rename_versions(binary)
        output_of("patchelf", "--rename-dynamic-symbols", table, binary)
        output_of("patchelf", *renames, binary)
        if binary in copies:
            output_of("patchelf", "--set-soname", binary.name, binary)
        output_of("patchelf", "--force-rpath", "--set-rpath", path, binary)
