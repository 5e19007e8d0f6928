"""Operands of logic rules: labels, and AnyOf, AllOf and Not around them."""

from collections.abc import MutableMapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import Parameters, as_list
from sklearn_constrained._data.columns import Columns, Context
from sklearn_constrained._logic.conditions.arithmetic import _LinearRule
from sklearn_constrained._logic.conditions.column import Column, _Comparison
from sklearn_constrained._logic.conditions.comparing import MEMBERSHIP
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._utils.arrays import object_array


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


class Gate:
    """An operand whose labels have been looked up; a bare label is its column.

    Equal gates are one object. So an operand that a rule uses twice, as `<->` does, is
    worked on once, however deep that nests.
    """

    _made: ClassVar[MutableMapping[object, "Gate"]] = WeakValueDictionary()
    kind: str
    inputs: tuple["Node", ...]

    def __new__(cls, kind: str, inputs: tuple["Node", ...]) -> "Gate":
        if (gate := cls._made.get((kind, inputs))) is None:
            gate = cls._made[kind, inputs] = super().__new__(cls)
            gate.kind = kind
            gate.inputs = inputs
        return gate

    def __getnewargs__(self) -> tuple[str, tuple["Node", ...]]:
        return self.kind, self.inputs

    @cached_property
    def leaves(self) -> list[Any]:
        return list(dict.fromkeys(x for inner in self.inputs for x in leaves_of(inner)))

    def evaluate(self, context: Context) -> np.ndarray:
        """Mark where it holds, if all of its leaves are conditions."""
        values = [x.evaluate(context) for x in self.inputs]  # type: ignore[union-attr]
        return (
            np.all(values, 0)
            if self.kind == "all"
            else np.any(values, 0) != (self.kind == "not")
        )


Node = int | Gate | Condition


def resolve(
    operand: object, labels: LabelIndex, done: dict[int, Node] | None = None
) -> Node:
    done = {} if done is None else done
    if isinstance(operand, Not):
        return Gate("not", (resolve(operand.x, labels, done),))
    if isinstance(operand, _Group):
        if id(operand) not in done:
            inputs = dict.fromkeys(resolve(x, labels, done) for x in operand.labels)
            kind = "any" if isinstance(operand, AnyOf) else "all"
            done[id(operand)] = Gate(kind, tuple(inputs))
        return done[id(operand)]
    if isinstance(operand, _Comparison):
        return _resolve_comparison(operand, labels)
    if isinstance(operand, _LinearRule):
        return operand.as_condition()
    if isinstance(operand, Column):
        raise ValueError(
            f"Compare {operand!r} with a value, as in {operand!r} == True."
        )
    return operand if isinstance(operand, Condition) else labels.column(operand)


def _resolve_comparison(comparison: _Comparison, labels: LabelIndex) -> Node:
    output = comparison.column
    value = comparison.value
    if isinstance(value, Column) and {output, value.name} & set(labels.outputs):
        raise ValueError(
            f"{comparison!r} compares an output with a column. State that as a Predicate."
        )
    if output is None or output not in labels.outputs:
        return comparison.condition()
    if comparison.operator == "==":
        return labels.column((output, value))
    if comparison.operator in ("!=", *MEMBERSHIP):
        # This raises for a class that the output lacks.
        labels.locate((output, value))
    classes = Columns.of_dict({output: object_array(labels.outputs[output])})
    holds = comparison.condition().evaluate(Context(classes))
    if not holds.any():
        raise ValueError(f"No class of {output!r} satisfies {comparison!r}.")
    return Gate(
        "any", tuple((labels.spans[output].start + np.flatnonzero(holds)).tolist())
    )


def leaves_of(node: Node) -> list[Any]:
    """List the labels and conditions under a node."""
    return node.leaves if isinstance(node, Gate) else [node]
