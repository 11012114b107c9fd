"""The installed libraries export what the public headers declare, and nothing else."""

import re

import pytest
from support.programs import BUILD, ROOT, call

HEADERS = ROOT / "include/shardkeep"


def declared_in(folder):
    """The classes and functions at namespace scope."""
    text = "".join(header.read_text() for header in folder.glob("*.hpp"))
    classes = re.findall(r"^(?:class|struct) (\w+)[^;\n]*\{", text, re.MULTILINE)
    return {*classes, *re.findall(r"^[^\s/#}][^(\n]*?(\w+)\(", text, re.MULTILINE)}


def exported_by(library, kinds="TWBDRVu"):
    lines = call("nm", "--dynamic", "--demangle", "--defined-only", BUILD / "lib" / library).stdout
    return {line[19:] for line in lines.splitlines() if line[17] in kinds}


def owner_of(symbol):
    found = re.match(r"(?:\w+ for )?shardkeep::(?:detail::)?(\w+)(?!\w*::Impl)", symbol)
    return found and found[1]


@pytest.mark.parametrize(("name", "folder"), [("core", HEADERS), ("torch", HEADERS / "torch")])
def test_a_library_has_a_soversion_and_exports_only_its_public_api(name, folder):
    library, public = f"libshardkeep-{name}.so", declared_in(folder)
    if not (BUILD / "lib" / library).exists():
        pytest.skip("it is not in this build")
    assert re.search(
        rf"SONAME +{library}\.\d+\n", call("objdump", "-p", BUILD / "lib" / library).stdout
    )
    exported = exported_by(library)
    assert len(exported) > 10
    in_c = set(re.findall(r"(shardkeep_\w+)\(", (HEADERS / "shardkeep.h").read_text()))
    others = {symbol for symbol in exported if owner_of(symbol) not in public}
    assert others == (in_c if name == "core" else set())


def test_the_core_exports_all_of_its_public_api():
    public, defined = declared_in(HEADERS), exported_by("libshardkeep-internal.so", "T")
    wanted = {symbol for symbol in defined if owner_of(symbol) in public}
    assert len(wanted) > 50
    assert wanted - exported_by("libshardkeep-core.so") == set()
