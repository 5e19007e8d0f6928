"""Turn the user's module, optimizer and data into what the engine takes."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from sklearn_constrained._core.feature import FitArguments
from sklearn_constrained._core.parameters import Params
from sklearn_constrained._data.tables.torch_inputs import with_targets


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


def checked_options(
    optimizer: object, options: dict[str, object], module: nn.Module
) -> dict[str, object]:
    """Return the optimizer's arguments, which ask for the fused kernel where that works."""
    if "lr" in options:
        raise ValueError("Set the learning rate with alpha_w, not in optimizer_params.")
    if optimizer not in (torch.optim.Adam, torch.optim.AdamW) or "foreach" in options:
        return options
    # The same update in one pass, which takes a weight to have no gaps in memory.
    can_fuse = all(
        x.is_floating_point() and x.is_contiguous() for x in module.parameters()
    )
    return {"fused": can_fuse} | options


def checked_arguments(params: Params, given: FitArguments) -> FitArguments:
    """Return the arguments without iterators and split guards, or raise if they do not suit."""
    data = [*given[:2], *map(_unwrap_split_guard, given[2:5])]
    X, y, X_unlabeled, X_val, y_val = (
        list(x) if isinstance(x, Iterator) else x for x in data
    )
    y = with_targets(X, y)
    y_val = with_targets(X_val, y_val)
    if (X_val is None) != (y_val is None):
        raise ValueError("Pass both X_val and y_val, or neither.")
    if given.is_partial and params.early_stopping:
        raise ValueError("partial_fit does not support early_stopping=True.")
    cost = params.cost
    is_plain = cost is None or (np.isscalar(cost) and cost == 1)
    if params.rescaling is None and not is_plain:
        raise ValueError(
            "cost needs a hinge loss, so set rescaling too. The log loss has no cost."
        )
    return FitArguments(X, y, X_unlabeled, X_val, y_val, *given[5:])


def _unwrap_split_guard(data: object) -> object:
    """Open `(data,)`, which keeps a search from slicing data that is as long as X."""
    if not (isinstance(data, tuple) and len(data) == 1):
        return data
    (inner,) = data
    first = inner[0] if isinstance(inner, list) and inner else None
    is_one_sentence = isinstance(first, str | Mapping)
    return data if is_one_sentence else inner


def required(name: str, y: object, hint: str = "") -> object:
    if y is None:
        raise ValueError(
            f"{name} requires y to be passed, but the target y is None.{hint}"
        )
    return y
