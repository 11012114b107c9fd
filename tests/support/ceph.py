"""CephFS for the hosts of support/nfs.py: daemons beside this process, and the kernel's client."""

import contextlib
import subprocess
import uuid

from support.hosts import SCRATCH, SHARED
from support.nfs import OUTSIDE, side_by_side
from support.programs import call

FOLDER = SCRATCH / "ceph"
MOUNT = SHARED / "cephfs"
CONFIGURED = ("--conf", FOLDER / "ceph.conf")


def configure():
    settings = {
        "fsid": uuid.uuid4(),
        "mon_host": f"v1:{OUTSIDE}:6789",
        "public_addr": OUTSIDE,
        **{f"auth_{who}_required": "none" for who in ("cluster", "service", "client")},
        "keyring": "/dev/null",
        **{f"{kind}_data": FOLDER / kind for kind in ("mon", "osd", "mds")},
        **dict.fromkeys(("run_dir", "crash_dir"), FOLDER),
        **dict.fromkeys(("admin_socket", "log_file", "mon_cluster_log_file"), ""),
        "osd_objectstore": "memstore",
        "osd_pool_default_size": 1,
        "osd_crush_chooseleaf_type": 0,
    }
    for folder in (FOLDER / "osd", FOLDER / "mds", MOUNT):
        folder.mkdir(parents=True)
    lines = [f"{name} = {value}\n" for name, value in settings.items()]
    CONFIGURED[1].write_text("".join(["[global]\n", *lines]))


def ceph(*words):
    call("/usr/bin/python3", "-I", "/usr/bin/ceph", *CONFIGURED, *words)  # Debian's modules.


@contextlib.contextmanager
def cephfs(cluster):
    """Every host has it at MOUNT until the end of the block, or until that host is booted again."""
    with contextlib.ExitStack() as stack:

        def serve(kind, name, prepare=True):
            words = [f"ceph-{kind}", *CONFIGURED, "--id", name]
            if prepare:
                call(*words, "--mkfs")
            with open(FOLDER / f"{kind}.log", "w") as log:
                daemon = subprocess.Popen([*words, "--foreground"], stdout=log, stderr=log)
            stack.enter_context(daemon)
            stack.callback(daemon.kill)

        def on_hosts(script):
            side_by_side(lambda host: cluster.script(host, script), cluster.hosts)

        configure()
        serve("mon", "a")
        ceph("osd", "create")
        serve("osd", "0")
        for pool in ("metadata", "data"):
            ceph("osd", "pool", "create", pool, 4)
        ceph("fs", "new", "shared", "metadata", "data")
        serve("mds", "a", prepare=False)
        on_hosts(f"modprobe ceph; until mount -i -t ceph {OUTSIDE}:/ {MOUNT}; do sleep 0.5; done")
        stack.callback(on_hosts, f"umount --force {MOUNT}")
        yield
