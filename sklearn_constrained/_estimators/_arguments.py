"""Turn the user's module, optimizer, device and cost into what the engine takes."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn


def build_module(
    module: Any, params: Mapping[str, object] | None, **sizes: object
) -> nn.Module:
    """Copy an instance, or call a class with the `sizes` that its signature names."""
    if isinstance(module, nn.Module):
        if params:
            raise ValueError(
                f"module_params {list(params)} cannot apply to a module instance. "
                "Pass its class as `module`."
            )
        return copy.deepcopy(module)
    signature = inspect.signature(module)
    arguments = {k: v for k, v in sizes.items() if k in signature.parameters}
    arguments |= copy.deepcopy(dict(params or {}))
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise ValueError(
            f"module_params do not suit {getattr(module, '__name__', module)}: {error}. "
            f"It takes {list(signature.parameters)}."
        ) from None
    built = module(**arguments)
    if not isinstance(built, nn.Module):
        raise ValueError(
            f"`module` must give a torch module, not {type(built).__name__}."
        )
    return built


def optimizer_arguments(
    optimizer: object,
    params: Mapping[str, Any] | None,
    groups: list[Any],
    module: nn.Module,
) -> dict[str, object]:
    """Return skorch's keywords for the optimizer."""
    params = dict(params or {})
    optimizer = torch.optim.Adam if optimizer == "auto" else optimizer
    if groups:
        params["param_groups"] = [*params.get("param_groups", []), *groups]
    if "lr" in params:
        raise ValueError("Set the learning rate with alpha_w, not in optimizer_params.")
    if optimizer in (torch.optim.Adam, torch.optim.AdamW) and "foreach" not in params:
        # The same update in one pass, which takes a weight to have no gaps in memory.
        weights = module.parameters()
        params.setdefault(
            "fused", all(w.is_floating_point() and w.is_contiguous() for w in weights)
        )
    return {"optimizer": optimizer} | {f"optimizer__{k}": v for k, v in params.items()}


def unwrap_split_guard(data: object) -> object:
    """Open `(data,)`, which keeps a search from slicing data that is as long as X."""
    if not (isinstance(data, tuple) and len(data) == 1):
        return data
    first = data[0][0] if isinstance(data[0], list) and data[0] else None
    is_one_sentence = isinstance(first, str | Mapping)
    return data if is_one_sentence else data[0]


def required(estimator: object, y: Any) -> object:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    return y
