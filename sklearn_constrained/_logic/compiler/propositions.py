"""Logic over numbered variables: the labels, and after them the input's conditions."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.inequalities import BoundLogic, Inequality, Statement
from sklearn_constrained._logic.operands import Gate, Node


class Propositions:
    def __init__(self, statements: Sequence[Statement], n_labels: int) -> None:
        self.conditions = conditions_in(statements)
        self.n_labels, self.n_variables = n_labels, n_labels + len(self.conditions)
        numbers = {c: i for i, c in enumerate(self.conditions, n_labels)}
        self.statements = (
            renumbered(statements, numbers) if numbers else list(statements)
        )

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
        return ~np.any(self.broken_in(models), axis=1)

    def components(self) -> list[tuple[np.ndarray, list[int]]]:
        """Group the statements that share variables; list the variables and positions."""
        leaves = [statement.leaves() for statement in self.statements]
        sizes = np.array(list(map(len, leaves)), int)
        variables = np.array([leaf for some in leaves for leaf in some], int)
        firsts = variables[(np.cumsum(sizes) - sizes).repeat(sizes)]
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
        return [(members[component], some) for component, some in positions.items()]


def conditions_in(statements: Iterable[Statement]) -> list[Condition]:
    leaves = (leaf for statement in statements for leaf in statement.leaves())
    return list(dict.fromkeys(leaf for leaf in leaves if not isinstance(leaf, int)))


def renumbered(
    statements: Iterable[Statement], numbers: Mapping[Any, int]
) -> list[Statement]:
    @cache
    def convert(node: Node) -> Any:
        if isinstance(node, Gate):
            return Gate(node.kind, tuple(map(convert, node.inputs)))
        return numbers.get(node, node)

    return [
        Statement(
            name,
            [
                Inequality(tuple(map(convert, a)), tuple(map(convert, b)), c)
                for a, b, c in inequalities
            ],
        )
        for name, inequalities in statements
    ]


def as_implication(inequality: Inequality) -> tuple[int, int] | None:
    """Return (premise, conclusion) if one plain variable implies another."""
    left, right, bound = inequality
    if (
        len(left) == len(right) == 1
        and bound == 0
        and type(left[0]) is type(right[0]) is int
    ):
        return left[0], right[0]
    return None


def implications_in(statements: Iterable[Statement]) -> list[tuple[int, int] | None]:
    return [
        as_implication(x) for statement in statements for x in statement.inequalities
    ]


def one_class_each(labels: LabelIndex) -> list[Statement]:
    """State what is implicit where outputs have classes: each has exactly one."""
    groups = [tuple(range(x.start, x.stop)) for x in labels.spans.values()]
    return [
        Statement(
            "one class an output", [Inequality(group, (), 1), Inequality((), group, -1)]
        )
        for group in (groups if labels.exclusive else ())
    ]
