"""Times push and pull beside `rclone copy`, against one private server."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from minio import minio


def time_transfers(folder: Path, repeats: int) -> Iterator[tuple[str, str, float]]:
    """`folder` has a run named `run`. Yields what was done, by whom, and in how many seconds."""
    run, copy = str(folder / "run"), str(folder / "copy")
    with minio(folder) as env:

        def timed(*command: str) -> float:
            os.sync()
            start = time.perf_counter()
            subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
            return time.perf_counter() - start

        ways = {
            "shardkeep": (["shardkeep", "push"], ["shardkeep", "pull"], "s3://bench/run"),
            "rclone": (["rclone", "copy"], ["rclone", "copy"], "s3:bench/run"),
        }
        for round_number in range(repeats + 1):
            for who, (push, pull, address) in ways.items():
                timed("rclone", "mkdir", "s3:bench")
                seconds = {"push": timed(*push, run, address), "pull": timed(*pull, address, copy)}
                timed("shardkeep", "verify", copy)
                timed("rclone", "purge", "s3:bench")
                shutil.rmtree(copy)
                if round_number > 0:
                    yield from ((what, who, value) for what, value in seconds.items())
