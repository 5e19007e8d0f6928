"""Operands of logic rules: labels, and AnyOf, AllOf and Not around them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ._columns import Column, Compared, Condition, _Comparison
from ._labels import LabelIndex
from ._probabilities import Probabilities
from ._protocol import Parameters, as_list


@dataclass(repr=False)
class _Group(Parameters):
    labels: list[Any]

    def __post_init__(self) -> None:
        self.labels = as_list(self.labels, self)


class AnyOf(_Group):
    """An operand that is true if at least one of its own is.

    Parameters
    ----------
    labels : list
        Labels, ``(output, label)`` pairs or other operands.
    """


class AllOf(_Group):
    """An operand that is true if all of its own are.

    Parameters
    ----------
    labels : list
        Labels, ``(output, label)`` pairs or other operands.
    """


@dataclass(repr=False)
class Not(Parameters):
    """An operand that is true if its own is false.

    Parameters
    ----------
    x : label or operand
        What to negate.
    """

    x: Any


class Gate(NamedTuple):
    """An operand whose labels have been looked up; a bare label is its column."""

    kind: str
    inputs: tuple["Node", ...]


Node = int | Gate | Condition


def resolve(operand: Any, labels: LabelIndex) -> Node:
    if isinstance(operand, Not):
        return Gate("not", (resolve(operand.x, labels),))
    if isinstance(operand, _Group):
        inputs = tuple(
            dict.fromkeys(resolve(inner, labels) for inner in operand.labels)
        )
        return Gate("any" if isinstance(operand, AnyOf) else "all", inputs)
    if isinstance(operand, _Comparison):
        return _resolve_comparison(operand, labels)
    if isinstance(operand, Column):
        raise ValueError(
            f"Compare {operand!r} with a value, as in {operand!r} == True."
        )
    return operand if isinstance(operand, Condition) else labels.column(operand)


def _resolve_comparison(comparison: _Comparison, labels: LabelIndex) -> Node:
    condition, output = Compared.of(comparison), comparison.column
    if output is None or output not in labels.outputs:
        return condition
    if condition.operator == "==":
        return labels.column((output, condition.value))
    if condition.operator in ("!=", "in"):
        # This raises for a class that the output lacks.
        labels.locate((output, comparison.value))
    classes = np.fromiter(labels.outputs[output], object)
    columns = labels.spans[output].start + np.flatnonzero(
        condition.holds({output: classes})
    )
    if not len(columns):
        raise ValueError(f"No class of {output!r} satisfies {comparison!r}.")
    return Gate("any", tuple(columns.tolist()))


def leaves_of(node: Node) -> list[Any]:
    """List the labels and conditions under a node."""
    if not isinstance(node, Gate):
        return [node]
    return [leaf for inner in node.inputs for leaf in leaves_of(inner)]


def are_exclusive(nodes: tuple[Node, ...], labels: LabelIndex) -> bool:
    """Tell whether the nodes are classes of one output, so at most one holds."""
    if not labels.exclusive or not all(isinstance(node, int) for node in nodes):
        return False
    return len({labels.output_of(node) for node in nodes}) == 1  # type: ignore[arg-type]


def probability(node: Node, p: Probabilities, *, upper: bool) -> Tensor:
    """Bound a node's probability from its labels' alone (the Frechet bounds).

    Rules take the lower bound of a premise and the upper bound of a conclusion, so
    they never punish probabilities that a distribution over valid outputs could have.
    On 0/1 values both bounds are the truth value.
    """
    if isinstance(node, int):
        return p._select("p", node)
    if isinstance(node, Condition):
        like = p._select("p", 0)
        holds = torch.from_numpy(node.holds(p.context)).to(like)
        return holds[(..., *[None] * (like.ndim - holds.ndim))].expand_as(like)
    if node.kind == "not":
        (inner,) = node.inputs
        if isinstance(inner, int) and not p.hard:
            return p._select("log_not", inner).exp()
        return 1 - probability(inner, p, upper=not upper)
    columns = [inner for inner in node.inputs if isinstance(inner, int)]
    gates = [inner for inner in node.inputs if not isinstance(inner, int)]
    nested = [probability(gate, p, upper=upper)[..., None] for gate in gates]
    values = torch.cat([p._select("p", columns), *nested], dim=-1)
    if node.kind == "all":
        return values.amin(-1) if upper else (1 - (1 - values).sum(-1)).clamp(min=0)
    if upper or are_exclusive(node.inputs, p._labels):
        return values.sum(-1).clamp(max=1)
    return values.amax(-1)
