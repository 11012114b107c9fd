"""torchtitan's debug models, as `--module recipes --config NAME`, on a little text."""

import os

import datasets
from torchtitan.components import checkpointer
from torchtitan.hf_datasets.text_datasets import DATASETS, DatasetConfig
from torchtitan.models.llama3.config_registry import llama3_debugmodel

from shardkeep.torchtitan import CheckpointManager

WORDS = [f"w{number}" for number in range(200)]


def documents(_):
    texts = [" ".join(WORDS[(n * 7 + i * i) % 200] for i in range(9 + n % 30)) for n in range(300)]
    return datasets.Dataset.from_dict({"text": texts})


DATASETS["words"] = DatasetConfig("words", documents, lambda sample: sample["text"])


def small(config, manager):
    config.checkpoint = manager.Config(enable=True, interval=2)
    config.hf_assets_path = os.environ["TITAN_ASSETS"]
    config.dataloader.dataset = "words"
    training = config.training
    training.steps, training.local_batch_size, training.seq_len = 6, 2, 16
    training.mixed_precision_param, training.disable_cuda_graphs = "float32", True
    config.debug.seed, config.debug.enable_structured_logging = 1, False
    config.comm.trace_buf_size = 0
    return config


def llama():
    return small(llama3_debugmodel(), CheckpointManager)


def llama_with_dcp():
    return small(llama3_debugmodel(), checkpointer.CheckpointManager)


def with_options():
    config = experts()
    config.checkpoint.options = {"on_saved": note_cost}
    return config


def note_cost(saved):
    print(f"the program has heard of step {saved.step}")


def with_two_intervals():
    config = llama()
    config.checkpoint.options = {"every_steps": 3}
    return config


def experts():
    """The debug Qwen with experts, cut down to two layers of four."""
    from torchtitan.models import qwen3
    from torchtitan.models.qwen3.config_registry import qwen3_moe_debug

    config = qwen3_moe_debug()
    model = config.model_spec.model
    sizes = {"n_heads": 4, "n_kv_heads": 2, "head_dim": 128, "moe_hidden_dim": 32}
    model.layers = qwen3._build_qwen3_moe_layers(
        **sizes,
        n_layers=2,
        dim=model.dim,
        num_experts=4,
        top_k=2,
        attn_backend="flex",
        moe_comm_backend="standard",
        rope=model.layers[0].attention.rope,
    )
    small(config, CheckpointManager).hf_assets_path += "/experts"
    return config
