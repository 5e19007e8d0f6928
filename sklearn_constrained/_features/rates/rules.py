"""Rules about rates over the data set."""

import itertools
from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import (
    BoundRule,
    BuiltInRule,
    Constraint,
    Scope,
    check_share,
)
from sklearn_constrained._features.rates.groups import find_groups
from sklearn_constrained._features.rates.measures import BoundRate, Limit
from sklearn_constrained._logic.text.grammar import in_rule_text

# Each ordered pair of groups has a multiplier, so their number must stay small.
MAX_GROUPS = 50


class RateConstraint(Constraint):
    """K constraints on rates over the whole data set.

    The values are not hinged. A multiplier follows their sign on hard predictions, so
    it falls again, down to 0, while its constraint holds.

    Attributes
    ----------
    names : sequence of str
        The K names, as an attribute, a property or a method.

    Examples
    --------
    >>> from sklearn_constrained.constraints import Probabilities
    >>> class FewAlarms(RateConstraint):
    ...     names = ["at most a quarter are alarms"]
    ...
    ...     def __call__(self, p):
    ...         return p[["alarm"]].mean(0) - 0.25
    >>> FewAlarms()(Probabilities([[1.0], [0.0]], ["alarm"]))
    tensor([0.2500])
    """

    _is_aggregate = True

    @abstractmethod
    def __call__(self, p: BaseProbabilities) -> Tensor:
        """Return signed values of shape (K,); 0 where the batch cannot tell."""


def _labels_of_samples(rule: BuiltInRule, scope: Scope) -> LabelIndex:
    if scope.unit == "arc":
        raise ValueError(f"{rule!r} is no rule for the parser.")
    return scope.labels


def _groups(rule: "BuiltInRate", scope: Scope, fewest: int) -> list[Hashable]:
    groups = find_groups(rule.column, scope)
    n_groups = len(groups)
    are_too_few = n_groups < fewest
    # Scored data may lack a group, which the report then calls not measurable.
    if n_groups > MAX_GROUPS or (are_too_few and not scope.widen):
        found = (
            f"only the value {groups[0]!r}" if n_groups == 1 else f"{n_groups} values"
        )
        raise ValueError(
            f"{rule._title()} compares {fewest} to {MAX_GROUPS} groups, but the column "
            f"{rule.column!r} has {found}."
        )
    return [*groups, "any other group"] if are_too_few else groups


class BuiltInRate(BuiltInRule, RateConstraint):
    """A rate that calibration can keep, since it is linear in the decisions."""

    column: object
    _moves_decisions = True

    @property
    def _group_columns(self) -> list[Hashable]:
        column = self.column
        if column is None:
            return []
        return column if isinstance(column, list) else [column]


@dataclass(repr=False)
class _GroupGap(BuiltInRate):
    column: object
    tolerance: Any = field(default=None, metadata={"is_shown_by_position": True})
    _: KW_ONLY
    label: Hashable = None
    _measures: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        has_ratio = getattr(self, "ratio", None) is not None
        if has_ratio and self.tolerance is not None:
            raise ValueError(
                "DemographicParity takes a tolerance or a ratio, and not both."
            )
        check_share(self, "ratio" if has_ratio else "tolerance")

    def _bind(self, scope: Scope) -> BoundRule:
        labels = _labels_of_samples(self, scope)
        if self.label is not None:
            column = labels.column(self.label)
        elif len(labels) > 2 or len(labels.outputs) > 1:
            raise ValueError(f"{self!r} needs label=..., since the task is not binary.")
        else:
            column = len(labels) - 1
        groups = _groups(self, scope, 2)
        limits = []
        title = self._title()
        for measure in self._measures:
            subject = f"{measure} of " if len(self._measures) > 1 else ""
            for a, b in itertools.permutations(groups, 2):
                name = f"{title}: {subject}{a} above {b}"
                limits.append(
                    Limit(name, (measure, a), (measure, b), self.tolerance or 0)
                )
        return BoundRate(
            title, column, self.column, limits, getattr(self, "ratio", None)
        )


@in_rule_text
@dataclass(repr=False)
class DemographicParity(_GroupGap):
    """Groups are predicted positive at about the same rate.

    Parameters
    ----------
    column : str, int or list
        A column of X, each of whose values is a group. For a list, each combination of
        values is.
    tolerance : float
        The largest gap between two groups.
    label : label, default=None
        The outcome. By default the second class of a binary task.
    ratio : float, default=None
        In place of `tolerance`: the lowest group's rate is at least this share of the
        highest's. 0.8 is the four-fifths rule.
    name : str, default=None
        Shown in reports, plots and errors.

    Examples
    --------
    >>> from sklearn_constrained.constraints import Probabilities
    >>> p = Probabilities([[0, 1], [1, 0]], ["no", "yes"], context={"sex": ["f", "m"]})
    >>> DemographicParity("sex", 0.25)(p)  # f above m, and m above f
    tensor([ 0.7500, -1.2500])
    """

    ratio: float | None = field(default=None, kw_only=True)
    _measures = ("positive rate",)


@in_rule_text
class EqualOpportunity(_GroupGap):
    """Groups have about the same recall.

    Parameters
    ----------
    column, tolerance, label, name
        As in :class:`DemographicParity`.
    """

    _measures = ("recall",)


@in_rule_text
class EqualizedOdds(_GroupGap):
    """Groups have about the same recall, and about the same false positive rate.

    Parameters
    ----------
    column, tolerance, label, name
        As in :class:`DemographicParity`.
    """

    _measures = ("recall", "false positive rate")


@dataclass(repr=False)
class _RateBound(BuiltInRate):
    label: Hashable
    value: float
    _: KW_ONLY
    column: object = None
    _measure: ClassVar[str]
    _is_floor: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_share(self, "value")

    def _bind(self, scope: Scope) -> BoundRule:
        title = self._title()
        limits = []
        label = self.label
        column = self.column
        for group in [label] if column is None else _groups(self, scope, 1):
            name = title if column is None else f"{title}: {group}"
            rate = self._measure, group
            if self._is_floor:
                limits.append(Limit(name, None, rate, -self.value))
            else:
                limits.append(Limit(name, rate, None, self.value))
        labels = _labels_of_samples(self, scope)
        return BoundRate(title, labels.column(label), column, limits)


@in_rule_text
class MinRecall(_RateBound):
    """A label is found in at least a given share of the samples that have it.

    Parameters
    ----------
    label : label
        The label or class.
    value : float
        The bound, from 0 to 1.
    column : str, int or list, default=None
        If given, the bound holds within each group, as in :class:`DemographicParity`.
    name : str, default=None
        Shown in reports, plots and errors.
    """

    _measure = "recall"


@in_rule_text
class MinPrecision(_RateBound):
    """At least a given share of the samples that are given a label really have it.

    Parameters
    ----------
    label, value, column, name
        As in :class:`MinRecall`.
    """

    _measure = "precision"


@in_rule_text
class MaxRate(_RateBound):
    """A label is predicted for at most a given share of all samples.

    Parameters
    ----------
    label, value, column, name
        As in :class:`MinRecall`.
    """

    _measure = "positive rate"
    _is_floor = False
