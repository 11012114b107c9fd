import os
import socket

import pytest


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "use ./run test buckets"
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
