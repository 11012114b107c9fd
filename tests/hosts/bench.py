"""Runs the benchmark's case for a network file system, with its two ranks on two test hosts."""

import subprocess
import sys

from support.hosts import SCRATCH, SHARED, Cluster
from support.programs import ROOT

if __name__ == "__main__":
    hosts = SCRATCH / "hostfile"
    hosts.write_text("h1 slots=1\nh2 slots=1\n")
    variables = [
        f"PRTE_MCA_prte_default_hostfile={hosts}",
        "OMPI_MCA_mca_base_env_list=PATH;PYTHONPATH;GLOO_SOCKET_IFNAME=eth0;UCX_MEM_EVENTS",
    ]
    bench = [sys.executable, "-B", ROOT / "apps/bench/bench.py", "--network", SHARED]
    with Cluster("moosefs") as cluster:
        command = [*cluster.on("h1"), *variables, *bench, "--pipes", SCRATCH, *sys.argv[1:]]
        sys.exit(subprocess.call([str(word) for word in command]))
