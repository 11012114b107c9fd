"""Types the tutorial into a shell."""

import re

from support.programs import ROOT, call, cli_json

PAGE = (ROOT / "docs/tutorial.md").read_text()


def commands_under(heading, page=PAGE):
    section = re.split(r"\n## ", page.partition(f"## {heading}")[2])[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


def follow_tutorial(folder, last_step, before=(), set_up="", **options):
    """In a folder that stands in for the clone. Step 6 needs a Slurm."""
    for name in ("apps", "slurm", "dist"):
        (folder / name).symlink_to(ROOT / name)
    steps = [block for step in range(1, last_step + 1) for block in commands_under(f"{step}. ")]
    assert len(steps) > last_step
    done = call(
        *before, "bash", "-e", "-c", "".join([set_up, *steps]), cwd=folder, timeout=400, **options
    )
    said = done.stdout + done.stderr
    for wanted in (
        "the rank count was 3 and is 2",
        "split(0)",
        "is whole",
        "at step 200; the rank count was",
    ):
        assert wanted in said
    run, end = folder / "runs/tutorial", 700 if last_step == 6 else 500
    assert [line["step"] for line in cli_json("stats", run)] == list(range(1, end + 1))
    assert cli_json("show", run)["ranks"] == (4 if last_step == 6 else 1)
    assert (folder / "runs/loss.png").read_bytes().startswith(b"\x89PNG")
