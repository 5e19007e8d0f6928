"""The one form that all logic rules share: sum(left) - sum(right) <= bound.

Counting violations, both soft forms and constrained inference all read this form.
"""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.forms import SLOPES, SampleRule, excess
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import (
    BoundRule,
    Constraint,
    Scope,
    check_nesting,
)
from sklearn_constrained._logic.bounds import BoundsTable
from sklearn_constrained._logic.implications import implication_totals
from sklearn_constrained._logic.operands import (
    Node,
    count_true,
    leaves_of,
    resolve,
)
from sklearn_constrained._logic.text.printing import NoText, Writer

# The width of the ramp in `_is_predicted`, as a share of the threshold.
_RAMP = 0.2


class Inequality(NamedTuple):
    """Of the operands that hold, `left` has at most `bound` more than `right`."""

    left: tuple[Any, ...]
    right: tuple[Any, ...]
    bound: int

    def as_limit(self) -> tuple[list[tuple[Node, bool]], int]:
        """Restate it as: at most so many of these nodes have these truth values."""
        left, right, bound = self
        terms = [(x, True) for x in left] + [(x, False) for x in right]
        return terms, bound + len(right)


class Statement(NamedTuple):
    """One constraint, with one multiplier: all of its inequalities must hold."""

    name: str
    inequalities: list[Inequality]

    def leaves(self) -> list[Any]:
        """List its labels and conditions, once they have been looked up."""
        nodes = (n for left, right, _ in self.inequalities for n in left + right)
        return [leaf for node in nodes for leaf in leaves_of(node)]

    def holds(self, leaves: Mapping[Any, Any]) -> np.ndarray:
        """Evaluate it on the truth values of its leaves, which may be arrays."""
        values = dict(leaves)
        n_broken = sum(
            count_true(left, values) - count_true(right, values) > bound
            for left, right, bound in self.inequalities
        )
        return np.equal(n_broken, 0)

    def converted(
        self, convert: Callable[[tuple[Node, ...]], Iterable[Node]]
    ) -> "Statement":
        """Return it with each side of each inequality passed through a function."""
        inequalities = [
            Inequality(tuple(convert(left)), tuple(convert(right)), bound)
            for left, right, bound in self.inequalities
        ]
        return Statement(self.name, inequalities)


def exactly_one(operands: tuple[object, ...]) -> list[Inequality]:
    return [Inequality(operands, (), 1), Inequality((), operands, -1)]


def inequalities_in(statements: Iterable[Statement]) -> list[Inequality]:
    return [x for statement in statements for x in statement.inequalities]


def as_implication(inequality: Inequality) -> tuple[int, int] | None:
    """Return (premise, conclusion) if one plain variable implies another."""
    left, right, bound = inequality
    if len(left) == len(right) == 1 and bound == 0:
        premise, conclusion = left + right
        if type(premise) is type(conclusion) is int:
            return premise, conclusion
    return None


def implications_in(statements: Iterable[Statement]) -> list[tuple[int, int] | None]:
    """Give each inequality as an implication, or as None if it is something else."""
    return list(map(as_implication, inequalities_in(statements)))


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
        """Write the rule as text, or as Python if the grammar cannot state it."""
        check_nesting(self)
        write = Writer()
        with suppress(NoText):
            text = self._text(write) if self.form == "log" else None
            if text:
                return text if self.name is None else f"{write.name(self.name)}: {text}"
        return repr(self)

    def _text(self, write: Writer) -> str | None:
        """Return the rule in the grammar of `parse_rules`, if that can state it."""
        return None

    def _resolve(self, labels: LabelIndex) -> list[Statement]:
        """List the constraints, with their labels looked up."""
        done: dict[int, Node] = {}

        def look_up(operands: Iterable[object]) -> Iterable[Node]:
            return dict.fromkeys(resolve(x, labels, done) for x in operands)

        return [statement.converted(look_up) for statement in self._statements()]

    def _bind(self, scope: Scope) -> BoundRule:
        return BoundLogic(self._resolve(scope.labels), scope.labels, self.form)


def _thresholds(p: BaseProbabilities, table: Tensor) -> Tensor | float:
    """Give each row of the table a threshold; a gate takes the labels' mean."""
    threshold = p._threshold
    if not isinstance(threshold, np.ndarray):
        return threshold
    padding = 0, len(table) - len(threshold)
    return table.new_tensor(np.pad(threshold, padding, mode="mean"))[:, None]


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
        table = BoundsTable(itertools.chain(*left, *right), labels)
        sides = table.groups(left), table.groups(right)
        bounds = [part.bound for part in parts]
        self._table = table
        self._left, self._right = sides
        self._bounds = torch.tensor([[float(bound)] for bound in bounds])
        self._has_bounds = any(bounds)
        self._has_options = not labels.exclusive and any(len(x) > 1 for x in right)
        # The (premise, conclusion) pairs, if each statement implies one label from another.
        pairs = list(map(as_implication, parts))
        are_pairs = pairs and not seconds and None not in pairs
        self._pairs = np.array(pairs, np.uint32) if are_pairs else None

    def fast_totals(self, p: BaseProbabilities) -> Tensor | None:
        if self._pairs is None or p._weights is not None or not p.tensor.is_cpu:
            return None
        rows = p._by_word()._select("p", slice(None)).flatten(0, -2)
        in_logs = self.form == "log" and not p.hard
        return implication_totals(rows, self._pairs, in_logs=in_logs)

    def values(self, p: BaseProbabilities) -> Tensor:
        p = p._by_word()
        table = self._table(p)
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
        """Mark where a left operand holds. A demand without premises applies everywhere."""
        p = p._by_word()
        table = self._table(p)
        left = self._left.reduce(table)
        bounds = self._bounds.to(table)
        return self._per_statement(((left > 0) | (bounds < 0)).to(table), p)

    def _per_statement(self, values: Tensor, p: BaseProbabilities) -> Tensor:
        """Give each statement the larger value of its inequalities, on the last axis."""
        if len(self._seconds):
            owners = self._seconds.to(values.device)
            firsts, seconds = values.tensor_split([len(self.names)])
            values = firsts.index_copy(0, owners, firsts[owners].maximum(seconds))
        return values.T.unflatten(0, p.tensor.shape[:-1])
