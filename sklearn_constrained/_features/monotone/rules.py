"""Rules on how a prediction moves with a column. They act on the module."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import BuiltInRule, Scope
from sklearn_constrained._features.monotone.audit import BoundMonotone
from sklearn_constrained._logic.conditions.column import Column
from sklearn_constrained._logic.text.grammar import in_rule_text


@dataclass(repr=False)
class MonotoneRule(BuiltInRule):
    column: Hashable
    label: Hashable = None
    _sign: ClassVar[int]
    _takes_numbers = True

    def __post_init__(self) -> None:
        if isinstance(self.column, Column):
            self.column = self.column.name
        if not isinstance(self.column, Hashable):
            raise ValueError(
                f"{type(self).__name__} takes one column, got {self.column!r}. State a "
                "rule for each."
            )

    def __call__(self, p: BaseProbabilities) -> Tensor:
        """Raise, since the rule is about a model and not about one prediction."""
        raise TypeError(
            f"{self!r} compares several predictions. violation_report can judge it."
        )

    def _bind(self, scope: Scope) -> BoundMonotone:
        if scope.unit not in ("sample", "number"):
            raise ValueError(f"{self!r} is a rule for tables, and not for sentences.")
        if scope.context is not None:
            scope.context.typed(self.column)
        order = scope.labels.order
        if self.label is None and order:
            return BoundMonotone(
                self._title(),
                self.column,
                order[-1],
                self._sign,
                order if len(order) > 2 else (),
            )
        names = scope.labels.keys
        is_unclear = (
            len(names) == 2 and scope.labels.exclusive and isinstance(names[1], str)
        )
        if scope.is_new and self.label is None and is_unclear:
            raise ValueError(
                f"{self!r} could be about {names[0]!r} or about {names[1]!r}. Name the class, "
                f"as in {type(self).__name__}({self.column!r}, {names[1]!r})."
            )
        return BoundMonotone(
            self._title(),
            self.column,
            self._label_in(scope.labels, scope.unit),
            self._sign,
        )

    def _label_in(self, labels: LabelIndex, unit: str) -> int:
        if self.label is not None:
            return labels.column(self.label)
        is_binary = len(labels) == 2 and labels.exclusive and unit == "sample"
        if len(labels) > 1 and not is_binary:
            raise ValueError(
                f"{self!r} needs a label, since the model has {len(labels)}."
                + " For grades, make y an ordered category." * labels.exclusive
            )
        return len(labels) - 1


@in_rule_text
class Increasing(MonotoneRule):
    """With all else equal, a prediction never falls as a column grows.

    The network is built so that this holds for every input. Beyond the range of the
    training data the prediction stays level, and a missing value counts as the median.

    Parameters
    ----------
    column : str or int
        A raw column of X, with numbers, dates or ordered categories.
    label : label, default=None
        Whose probability is meant, or for a regressor which output. It can be left out for
        one output, and for two classes that are numbers or booleans, where it is the larger.
        If y is an ordered category, None means the chance of reaching each grade.
    name : str, default=None
        Shown in reports, plots and errors.
    """

    _sign = 1


@in_rule_text
class Decreasing(MonotoneRule):
    """With all else equal, a prediction never rises as a column grows.

    Parameters
    ----------
    column, label, name
        As in :class:`Increasing`.
    """

    _sign = -1
