"""How common each class is. The rule acts on the scores' offsets."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
from torch import Tensor

from sklearn_constrained._audit.judgement import Described, Findings
from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.protocol import (
    BuiltInRule,
    Scope,
    check_share,
)
from sklearn_constrained._logic.text.grammar import in_rule_text
from sklearn_constrained._utils.frames import by_names
from sklearn_constrained._utils.names import plain

# Shares that were rounded to whole percents may miss 1 by this much.
_ROUNDING = 0.0101


@in_rule_text
@dataclass(repr=False)
class ClassShares(BuiltInRule):
    """How common each class is, in labelled and unlabelled rows together.

    The fit shifts the scores until its predictions for those rows have these shares.

    Parameters
    ----------
    shares : dict or pandas Series
        From every class to its share. The shares add up to 1.
    tolerance : float, default=0.02
        How far a predicted share may be from the stated one.
    name : str, default=None
        Shown in reports, plots and errors.

    Examples
    --------
    >>> from sklearn_constrained.constraints import Probabilities
    >>> p = Probabilities([[1, 0], [0, 1]], ["ham", "spam"])
    >>> ClassShares({"ham": 0.75, "spam": 0.25}, tolerance=0.125)(p)
    tensor([0.1250, 0.1250])
    """

    shares: Mapping[Hashable, float]
    tolerance: float = 0.02

    _moves_decisions = True

    def __post_init__(self) -> None:
        check_share(self, "tolerance")
        self.shares = by_names(self.shares)
        if not isinstance(self.shares, Mapping):
            raise ValueError(
                f"ClassShares takes a dict from each class to its share, got {self.shares!r}."
            )
        for label, share in self.shares.items():
            if not isinstance(share, Real) or not 0 <= share <= 1:
                raise ValueError(
                    f"The share of {label!r} must be from 0 to 1, got {share!r}."
                )
        total = sum(self.shares.values())
        if abs(total - 1) > _ROUNDING:
            raise ValueError(
                f"The shares of ClassShares must add up to 1, but add up to {total:.3g}. Give "
                "the share of every class. MaxRate bounds that of one."
            )

    def _title(self) -> str:
        return "ClassShares" if self.name is None else str(self.name)

    def _bind(self, scope: Scope) -> "BoundShares":
        if scope.unit != "sample":
            raise ValueError("ClassShares is a rule for a classifier of rows.")
        shares = np.array(list(self.shares.values()), float)
        return BoundShares(
            [f"{self._title()}: {plain(label)}" for label in self.shares],
            list(map(scope.labels.column, self.shares)),
            shares / shares.sum(),
            self.tolerance,
        )


@dataclass(eq=False)
class BoundShares(Described):
    names: list[str]
    columns: list[int]
    shares: np.ndarray
    tolerance: float
    is_aggregate = True
    needs_multiplier = False

    def measure(self, p: BaseProbabilities) -> Tensor:
        predicted = p._select("p", self.columns)
        weights = p._weights
        if weights is None:
            return predicted.mean(0)
        return weights @ predicted / weights.sum()

    def values(self, p: BaseProbabilities) -> Tensor:
        measured = self.measure(p)
        return (measured - measured.new_tensor(self.shares)).abs() - self.tolerance

    @classmethod
    def describe(cls, rules: Sequence[Self], findings: Findings) -> None:
        for rule in rules:
            shares = rule.measure(findings.judgement.all_predictions).tolist()
            for row, share in zip(findings.rows_of(rule), shares, strict=True):
                row["gap"] = share
