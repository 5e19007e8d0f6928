"""Rules about rates over the data set."""

import itertools
from collections.abc import Hashable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, ClassVar

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import (
    BoundRule,
    BuiltInRule,
    RateConstraint,
    Scope,
)
from sklearn_constrained._features.rates.measures import BoundRate, Limit, find_groups
from sklearn_constrained._logic.text.grammar import in_rule_text

# Each ordered pair of groups has a multiplier, so their number must stay small.
MAX_GROUPS = 50


def check_share(rule: object, name: str) -> None:
    value = getattr(rule, name)
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(
            f"The {name} of {type(rule).__name__} must be from 0 to 1, got {value!r}."
        )


def _labels_of_samples(rule: BuiltInRule, scope: Scope) -> LabelIndex:
    if scope.unit == "arc":
        raise ValueError(f"{rule!r} is no rule for the parser.")
    return scope.labels


def _groups(rule: Any, scope: Scope, fewest: int) -> list[Any]:
    groups = find_groups(rule.column, scope)
    # Scored data may lack a group, which the report then calls not measurable.
    if len(groups) > MAX_GROUPS or (len(groups) < fewest and not scope.widen):
        found = (
            f"only the value {groups[0]!r}"
            if len(groups) == 1
            else f"{len(groups)} values"
        )
        raise ValueError(
            f"{rule._title()} compares {fewest} to {MAX_GROUPS} groups, but the column "
            f"{rule.column!r} has {found}."
        )
    return groups if len(groups) >= fewest else [*groups, "any other group"]


class BuiltInRate(BuiltInRule, RateConstraint):
    """A rate that calibration can keep, since it is linear in the decisions."""


@dataclass(repr=False)
class _GroupGap(BuiltInRate):
    column: Any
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
        if self.label is None and (len(labels) > 2 or len(labels.outputs) > 1):
            raise ValueError(f"{self!r} needs label=..., since the task is not binary.")
        column = len(labels) - 1 if self.label is None else labels.column(self.label)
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
    column: Any = None
    _measure: ClassVar[str]
    _is_floor: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_share(self, "value")

    def _bind(self, scope: Scope) -> BoundRule:
        title = self._title()
        limits = []
        for group in [self.label] if self.column is None else _groups(self, scope, 1):
            name = title if self.column is None else f"{title}: {group}"
            rate = self._measure, group
            limits.append(
                Limit(name, None, rate, -self.value)
                if self._is_floor
                else Limit(name, rate, None, self.value)
            )
        return BoundRate(
            title,
            _labels_of_samples(self, scope).column(self.label),
            self.column,
            limits,
        )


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


def group_columns(rules: Iterable[object]) -> list[Hashable]:
    """List the columns from which some rules take their groups."""
    columns = [x.column for x in rules if isinstance(x, _GroupGap | _RateBound)]
    lists = (x if isinstance(x, list) else [x] for x in columns if x is not None)
    return list(dict.fromkeys(itertools.chain(*lists)))
