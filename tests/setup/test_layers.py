"""The folders of src use only those before them, and each library is called from one."""

import re

from support.programs import ROOT

ORDER = [
    {"base"},
    {"layout"},
    {"catalog", "device"},
    {"comm"},
    {"store"},
    {"state"},
    {"engine"},
    {"partitions", "formats", "policy", "plot"},
    {"job"},
    {"api"},
    {"c", "doctor"},
    {"torch", "python"},
]
LEVELS = {folder: level for level, folders in enumerate(ORDER) for folder in folders}
INCLUDES = [
    (str(path.relative_to(ROOT / "src")), included)
    for path in (ROOT / "src").rglob("*.[ch]pp")
    for included in re.findall(r'^#include [<"](.*)[>"]', path.read_text(), re.MULTILINE)
]


def users_of(pattern):
    return {path.rpartition("/")[0] for path, name in INCLUDES if re.match(pattern, name)}


def test_no_folder_includes_a_later_one():
    upward = [
        (path, name)
        for path, name in INCLUDES
        if (ROOT / "src" / name).exists()
        and LEVELS[name.split("/")[0]] > LEVELS[path.split("/")[0]]
    ]
    assert upward == []


def test_hdf5_and_the_aws_sdk_are_each_called_from_one_folder():
    assert users_of(r"hdf5\.h|H5|store/hdf5/handle") == {"store/hdf5"}
    assert users_of("aws/") == {"store/s3/sdk"}


def test_the_engine_knows_no_store_by_name_and_the_catalog_no_mpi():
    assert "engine" not in users_of(r"store/\w+/")
    assert not users_of(r"mpi\.h|comm/") & {"base", "layout", "catalog"}


def test_the_lock_knows_only_the_paths_of_the_catalog():
    used = {name for path, name in INCLUDES if path.startswith("catalog/lock/")}
    assert {name for name in used if re.match("catalog/(?!lock/)", name)} == {"catalog/paths.hpp"}
