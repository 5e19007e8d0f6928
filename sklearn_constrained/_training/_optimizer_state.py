"""Carry an optimizer's state over to a new optimizer, whose settings may differ."""

import copy
from typing import Any

import torch
from torch import nn


def _weights(optimizer: Any) -> list[nn.Parameter]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _kind(optimizer: object) -> str:
    return getattr(optimizer, "stands_for", type(optimizer)).__name__


def describe_state(optimizer: Any, module: nn.Module) -> dict[str, Any]:
    names = {id(weight): name for name, weight in module.named_parameters()}
    return {
        "kind": _kind(optimizer),
        "state": optimizer.state_dict()["state"],
        "names": [names.get(id(weight)) for weight in _weights(optimizer)],
    }


def adopt_state(optimizer: Any, module: nn.Module, stored: dict[str, Any]) -> None:
    """Take over what applies. Learning rates and the like stay as they are now."""
    if stored["kind"] != _kind(optimizer):
        return
    names = describe_state(optimizer, module)["names"]
    # Format version 1 has no names, and lists the weights in the same order.
    earlier = {name: i for i, name in enumerate(stored.get("names", names))}
    needed, state = _keys_of_moments(optimizer), {}
    for position, (name, weight) in enumerate(
        zip(names, _weights(optimizer), strict=True)
    ):
        if moments := copy.deepcopy(stored["state"].get(earlier.get(name))):
            for key in needed:
                # A fused kernel reads a moment in the memory layout of its weight.
                moment = torch.zeros_like(weight)
                moments[key] = (
                    moment if moments.get(key) is None else moment.copy_(moments[key])
                )
            state[position] = moments
    groups = optimizer.state_dict()["param_groups"]
    optimizer.load_state_dict({"state": state, "param_groups": groups})


def _keys_of_moments(optimizer: Any) -> list[str]:
    """Take a trial step, to see what these settings keep in the shape of a weight."""
    if type(optimizer).__module__.partition(".")[0] not in (
        "torch",
        "sklearn_constrained",
    ):
        return []
    if isinstance(optimizer, torch.optim.LBFGS | torch.optim.SparseAdam):
        return []
    trial, weight = copy.copy(optimizer), nn.Parameter(torch.ones(2, 3))
    weight.grad = torch.ones(2, 3)
    trial.param_groups = [
        optimizer.param_groups[0] | {"params": [weight], "capturable": False}
    ]
    trial.param_groups[0].pop("param_names", None)
    trial.state = type(optimizer.state)(dict)
    trial.step()
    return [
        k
        for k, v in trial.state[weight].items()
        if getattr(v, "shape", 0) == weight.shape
    ]
