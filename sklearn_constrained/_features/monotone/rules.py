"""Rules on how a prediction moves with a column. They act on the module."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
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
        column = self.column
        if scope.context is not None:
            scope.context.typed(column)
        order = scope.labels.order
        grades = []
        if self.label is not None:
            label = scope.labels.column(self.label)
        elif order:
            label = order[-1]
            if len(order) > 2:
                grades = list(order)
        else:
            label = self._default_label(scope)
        return BoundMonotone([self._title()], column, label, self._sign, grades)

    def _default_label(self, scope: Scope) -> int:
        """Return the only label, or the second of two classes. Raise if that is unclear."""
        labels = scope.labels
        names = labels.keys
        n_labels = len(labels)
        are_two_classes = n_labels == 2 and labels.exclusive
        if scope.is_new and are_two_classes and isinstance(names[1], str):
            first, second = names
            raise ValueError(
                f"{self!r} could be about {first!r} or about {second!r}. Name the class, "
                f"as in {type(self).__name__}({self.column!r}, {second!r})."
            )
        if n_labels > 1 and not (are_two_classes and scope.unit == "sample"):
            hint = (
                " For grades, make y an ordered category." if labels.exclusive else ""
            )
            raise ValueError(
                f"{self!r} needs a label, since the model has {n_labels}.{hint}"
            )
        return n_labels - 1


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
