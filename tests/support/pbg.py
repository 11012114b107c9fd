"""Folders in the layout of PyTorch-BigGraph."""

import json

import h5py
import numpy as np

MODEL = {
    "entities/a_b/global_embedding": "global_embs.emb_a_b",
    "relations/0/operator/rhs/translation": "rhs_operators.0.translation",
    "unusual": "some.other_key",
}


def make_folder(folder, rows):
    """`rows` has, for each entity type, the row count of each partition."""
    folder.mkdir()
    random = np.random.default_rng(0)
    config = {
        "entities": {name: {"num_partitions": len(parts)} for name, parts in rows.items()},
        "lr": 0.01,
    }

    def create(name, epoch=4):
        file = h5py.File(folder / f"{name}.v5.h5", "w")
        file.attrs.update(
            {"format_version": 1, "config/json": json.dumps(config), "iteration/epoch_idx": epoch}
        )
        file["optimizer/state_dict"] = np.frombuffer(random.bytes(random.integers(1, 99)), "V1")
        return file

    with create("model") as file:
        for name, key in MODEL.items():
            file[f"model/{name}"] = random.random(8, "float32")
            file[f"model/{name}"].attrs["state_dict_key"] = key
    for entity, parts in rows.items():
        for part, count in enumerate(parts):
            with create(f"embeddings_{entity}_{part}", epoch=4 - part) as file:
                file["embeddings"] = random.random((count, 7), "float32")
                if part == 1:
                    del file["optimizer"]
    (folder / "config.json").write_text(json.dumps(config, indent=4))
    (folder / "checkpoint_version.txt").write_text("5\n")
    lines = [
        {"index": i, "stats": {"loss": loss, "note": "NaN"}}
        for i, loss in enumerate([0.5, float("nan"), -float("inf")])
    ]
    (folder / "training_stats.json").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def describe(folder):
    """All that the current version holds, in a form that can be compared."""
    version = int((folder / "checkpoint_version.txt").read_text())
    lines = (folder / "training_stats.json").read_text().splitlines()
    found = {
        "config": json.loads((folder / "config.json").read_text()),
        "stats": [json.dumps(json.loads(line), sort_keys=True) for line in lines],
    }

    def attributes(item):
        return {name: (value, type(value)) for name, value in item.attrs.items()}

    for path in folder.glob(f"*.v{version}.h5"):
        with h5py.File(path) as file:
            found[path.name] = attributes(file)
            names = []
            file.visit(names.append)
            for item in (file[name] for name in names):
                data = (
                    (item.dtype, item.shape, item[...].tobytes())
                    if isinstance(item, h5py.Dataset)
                    else None
                )
                found[path.name, item.name] = (attributes(item), data)
    return found
