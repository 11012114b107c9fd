"""Kills a saving trainer at random moments, and resumes it on random rank counts and layouts."""

import argparse
import os
import random
import tempfile
from pathlib import Path

from support.programs import cli
from support.soak import OneHost, one_round


def main():
    parser = argparse.ArgumentParser(prog="./run soak", description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--writer", choices=["collective", "direct"], default="collective")
    parser.add_argument("--romio", action="store_true", help="use ROMIO, and not OMPIO")
    arguments = parser.parse_args()
    if arguments.romio:
        os.environ.update(OMPI_MCA_io="^ompio")
    rng = random.Random(arguments.seed)
    step = interrupted = 0
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        for number in range(1, arguments.rounds + 1):
            step, unfinished = one_round(run, rng, step, arguments.writer, OneHost())
            interrupted += unfinished
            print(f"round {number}: step {step}", flush=True)
        cli("verify", run, "--all", code=0 if step else 3)
    print(f"{arguments.rounds} kills, {interrupted} inside a save or prune; {step} steps")


if __name__ == "__main__":
    main()
