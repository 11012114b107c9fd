"""Kills a job that saves locally, wipes hosts, damages slots, switches versions and resizes.

Folders play the hosts. Every restart is checked against a model of the branch that is alive.
"""

import argparse
import random
import re
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

from support.programs import BUILD, Job, cli, cli_json, flip_bit, mpirun
from support.soak import OneHost

JOB = BUILD / "tests/branching-job"


def numbers(pattern, text):
    return [tuple(map(int, found.groups())) for found in re.finditer(pattern + r"\b", text)]


class Soak:
    def __init__(self, folder, seed):
        self.run, self.rng = folder / "run", random.Random(seed)
        self.hosts = [folder / f"host{number}" for number in range(4)]
        self.marks = {0: {0}}  # By step, those that a restart may find.
        self.safe_step = 0  # Of the last job's newest local save, unless a disaster has hit it.
        self.used, self.copies, self.lost = [], 0, set()
        self.counts = Counter()

    def words(self, hosts, copies, last_step):
        mode = self.rng.choice(["background", "background", "overlap", "blocking"])
        token, layout = self.rng.randrange(1, 10**6), self.rng.randrange(9)
        every = self.rng.choice([13, 0])  # A version would end every older branch.
        return [JOB, self.run, token, layout, mode, copies, every, last_step, *hosts]

    def train_and_kill(self):
        rng = self.rng
        staying = (
            0.85 if rng.random() < 0.8 else 0
        )  # A job on other hosts leaves a whole save behind.
        hosts = [
            host for host in self.hosts if rng.random() < (staying if host in self.used else 0.5)
        ]
        hosts = rng.sample(hosts, len(hosts)) or [rng.choice(self.hosts)]
        copies = rng.choice([1, 1, 2])
        with Job(len(hosts), "--bind-to", "none", *self.words(hosts, copies, 10**9)) as job:
            if rng.random() < 0.1:  # While it opens or restores.
                job.read_until("[shardkeep ")
                time.sleep(rng.uniform(0, 0.01))
            else:
                job.read_until("is a local save" if rng.random() < 0.8 else "start ")
                time.sleep(rng.uniform(0, 0.15))
            OneHost().kill(rng, job)
            job.finish()
        self.check(job.output, hosts)
        sealed = numbers(r"step (\d+) is a local save", job.output)
        self.safe_step = sealed[-1][0] if sealed else 0
        self.used, self.copies, self.lost = hosts, min(copies, len(hosts) - 1), set()

    def check(self, output, hosts):
        assert not re.search("FAILED|FELL BACK", output), output
        for step, mark in numbers(r"start (\d+) (\d+)", output):
            assert mark in self.marks.get(step, ()), f"step {step} is abandoned or mixed\n{output}"
            gone = self.lost | (set(self.used) - set(hosts))
            if len(gone) <= self.copies and "poisoned" not in output:
                assert step >= self.safe_step, f"step {self.safe_step} is lost\n{output}"
                self.counts["had to find the newest"] += self.safe_step > 0
            self.counts["local" if "resumed from a local" in output else "not local"] += 1
            self.counts["met damage"] += "DAMAGED" in output
            if "leave " in output:  # It has gone on for certain.
                self.abandon_after(step)
        for step, mark in numbers(r"reach (\d+) (\d+)", output):
            self.marks.setdefault(step, set()).add(mark)

    def abandon_after(self, step):
        self.marks = {earlier: marks for earlier, marks in self.marks.items() if earlier <= step}

    def strike(self):
        rng = self.rng
        if rng.random() < 0.5:
            shutil.rmtree(host := rng.choice(self.hosts), ignore_errors=True)
            self.lost |= {host} & set(self.used)
        for host in rng.sample(self.hosts, rng.choice([0, 0, 1, 1, 2])):
            for slot in host.rglob("*.slot"):
                # The seal, the blocks and the trailer all lie before the zeros at the end.
                if (size := len(slot.read_bytes().rstrip(b"\0"))) and rng.random() < 0.6:
                    flip_bit(
                        slot,
                        rng.randrange(rng.choice([min(size, 500), size, size])),
                        rng.randrange(8),
                    )
                    self.lost |= {host} & set(self.used)
        if rng.random() < 0.1 and (live := self.live_versions()):
            version = rng.choice(live)
            cli("switch", f"{self.run}@{version['version']}")
            self.abandon_after(version["step"])
            self.safe_step = 0
            self.counts["switches"] += 1

    def live_versions(self):
        listed = cli_json("ls", self.run) if (self.run / "latest").exists() else []
        return [version for version in listed if not version["abandoned"]]

    def finish(self):
        """The stats must tell of one branch, with each step once."""
        last = max(self.marks) + 1
        output = mpirun(len(self.hosts), *self.words(self.hosts, 1, last)).stderr
        self.check(output, self.hosts)
        cli("verify", self.run, "--all")
        stats = cli_json("stats", self.run)
        assert [line["step"] for line in stats] == list(range(1, last + 1))
        assert all(line["metrics"]["mark"] in self.marks[line["step"]] for line in stats)
        assert not list(self.run.parent.rglob("*.slot"))


def main():
    parser = argparse.ArgumentParser(prog="./run soak local", description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder), arguments.seed)
        for number in range(1, arguments.rounds + 1):
            soak.train_and_kill()
            soak.strike()
            print(f"round {number}: step {max(soak.marks)}", flush=True)
        soak.finish()
    print(f"{arguments.rounds} kills; restarts: {dict(soak.counts)}")


if __name__ == "__main__":
    main()
