"""Tell how a module ends, from the graph that autograd keeps of its output."""

import re
from typing import Any

import torch
from torch import Tensor

# The names of autograd's steps that make probabilities, or numbers without a sign.
PROBABILITIES = {"Softmax", "LogSoftmax", "Sigmoid", "Hardsigmoid", "Exp"}
SIZES = {"Relu", "Softplus", "Exp", "Abs", "Pow"}
_OTHER_BOUNDS = {"Tanh", "Hardtanh", "Clamp", "ClampMin", "ClampMax", "Elu"}
BOUNDS = PROBABILITIES | SIZES | _OTHER_BOUNDS
WEIGHT = "AccumulateGrad"


def last_steps(output: Tensor, stops: set[str]) -> dict[Any, str]:
    """Name the steps from `output` back to each `WEIGHT`, but none behind `stops`."""
    steps: dict[Any, str] = {}
    waiting: list[Any] = [output.grad_fn]
    while waiting:
        step = waiting.pop()
        if step is None or step in steps:
            continue
        steps[step] = re.sub(r".*::|Backward.*", "", step.name())
        if steps[step] not in stops:
            waiting += [earlier for earlier, _ in step.next_functions]
    return steps


def unbounded_columns(output: Tensor) -> list[bool]:
    """Mark the columns that some weight reaches without passing one of the `BOUNDS`."""
    steps = last_steps(output, BOUNDS)
    weights = [step.variable for step, name in steps.items() if name == WEIGHT]
    if not weights or {"Cat", "Stack", "CopySlices"}.isdisjoint(steps.values()):
        # Without any weight, nothing is known of it.
        return [bool(weights) or not steps] * output.shape[1]
    # The graph does not show which of the joined parts went to which column.
    for step, name in steps.items():
        if name in BOUNDS:
            step.register_prehook(lambda given: tuple(map(torch.zeros_like, given)))
    gradients = (
        torch.autograd.grad(x, weights, retain_graph=True) for x in output.sum(0)
    )
    return [any(map(torch.any, x)) for x in gradients]
