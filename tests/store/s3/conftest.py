import os
import secrets
import shutil
import threading
from unittest import mock

import pytest
from minio import minio
from support.s3 import Proxy, signed


@pytest.fixture(scope="session", autouse=True)
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minio")
    with minio(folder) as env, mock.patch.dict(os.environ, env, clear=True):
        yield env["AWS_ENDPOINT_URL"]
    shutil.rmtree(folder)


@pytest.fixture
def address():
    """A prefix in a new bucket."""
    bucket = f"s3://b{secrets.token_hex(6)}"
    signed("PUT", bucket)
    return f"{bucket}/runs/lm"


@pytest.fixture
def proxy(server, monkeypatch):
    """Jobs and commands go through it, and rclone does not."""
    with Proxy(server) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running
        running.released.set()
        running.shutdown()


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"
