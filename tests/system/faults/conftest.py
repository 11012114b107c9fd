import shutil

import pytest
from support.faults import perform


@pytest.fixture(scope="session")
def two_versions(tmp_path_factory):
    """The steps 1 and 2 of the scripted job. Do not change it."""
    run = tmp_path_factory.mktemp("base") / "run"
    perform(run, "save:1 save:2")
    return run


@pytest.fixture
def run(two_versions, tmp_path):
    return shutil.copytree(two_versions, tmp_path / "run")
