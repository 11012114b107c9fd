"""Runs tests/system/faults/scripted_job.cpp, with tests/system/faults/inject.cpp preloaded."""

import json
import os
from collections import namedtuple

from support.programs import BUILD, MPICH, call, cli

JOB = BUILD / "tests/scripted-job"
Call = namedtuple("Call", "rank name path second data")
IO_STACKS = {
    "ompio": ({}, []),
    "vulcan": ({"OMPI_MCA_fcoll": "vulcan"}, ["aggregate=1"]),
    "dynamic_gen2": ({"OMPI_MCA_fcoll": "dynamic_gen2"}, ["aggregate=1"]),
    "romio": ({"OMPI_MCA_io": "^ompio"}, []),
    "direct": ({}, ["direct=1"]),
}
MAIN_STACKS = ["ompio", "romio", "direct"]
if MPICH:
    IO_STACKS = {"mpich": ({}, []), "direct": IO_STACKS["direct"]}
    MAIN_STACKS = list(IO_STACKS)


def injected(run, faults="", trace="", healed=None):
    """The words that put the injector before a program."""
    preload = f"LD_PRELOAD={BUILD}/tests/libinject.so"
    return [
        "env",
        preload,
        f"FAULT_ROOT={run}",
        f"FAULTS={faults}",
        f"FAULT_TRACE={trace}",
        f"FAULT_HEALED={healed or f'{run}.healed'}",
    ]


def outcomes_in(output):
    """For each thing done, rank 0's outcome, which must be every rank's."""
    by_rank = {}
    for line in output.splitlines():
        if line.startswith('{"did"'):
            outcome = json.loads(line)
            by_rank.setdefault(outcome.pop("rank"), []).append(outcome)
    assert all(outcomes == by_rank[0] for outcomes in by_rank.values()), output
    return by_rank.get(0, [])


def launch(run, words, ranks=2, faults="", trace="", stack=MAIN_STACKS[0], code=0, before=()):
    variables, options = IO_STACKS[stack]
    env = os.environ | variables | {"PRTE_MCA_odls_base_sigkill_timeout": "0"}
    command = [
        *before,
        "mpirun",
        "--bind-to",
        "none",
        "-n",
        ranks,
        *injected(run, faults, trace),
        JOB,
        run,
    ]
    return call(*command, *options, *words.split(), env=env, code=code, timeout=60)


def perform(run, words, **options):
    """The results of a job in which nothing may fail."""
    outcomes = outcomes_in(launch(run, words, **options).stdout)
    assert all("error" not in outcome for outcome in outcomes), outcomes
    return [outcome["result"] for outcome in outcomes]


def calls_in(trace):
    return [Call(*line.split("\t")) for line in trace.read_text().splitlines()]


def calls_of(run, words, **options):
    trace = run.with_suffix(".trace")
    perform(run, words, trace=trace, **options)
    return calls_in(trace)


def require_recovery(run, steps, options=""):
    """A restart finds one of these steps, bit for bit, saves on, and leaves no debris."""
    cli("verify", run, "--all")
    step, _ = perform(run, f"{options} restore save:9", ranks=1)
    assert step in steps
    cli("verify", run, "--all")
    assert not [path for path in run.rglob("*") if path.name.endswith((".partial", ".trash"))]
    logged = [json.loads(line)["step"] for line in (run / "stats.jsonl").read_text().splitlines()]
    assert logged == [*range(1, step + 1), 9]
    return step
