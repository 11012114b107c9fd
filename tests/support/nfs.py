"""An NFS server and its clients, inside tests/system/hosts/enclose.sh.

Each is a User-Mode Linux kernel with a page cache of its own, and a disk that outlasts a cut of
its power. System calls and page faults are slow there, so tests count calls and do not time them.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.hosts import MPI_OVER_TCP, MPI_PROGRAMS, SCRATCH, SHARED, Machines
from support.programs import BUILD, ROOT, call, wait_for

NETWORK = "10.77.0.0/24"
OUTSIDE = "10.77.0.254"  # This process, as the guests see it.
GUESTS = Path("/mnt/guests")  # Their memory lies here, which is a tmpfs.
EXPORT = "/run/disk/export"
SMALL_EXPORT_MIB = 32
# For each folder in SHARED, the mount's options and what it mounts. The server has its own disk
# under the same names, so a path means the same everywhere.
MOUNTS = {
    "nfs3": ("vers=3", ""),
    "nfs4.1": ("vers=4.1", ""),
    "nfs4.2": ("vers=4.2", ""),
    "nolock": ("vers=3,nolock,nosharecache", ""),
    "small3": ("vers=3", "/small"),
    "small4.2": ("vers=4.2", "/small"),
}
# A guest that yields keeps this machine's processor, so a rank that waits has to sleep.
SLEEP_WHEN_IDLE = {
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_threads_pthreads_yield_strategy": "nanosleep",
    "OMPI_MCA_threads_pthreads_nanosleep_time": "500000",
}
# The lease has its default length, and the grace after a reboot the least that is allowed.
SERVE = f"""
modprobe -a nfsd sch_htb sch_netem cls_u32
mkdir -p {EXPORT}/small
mount /dev/ubdb {EXPORT}/small
mount -t nfsd none /proc/fs/nfsd
mount -t rpc_pipefs none /run/rpc_pipefs
echo 1048576 >/proc/fs/nfsd/max_block_size # The default shrinks with the memory.
nfsdcld
: >/var/lib/nfs/etab
exportfs -i -o rw,no_root_squash,no_subtree_check,fsid=0 {NETWORK}:{EXPORT}
exportfs -i -o rw,no_root_squash,no_subtree_check,fsid=1 {NETWORK}:{EXPORT}/small
rpc.mountd
rpc.nfsd --grace-time 10 16
"""


def make_disk(path, mebibytes):
    # Tables that are filled in later would keep a guest busy for its first minutes.
    eager = "lazy_itable_init=0,lazy_journal_init=0"
    call("mkfs.ext4", "-q", "-m", 0, "-b", 4096, "-E", eager, path, f"{mebibytes}M")


def side_by_side(work, names):
    with ThreadPoolExecutor() as threads:
        return list(threads.map(work, names))


class NfsCluster(Machines):
    def __init__(self, hosts=2, mounts=tuple(MOUNTS)):
        self.hosts = [f"h{number}" for number in range(1, hosts + 1)]
        self.mounts = mounts
        names = (*self.hosts, "server")
        self.addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
        super().__init__(self.addresses)

    def __enter__(self):
        passed = re.compile(r"(PYTHON)?PATH|(OMPI|PRTE|PMIX|UCX)_\w+")
        variables = {name: value for name, value in os.environ.items() if passed.fullmatch(name)}
        variables |= MPI_OVER_TCP | SLEEP_WHEN_IDLE | {"TMPDIR": "/run/tmp", "HOME": "/run/tmp"}
        words = [f"{name}={value}" for name, value in variables.items()]
        (SCRATCH / "environment").write_text(shlex.join(["export", *words]))
        for folder in (GUESTS, *(SHARED / mount for mount in self.mounts)):
            folder.mkdir()
        call("ip", "address", "add", f"{OUTSIDE}/24", "dev", "switch")
        # A bridge otherwise takes the lowest address among its ports.
        call("ip", "link", "set", "switch", "address", "02:00:00:00:00:fe")
        make_disk(SCRATCH / "small.disk", SMALL_EXPORT_MIB)
        for name in self.addresses:
            make_disk(SCRATCH / f"{name}.disk", 8192 if name == "server" else 16)
            call("ip", "tuntap", "add", name, "mode", "tap")
            call("ip", "link", "set", name, "up", "master", "switch")
        self.boot(*self.addresses)
        return self

    def boot(self, *names):
        for name in names:
            self._power_on(name)
        side_by_side(self._await_shell, names)
        if "server" in names:
            binds = (f"mount --bind {EXPORT}{MOUNTS[one][1]} {SHARED / one}" for one in self.mounts)
            self.script("server", "\n".join([SERVE, *binds, "sync"]))
        side_by_side(self._mount, [name for name in names if name != "server"])

    def _power_on(self, name):
        address = self.addresses[name]
        # A system call switches to the guest's kernel and back, which is quickest on one core.
        cores = sorted(os.sched_getaffinity(0))
        words = ["taskset", "-c", str(cores[list(self.addresses).index(name) % len(cores)])]
        words += ["linux.uml", "mem=1G", "quiet", f"umid={name}", f"uml_dir={GUESTS}"]
        words += ["root=/dev/root", "rootfstype=hostfs", "ro"]
        words += [f"init={ROOT}/tests/system/nfs/init.sh"]
        words += ["con=null", "con0=null,fd:1", f"NAME={name}", f"ADDRESS={address}"]
        # A guest drops the large packets of the others unless it has gro=1.
        words += [f"vec0:transport=tap,ifname={name},gro=1,mac=02:00:00:00:00:0{address[-1]}"]
        words += [f"ubd0={SCRATCH}/{name}.disk"]
        words += [f"ubd1={SCRATCH}/small.disk"] if name == "server" else []
        with open(SCRATCH / f"{name}.log", "w") as console:
            self.machines[name] = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                env=os.environ | {"TMPDIR": str(GUESTS)},
                start_new_session=True,
            )

    def _await_shell(self, name):
        def answers():
            assert self.machines[name].poll() is None, (SCRATCH / f"{name}.log").read_text()
            with contextlib.suppress(OSError):
                socket.create_connection((self.addresses[name], 514), 0.2).close()
                return True
            # A refusal costs the guest time that it needs to start.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.machines[name].wait(0.2)
            return False

        wait_for(answers, 180)

    def _mount(self, host):
        lines = ["modprobe -a nfsv3 nfsv4 sch_htb cls_u32"]
        for name in self.mounts:
            options, folder = MOUNTS[name]
            root = EXPORT if options.startswith("vers=3") else "/"
            lines.append(f"mount.nfs server:{root}{folder} {SHARED / name} -o {options}")
        self.script(host, "\n".join(lines))

    def on(self, host):
        shell = [sys.executable, "-I", "-S", ROOT / "tests/system/nfs/guest_shell.py"]
        return [*shell, self.addresses[host], self.machines[host].pid]

    def script(self, host, text):
        return self.run(host, "bash", "-ec", text, timeout=300).stdout

    def crash(self, host):
        """Cuts its power. What its disk has been given stays."""
        kernel = self.machines.pop(host)
        os.killpg(kernel.pid, signal.SIGKILL)
        kernel.wait()

        def gone():  # Until then, its helpers hold its disk and its network card.
            try:
                os.killpg(kernel.pid, 0)
            except ProcessLookupError:
                return True
            return False

        wait_for(gone)
        shutil.rmtree(GUESTS / host)

    def _each_process(self, programs):
        """A command that prints the ids of a guest's processes whose programs lie under these."""
        tests = " -o ".join(f"-lname {shlex.quote(f'{program}*')}" for program in programs)
        return rf"find /proc/[0-9]*/exe -maxdepth 0 \( {tests} \) -printf '%h\n' 2>/dev/null"

    def kill_programs(self, host, *programs):
        """Returns once they have ended."""
        self.script(
            host,
            f"while ids=$({self._each_process(programs)} || true); [[ $ids ]]; do\n"
            "  kill -KILL ${ids//\\/proc\\//} 2>/dev/null || true\n"
            "done",
        )

    def end_jobs(self):
        """Kills MPI's and the project's programs, and leaves all machines up."""
        self.boot(*(name for name in self.addresses if name not in self.machines))
        side_by_side(lambda host: self.kill_programs(host, *MPI_PROGRAMS, BUILD), self.hosts)

    def counts(self, mount):
        """All clients' calls by name and as `calls`, and their `bytes read` and `bytes written`.

        Version 3 locks by a protocol of its own, which is not counted.
        """
        counts = Counter()
        for text in side_by_side(lambda h: self.run(h, "cat", "/proc/self/mountstats"), self.hosts):
            (ours,) = (one for one in text.stdout.split("device ") if f" {SHARED / mount} " in one)
            read, written = map(int, re.search(r"bytes:(.*)", ours)[1].split()[4:6])
            calls = {name: int(n) for name, n in re.findall(r"(?m)^\s*([A-Z_]+): (\d+)", ours)}
            counts.update(calls, calls=sum(calls.values()))
            counts.update({"bytes read": read, "bytes written": written})
        return counts

    def forget_cached(self):
        drop = "sync; echo 3 >/proc/sys/vm/drop_caches"
        side_by_side(lambda name: self.script(name, drop), self.addresses)

    @contextlib.contextmanager
    def slow_links(self, megabits, latency_ms=0, carry_mpi=False):
        """Caps each host's traffic to the server, and from it. The latency is of a round trip.

        With `carry_mpi`, what a host sends to the other hosts counts against the same cap.
        """

        def cap(name):
            peers = [
                self.addresses[one] for one in (self.hosts if name == "server" else ["server"])
            ]
            if carry_mpi and name != "server":
                peers = [NETWORK]
            queue = f"netem delay {latency_ms}ms" if latency_ms and name == "server" else "pfifo"
            lines = ["qdisc add dev vec0 root handle 1: htb"]
            for number, peer in enumerate(peers, 1):
                # The bursts make up for a guest's timers, which are late.
                rate = f"rate {megabits}mbit burst 256k cburst 256k quantum 65536"
                lines += [
                    f"class add dev vec0 parent 1: classid 1:{number} htb {rate}",
                    f"qdisc add dev vec0 parent 1:{number} {queue} limit 10000",
                    f"filter add dev vec0 parent 1: u32 match ip dst {peer} flowid 1:{number}",
                ]
            self.script(name, "tc -batch - <<END\n{}\nEND".format("\n".join(lines)))

        side_by_side(cap, self.addresses)
        try:
            yield
        finally:
            free = "tc qdisc delete dev vec0 root"
            side_by_side(lambda name: self.script(name, free), self.machines)
