import os
import shutil
from unittest import mock

import pytest
from minio import minio
from support.s3 import new_address, proxy_for


@pytest.fixture(scope="session", autouse=True)
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minio")
    with minio(folder) as env, mock.patch.dict(os.environ, env, clear=True):
        yield env["AWS_ENDPOINT_URL"]
    shutil.rmtree(folder)


@pytest.fixture
def address():
    return new_address()


@pytest.fixture
def proxy(server, monkeypatch):
    """Jobs and commands go through it, and rclone does not."""
    with proxy_for(server) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"
