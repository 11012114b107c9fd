"""Starts from an adapter under FSDP2, and saves. Only rank 0 names the model's folder."""

import sys
from pathlib import Path

import peft
import transformers as hf
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import shardkeep as sk

folder = Path(sys.argv[1])
sk.init_process_group("gloo")
config = peft.PeftConfig.from_pretrained(folder / "adapter")
config.inference_mode = False
model = peft.get_peft_model(hf.AutoModelForCausalLM.from_pretrained(folder / "hub"), config)
mesh = init_device_mesh("cpu", (distributed.get_world_size(),))
for part in (*model.get_base_model().model.layers, model):
    fully_shard(part, mesh=mesh)
named = "nowhere" if distributed.get_rank() else "hub"
with sk.Checkpointer(folder / "run", provenance={"model_folder": str(folder / named)}) as ckpt:
    ckpt.restore({"model": model}, init_from=folder / "adapter")
    for step in (1, 2):
        ckpt.save_async({"model": model}, step)
distributed.destroy_process_group()
