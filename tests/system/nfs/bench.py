"""Measures saves and restores on NFS, with a rank on each of four hosts whose links are slow."""

import subprocess

from contenders import Contenders, Host
from nfs import HOSTS, nfs_cases
from runner import chosen, common_parser, measure
from support.hosts import SCRATCH, SHARED
from support.nfs import NfsCluster

MOUNTS = ("nfs3", "nfs4.2")


class InGuests(Contenders):
    """A named pipe joins only processes of one kernel, so each rank's orders are carried over."""

    def __init__(self, cluster):
        super().__init__(SCRATCH)
        self.cluster = cluster

    def start(self, command, ranks):
        hosts = self.cluster.hosts[:ranks]
        mpirun = [*self.cluster.on(hosts[0]), command[0], "--host", ",".join(hosts), *command[1:]]
        job = Host([str(word) for word in mpirun], ranks, self.pipes)
        for rank, host in enumerate(hosts):
            pipe = f"{job.folder.name}/{rank}"
            words = [*self.cluster.on(host), "sh", "-c", f"cat >{pipe}"]
            with open(pipe) as orders:
                subprocess.Popen([str(word) for word in words], stdin=orders)  # It ends with them.
        return job


def main():
    parser = common_parser("./run bench nfs", __doc__)
    parser.set_defaults(disk=SCRATCH)
    cluster = NfsCluster(HOSTS, MOUNTS)
    cases = chosen(nfs_cases(cluster, *(SHARED / mount for mount in MOUNTS)), parser)
    with cluster:
        measure(cases, InGuests(cluster), parser.parse_args())


if __name__ == "__main__":
    main()
