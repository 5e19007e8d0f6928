"""Where a model runs."""

import copy
import os
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn

from sklearn_constrained._utils.types import Device


def is_available(device: Device) -> bool:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError):
        return False
    return True


def own_device(device: Device) -> torch.device:
    """Give each process under torchrun a GPU of its own, unless `device` names one."""
    device = torch.device(device)
    if device.type == "cuda" and device.index is None and "LOCAL_RANK" in os.environ:
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    return device


def checked_device(device: Device) -> torch.device:
    if not is_available(device) or not is_available(own_device(device)):
        raise ValueError(
            f"device={device!r} is not available to torch on this machine."
        )
    return own_device(device)


def copy_module(
    module: nn.Module, shared: dict[int, object] | None = None
) -> nn.Module:
    """Deep-copy a module, with each RNN's weights in one block, as cuDNN needs them."""
    copied = copy.deepcopy(module, shared)
    for layer in copied.modules():
        if isinstance(layer, nn.RNNBase):
            layer.flatten_parameters()
    return copied


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    """Switch off a caller's autocast, which would keep stale casts of the weights."""
    kind = device.type
    if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
        return torch.autocast(kind, enabled=False)
    return nullcontext()


def has_float64(device: Device) -> bool:
    return torch.device(device).type != "mps"
