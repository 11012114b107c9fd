import sys
import tomllib
import warnings

import pytest
import torch
from support.programs import ROOT

import shardkeep as sk
from shardkeep._torch import release


@pytest.fixture(autouse=True)
def not_yet_warned(monkeypatch):
    monkeypatch.setattr(release, "WARNED_OF", set())


def warnings_of(*calls):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for call in calls:
            call()
    return [str(one.message) for one in caught]


def test_the_package_declares_the_oldest_tested_release():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    major, minor = release.OLDEST_TESTED
    assert project["optional-dependencies"]["torch"] == [f"torch>={major}.{minor}"]


@pytest.mark.parametrize("version", ["1.13.1", "2.7.0", "2.9.1+rocm6.4", "2.10.0a0+git1234"])
def test_an_older_release_gets_one_warning_that_names_the_oldest_tested(monkeypatch, version):
    monkeypatch.setattr(torch, "__version__", version)
    (text,) = warnings_of(release.warn_of_old_pytorch, release.warn_of_old_pytorch)
    assert f"PyTorch {version} is older than 2.11" in text


@pytest.mark.parametrize("version", ["2.11.0", "2.11.0a0+git1234", "2.100.0", "3.0.0", "unknown"])
def test_no_other_release_gets_a_warning(monkeypatch, version):
    monkeypatch.setattr(torch, "__version__", version)
    assert not warnings_of(release.warn_of_old_pytorch)


def test_a_program_without_pytorch_gets_no_warning_and_no_import(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch")
    assert not warnings_of(release.warn_of_old_pytorch)
    assert "torch" not in sys.modules


def test_a_reader_warns_of_an_older_release_and_still_restores(monkeypatch, run):
    with sk.Checkpointer(run) as ckpt:
        ckpt.save({"weights": torch.arange(3)}, 1)
    monkeypatch.setattr(torch, "__version__", "2.7.0")
    with pytest.warns(UserWarning, match="older than 2.11"):
        reader = sk.Reader(run)
    reader.restore(state := {"weights": torch.zeros(3, dtype=torch.int64)})
    assert state["weights"].tolist() == [0, 1, 2]
