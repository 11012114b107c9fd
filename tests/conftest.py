import shutil

import pytest
from support.programs import write_sample


@pytest.fixture(scope="session")
def sample_run(tmp_path_factory):
    """Versions 1 and 2 of the sample, saved on three ranks. Do not change it."""
    run = tmp_path_factory.mktemp("sample") / "run"
    for generation in (1, 2):
        write_sample(run, generation)
    return run


@pytest.fixture
def run(sample_run, tmp_path):
    """A copy of the sample run."""
    return shutil.copytree(sample_run, tmp_path / "run")
