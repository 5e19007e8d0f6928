"""The one form that all logic rules share: sum(left) - sum(right) <= bound.

Counting violations, both soft forms and constrained inference all read this form.
"""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.forms import SLOPES, SampleRule, excess
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import BoundRule, Constraint, Scope
from sklearn_constrained._logic.bounds import BoundsTable
from sklearn_constrained._logic.implications import implication_totals
from sklearn_constrained._logic.operands import Gate, Node, leaves_of, resolve
from sklearn_constrained._logic.text.printing import Writer, rule_text

# The width of the ramp in `_is_predicted`, as a share of the threshold.
_RAMP = 0.2


class Inequality(NamedTuple):
    left: tuple[Any, ...]
    right: tuple[Any, ...]
    bound: int


class Statement(NamedTuple):
    """One constraint, with one multiplier: all of its inequalities must hold."""

    name: str
    inequalities: list[Inequality]

    def leaves(self) -> list[Any]:
        """List its labels and conditions, once they have been looked up."""
        nodes = (n for left, right, _ in self.inequalities for n in (*left, *right))
        return [leaf for node in nodes for leaf in leaves_of(node)]

    def holds(self, leaves: Mapping[Any, Any]) -> Any:
        """Evaluate it on the truth values of its leaves, which may be arrays."""
        values = dict(leaves)

        def value(node: Node) -> Any:
            if isinstance(node, Gate) and node not in values:
                n_true = count(node.inputs)
                by_kind = {
                    "not": n_true == 0,
                    "any": n_true > 0,
                    "all": n_true == len(node.inputs),
                }
                values[node] = by_kind[node.kind]
            return values[node]

        def count(nodes: Sequence[Node]) -> Any:
            return sum(np.asarray(value(node), int) for node in nodes)

        return (
            sum(count(a) - count(b) > bound for a, b, bound in self.inequalities) == 0
        )


class LogicRule(SampleRule, Constraint):
    """A rule about the labels of one sample, word or arc."""

    @abstractmethod
    def _statements(self) -> Iterator[Statement]:
        """Yield the constraints, over the user's own operands."""

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        """The name of each constraint of this rule."""
        return [statement.name for statement in self._statements()]

    def __str__(self) -> str:
        return rule_text(self) or repr(self)

    def _text(self, write: Writer) -> str | None:
        """Return the rule in the grammar of `parse_rules`, if that can state it."""
        return None

    def _resolve(self, labels: LabelIndex) -> list[Statement]:
        done: dict[int, Node] = {}

        def look_up(operands: tuple[Any, ...]) -> tuple[Node, ...]:
            return tuple(dict.fromkeys(resolve(x, labels, done) for x in operands))

        return [
            Statement(
                name, [Inequality(look_up(a), look_up(b), c) for a, b, c in parts]
            )
            for name, parts in self._statements()
        ]

    def _bind(self, scope: Scope) -> BoundRule:
        return BoundLogic(self._resolve(scope.labels), scope.labels, self.form)


def _thresholds(p: BaseProbabilities, table: Tensor) -> Tensor | float:
    """Give each row of the table a threshold; a gate takes the labels' mean."""
    if np.ndim(p._threshold) == 0:
        return p._threshold
    padding = 0, len(table) - len(p._threshold)
    return table.new_tensor(np.pad(p._threshold, padding, mode="mean"))[:, None]


def _is_predicted(over_threshold: Tensor) -> Tensor:
    """Rise from 0 to 1 just below the threshold, so that the log form does not jump."""
    return (1 + (over_threshold - 1) / _RAMP).clamp(0, 1)


class BoundLogic(BoundRule):
    """Any number of logic constraints, evaluated in a few tensor operations."""

    def __init__(
        self, statements: list[Statement], labels: LabelIndex, form: str
    ) -> None:
        self.names = [statement.name for statement in statements]
        self.formulas = self.statements = statements
        self.form = form
        self.slope = SLOPES[form]
        # A statement's first inequality has its own position; any second one follows.
        seconds = [i for i, s in enumerate(statements) if len(s.inequalities) == 2]
        parts = [statement.inequalities[0] for statement in statements]
        parts += [statements[i].inequalities[1] for i in seconds]
        self._seconds = torch.tensor(seconds, dtype=torch.long)
        left = [[(node, False) for node in part.left] for part in parts]
        right = [[(node, True) for node in part.right] for part in parts]
        self._table = BoundsTable(itertools.chain(*left, *right), labels)
        self._left, self._right = self._table.groups(left), self._table.groups(right)
        self._bounds = torch.tensor([[float(part.bound)] for part in parts])
        self._has_bounds = any(part.bound for part in parts)
        self._has_options = not labels.exclusive and any(
            len(x.right) > 1 for x in parts
        )
        self._pairs = None
        sides = self._left, self._right
        if not (seconds or self._has_bounds) and all(
            side.are_single and side.rows.max() < len(labels) for side in sides
        ):
            self._pairs = np.column_stack([side.rows for side in sides]).astype(
                np.uint32
            )

    def fast_totals(self, p: BaseProbabilities) -> Tensor | None:
        if self._pairs is None or p._weights is not None or not p.tensor.is_cpu:
            return None
        rows = p._by_word()._select("p", slice(None)).flatten(0, -2)
        in_logs = self.form == "log" and not p.hard
        return implication_totals(rows, self._pairs, in_logs=in_logs)

    def values(self, p: BaseProbabilities) -> Tensor:
        table = self._table(p := p._by_word())
        left = self._left.reduce(table)
        right = self._right.reduce(table)
        bounds = self._bounds.to(table)
        in_logs = self.form == "log" and not p.hard
        if self._has_bounds:
            left = left + (-bounds).relu()
        if in_logs and self._has_options:
            # Options at (0.4, 0.3, 0.3) add up to 1, yet none is predicted. Where that
            # breaks the rule, the best option must carry the conclusion alone.
            relative = table / _thresholds(p, table)
            premise = self._left.reduce(relative, "max") + (bounds < 0)
            conclusion = self._right.reduce(relative, "max")
            is_broken = _is_predicted(premise) * (1 - _is_predicted(conclusion))
            right = right.lerp(self._right.reduce(table, "max"), is_broken)
        if self._has_bounds:
            right = right + bounds.relu()
        return self._per_statement(excess(left, right, in_logs=in_logs), p)

    def applies(self, p: BaseProbabilities) -> Tensor:
        """An inequality applies where its left side is in play, or it has none."""
        table = self._table(p := p._by_word())
        left = self._left.reduce(table)
        bounds = self._bounds.to(table)
        return self._per_statement(((left > 0) | (bounds < 0)).to(table), p)

    def _per_statement(self, values: Tensor, p: BaseProbabilities) -> Tensor:
        if len(self._seconds):
            owners = self._seconds.to(values.device)
            values, seconds = values[: len(self.names)], values[len(self.names) :]
            values = values.index_copy(0, owners, values[owners].maximum(seconds))
        return values.T.unflatten(0, p.tensor.shape[:-1])
