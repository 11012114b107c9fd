"""Stand-ins for what torchtitan expects of a GPU. Import this before the rest of torchtitan."""

import sys
import types
from unittest import mock

import torch
from torch.distributed.fsdp import FSDPModule
from torchtitan.tools import utils

utils.device_type = "cpu"
utils.device_module = types.SimpleNamespace(
    **dict.fromkeys(
        ("set_device", "synchronize", "empty_cache", "reset_peak_memory_stats"), lambda *_: None
    ),
    device_count=lambda: 1,
    current_device=lambda: 0,
    get_device_name=lambda _: "CPU",
    get_device_properties=lambda _: types.SimpleNamespace(total_memory=1 << 30),
    memory_stats=lambda _: {},
)
utils.get_peak_flops = lambda _: 1e12
# They are written in Triton, and only a dispatcher that needs GPUs calls them.
sys.modules["torchtitan.distributed.minimal_async_ep.kernels"] = mock.Mock()

from torchtitan import trainer  # noqa: E402
from torchtitan.models.common import attention, decoder  # noqa: E402


def causal_attention(q, k, v, *, scale, enable_gqa, **_):
    """Flex attention has no backward pass on a CPU."""
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, scale=scale, enable_gqa=enable_gqa, is_causal=True), None


def no_mask(*_, **__):
    return attention.BlockMask.from_kv_blocks(
        torch.ones(1, 1, 1, dtype=torch.int32), torch.zeros(1, 1, 1, 1, dtype=torch.int32)
    )


def divide_by(module, factor, divide=FSDPModule.set_gradient_divide_factor):
    """Gloo cannot scale while it reduces."""
    divide(module, factor)
    module.set_force_sum_reduction_for_comms(True)


attention.FlexAttention.compiled_flex_attn = staticmethod(causal_attention)
decoder.Decoder.get_attention_masks = no_mask
FSDPModule.set_gradient_divide_factor = divide_by
trainer.time = types.SimpleNamespace(perf_counter=trainer.time.perf_counter, sleep=lambda _: None)
