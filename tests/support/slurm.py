"""Submits the scripts in slurm/ to the cluster that tests/system/slurm/cluster.sh has started."""

import contextlib
import os
import re
import time

from support.programs import ROOT, TRAINER, call, cli_json, wait_for

SCRIPTS = ROOT / "slurm"
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"}
FOR_EVER = 10**8
TWO_TASKS = ("--nodes=1", "--ntasks=2")


def trainer(run, steps, *flags):
    small = ("--width", 32, "--context", 16, "--batch", 6, "--dropout", 0.1, "--shard", "rows")
    quiet = ("--no-plots", "--log-every", 50, "--save-every", 0)
    if "--save-every" in flags:
        quiet = quiet[:-2]
    return [TRAINER, "--dir", run, "--steps", steps, *small, *quiet, *flags]


def environment(launcher, **variables):
    settings = {"SHARDKEEP_LAUNCHER": launcher, "SHARDKEEP_RANK_WAIT": "10"}
    return os.environ | settings | variables


class SlurmJob:
    def __init__(self, job_id, log):
        self.id = job_id
        self.log_path = log

    def field(self, name):
        shown = call("scontrol", "show", "job", self.id).stdout
        return re.search(rf"(?:^|\s){name}=(\S+)", shown)[1]

    def log(self):
        return self.log_path.read_text() if self.log_path.exists() else ""

    def wait_until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"{self.field('JobState')}\n{self.log()[-3000:]}"
            time.sleep(0.05)

    def wait_for_log(self, pattern):
        self.wait_until(lambda: re.search(pattern, self.log(), re.DOTALL))

    def wait_for_training(self, restart=0):
        self.wait_for_log(rf"job {self.id}, restart {restart}:.*step \d+ loss")

    def warn(self):
        call("scancel", "--batch", "--signal=USR1", self.id)

    def outcome(self):
        """Waits for the end. Returns the state, the exit code and the number of requeues."""
        self.wait_until(lambda: self.field("JobState") in ENDED)
        code = int(self.field("ExitCode").split(":")[0])
        return self.field("JobState"), code, int(self.field("Restarts"))


def submit(script, run, *words, launcher="srun", options=None, **variables):
    if options is None:
        options = TWO_TASKS if script == "train.sbatch" else ()
    log = run.with_suffix(f".{script}.log")
    partition = "one" if launcher == "mpirun" else "many"
    command = ["sbatch", "--parsable", f"--output={log}", f"--partition={partition}", *options]
    env = environment(launcher, **variables)
    return SlurmJob(call(*command, SCRIPTS / script, run, *words, env=env).stdout.strip(), log)


def saves(run):
    """What each version's manifest says."""
    return [cli_json("show", f"{run}@{v['version']}") for v in cli_json("ls", run)]


@contextlib.contextmanager
def node_down(node):
    call("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    try:
        yield
    finally:
        call("scontrol", "update", f"NodeName={node}", "State=RESUME")
        # Until it answers, Slurm would place the next test's job on the other nodes.
        wait_for(lambda: "*" not in call("sinfo", "-h", f"-n{node}", "-pmany", "-o%t").stdout)
