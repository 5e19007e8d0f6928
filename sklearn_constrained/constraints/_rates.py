"""Rules about rates over the data set."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ._probabilities import Probabilities
from ._protocol import BoundRule, BuiltInRule, RateConstraint, Scope

# Each ordered pair of groups has a multiplier, so their number must stay small.
MAX_GROUPS = 50


def _check_share(rule: object, name: str) -> None:
    value = getattr(rule, name)
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(
            f"The {name} of {type(rule).__name__} must be from 0 to 1, got {value!r}."
        )


@dataclass(repr=False)
class _GroupGap(BuiltInRule, RateConstraint):
    column: Hashable
    tolerance: float
    _: KW_ONLY
    label: Hashable = None
    _among_positives: ClassVar[bool]

    def __post_init__(self) -> None:
        _check_share(self, "tolerance")

    def _bind(self, scope: Scope) -> BoundRule:
        labels = scope.labels
        if self.label is None and (len(labels) > 2 or len(labels.outputs) > 1):
            raise ValueError(f"{self!r} needs label=..., since the task is not binary.")
        column = len(labels) - 1 if self.label is None else labels.column(self.label)
        groups = scope.groups_of(self.column)
        if not 2 <= len(groups) <= MAX_GROUPS:
            found = (
                f"only the value {groups[0]!r}"
                if len(groups) == 1
                else f"{len(groups)} values"
            )
            raise ValueError(
                f"{self!r} compares 2 to {MAX_GROUPS} groups, but the column "
                f"{self.column!r} has {found}."
            )
        return _BoundGap(self, column, groups)


class DemographicParity(_GroupGap):
    """Groups are predicted positive at about the same rate.

    Parameters
    ----------
    column : str or int
        One of ``context_columns``; each of its values is a group.
    tolerance : float
        The largest gap between two groups.
    label : label, default=None
        The outcome. By default the second class of a binary task.

    Examples
    --------
    >>> from sklearn_constrained.constraints import Probabilities
    >>> p = Probabilities([[0, 1], [1, 0]], ["no", "yes"], context={"sex": ["f", "m"]})
    >>> DemographicParity("sex", 0.25)(p)  # f above m, and m above f
    tensor([ 0.7500, -1.2500])
    """

    _among_positives = False


class EqualOpportunity(_GroupGap):
    """Groups have about the same recall.

    Parameters
    ----------
    column : str or int
        One of ``context_columns``; each of its values is a group.
    tolerance : float
        The largest gap between two groups.
    label : label, default=None
        The outcome. By default the second class of a binary task.
    """

    _among_positives = True


@dataclass(repr=False)
class MinRecall(BuiltInRule, RateConstraint):
    """A label is found in at least a given share of the samples that have it.

    Parameters
    ----------
    label : label
        The label or class.
    value : float
        The lowest recall, from 0 to 1.
    """

    label: Hashable
    value: float

    def __post_init__(self) -> None:
        _check_share(self, "value")

    def _bind(self, scope: Scope) -> BoundRule:
        return _BoundRecall(self, scope.labels.column(self.label))


class BoundRate(BoundRule):
    """The rate at which a label is predicted within each of some groups."""

    is_rate = True
    needs_targets: bool
    label_column: int

    def _rates(self, p: Probabilities, members: Tensor) -> tuple[Tensor, Tensor]:
        """Return each group's rate, and whether the batch has any of the group."""
        predicted = p._select("p", self.label_column)
        weights = members.to(predicted)
        if self.needs_targets:
            positives = p._positives(self.label_column)
            weights = weights * (0 if positives is None else positives)
        if p._weights is not None:
            weights = weights * p._weights
        sizes = weights.flatten(1).sum(1)
        hits = (weights * predicted).flatten(1).sum(1)
        return hits / sizes.where(sizes > 0, 1), sizes > 0


class _BoundGap(BoundRate):
    def __init__(self, rule: _GroupGap, label_column: int, groups: list[Any]) -> None:
        self.rule, self.label_column, self.groups = rule, label_column, groups
        self.needs_targets = rule._among_positives
        pairs = list(itertools.permutations(range(len(groups)), 2))
        self.names = [f"{rule!r}: {groups[a]} above {groups[b]}" for a, b in pairs]
        self._higher, self._lower = torch.tensor(pairs).T

    def _group_rates(self, p: Probabilities) -> tuple[Tensor, Tensor]:
        column = p.context[self.rule.column]
        column = np.asarray(column.cpu() if isinstance(column, Tensor) else column)
        members = np.stack([column == group for group in self.groups])
        return self._rates(p, torch.from_numpy(members))

    def values(self, p: Probabilities) -> Tensor:
        rates, is_present = self._group_rates(p)
        gaps = rates[self._higher] - rates[self._lower] - self.rule.tolerance
        return gaps * (is_present[self._higher] & is_present[self._lower])

    def group_rates(self, p: Probabilities) -> Mapping[Any, float]:
        rates, is_present = self._group_rates(p)
        return dict(
            zip(self.groups, rates.where(is_present, np.nan).tolist(), strict=True)
        )


class _BoundRecall(BoundRate):
    needs_targets = True

    def __init__(self, rule: MinRecall, label_column: int) -> None:
        self.rule, self.label_column, self.names = rule, label_column, [repr(rule)]

    def values(self, p: Probabilities) -> Tensor:
        recall, is_present = self._rates(p, torch.ones((1,) * p.tensor.ndim))
        return (self.rule.value - recall) * is_present

    def group_rates(self, p: Probabilities) -> Mapping[Any, float]:
        recall, is_present = self._rates(p, torch.ones((1,) * p.tensor.ndim))
        return {self.rule.label: recall.where(is_present, np.nan).item()}
