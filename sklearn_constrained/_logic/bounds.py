"""Bound the probability of each operand from its labels' alone (the Frechet bounds).

Rules take the lower bound of a premise and the upper bound of a conclusion, so they never
punish probabilities that a distribution over valid outputs could have. On 0/1 values both
bounds are the truth value.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.operands import Gate, Node, leaves_of
from sklearn_constrained._utils.arrays import like

# A node, and whether its upper bound is meant.
Bound = tuple[Node, bool]


class RowGroups:
    """Groups of rows of a table, each reduced to one row in a single operation."""

    def __init__(self, groups: Sequence[Sequence[int]]) -> None:
        sizes = list(map(len, groups))
        self.rows = torch.tensor([row for x in groups for row in x], dtype=torch.long)
        self._offsets = torch.tensor([0, *itertools.accumulate(sizes[:-1])])
        self.are_single = set(sizes) == {1}

    def reduce(self, table: Tensor, mode: str = "sum") -> Tensor:
        rows = self.rows.to(table.device)
        if self.are_single:
            return table.index_select(0, rows)
        return embedding_bag(rows, table, self._offsets.to(table.device), mode=mode)


_OPERATIONS: dict[str, Callable[[RowGroups, Tensor], Tensor]] = {
    "not": lambda inputs, table: 1 - inputs.reduce(table),
    "all, upper": lambda inputs, table: -inputs.reduce(-table, "max"),
    "all, lower": lambda inputs, table: (1 - inputs.reduce(1 - table)).clamp(min=0),
    "any, upper": lambda inputs, table: inputs.reduce(table).clamp(max=1),
    "any, lower": lambda inputs, table: inputs.reduce(table, "max"),
}


class BoundsTable:
    """A table with a row for each label, condition and bound on a gate.

    Gates of the same depth and kind are computed together.
    """

    def __init__(self, wanted: Iterable[Bound], labels: LabelIndex) -> None:
        self._labels = labels
        self._depths: dict[Bound, int] = {}
        self._layers: dict[tuple[int, str], list[Bound]] = defaultdict(list)
        for bound in wanted:
            self._add(*bound)
        conditions = self._layers.pop((0, "condition"), [])
        negated = self._layers.pop((0, "not label"), [])
        self._conditions = [cast(Condition, x) for x, _ in conditions]
        self._negated: list[int] = [leaves_of(gate)[0] for gate, _ in negated]
        layers = sorted(self._layers.items())
        order = conditions + negated
        order += [bound for _, bounds in layers for bound in bounds]
        self._rows = {bound: row for row, bound in enumerate(order, len(labels))}
        self._steps = [
            (_OPERATIONS[name], self.groups(map(_inputs, bounds)))
            for (_, name), bounds in layers
        ]

    def _add(self, node: Node, upper: bool) -> int:
        if isinstance(node, int):
            return 0
        if (bound := _canonical(node, upper)) not in self._depths:
            if not isinstance(node, Gate):
                depth = 0
                name = "condition"
            elif _negates_label(node):
                depth = 0
                name = "not label"
            else:
                depth = 1 + max(self._add(*inner) for inner in _inputs(bound))
                name = self._operation(node, upper)
            self._depths[bound] = depth
            self._layers[depth, name].append(bound)
        return self._depths[bound]

    def _operation(self, gate: Gate, upper: bool) -> str:
        if gate.kind == "not":
            return "not"
        # Of the classes of one output at most one holds, so their sum is exact.
        if gate.kind == "any" and self._labels.are_exclusive(gate.inputs):
            upper = True
        return f"{gate.kind}, {'upper' if upper else 'lower'}"

    def groups(self, groups: Iterable[Iterable[Bound]]) -> RowGroups:
        def row(node: Node, upper: bool) -> int:
            return (
                node if isinstance(node, int) else self._rows[_canonical(node, upper)]
            )

        return RowGroups([[row(*bound) for bound in group] for group in groups])

    def __call__(self, p: BaseProbabilities) -> Tensor:
        """Return (row, instance). With labels first, selecting them moves whole rows."""
        values = p._select("p", slice(None))
        parts = [values.flatten(0, -2).T]
        if self._conditions:
            facts = np.stack([p.context.passes(x) for x in self._conditions])
            facts = facts.reshape(*facts.shape, *[1] * (values.ndim - facts.ndim))
            parts.append(like(facts, values).expand(-1, *values.shape[:-1]).flatten(1))
        if self._negated:
            columns = self._negated
            # 1 - p loses a probability near 1, and its gradient with it.
            negated = (
                1 - values[..., columns]
                if p.hard
                else p._select("log_not", columns).exp()
            )
            parts.append(negated.flatten(0, -2).T)
        table = torch.cat(parts) if len(parts) > 1 else parts[0].contiguous()
        for operation, inputs in self._steps:
            table = torch.cat([table, operation(inputs, table)])
        return table


def _negates_label(gate: Gate) -> bool:
    return gate.kind == "not" and isinstance(gate.inputs[0], int)


def _canonical(node: Node, upper: bool) -> Bound:
    """Where both bounds are the same, one row serves."""
    return node, upper and isinstance(node, Gate) and not _negates_label(node)


def _inputs(bound: Any) -> list[Bound]:
    gate, upper = bound
    return [(inner, upper != (gate.kind == "not")) for inner in gate.inputs]
