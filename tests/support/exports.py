"""The Python side of `shardkeep export`, in this process, which has transformers loaded."""

import shardkeep as sk
from shardkeep import _core
from shardkeep._convert.safetensors_write import write_safetensors


def save(run, model, **options):
    with sk.Checkpointer(run, save_without_restore=True, **options) as ckpt:
        ckpt.save({"model": model}, 1)
    return run


def export(address, out, *, config_from="", **options):
    order = {
        "target": f"{out}/",
        "component": "model",
        "force": False,
        "unchecked": False,
        "max_shard_bytes": 0,
        "config_from": str(config_from),
        "renames": [],
        "dtype": "",
    }
    write_safetensors(_core.Contents(str(address), {}), order | options, lambda *_: None)
    return out


def files_in(folder):
    return {str(one.relative_to(folder)) for one in folder.rglob("*") if one.is_file()}
