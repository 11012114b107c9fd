"""The config and the tokenizer that a run keeps go to a bucket, and come back."""

import shutil

import numpy as np
from safetensors.numpy import save_file
from support.programs import cli


def test_a_bucket_has_the_files_that_the_run_started_from(tmp_path, run, address):
    (hub := tmp_path / "hub").mkdir()
    save_file({"w": np.ones(2, np.float32)}, hub / "model.safetensors")
    (hub / "config.json").write_text("{}")
    (hub / "vocab.txt").write_text("words")
    cli("import", hub, run)
    cli("snapshot", run, "start")
    cli("push", run, address)
    shutil.rmtree(hub)
    shutil.rmtree(run)
    cli("pull", address, run)
    for number, source in enumerate((address, f"{address}@start", run)):
        cli("export", source, f"{tmp_path}/{number}/", "--unchecked")
        assert (tmp_path / f"{number}/vocab.txt").read_text() == "words"
