"""Starts real S3 servers. Their ports are fixed, since the tests have a network of their own."""

import contextlib
import json
import os
import subprocess
import uuid

from support.programs import call, wait_for

KEY, SECRET = "GK" + "1" * 24, "2" * 64
BUCKET = "runs"


def works(*command):
    with contextlib.suppress(subprocess.TimeoutExpired):
        return call(*command, code=None, timeout=10).returncode == 0


def request(endpoint, method, path, *words):
    """Returns the status."""
    signed = ("--aws-sigv4", "aws:amz:us-east-1:s3", "-u", f"{KEY}:{SECRET}")
    unsigned_body = ("-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD")
    output = ("-s", "-o", os.devnull, "-w", "%{http_code}", "-X", method)
    return int(
        call(
            "curl", *signed, *unsigned_body, *output, *words, f"{endpoint}/{path}", code=None
        ).stdout
    )


class Daemons(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def start(self, *command):
        log = self.enter_context((self.folder / f"{command[0]}.log").open("w"))
        daemon = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, cwd=self.folder)
        self.callback(daemon.wait)
        self.callback(daemon.kill)


def ceph(daemons):
    folder, cluster = daemons.folder, uuid.uuid4()
    (folder / "ceph.conf").write_text(f"""
[global]
fsid = {cluster}
mon host = v2:127.0.0.1:3300
public addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
ms mon client mode = crc
run dir = {folder}
admin socket =
log file = {folder}/$name.log
mon cluster log file = {folder}/cluster.log
crash dir = {folder}
keyring = {os.devnull}
mon data = {folder}/mon
mon data avail crit = 1
osd data = {folder}/osd
osd objectstore = memstore
osd pool default size = 1
osd pool default pg num = 4
osd pool default pgp num = 4
osd crush chooseleaf type = 0
rgw data = {folder}
rgw frontends = beast endpoint=127.0.0.1:7480
rgw thread pool size = 16
""")
    config = ("-c", folder / "ceph.conf")
    (folder / "osd").mkdir()
    call("ceph-mon", *config, "-i", "a", "--mkfs")
    daemons.start("ceph-mon", *config, "-i", "a", "-f")
    # Its command needs Debian's Python, and not the environment's.
    call("/usr/bin/python3", "/usr/bin/ceph", *config, "osd", "create", timeout=60)
    call("ceph-osd", *config, "-i", 0, "--mkfs")
    daemons.start("ceph-osd", *config, "-i", 0, "-f")
    user = ("--uid=tester", "--display-name=tester", f"--access-key={KEY}", f"--secret={SECRET}")
    call("radosgw-admin", *config, "user", "create", *user, timeout=120)
    daemons.start("radosgw", *config, "-f")
    wait_for(lambda: request("http://127.0.0.1:7480", "PUT", BUCKET) == 200)
    return "http://127.0.0.1:7480"


def seaweedfs(daemons):
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    users = {"identities": [{"name": "tester", "credentials": keys, "actions": ["Admin"]}]}
    (daemons.folder / "users.json").write_text(json.dumps(users))
    limits = ("-master.volumeSizeLimitMB=64", "-volume.max=64", "-volume.minFreeSpace=0")
    daemons.start(
        "weed", "server", "-ip=127.0.0.1", "-dir=.", *limits, "-s3", "-s3.config=users.json"
    )
    wait_for(lambda: request("http://127.0.0.1:8333", "PUT", BUCKET) == 200)
    return "http://127.0.0.1:8333"


def garage(daemons):
    folder = daemons.folder
    (folder / "garage.toml").write_text(f"""
metadata_dir = "{folder}/meta"
data_dir = "{folder}/data"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:3901"
rpc_public_addr = "127.0.0.1:3901"
rpc_secret = "{SECRET}"
[s3_api]
s3_region = "us-east-1"
api_bind_addr = "127.0.0.1:3900"
""")
    command = ("garage", "-c", folder / "garage.toml")
    daemons.start(*command, "server")
    wait_for(lambda: works(*command, "status"))
    node = call(*command, "node", "id", "-q").stdout.partition("@")[0]
    for words in (
        f"layout assign -z here -c 1G {node}",
        "layout apply --version 1",
        f"key import --yes {KEY} {SECRET}",
        f"bucket create {BUCKET}",
        f"bucket allow --read --write {BUCKET} --key {KEY}",
    ):
        call(*command, *words.split())
    return "http://127.0.0.1:3900"
