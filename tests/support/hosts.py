"""Three hosts and a file server, inside tests/system/hosts/enclose.sh.

Each has its own name, address, processes, /tmp and /dev/shm. Each host mounts the file system for
itself, and so has its own cache.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path

from support.faults import JOB, outcomes_in
from support.programs import BUILD, ROOT, TRAINER, Job, call, children_of, cli, cli_json, wait_for

HOSTS = ("h1", "h2", "h3")
ADDRESSES = {name: f"10.77.0.{number}" for number, name in enumerate((*HOSTS, "server"), 1)}
SCRATCH = Path("/mnt/scratch")
SHARED = Path("/mnt/shared")
MPI_PROGRAMS = [Path(sys.executable).with_name(name) for name in ("prte", "mpirun")]
MPI_OVER_TCP = {
    "OMPI_MCA_btl": "self,sm,tcp",
    "PRTE_MCA_plm_ssh_agent": str(ROOT / "tests/system/hosts/remote-shell.sh"),
    "PRTE_MCA_odls_base_sigkill_timeout": "0",
}

# The shell commands that serve each file system from the folder $1, and that mount it.
FILE_SYSTEMS = {
    "moosefs": (
        """
        mkdir master chunks disk
        printf 'MFSM NEW' >master/metadata.mfs
        echo '10.77.0.0/24 / rw,alldirs,admin,maproot=0:0' >exports
        echo "$1/disk" >disks
        settings() { printf '%s\\n' WORKING_USER=root WORKING_GROUP=root NICE_LEVEL=0 "$@"; }
        settings DATA_PATH="$1/master" EXPORTS_FILENAME="$1/exports" >master.cfg
        settings DATA_PATH="$1/chunks" HDD_CONF_FILENAME="$1/disks" MASTER_HOST=server \\
          HDD_FSYNC_BEFORE_CLOSE=1 >chunks.cfg
        mfsmaster -c "$1/master.cfg" start
        mfschunkserver -c "$1/chunks.cfg" start
        """,
        f"""
        mfsmount {SHARED} -H server -o mfsnice=0
        mfssetgoal 1 {SHARED}
        mfssettrashtime 0 {SHARED}
        """,
    ),
    "glusterfs": (
        """
        glusterd
        until gluster --mode=script volume list; do sleep 0.1; done
        gluster --mode=script volume create shared "server:$1/brick" force
        gluster --mode=script volume set shared network.ping-timeout 150
        gluster --mode=script volume start shared
        """,
        f"mount -t glusterfs server:/shared {SHARED}",
    ),
    "sshfs": (
        """
        setsid -f socat TCP-LISTEN:22,bind=server,fork,nodelay EXEC:/usr/lib/openssh/sftp-server
        until ss -ltn | grep :22; do sleep 0.1; done
        """,
        f'sshfs -o directport=22 "server:$1" {SHARED}',
    ),
}


def trainer(run, writer, *flags, steps=10**8):
    small = ["--layers", 1, "--width", 32, "--context", 16, "--no-plots", "--keep-last", 3]
    saving = [] if "--save-every" in flags else ["--save-every", 5]
    return [TRAINER, "--dir", run, "--steps", steps, "--writer", writer, *small, *saving, *flags]


def job_words(run, writer, words):
    return [JOB, run, *(["direct=1"] if writer == "direct" else []), *words.split()]


def results(output):
    return [outcome.get("result", outcome.get("error")) for outcome in outcomes_in(output)]


def require_steps(cluster, host, run, steps):
    cli("verify", run, "--all", before=cluster.on(host))
    assert [line["step"] for line in cli_json("stats", run, before=cluster.on(host))] == steps


class Machines(ABC):
    """What runs commands and jobs on named machines, whatever those are made of."""

    def __init__(self, addresses):
        self.machines = {}
        names = {"localhost": "127.0.0.1", **addresses}
        (SCRATCH / "etc-hosts").write_text("".join(f"{ip} {name}\n" for name, ip in names.items()))

    def __exit__(self, *_):
        for name in list(self.machines):
            self.crash(name)

    @abstractmethod
    def on(self, host):
        """The words that make a command run on a host."""

    @abstractmethod
    def crash(self, host):
        """It says no goodbye: the server keeps its locks, and what it had not sent is lost."""

    def run(self, host, *command, **options):
        return call(*self.on(host), *command, **options)

    def start(self, hosts, *command):
        """A job with a rank for each of these names. mpirun itself is on the first host."""
        hosts = hosts.split()
        placement = ("--host", ",".join(hosts), "--bind-to", "none")
        return Job(len(hosts), *placement, *command, before=self.on(hosts[0]))

    def mpirun(self, hosts, *command, code=0):
        with self.start(hosts, *command) as job:
            assert job.finish() == code, job.output
        return job.output


class Cluster(Machines):
    def __init__(self, file_system):
        super().__init__(ADDRESSES)
        self.file_system = file_system
        self.store = tempfile.mkdtemp(dir=SCRATCH)

    def __enter__(self):
        self._start("server")
        self._script("server", FILE_SYSTEMS[self.file_system][0])
        for host in HOSTS:
            self.boot(host)
        self.run("h1", "dd", "if=/dev/zero", f"of={SHARED}/ready", "count=1", "conv=fsync")
        return self

    def _start(self, name):
        spaces = "--net --mount --uts --ipc --pid --fork --kill-child --mount-proc"
        boot = ROOT / "tests/system/hosts/boot.sh"
        self.machines[name] = machine = subprocess.Popen(
            ["unshare", *spaces.split(), boot, name, ADDRESSES[name], ROOT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert machine.stdout.readline() == "waiting for the cable\n"
        card = f"eth0 address 02:00:00:00:00:0{ADDRESSES[name][-1]} netns {machine.pid}"
        cable = f"link add {name} up master switch type veth peer {card}"
        call("ip", *cable.split())
        machine.stdin.close()
        assert machine.stdout.readline() == "up\n"

    def _script(self, name, text):
        log = SCRATCH / f"{name}.log"  # Daemons keep their output open, so it is no pipe.
        script = f'exec >{log} 2>&1; cd "$1"\n{text}'
        done = self.run(name, "bash", "-ec", script, "-", self.store, code=None)
        assert done.returncode == 0, log.read_text()

    def _first_process(self, name):
        return children_of(self.machines[name].pid)[0]

    def on(self, host):
        variables = [f"{name}={value}" for name, value in MPI_OVER_TCP.items()]
        return [
            "nsenter",
            "-t",
            self._first_process(host),
            *["-n", "-m", "-u", "-i", "-p"],
            "env",
            *variables,
        ]

    def seen_by(self, host, path):
        """A path of a host, for this process."""
        return Path(f"/proc/{self._first_process(host)}/root{path}")

    def processes(self, host, program="/"):
        """The ids, as seen from here, of a host's processes whose program lies under a path."""
        space, found = os.readlink(f"/proc/{self._first_process(host)}/ns/pid"), []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                runs = os.readlink(process / "exe")
                if os.readlink(process / "ns/pid") == space and runs.startswith(str(program)):
                    found.append(int(process.name))
            except OSError:
                continue  # It has ended.
        return found

    def signal(self, host, number, program="/"):
        for pid in self.processes(host, program):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def end_jobs(self):
        """Kills MPI's and the project's programs, and leaves all hosts up."""
        if not set(HOSTS) <= set(self.machines):
            # A call that waits for what a dead host has locked cannot be killed for minutes.
            for host in set(HOSTS) & set(self.machines):
                self.crash(host)
            for host in HOSTS:
                self.boot(host)
        for host in HOSTS:
            self.reconnect(host)
            self.end_programs(host)

    def end_programs(self, host):
        for program in (*MPI_PROGRAMS, BUILD):
            self.signal(host, signal.SIGKILL, program)
        wait_for(lambda: not self.processes(host, BUILD))

    def boot(self, host):
        self._start(host)
        self._script(host, FILE_SYSTEMS[self.file_system][1])

    @contextlib.contextmanager
    def file_server_paused(self, daemons=("/usr/sbin/", "/usr/lib/openssh/")):
        def send(number):
            for program in daemons:
                self.signal("server", number, program)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    def cut_off(self, host):
        """Its packets vanish, and nothing tells it so."""
        call("ip", "link", "set", host, "nomaster")

    def reconnect(self, host):
        call("ip", "link", "set", host, "master", "switch")

    def crash(self, host):
        call("ip", "link", "delete", host)
        os.kill(self._first_process(host), signal.SIGKILL)
        machine = self.machines.pop(host)
        machine.wait()
        machine.stdout.close()
