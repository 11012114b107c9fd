"""Measures saves and restores with two ranks, on two test hosts that share a file system."""

import subprocess
import sys

from network import CASE_OF, network_cases
from report import report
from runner import chosen, common_parser
from samples import Samples
from support.hosts import SCRATCH, SHARED, Cluster
from support.programs import ROOT


def measure_on(file_system, options, results):
    """Writes the results as JSON, and returns whether every case ran."""
    hosts = SCRATCH / "hostfile"
    hosts.write_text("h1 slots=1\nh2 slots=1\n")
    variables = [
        f"PRTE_MCA_prte_default_hostfile={hosts}",
        "OMPI_MCA_mca_base_env_list=PATH;PYTHONPATH;GLOO_SOCKET_IFNAME=eth0;UCX_MEM_EVENTS",
    ]
    bench = [sys.executable, "-B", ROOT / "apps/bench/bench.py", *options, "--json"]
    bench += ["--file-system", file_system, "--disk", SHARED, "--pipes", SCRATCH]
    with Cluster(file_system) as cluster, results.open("w") as output:
        command = [*cluster.on("h1"), *variables, *bench]
        return subprocess.call([str(word) for word in command], stdout=output) == 0


def main():
    parser = common_parser("./run bench hosts", __doc__)
    parser.add_argument("--file-system", choices=CASE_OF, help="only this one")
    parser.add_argument("--quick", action="store_true", help="at a third of the size")
    arguments = parser.parse_args()
    homes = {
        case: file_system
        for file_system in ([arguments.file_system] if arguments.file_system else CASE_OF)
        for case in network_cases(file_system, SCRATCH, arguments.quick)
    }
    results = {name: SCRATCH / f"{name}.json" for name in chosen(homes, parser).values()}
    failures = [name for name in results if not measure_on(name, sys.argv[1:], results[name])]
    written = [path for path in results.values() if path.stat().st_size]
    report(Samples.read(*written), arguments.json, failures)


if __name__ == "__main__":
    main()
