"""A linear rule with its names looked up: `factors . outputs <= limit(columns)`, or `==`."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.protocol import BoundRule, Scope
from sklearn_constrained._data.columns import Context, RowTest
from sklearn_constrained._logic.conditions.condition import refuse_scaled
from sklearn_constrained._utils.arrays import like
from sklearn_constrained._utils.names import tidy, unknown

# Without a stated tolerance, a rule holds to this share of the size of its terms.
_PRECISION = 1e-6
# The limit of a rule whose condition fails. Infinity would turn sums into NaN.
_NO_LIMIT = 1e30


@dataclass(frozen=True, eq=False)
class LinearFormula:
    name: str
    factors: np.ndarray
    is_equality: bool
    # The limit is the constant, plus these multiples of the input's columns.
    constant: float
    columns: dict[Hashable, float]
    # What must hold of the input for it to apply, if anything.
    condition: Any = None

    @property
    def is_varying(self) -> bool:
        return bool(self.columns) or self.condition is not None

    def evaluate(self, context: Context) -> np.ndarray:
        """Return each row's limit, which is NaN where a column has no value."""
        terms = (
            factor * amounts(name, context) for name, factor in self.columns.items()
        )
        limits = np.asarray(sum(terms, np.float64(self.constant)))
        if self.condition is None:
            return limits
        return np.where(self.condition.evaluate(context), limits, _NO_LIMIT)

    def limits(self, context: Context) -> np.ndarray | float:
        return context.passes(self) if self.is_varying else self.constant


def amounts(name: Hashable, context: Context) -> np.ndarray:
    """Return a column as floats, with NaN where it has no value."""
    column = context.typed(name)
    if not (column.holds_numbers or column.is_missing.all()):
        raise ValueError(
            f"A rule calculates with the column {name!r}, which needs numbers."
        )
    return np.where(column.is_missing, np.nan, column.values).astype(float)


class BoundLinear(BoundRule):
    slope = None
    formulas: list[LinearFormula]

    def __init__(self, formula: LinearFormula) -> None:
        if formula.is_equality and formula.condition is not None:
            # Only an inequality can be lifted for some rows.
            below = replace(formula, is_equality=False)
            columns = {name: -x for name, x in below.columns.items()}
            above = replace(
                below, factors=-below.factors, constant=-below.constant, columns=columns
            )
            self.formulas = [below, above]
        else:
            # A rule such as `a == a` has no constraint.
            self.formulas = [formula] if formula.factors.any() else []
        self.names = [formula.name] * len(self.formulas)

    def values(self, p: BaseProbabilities) -> Tensor:
        return torch.cat([self._excess(x, p) for x in self.formulas], 1)

    def _excess(self, formula: LinearFormula, p: BaseProbabilities) -> Tensor:
        outputs = p.tensor
        factors = like(np.array(formula.factors), outputs)
        limits = like(np.array(formula.limits(p.context)), outputs)
        excess = outputs @ factors - limits
        # Like any comparison with a missing value, such a rule says nothing of its row.
        excess = excess.where(limits.isfinite(), 0)
        excess = excess.abs() if formula.is_equality else excess
        if p.hard and p._tolerance is None:
            spread = 0 if p._spread is None else p._spread
            size = (outputs.abs() + spread) @ factors.abs()
            excess = (excess > _PRECISION * size).to(excess)
        return excess[:, None]


def bind_linear(
    name: str,
    terms: dict[Hashable, float],
    constant: float,
    is_equality: bool,
    scope: Scope,
    condition: RowTest | None,
) -> BoundLinear:
    """Look up the names in a sum that must be 0, or at most 0."""
    labels = scope.labels
    context = scope.context
    factors = np.zeros(len(labels))
    columns = {}
    outputs = labels.tidy_columns
    for key, factor in terms.items():
        output = outputs.get(tidy(key))
        if output is not None:
            factors[output] += factor
        elif context is not None and key not in context:
            raise unknown("output or column", key, [*outputs, *list(context)[:10_000]])
        elif factor:
            columns[key] = -factor
    is_true = not (columns or constant > 0 or (is_equality and constant))
    if not factors.any() and not (is_true and outputs.keys() & map(tidy, terms)):
        raise ValueError(
            f"{name} says nothing of any output. Name the outputs by a DataFrame y, or by "
            f"label_names."
        )
    if context is not None:
        advice = (
            f". Give {name} the raw column: pass the scaler as the estimator's "
            "preprocessor, and not in front of it."
        )
        refuse_scaled(columns, context, advice)
    return BoundLinear(
        LinearFormula(name, factors, is_equality, -constant, columns, condition)
    )
