"""Carry an optimizer's state over to a new optimizer, whose settings may differ."""

import copy
from typing import Any

import torch
from torch import nn

# Options that make an optimizer keep one more moment, which earlier steps may lack.
_MOMENT_OF = {
    "amsgrad": "max_exp_avg_sq",
    "centered": "grad_avg",
    "momentum": "momentum_buffer",
}


def _weights(optimizer: Any) -> list[nn.Parameter]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def describe_state(optimizer: Any, module: nn.Module) -> dict[str, Any]:
    names = {id(weight): name for name, weight in module.named_parameters()}
    return {
        "kind": type(optimizer).__name__,
        "state": optimizer.state_dict()["state"],
        "names": [names.get(id(weight)) for weight in _weights(optimizer)],
    }


def adopt_state(optimizer: Any, module: nn.Module, stored: dict[str, Any]) -> None:
    """Load the moments that apply to an optimizer, and leave its step sizes alone."""
    own = describe_state(optimizer, module)
    if stored["kind"] != own["kind"]:
        return
    names = own["names"]
    # Format version 1 has no names, and lists the weights in the same order.
    earlier = {name: i for i, name in enumerate(stored.get("names", names))}
    added = [
        key for option, key in _MOMENT_OF.items() if optimizer.defaults.get(option)
    ]
    state = {}
    for position, weight in enumerate(_weights(optimizer)):
        moments = copy.deepcopy(stored["state"].get(earlier.get(names[position])))
        if not moments:
            continue
        for key in added:
            if moments.get(key) is None:
                moments[key] = torch.zeros_like(weight)
        # A fused kernel reads a moment in the memory layout of its weight.
        for key, moment in moments.items():
            if weight.ndim and getattr(moment, "shape", None) == weight.shape:
                moments[key] = torch.empty_like(weight).copy_(moment)
        state[position] = moments
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
