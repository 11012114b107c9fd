"""PyTorch's types for annotations. At run time they are only names, so nothing is imported."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    import torch
    from numpy.typing import NDArray
    from torch.distributed import tensor

Tensor: TypeAlias = "torch.Tensor"
TensorOrArray: TypeAlias = "torch.Tensor | NDArray[np.generic]"
Storage: TypeAlias = "torch.UntypedStorage"
Stream: TypeAlias = "torch.Stream"
Device: TypeAlias = "torch.device"
Module: TypeAlias = "torch.nn.Module"
Optimizer: TypeAlias = "torch.optim.Optimizer"
Scheduler: TypeAlias = "torch.optim.lr_scheduler.LRScheduler"
DTensor: TypeAlias = "tensor.DTensor"
Mesh: TypeAlias = "tensor.DeviceMesh"
Placement: TypeAlias = "tensor.Placement"
