import os

import pytest
from support.programs import call, wait_for


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A run folder that does not exist yet, on a cluster that is left idle."""
    assert "ClusterName=test" in call("cat", os.environ["SLURM_CONF"]).stdout
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "run"
    call("scancel", "--user=root")
    wait_for(lambda: not call("squeue", "--noheader").stdout, 90)


@pytest.fixture(params=["mpirun", "srun"])
def launcher(request):
    return request.param
