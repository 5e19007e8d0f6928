"""Find out what a module of the user's takes and returns, by trying a copy of it."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_constrained._core.head import Head
from sklearn_constrained._data.tables.own_tables import (
    Convention,
    OwnTable,
    as_matrix,
    by_head,
    called,
)
from sklearn_constrained._data.tables.torch_inputs import TorchInput
from sklearn_constrained._tasks.classifier.head import TwoClassHead
from sklearn_constrained._tasks.label_head import LabelHead
from sklearn_constrained._tasks.tables.endings import PROBABILITIES, WEIGHT, last_steps
from sklearn_constrained._utils.types import Device

_ROWS = 4


@torch.no_grad()
def find_convention(
    build: Callable[[int], nn.Module], table: OwnTable, head: Head, device: Device
) -> Convention:
    """Try the module that `build` makes for a number of scores, on the first rows."""
    is_binary = isinstance(head, TwoClassHead)
    n_scores = head.n_scores
    module = build(n_scores).to(device).eval()
    rows = np.resize(table.at_most(_ROWS).rows, _ROWS)
    table.convention = Convention(
        isinstance(table.features, TorchInput) or table.features.dtype.kind != "f"
    )
    inputs = table.inputs_of(rows, device)
    _check_keywords(module, inputs)
    try:
        output = as_matrix(called(module, inputs))
    except Exception:
        # Counts and pixels are whole numbers too, which each layer refuses in its own way.
        table.convention = Convention()
        inputs = table.inputs_of(rows, device)
        output = as_matrix(called(module, inputs))
    heads = None
    has_several = isinstance(head, LabelHead) and len(head.spans) > 1
    if has_several and _shape(output) != (len(rows), n_scores):
        heads = _checked_heads(called(module, inputs), head, len(rows))
        output = as_matrix(called(module, inputs), heads)
    shape = _shape(output)
    if shape not in ((len(rows), n_scores), (len(rows), n_scores + is_binary)):
        raise ValueError(
            f"`module` must return logits of shape (batch, "
            f"{n_scores}){' or (batch, 2)' * is_binary}, "
            f"but for a batch of {len(rows)} it returned {shape}."
        )
    convention = replace(
        table.convention,
        heads=heads,
        takes_dict=isinstance(inputs, dict),
        takes_one_row=_takes_one_row(module, table.inputs_of(rows[:1], device), heads),
    )
    if not isinstance(head, LabelHead):
        return convention
    if heads:
        _refuse_mixed_heads(module, inputs, head.spans, heads)
    output = traced(module, inputs, heads)
    steps = set(last_steps(output, PROBABILITIES).values())
    is_constant = output.min() == output.max()
    if is_binary and is_constant and steps & {"Softmax", "LogSoftmax", "Exp"}:
        # The softmax of one score is constant, so this module needs one for each class.
        module = build(2).to(device).eval()
        output = traced(module, inputs)
    has_two = output.shape[1] != n_scores
    kind = "sigmoid" if head.is_set or (is_binary and not has_two) else "softmax"
    # Some modules add their softmax only in evaluation.
    in_training = traced(module.train(), inputs, heads)
    return replace(
        convention,
        returns=kind if _are_probabilities(output) else "logits",
        returns_in_training=kind if _are_probabilities(in_training) else "logits",
        has_two_scores=has_two,
    )


def traced(
    module: nn.Module, inputs: object, heads: list[Hashable] | None = None
) -> Tensor:
    """Return the output of a copy of the module, with the graph of all its steps."""
    for weight in module.parameters():
        # This works for a lazy module too, unlike `requires_grad_`.
        weight.requires_grad = weight.is_floating_point() or weight.is_complex()
    with (
        torch.enable_grad(),
        torch.jit.optimized_execution(False),
        torch.compiler.set_stance("force_eager"),
    ):
        return as_matrix(called(module, inputs), heads)


def _are_probabilities(output: Tensor) -> bool:
    """Tell numbers from 0 to 1 that no weight could push beyond, as it could a logit."""
    steps = set(last_steps(output, PROBABILITIES).values())
    is_squashed = bool(steps) and WEIGHT not in steps
    return is_squashed and not ((output < 0) | (output > 1)).any()


def _takes_one_row(
    module: nn.Module, row: object, heads: list[Hashable] | None
) -> bool:
    """Tell whether a batch of one row keeps its axis, which `squeeze()` drops."""
    try:
        return as_matrix(called(module, row), heads).shape[:-1] == (1,)
    except Exception:
        return False


def _shape(output: object) -> tuple[int, ...] | str:
    return tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__


def _checked_heads(output: object, head: Head, n_rows: int) -> list[Hashable]:
    """Return the names of several outputs, or raise unless each has its scores."""
    outputs = head.labels.outputs
    names = list(outputs)
    wanted = [(n_rows, len(x)) for x in outputs.values()]
    found: object = list(map(_shape, by_head(output, names)))
    if isinstance(output, Mapping) and not set(names) <= set(output):
        found = {key: _shape(x) for key, x in output.items()}
    if found != wanted:
        raise ValueError(
            f"`module` must return logits of shape (batch, {head.n_scores}), or those of "
            f"each of the outputs {names}: in a tuple, in a dict by name, or as (batch, "
            f"outputs, classes). For a batch of {n_rows} their shapes must be {wanted}, but "
            f"are {found}."
        )
    return names


def _refuse_mixed_heads(
    module: nn.Module, inputs: object, spans: list[slice], heads: list[Hashable]
) -> None:
    scores = as_matrix(called(module, inputs), heads)
    add_up = [(scores[:, x].sum(1) - 1).abs().max() < 1e-5 for x in spans]
    if any(add_up) and not all(add_up):
        raise ValueError(
            f"`module` returns probabilities for {list(compress(heads, add_up))}, and logits "
            "for the other outputs. Return logits for all."
        )


def _check_keywords(module: nn.Module, inputs: object) -> None:
    if isinstance(inputs, dict):
        try:
            inspect.signature(module.forward).bind(**inputs)
        except TypeError as error:
            raise ValueError(
                f"The entries {list(inputs)} of the dict do not suit the module's "
                f"forward: {error}. "
                "List in context_columns those that only rules read."
            ) from None
