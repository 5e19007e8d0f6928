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
    """Take over what applies. Step sizes and the like stay as they are now."""
    if stored["kind"] != type(optimizer).__name__:
        return
    names = describe_state(optimizer, module)["names"]
    # Format version 1 has no names, and lists the weights in the same order.
    earlier = {name: i for i, name in enumerate(stored.get("names", names))}
    added = [
        key for option, key in _MOMENT_OF.items() if optimizer.defaults.get(option)
    ]
    state = {}
    for position, (name, weight) in enumerate(
        zip(names, _weights(optimizer), strict=True)
    ):
        if moments := copy.deepcopy(stored["state"].get(earlier.get(name))):
            moments |= {
                x: torch.zeros_like(weight) for x in added if moments.get(x) is None
            }
            # A fused kernel reads a moment in the memory layout of its weight.
            state[position] = {
                key: torch.empty_like(weight).copy_(x)
                if weight.ndim and getattr(x, "shape", None) == weight.shape
                else x
                for key, x in moments.items()
            }
    groups = optimizer.state_dict()["param_groups"]
    optimizer.load_state_dict({"state": state, "param_groups": groups})
