"""Operands of logic rules: labels, and AnyOf, AllOf and Not around them."""

from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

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
    labels: list[object]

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

    x: object


class Gate:
    """An operand whose labels have been looked up; a bare label is its column.

    Equal gates are one object. So an operand that a rule uses twice, as `<->` does, is
    worked on once, however deep that nests.
    """

    _made: ClassVar[MutableMapping[object, "Gate"]] = WeakValueDictionary()
    kind: str
    inputs: tuple["Node", ...]

    def __new__(cls, kind: str, inputs: tuple["Node", ...]) -> "Gate":
        gate = cls._made.get((kind, inputs))
        if gate is None:
            gate = cls._made[kind, inputs] = super().__new__(cls)
            gate.kind = kind
            gate.inputs = inputs
        return gate

    def __getnewargs__(self) -> tuple[str, tuple["Node", ...]]:
        return self.kind, self.inputs

    @cached_property
    def leaves(self) -> list["Atom"]:
        return list(dict.fromkeys(x for inner in self.inputs for x in leaves_of(inner)))

    def evaluate(self, context: Context) -> np.ndarray:
        """Mark where it holds, if all of its leaves are conditions."""
        facts: dict[Node, ArrayLike] = {x: x.evaluate(context) for x in self.leaves}  # type: ignore[union-attr]
        return count_true([self], facts) > 0


# What gates are built on: the column of a label, or a condition.
Atom = int | Condition
Node = Atom | Gate


def count_true(nodes: Iterable[Node], values: dict[Node, ArrayLike]) -> np.ndarray:
    """Count the nodes that hold, given the truth values of their leaves.

    The values may be arrays. Those of gates are added to them, so that each is found once.
    """
    count = np.asarray(0)
    for node in nodes:
        if isinstance(node, Gate) and node not in values:
            n_true = count_true(node.inputs, values)
            by_kind = {
                "not": n_true == 0,
                "any": n_true > 0,
                "all": n_true == len(node.inputs),
            }
            values[node] = by_kind[node.kind]
        count = count + np.asarray(values[node], int)
    return count


def resolve(
    operand: object, labels: LabelIndex, done: dict[int, Node] | None = None
) -> Node:
    """Look up the labels in an operand. `done` holds the groups so far, by their id."""
    done = {} if done is None else done
    if isinstance(operand, Not):
        return Gate("not", (resolve(operand.x, labels, done),))
    if isinstance(operand, _Group):
        key = id(operand)
        if key not in done:
            inputs = dict.fromkeys(resolve(x, labels, done) for x in operand.labels)
            kind = "any" if isinstance(operand, AnyOf) else "all"
            done[key] = Gate(kind, tuple(inputs))
        return done[key]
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
    """Turn a comparison into a condition, or into the classes of an output that pass it."""
    output, operator, value = comparison._parts()
    outputs = labels.outputs
    if isinstance(value, Column) and (output in outputs or value.name in outputs):
        raise ValueError(
            f"{comparison!r} compares an output with a column. State that as a Predicate."
        )
    if output is None or output not in outputs:
        return comparison.condition()
    if operator == "==":
        return labels.column((output, value))
    if operator in ("!=", *MEMBERSHIP):
        # This raises for a class that the output lacks.
        labels.locate((output, value))
    classes = Columns.of_dict({output: object_array(outputs[output])})
    holds = comparison.condition().evaluate(Context(classes))
    if not holds.any():
        raise ValueError(f"No class of {output!r} satisfies {comparison!r}.")
    columns = labels.spans[output].start + np.flatnonzero(holds)
    return Gate("any", tuple(columns.tolist()))


def leaves_of(node: Node) -> list[Atom]:
    """List the labels and conditions under a node."""
    return node.leaves if isinstance(node, Gate) else [node]
