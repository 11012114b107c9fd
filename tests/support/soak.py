"""One round of a soak: starts a saving trainer, kills it, and checks what it has left."""

import os
import re
import signal
import time

from support.programs import TRAINER, Job, call, cli, cli_json

MODEL = ["--layers", 1, "--width", 32, "--context", 16, "--batch", 4, "--no-plots"]
SAVING = ["--save-every", 1, "--keep-last", 2, "--snapshot-every", 1, "--steps", 10**9]


class OneHost:
    """Where the trainer runs, and what kills it."""

    def start(self, rng, *command):
        return Job(rng.randint(1, 4), *command)

    def kill(self, rng, job):
        if rng.random() < 0.5:
            os.kill(rng.choice(job.rank_pids()), signal.SIGKILL)
            time.sleep(0.02)
        job.kill()

    def inspector(self):
        """The words before a command that looks at the run."""
        return []


def one_round(run, rng, step, writer, site):
    """Returns the step that survives, and whether the kill left a save or a prune half done."""
    mode = rng.choice([[], ["--blocking"], ["--overlap"], ["--incremental"]])
    shard = rng.choice(["none", "rows", "flat"])
    flags = [*MODEL, *SAVING, *mode, "--shard", shard, "--writer", writer]
    with site.start(rng, TRAINER, "--dir", run, *flags) as job:
        job.read_until(" loss ")
        # Most rounds get past a commit, however slow the machine is.
        if rng.random() < 0.7 and "saved step" not in job.output:
            job.read_until("saved step")
        time.sleep(rng.uniform(0, 0.15))
        site.kill(rng, job)
        job.finish()
    assert f"step {step + 1} loss" in job.output, job.output
    assert not re.search(rf"^step {step} loss|DAMAGED|rebuilt", job.output, re.MULTILINE), (
        job.output
    )
    before = site.inspector()
    look = {"before": before, "timeout": 300}  # What a dead host was writing may stay locked.
    unfinished = bool(re.search(r"\.partial|\.trash", call(*before, "ls", run / "versions").stdout))

    announced = max([step, *map(int, re.findall(r"saved step (\d+)", job.output))])
    if cli("show", run, code=None, **look).returncode == 3 and announced == 0:
        return 0, unfinished
    cli("verify", run, **look)
    survivor = cli_json("show", run, **look)["step"]
    assert survivor >= announced
    assert [line["step"] for line in cli_json("stats", run, **look)] == list(range(1, survivor + 1))
    return survivor, unfinished
