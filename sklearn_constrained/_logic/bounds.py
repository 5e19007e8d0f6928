"""Bound the probability of each operand from its labels' alone (the Frechet bounds).

Rules take the lower bound of a premise and the upper bound of a conclusion, so they never
punish probabilities that a distribution over valid outputs could have. On 0/1 values both
bounds are the truth value.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.operands import Gate, Node
from sklearn_constrained._utils.arrays import like

# A node, and whether its upper bound is meant.
Bound = tuple[Node, bool]


class _Bags:
    """Groups of rows of a table, each reduced to one row by a single `embedding_bag`."""

    def __init__(self, groups: Sequence[Sequence[int]]) -> None:
        sizes = list(map(len, groups))
        self._rows = torch.tensor([row for x in groups for row in x], dtype=torch.long)
        self._offsets = torch.tensor([0, *itertools.accumulate(sizes[:-1])])
        self._are_single = set(sizes) == {1}

    def reduce(self, table: Tensor, mode: str = "sum") -> Tensor:
        rows = self._rows.to(table.device)
        if self._are_single:
            return table.index_select(0, rows)
        return embedding_bag(rows, table, self._offsets.to(table.device), mode=mode)


_OPERATIONS: dict[str, Callable[[_Bags, Tensor], Tensor]] = {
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
        self._conditions: list[Condition] = []
        self._negated: list[Gate] = []
        # The bounds of the other gates, by their depth and operation.
        self._layers: dict[tuple[int, str], list[tuple[Gate, bool]]] = defaultdict(list)
        for bound in wanted:
            self._add(*bound)
        layers = sorted(self._layers.items())
        nodes: list[Node] = [*self._conditions, *self._negated]
        order = [(node, False) for node in nodes]
        order += [bound for _, bounds in layers for bound in bounds]
        self._rows = {bound: row for row, bound in enumerate(order, len(labels))}
        self._negated_labels = [cast(int, gate.inputs[0]) for gate in self._negated]
        self._steps = [
            (_OPERATIONS[name], self.groups(itertools.starmap(_inputs, bounds)))
            for (_, name), bounds in layers
        ]

    def _add(self, node: Node, upper: bool) -> int:
        """Give a row to a bound and to those that it needs, and return its depth."""
        if isinstance(node, int):
            return 0
        bound = _canonical(node, upper)
        if bound not in self._depths:
            depth = 0
            if not isinstance(node, Gate):
                self._conditions.append(node)
            elif _negates_label(node):
                self._negated.append(node)
            else:
                depth = 1 + max(self._add(*inner) for inner in _inputs(node, upper))
                self._layers[depth, self._operation(node, upper)].append((node, upper))
            self._depths[bound] = depth
        return self._depths[bound]

    def _operation(self, gate: Gate, upper: bool) -> str:
        kind = gate.kind
        if kind == "not":
            return kind
        # Of the classes of one output at most one holds, so their sum is exact.
        if kind == "any" and self._labels.are_exclusive(gate.inputs):
            upper = True
        return f"{kind}, {'upper' if upper else 'lower'}"

    def groups(self, groups: Iterable[Iterable[Bound]]) -> _Bags:
        def row(node: Node, upper: bool) -> int:
            return (
                node if isinstance(node, int) else self._rows[_canonical(node, upper)]
            )

        return _Bags([[row(*bound) for bound in group] for group in groups])

    def __call__(self, p: BaseProbabilities) -> Tensor:
        """Compute the table, with a column for each sample or word.

        Labels lie on the first axis, so that selecting them moves contiguous rows.
        """
        values = p._select("p", slice(None))
        parts = [values.flatten(0, -2).T]
        if self._conditions:
            facts = np.stack([p.context.passes(x) for x in self._conditions])
            facts = np.expand_dims(facts, tuple(range(facts.ndim, values.ndim)))
            parts.append(like(facts, values).expand(-1, *values.shape[:-1]).flatten(1))
        columns = self._negated_labels
        if columns:
            if p.hard:
                negated = 1 - values[..., columns]
            else:
                # 1 - p loses a probability near 1, and its gradient with it.
                negated = p._select("log_not", columns).exp()
            parts.append(negated.flatten(0, -2).T)
        table = torch.cat(parts) if len(parts) > 1 else parts[0].contiguous()
        for operation, inputs in self._steps:
            table = torch.cat([table, operation(inputs, table)])
        return table


def _negates_label(gate: Gate) -> bool:
    return gate.kind == "not" and isinstance(gate.inputs[0], int)


def _canonical(node: Node, upper: bool) -> Bound:
    """Return the lower bound for the upper one where both are equal, to share a row."""
    return node, upper and isinstance(node, Gate) and not _negates_label(node)


def _inputs(gate: Gate, upper: bool) -> list[Bound]:
    return [(inner, upper != (gate.kind == "not")) for inner in gate.inputs]
