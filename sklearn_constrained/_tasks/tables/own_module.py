"""Find out what a module of the user's takes and returns, by trying a copy of it."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from itertools import compress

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
from sklearn_constrained._utils.types import Device

# A logit stays between 0 and 1 under one random draw of the weights less than half the time.
_DRAWS = 24
_ROWS = 4


@torch.no_grad()
def find_convention(
    build: Callable[[int], nn.Module], table: OwnTable, head: Head, device: Device
) -> Convention:
    """Try the module that `build` makes for a number of scores, on the first rows."""
    is_binary = isinstance(head, TwoClassHead)
    n_scores = head.n_scores
    module = build(n_scores).to(device).eval()
    rows = table.at_most(_ROWS).rows
    table.convention = Convention(
        isinstance(table.features, TorchInput) or table.features.dtype.kind != "f"
    )
    inputs = table.inputs_of(rows, device)
    _check_keywords(module, inputs)
    try:
        output = as_matrix(called(module, inputs))
    except RuntimeError:
        # Counts and pixels are whole numbers too, and a linear layer takes only floats.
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
    if not isinstance(head, LabelHead):
        return table.convention
    if heads:
        _refuse_mixed_heads(module, inputs, head.spans, heads)
    drawn = _draws_within_0_and_1(module, inputs, output, heads)
    has_two = shape[1] != n_scores
    if is_binary and not has_two and drawn is not None and drawn.min() == drawn.max():
        # The softmax of one score is constant, so this module needs one for each class.
        module = build(2).to(device).eval()
        output = as_matrix(called(module, inputs))
        has_two = output.shape[1] == 2
        if has_two:
            drawn = _draws_within_0_and_1(module, inputs, output)
    kind = "sigmoid" if head.is_set or (is_binary and not has_two) else "softmax"
    return replace(
        table.convention,
        returns=kind if drawn is not None and (drawn != drawn[0]).any() else "logits",
        has_two_scores=has_two,
        heads=heads,
    )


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


def _draws_within_0_and_1(
    module: nn.Module,
    inputs: object,
    output: Tensor,
    heads: list[Hashable] | None = None,
) -> Tensor | None:
    """Return the outputs under random weights, or None once one is no probability."""
    drawn = [output]
    while not ((drawn[-1] < 0) | (drawn[-1] > 1)).any():
        if len(drawn) > _DRAWS:
            return torch.stack(drawn)
        for weight in module.parameters():
            weight.normal_(std=3)
        drawn.append(as_matrix(called(module, inputs), heads))
    return None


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
