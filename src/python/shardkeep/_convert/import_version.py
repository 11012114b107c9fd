"""Makes a version from `torch.save` files or a DCP folder."""

import os
from collections.abc import Mapping, Sequence

from .. import _core
from .._checkpointer import Checkpointer
from .._errors import MismatchError, MisuseError, UnsupportedError
from .._messages import Escaped
from .._results import Provenance
from .._tree.kinds import items_of
from .dcp_read import read_dcp
from .import_guess import place_usual
from .import_plan import Plan
from .streams import Progress, Streams
from .torch_read import Unstorable, read_torch


def take(tree: object, path: str) -> tuple[object, dict[object, object]]:
    """What is at the path, and the rest. A list becomes a dict, so its items keep their numbers."""
    rest = dict(items_of(tree)) if isinstance(tree, Mapping | list | tuple) else {}
    keys = {str(key): key for key in rest}
    if path in keys:
        return rest.pop(keys[path]), rest
    first, _, below = path.partition("/")
    if below and first in keys:
        taken, rest[keys[first]] = take(rest[keys[first]], below)
        if not rest[keys[first]]:
            del rest[keys[first]]
        return taken, rest
    start = path.removesuffix("*")
    matched = [name for name in keys if path.endswith("*") and name.startswith(start)]
    if not matched:
        some = ", ".join(list(keys)[:12]) + (", ..." if len(keys) > 12 else "")
        raise MisuseError(f"--map: there is no key {path!r}, only: {some or 'none'}")
    return {name.removeprefix(start): rest.pop(keys[name]) for name in matched}, rest


def plan_import(
    source: str, is_dcp: bool, mapping: Sequence[str], trust: bool, progress: Progress
) -> Plan:
    streams = Streams(progress)
    tree = read_dcp(source, streams) if is_dcp else read_torch(source, streams, trust)
    if isinstance(tree, Unstorable):
        raise MismatchError(f"{source}: {tree.cause}")
    chosen = []
    for rule in mapping:  # The user's `--map KEY=TARGET` go before all that is usual.
        key, _, target = rule.rpartition("=")
        if not key:
            raise MisuseError(f"--map takes KEY=COMPONENT, and {rule!r} is not that")
        value, tree = take(tree, key)
        chosen.append((key, target, value))
    plan = Plan("dcp" if is_dcp else "torch")
    for key, target, value in chosen:
        plan.place(key, target, value)
    if not isinstance(tree, Mapping):
        raise MismatchError(f"{source}: it is not a dict; --map 0=model names a list's items")
    place_usual(plan, {str(key): value for key, value in tree.items()})
    plan.finish(source, {target for _, target, _ in chosen})
    return plan


def import_version(plan: Plan, source: str, run: str) -> int:
    from mpi4py import MPI

    if MPI.COMM_WORLD.size > 1:
        raise MisuseError("this format is imported by one process; leave out mpirun")
    # Of single files, only the weights that transformers has saved go with the config beside them.
    weights = source if os.path.basename(source).startswith("pytorch_model") else f"{source}/"
    provenance: Provenance = {
        "imported_from": plan.source_format,
        "bare_weights": plan.is_bare,
        "bookkeeping": plan.bookkeeping,
        "model_folder": _core.model_folder_of(weights),
    }
    with Checkpointer(
        run, save_without_restore=True, log_level="warning", provenance=provenance
    ) as ckpt:
        _core.require_untrained(run)
        try:
            return ckpt.save(plan.state, **plan.notes())
        except (MisuseError, UnsupportedError) as error:
            raise type(error)(Escaped(f"{error}; --map KEY= leaves a key out")) from error
