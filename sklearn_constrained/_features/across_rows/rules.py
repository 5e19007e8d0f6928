"""Counts among the rows that share a value."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._audit.judgement import Described, Findings
from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.protocol import BuiltInRule, Scope
from sklearn_constrained._data.columns import Context
from sklearn_constrained._data.typed_column import distinct_rows
from sklearn_constrained._logic.rules import AtLeastOne, AtMost, ExactlyOne
from sklearn_constrained._logic.text.grammar import in_rule_text
from sklearn_constrained._utils.arrays import as_float64


@in_rule_text
@dataclass(repr=False)
class Per(BuiltInRule):
    """A label is counted among the rows that share a value, as in one match for each record.

    :class:`~sklearn_constrained.ConstrainedClassifier` enforces it on the rows of one call, so
    that call must hold all rows of each group. It does not bind a row whose value is missing.

    Parameters
    ----------
    column : str, int or list
        A column of X. For a list, rows must share all of its values.
    count : AtMost, ExactlyOne or AtLeastOne
        Of one label.
    name : str, default=None
        Shown in reports, plots and errors.

    Examples
    --------
    >>> from sklearn_constrained.constraints import parse_rules
    >>> parse_rules("per(day, at_most(50, review))")
    [Per('day', AtMost(50, ['review']))]
    """

    column: Hashable | list[Hashable]
    count: AtMost | ExactlyOne | AtLeastOne
    _place_of_rule = 1
    _why_no_network = (
        "Per is a rule across rows, which ConstrainedClassifier enforces. Wrap this "
        "estimator in it."
    )

    def __post_init__(self) -> None:
        count = self.count
        is_count = isinstance(count, AtMost | ExactlyOne | AtLeastOne)
        if not is_count or len(count.labels) != 1:
            raise ValueError(
                "Per counts one label, by AtMost, ExactlyOne or AtLeastOne, but got "
                f"{count!r}."
            )

    @property
    def _columns(self) -> list[Hashable]:
        return self.column if isinstance(self.column, list) else [self.column]

    def _bind(self, scope: Scope) -> "BoundPer":
        if scope.unit != "sample":
            raise ValueError(f"{self!r} is a rule for a classifier of rows.")
        count = self.count
        low = 1
        high = 1 if isinstance(count, ExactlyOne) else math.inf
        if isinstance(count, AtMost):
            low = 0
            high = count.k
        label = scope.labels.column(count.labels[0])
        return BoundPer([self._title()], self._columns, label, low, high)


@dataclass(eq=False)
class BoundPer(Described):
    names: list[str]
    columns: list[Hashable]
    label: int
    low: int
    high: float
    # It needs all predictions at once.
    is_aggregate = True
    needs_multiplier = False

    def groups_in(self, context: Context) -> tuple[Sequence[Hashable], np.ndarray]:
        """List the groups, and each row's position among them, or -1."""
        columns = list(map(context.typed, self.columns))
        if len(columns) == 1:
            return columns[0].distinct
        groups, numbers = distinct_rows(columns)
        return groups, np.where(np.any([x.is_missing for x in columns], 0), -1, numbers)

    def room(
        self, has_label: np.ndarray, numbers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the fewest and the most rows that each group may gain."""
        bins = numbers + 1
        counts = np.bincount(bins, has_label)[1:]
        is_used = np.bincount(bins)[1:] > 0
        return self.low * is_used - counts, self.high - counts

    def excess(self, p: BaseProbabilities) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's group, and how many rows each group has too many or too few.

        A last 0 serves the rows of no group, whose number is -1.
        """
        _, numbers = self.groups_in(p.context)
        fewest, most = self.room(as_float64(p._select("p", self.label)), numbers)
        return numbers, np.append(np.maximum(fewest, -most).clip(min=0), 0)

    def values(self, p: BaseProbabilities) -> Tensor:
        """Return the share of the rows whose group breaks it."""
        numbers, excess = self.excess(p)
        return torch.tensor([np.mean(excess[numbers] > 0)])

    @classmethod
    def describe(cls, rules: Sequence[Self], findings: Findings) -> None:
        """Count the broken groups, and list their rows."""
        judgement = findings.judgement
        for rule in rules:
            numbers, excess = rule.excess(judgement.all_predictions)
            rows = np.flatnonzero(excess[numbers])
            k = judgement.rules.spans[rule].start
            findings.broken.append((np.ones(len(rows)), rows, np.full(len(rows), k)))
            n_groups = len(np.unique(numbers[numbers >= 0]))
            findings.rows[k].update(
                count=int(np.count_nonzero(excess)),
                gap=None,
                soft=0.0,
                applied=n_groups,
            )
