"""A job that is stopped and resumed twice ends like one that never was.

With the same layout it does so bit for bit. `./run test matrix` tries every combination.
"""

import itertools
import json
import random

import pytest
from support.programs import python_job

AXES = ("ddp", "fsdp", "tp", "pp", "ep")
LAYOUTS = ["one", *AXES, *map("+".join, itertools.combinations(AXES, 2)), "pp+pp"]
OPTIMIZERS = ("AdamW", "SGD", "two", "owner")
FEW = 12


def matrix():
    """`wrappers` counts the model's and the optimizers', and `marked` weights are of a subclass."""
    choose = random.Random(2027)
    choices = LAYOUTS, OPTIMIZERS, (False, True), (0, 1, 2), (False, True)
    for layout, optimizer, is_marked, wrappers, resizes in itertools.product(*choices):
        if optimizer == "owner" and wrappers == 2:  # DCP's functions need state on every rank.
            continue
        others = choose.sample([one for one in LAYOUTS if one != layout], 2)
        yield {
            "layouts": [layout, *(others if resizes else [layout] * 2)],
            "marked": [is_marked, choose.random() < 0.5 if resizes else is_marked, is_marked],
            "optimizer": optimizer,
            "wrappers": wrappers,
        }


def try_draws(folder, draws):
    (folder / "draws.json").write_text(json.dumps(draws))
    python_job(4, "draws", folder, "draws.json", script="matrix/job.py")


def test_a_few_draws(tmp_path):
    try_draws(tmp_path, random.Random(1).sample(list(matrix()), FEW))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_draw(tmp_path, layout):
    try_draws(tmp_path, [draw for draw in matrix() if draw["layouts"][0] == layout])
