"""Replays a real job's calls on a disk that loses unsynced data, and cuts the power after each.

A kill cannot show a missing fsync, since the page cache survives it.
"""

import json
import random
import shutil
from pathlib import Path

import pytest
from support.faults import MAIN_STACKS, calls_of
from support.programs import cli

WORDS = "keep=1 incremental=1 snapshots=2 save:1 save:2 async:3"


class File:
    def __init__(self):
        self.data, self.synced = bytearray(), b""


class Folder:
    """`states` has its entries as last synced, and after each change since."""

    def __init__(self):
        self.states = [{}]

    def change(self, remove=None, **add):
        self.states.append({k: v for k, v in self.states[-1].items() if k != remove} | add)


class Disk:
    def __init__(self, top):
        self.top, self.root, self.returned = top, Folder(), 0

    def find(self, path):
        node = self.root
        for name in Path(path).relative_to(self.top).parts:
            node = node.states[-1].get(name) if node else None
        return node

    def put(self, path, node, remove=None):
        self.find(Path(path).parent).change(remove, **{Path(path).name: node})

    def apply(self, call):
        node, name = self.find(call.path), Path(call.path).name
        if ".returned-" in name:
            self.returned = int(name.rpartition("-")[2])
        elif call.name in ("open", "mkdir") and not node:
            self.put(call.path, File() if call.name == "open" else Folder())
        elif call.name in ("write", "allocate"):
            start, data = int(call.second), bytes.fromhex(call.data)
            node.data.extend(bytes(max(0, start - len(node.data))))
            node.data[start : start + len(data)] = data
        elif call.name == "fsync" and isinstance(node, File):
            node.synced = bytes(node.data)
        elif call.name == "fsync":
            del node.states[:-1]
        elif call.name == "rename" and Path(call.path).parent == Path(call.second).parent:
            self.put(call.second, node, name)
        elif call.name in ("rename", "link"):
            self.put(call.second, node)
            if call.name == "rename":
                self.find(Path(call.path).parent).change(name)
        elif call.name == "remove" and node:
            self.find(Path(call.path).parent).change(name)

    def survivors(self, choose, node=None, path=""):
        """The paths and contents after a power loss. `choose` picks each folder's state."""
        for name, child in sorted(choose((node or self.root).states, path).items()):
            if isinstance(child, File):
                yield f"{path}{name}", child.synced
            else:
                yield f"{path}{name}", None
                yield from self.survivors(choose, child, f"{path}{name}/")


def outcomes(disk, rng):
    """No change of names survives; all do; all but one folder's; and a random part."""
    choices = [
        lambda states, _: states[0],
        lambda states, _: states[-1],
        lambda states, _: rng.choice(states),
    ]
    choices += [
        lambda states, path, end=end: states[0] if path.endswith(end) else states[-1]
        for end in ("run/", "versions/", "1/", "2/", "3/")
    ]
    return {tuple(disk.survivors(choose)) for choose in choices}


def is_good(survivors, returned, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for path, data in survivors:
        (folder / path).mkdir() if data is None else (folder / path).write_bytes(data)
    shown = cli("show", folder / "run", "--json", code=None)
    if shown.returncode != 0:
        return shown.returncode == 3 and returned == 0
    whole = cli("verify", folder / "run", "--all", code=None).returncode == 0
    return whole and json.loads(shown.stdout)["step"] >= returned


def first_bad_moment(calls, top, scratch, known):
    disk, rng = Disk(top), random.Random(1)
    disk.put(top / "run", Folder())
    del disk.root.states[:-1]
    for number, call in enumerate(calls):
        disk.apply(call)
        for survivors in outcomes(disk, rng):
            if (survivors, disk.returned) not in known:
                known[survivors, disk.returned] = is_good(survivors, disk.returned, scratch)
            if not known[survivors, disk.returned]:
                return number, call[:4], [path for path, _ in survivors]
    return None


@pytest.fixture(scope="module", params=MAIN_STACKS)
def replay(tmp_path_factory, request):
    top = tmp_path_factory.mktemp("power")
    (top / "run").mkdir()
    calls, known = calls_of(top / "run", WORDS, stack=request.param), {}

    calls = [call for call in calls if not call.path.endswith("heartbeat")]  # Never synced.

    def without(unwanted):
        kept = [
            call for call in calls if not (call.name == "fsync" and call.path.endswith(unwanted))
        ]
        assert not unwanted or len(kept) < len(calls)
        return first_bad_moment(kept, top, top / "after", known), len(known)

    return without


def test_a_power_loss_at_any_moment_leaves_a_good_version(replay):
    bad, states = replay(())
    assert bad is None
    assert states > 50


@pytest.mark.parametrize(
    "path",
    [
        "model.h5",
        "manifest.json",
        "history.json.partial",
        "2.partial",
        "/versions",
        "/run",
        "snapshots/.partial",
    ],
)
def test_it_does_not_when_an_fsync_is_taken_out(replay, path):
    assert replay(path)[0] is not None
