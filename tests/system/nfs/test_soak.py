"""A saving trainer is killed again and again, and the server's own disk is inspected each time."""

import random

import pytest
from jobs import EVERY_MOUNT
from support.hosts import SHARED
from support.programs import TRAINER, cli
from support.soak import one_round


class TwoHosts:
    """Kills one host's rank, or the whole job at once."""

    def __init__(self, cluster):
        self.cluster, self.hosts = cluster, []

    def start(self, rng, *command):
        self.hosts = rng.sample(self.cluster.hosts, 2)
        return self.cluster.start(" ".join(self.hosts), *command, "--lease", 2)

    def kill(self, rng, _):
        if rng.random() < 0.5:
            self.cluster.kill_programs(rng.choice(self.hosts), TRAINER)
        self.cluster.end_jobs()

    def inspector(self):
        return self.cluster.on("server")


@pytest.mark.long
def test_a_soak_of_kills_loses_nothing(cluster, request):
    rng, interrupted = random.Random(1), 0
    runs = [SHARED / mount / f"soak-{mount}" for mount in EVERY_MOUNT]
    steps = dict.fromkeys(runs, 0)
    for number in range(kills := request.config.getoption("--kills")):
        lap, place = divmod(number, len(runs))
        run, writer = runs[place], ("collective", "direct")[(lap + place) % 2]
        steps[run], unfinished = one_round(run, rng, steps[run], writer, TwoHosts(cluster))
        interrupted += unfinished
    for run in filter(steps.get, runs):
        cli("verify", run, "--all", before=cluster.on("server"))
    print(f"{kills} kills, {interrupted} inside a save or prune; {sum(steps.values())} steps")
