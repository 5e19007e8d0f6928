"""Logic over numbered variables: the labels, and after them the input's conditions."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.inequalities import (
    BoundLogic,
    Statement,
    exactly_one,
)
from sklearn_constrained._logic.operands import Atom, Gate, Node


class Component(NamedTuple):
    """Statements that are linked by shared variables, and share none with the others."""

    variables: np.ndarray
    # Where each of the statements stands among all.
    positions: list[int]
    statements: list[Statement]

    def standalone(self) -> list[Statement]:
        """Return the statements with their variables numbered from 0."""
        return _renumbered(self.statements, self.variables.tolist(), 0)


class Propositions:
    """Statements in which each condition has become a variable, after the labels."""

    def __init__(self, statements: Sequence[Statement], n_labels: int) -> None:
        conditions = conditions_in(statements)
        self.conditions = conditions
        self.n_labels = n_labels
        self.n_variables = n_labels + len(conditions)
        self.statements = list(statements)
        if conditions:
            self.statements = _renumbered(statements, conditions, n_labels)

    @cached_property
    def _rule(self) -> tuple[BoundLogic, LabelIndex]:
        variables = LabelIndex({None: range(self.n_variables)}, exclusive=False)
        return BoundLogic(self.statements, variables, "linear"), variables

    def broken_in(self, models: np.ndarray) -> np.ndarray:
        """Mark, in (row, statement), what 0/1 rows of all variables break."""
        if not self.statements:
            return np.zeros((len(models), 0), bool)
        rule, variables = self._rule
        p = Probabilities._of(torch.from_numpy(models.astype(np.float32)), variables)
        return rule.values(p).numpy() > 0

    def hold_in(self, models: np.ndarray) -> np.ndarray:
        """Mark the 0/1 rows of all variables that satisfy every statement."""
        return ~np.any(self.broken_in(models), axis=1)

    def components(self) -> list[Component]:
        """Group the statements that share variables."""
        statements = self.statements
        leaves = [statement.leaves() for statement in statements]
        firsts = np.array([some[0] for some in leaves for _ in some], int)
        variables = np.array([leaf for some in leaves for leaf in some], int)
        links = sparse.coo_array(
            (np.ones(len(variables)), (firsts, variables)), (self.n_variables,) * 2
        )
        _, component_of = csgraph.connected_components(links, directed=False)
        order = np.argsort(component_of, kind="stable")
        members = np.split(order, np.cumsum(np.bincount(component_of))[:-1])
        positions: dict[int, list[int]] = {}
        for position, some in enumerate(leaves):
            if some:
                positions.setdefault(component_of[some[0]], []).append(position)
        return [
            Component(members[number], some, [statements[i] for i in some])
            for number, some in positions.items()
        ]


def conditions_in(statements: Iterable[Statement]) -> list[Condition]:
    leaves = (leaf for statement in statements for leaf in statement.leaves())
    return list(dict.fromkeys(leaf for leaf in leaves if not isinstance(leaf, int)))


def _renumbered(
    statements: Iterable[Statement], leaves: Iterable[Atom], start: int
) -> list[Statement]:
    """Replace these leaves by the numbers from `start` on."""
    numbers = {leaf: i for i, leaf in enumerate(leaves, start)}

    @cache
    def convert(node: Node) -> Node:
        if isinstance(node, Gate):
            return Gate(node.kind, tuple(map(convert, node.inputs)))
        return numbers.get(node, node)

    convert_side = partial(map, convert)
    return [statement.converted(convert_side) for statement in statements]


def one_class_each(labels: LabelIndex) -> list[Statement]:
    """State what is implicit where outputs have classes: each has exactly one."""
    if not labels.exclusive:
        return []
    groups = (tuple(range(x.start, x.stop)) for x in labels.spans.values())
    return [Statement("one class an output", exactly_one(group)) for group in groups]
