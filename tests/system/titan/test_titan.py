"""torchtitan's own trainer, with its debug models and our manager in its config.

A launch takes seconds, so each has many jobs, and the tests look at what those have left.
"""

import json
import os
import shutil
import sys

import on_cpu  # noqa: F401  # isort: skip
import pytest
import recipes
import torch
import transformers
from support.programs import call, cli
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.distributed import checkpoint as dcp

import shardkeep as sk
from shardkeep.torchtitan import export

TENSORS = ("--parallelism.tensor_parallel_degree", 2)
STAGES = ("--parallelism.pipeline_parallel_degree", 2)
EXPERTS = ("--parallelism.expert_parallel_degree", 2)
NEW_DATA = "--checkpoint.restart_data_on_resize"
FROM_4 = ("--checkpoint.load_step", 4)
NO_WEIGHTS = "--checkpoint.no_last_save_model_only"
ONLY_LOAD = ("--checkpoint.load_only", "--training.steps", 4)
WORKERS = ("--dataloader.num_workers", 2)
KEEP_TWO = ("--checkpoint.keep_latest_k", 2)
WHOLE = "--checkpoint.no_initial_load_model_only"


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    """Has the `dump_folder` of each job, by its name."""
    yield (folder := tmp_path_factory.mktemp("jobs"))
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def job(top):
    def job(folder, *words, config="llama", copy_of=None, **events):
        if copy_of:
            shutil.copytree(top / copy_of / "checkpoint", top / folder / "checkpoint")
        words = ("--config", config, "--dump_folder", top / folder, *words)
        return {"words": list(map(str, words)), **events}

    return job


def run_of(folder):
    return folder / "checkpoint/run"


def steps_in(folder):
    return [one.step for one in sk.Run(run_of(folder)).list() if not one.abandoned]


@pytest.fixture(scope="module")
def first(launch, job):
    """Jobs on two ranks that start from nothing. The last is killed while it saves step 4."""
    logged = ("--metrics.enable_tensorboard", "--checkpoint.enable_first_step_checkpoint")
    jobs = {
        "unbroken": job("unbroken", "--checkpoint.last_save_in_hf", *logged),
        "stages": job("stages", *STAGES, "--checkpoint.async_mode", "disabled"),
        "experts": job("experts", *EXPERTS, "--checkpoint.last_save_in_hf", config="experts"),
        "workers": job("workers", *WORKERS, *logged, config="experts"),
        "dcp": job("dcp", NO_WEIGHTS, config="llama_with_dcp"),
        "killed": job("killed", kill_at=5),
    }
    return launch(2, jobs, code=1)


@pytest.fixture(scope="module")
def second(first, launch, job, top):
    """Jobs on two ranks that go on from those. The last gets a signal."""
    old, unbroken = top / "dcp/checkpoint", run_of(top / "unbroken")
    cli("import", old / "step-4", run_of(top / "imported"), "--trust")
    shutil.copytree(old / "step-4", top / "switched/checkpoint/step-4")
    shutil.copytree(unbroken, run_of(top / "finished"))
    shutil.copytree(old / "step-4", top / "resized/checkpoint/step-4")
    shutil.copytree(top / "experts/checkpoint/step-6", top / "weights/checkpoint/step-6")
    cli("import", old / "step-2", run_of(top / "behind"), "--trust")
    shutil.copytree(old / "step-4", top / "behind/checkpoint/step-4")
    start = "--checkpoint.initial_load_path"
    overlapped = ("--checkpoint.async_mode", "async_with_pinned_mem")
    jobs = {
        "killed": job("killed", *overlapped, *KEEP_TWO),
        "imported": job("imported", NO_WEIGHTS),
        "switched": job("switched", NO_WEIGHTS),
        "back to a folder": job("switched", *FROM_4, NO_WEIGHTS),
        "folder to tensors": job("resized", *TENSORS, *ONLY_LOAD, NEW_DATA),
        "refused folder data": job("resized", *TENSORS, *ONLY_LOAD),
        "only weights": job("weights", config="experts"),
        "behind": job("behind"),
        "forked": job("forked", start, f"{unbroken}@step=4", WHOLE, NO_WEIGHTS),
        "workers": job("workers", *WORKERS, "--checkpoint.load_step", 1, config="with_options"),
        "two intervals": job("new", config="with_two_intervals"),
        "finished": job("finished", "--checkpoint.export_dtype", "bfloat16"),
        "to tensors": job("to tensors", *TENSORS, *FROM_4, NO_WEIGHTS, copy_of="stages"),
        "to stages": job("unbroken", *STAGES, *FROM_4, *ONLY_LOAD, NEW_DATA),
        "refused data": job("unbroken", *TENSORS, *FROM_4, *ONLY_LOAD),
        "imported to tensors": job("imported", *TENSORS, *FROM_4, *ONLY_LOAD, NEW_DATA),
        "without experts": job("experts", *FROM_4, *ONLY_LOAD, config="experts"),
        "from a run": job("new", start, unbroken.parent, "--checkpoint.load_only", *ONLY_LOAD[1:]),
        "from hf": job(
            "new", start, unbroken.parent / "step-6", "--checkpoint.initial_load_in_hf", *ONLY_LOAD
        ),
        "no optimizer": job(
            "unbroken", *FROM_4, *ONLY_LOAD, "--checkpoint.exclude_from_loading", "optimizer"
        ),
        "no such step": job("killed", "--checkpoint.load_step", 3),
        "no such state": job("killed", "--checkpoint.exclude_from_loading", "optimiser"),
        "other model": job("unbroken", *ONLY_LOAD, config="experts"),
        "bucket": job("new", "--checkpoint.folder", "s3://bucket/run"),
        "stopped": job(
            "stopped", "--training.steps", 500, "--checkpoint.interval", 400, signal_at=2
        ),
    }
    return launch(2, jobs, code=1)


@pytest.fixture(scope="module")
def alone(second, launch, job, top):
    """Jobs on one rank."""
    seed = "--checkpoint.create_seed_checkpoint"
    jobs = {
        "smaller": job("smaller", *FROM_4, NEW_DATA, NO_WEIGHTS, copy_of="unbroken"),
        "requeued": job("smaller", *FROM_4, NEW_DATA, NO_WEIGHTS),
        "extended": job("smaller", "--training.steps", 7, NO_WEIGHTS),
        "asked again": job("smaller", *FROM_4, "--training.steps", 7, NO_WEIGHTS),
        "seed": job("seed", seed, "--debug.seed", 2),
        "seeded": job("seed", "--training.steps", 2, NO_WEIGHTS),
    }
    return launch(1, jobs)


@pytest.fixture(scope="module")
def larger(alone, launch, job):
    """Jobs on four ranks. In the last, one rank fails."""
    jobs = {
        "both": job("both", *TENSORS, *FROM_4, "--checkpoint.last_save_in_hf", copy_of="unbroken"),
        "from one": job("smaller", *TENSORS, *STAGES, *ONLY_LOAD, "--checkpoint.load_step", 6),
        "experts": job("experts", *EXPERTS, *STAGES, *FROM_4, *ONLY_LOAD, config="experts"),
        "failed": job("failed", config="experts", raise_at=4),
    }
    jobs["experts"]["words"] += ["--parallelism.pipeline_parallel_schedule", "1F1B"]
    return launch(4, jobs, code=1)


def later_batches(record, start):
    return [
        {step: batch for step, batch in own.items() if int(step) > start}
        for own in record["batches"].values()
    ]


def test_a_killed_job_goes_on_bit_for_bit_with_the_same_samples(first, second):
    unbroken, resumed = first["unbroken"], second["killed"]
    step = int(resumed["loaded"]["progress"]["step"])
    assert step in (2, 4)
    assert resumed["end"] == unbroken["end"] != unbroken["at 4"]
    assert later_batches(resumed, 0) == later_batches(unbroken, step)
    assert resumed["draws"] == unbroken["draws"]


def test_a_roll_back_to_a_step_off_the_interval_resumes_a_loader_with_workers(first, second):
    assert second["workers"]["loaded"]["progress"]["step"] == "1"
    assert later_batches(second["workers"], 0) == later_batches(first["workers"], 1)
    assert second["workers"]["end"] == first["workers"]["end"]


def test_the_options_reach_the_checkpointer(second):
    assert second["printed"].count("the program has heard of step 6") == 2


def test_saves_follow_the_interval_the_first_step_and_the_count_to_keep(second, top):
    assert steps_in(top / "unbroken") == [1, 2, 4, 6]
    assert steps_in(top / "killed") == [4, 6]
    assert not (top / "new/checkpoint").exists()  # With `load_only`.


@pytest.mark.parametrize("name", ["imported", "switched", "forked"])
def test_a_dcp_folder_or_another_run_resumes_with_its_optimizer(first, second, top, name):
    assert second[name]["loaded"] == first["dcp"]["at 4"] == first["unbroken"]["at 4"]
    assert second[name]["end"] == first["dcp"]["end"]
    assert later_batches(second[name], 0) == later_batches(first["dcp"], 4)
    assert steps_in(top / name)[-1] == 6


def test_it_resumes_under_another_mix_of_parallelism(first, second):
    assert second["to stages"]["loaded"] == first["unbroken"]["at 4"]
    assert second["imported to tensors"]["loaded"] == first["dcp"]["at 4"]
    assert second["without experts"]["loaded"] == first["experts"]["at 4"]
    assert second["to tensors"]["loaded"] == first["stages"]["at 4"]
    assert later_batches(second["to tensors"], 0) == later_batches(first["stages"], 4)


def test_a_requeued_job_does_not_go_back_to_its_load_step_again(alone):
    assert alone["requeued"]["loaded"] == alone["smaller"]["end"] != alone["smaller"]["loaded"]
    assert alone["asked again"]["loaded"] == alone["extended"]["end"]


def test_a_load_step_may_name_a_folder_of_torchtitan_beside_the_run(first, second, top):
    assert second["back to a folder"]["loaded"] == first["dcp"]["at 4"]
    assert second["back to a folder"]["end"] == first["dcp"]["end"]
    assert sk.Reader(run_of(top / "switched")).info().extra["load_steps"] == [4]


def test_a_folder_of_torchtitan_resumes_with_new_data_at_another_degree(first, second):
    assert second["folder to tensors"]["loaded"] == first["dcp"]["at 4"]


def test_it_resumes_at_another_size(first, alone, larger):
    assert alone["smaller"]["loaded"] == larger["both"]["loaded"] == first["unbroken"]["at 4"]
    assert larger["from one"]["loaded"] == alone["smaller"]["end"]
    assert larger["experts"]["loaded"] == first["experts"]["at 4"]
    assert later_batches(larger["both"], 0)[::2] == later_batches(first["unbroken"], 4)
    assert "read from its start" in alone["printed"]


def test_a_start_from_weights_takes_nothing_else(first, second):
    for name in ("from a run", "from hf"):
        loaded = second[name]["loaded"]
        assert loaded["model"] == first["unbroken"]["end"]["model"]
        assert (loaded["optimizer"], loaded["progress"]["step"]) == ({}, "0")


def test_what_is_excluded_is_left_untouched(first, second):
    assert second["no optimizer"]["loaded"] == first["unbroken"]["at 4"] | {"optimizer": {}}


def test_a_job_starts_from_its_seed_checkpoint(first, alone, top):
    assert (top / "seed/checkpoint/step-0/.metadata").exists()
    assert alone["seeded"]["loaded"]["model"] != first["unbroken"]["loaded"]["model"]
    assert steps_in(top / "seed") == [2]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("refused data", "restart_data_on_resize"),
        ("refused folder data", "restart_data_on_resize"),
        ("only weights", "step-6 has only weights"),
        ("behind", "set checkpoint.load_step to 4"),
        ("no such step", "step 3"),
        ("no such state", "'optimiser'"),
        ("other model", "MismatchError"),
        ("bucket", "save_to"),
        ("two intervals", "set checkpoint.interval"),
    ],
)
def test_what_cannot_work_is_refused(second, name, words):
    assert words in second[name]["error"]
    assert "loaded" not in second[name]


def test_a_signal_on_one_rank_saves_and_stops_all(second, top):
    [step] = steps_in(top / "stopped")
    assert 2 <= step < 400
    assert sk.load(run_of(top / "stopped"), meta=True)["train_state"]["step"] == step
    assert "exitcode: 75" in second["printed"]


def test_an_error_on_one_rank_ends_the_job_and_keeps_its_saves(larger, top):
    assert "RuntimeError: one rank has failed" in larger["printed"]
    assert steps_in(top / "failed") == [2]


def test_the_cost_of_each_save_is_in_tensorboard(first, top):
    [folder] = (top / "unbroken/tb").iterdir()
    events = EventAccumulator(str(folder)).Reload()
    written = events.Scalars("checkpoint/written_bytes")
    assert len({one.step for one in written}) == 4
    assert all(one.value > 70e6 for one in written)
    assert len(events.Scalars("loss_metrics/global_avg_loss")) == 6


def test_the_last_weights_are_written_also_by_a_restart_that_has_no_step_left(second, top):
    name = "layers.3.attention.wo.weight"
    weights = sk.load(run_of(top / "unbroken"), components=["model"])["model"]
    for folder, dtype in (("killed", torch.float32), ("finished", torch.bfloat16)):
        reader = dcp.FileSystemReader(top / folder / "checkpoint/step-6")
        stored = reader.read_metadata().state_dict_metadata
        assert (stored.keys(), stored[name].properties.dtype) == (weights.keys(), dtype)
    assert not (top / "imported/checkpoint/step-6").exists()


@pytest.fixture
def config(assets, monkeypatch):
    monkeypatch.setenv("TITAN_ASSETS", str(assets))
    return recipes.llama()


def require_equal_logits(config, address, folder, tolerance=1e-4):
    ours = config.model_spec.model.build()
    ours.init_weights(buffer_device=torch.device("cpu"))
    ours.load_state_dict(sk.load(address, components=["model"])["model"])
    theirs, facts = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(facts.values())
    tokens = transformers.AutoTokenizer.from_pretrained(folder)("w3 w1 w4 w1 w5 w9 w2 w6").input_ids
    tokens = torch.tensor([tokens])
    expected = ours(tokens, attention_masks=ours.get_attention_masks())
    torch.testing.assert_close(theirs(tokens).logits, expected, atol=tolerance, rtol=0)
    assert not {"notes.txt", "sharded"} & set(os.listdir(folder))


@pytest.mark.parametrize("name", ["unbroken", "both"])
def test_the_last_save_for_hugging_face_loads_with_equal_logits(larger, top, config, name):
    require_equal_logits(config, run_of(top / name), top / name / "checkpoint/step-6")


def test_any_version_is_exported_with_equal_logits(first, top, config, tmp_path):
    address = f"{run_of(top / 'stages')}@step=2"
    export(config, address, tmp_path / "out")
    require_equal_logits(config, address, tmp_path / "out")
    with pytest.raises(sk.MisuseError, match="exists already"):
        export(config, address, tmp_path / "out")


@pytest.mark.filterwarnings("ignore:In CPU autocast")
def test_experts_are_exported_with_equal_logits(first, top, config, tmp_path):
    config, run = recipes.experts(), run_of(top / "experts")
    export(config, run, tmp_path / "out")
    for folder in (tmp_path / "out", run.with_name("step-6")):
        require_equal_logits(config, run, folder, tolerance=2e-3)  # Its experts use bfloat16.


def test_an_export_that_does_not_fit_its_config_is_refused(first, top, config, tmp_path):
    config.hf_assets_path = str(assets := shutil.copytree(config.hf_assets_path, tmp_path / "in"))
    deeper = json.loads((assets / "config.json").read_text()) | {"num_hidden_layers": 7}
    (assets / "config.json").write_text(json.dumps(deeper))
    with pytest.raises(sk.MismatchError, match=r"layers\.6\."):
        export(config, run_of(top / "stages"), tmp_path / "out")
    assert os.listdir(tmp_path) == ["in"]


def test_an_untested_release_is_refused():
    code = "import torchtitan; torchtitan.__version__ = '0.4.0'; import shardkeep.torchtitan"
    assert "install torchtitan 0.3" in call(sys.executable, "-c", code, code=1).stderr
