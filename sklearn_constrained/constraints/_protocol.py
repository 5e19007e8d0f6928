"""The kinds of constraint, and the form in which the engine holds them."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from torch import Tensor

from ._labels import LabelIndex
from ._probabilities import Probabilities

Rule = Callable[[Probabilities], Tensor]


class Constraint(ABC):
    """K constraints on each sample, computed at once, each with its own multiplier.

    A subclass sets `names` and defines ``__call__``. For one constraint, a plain
    function is enough.

    Attributes
    ----------
    names : sequence of str
        The K names, as an attribute, a property or a method.

    Examples
    --------
    >>> class Capped(Constraint):
    ...     names = ["dog is capped", "cat is capped"]
    ...
    ...     def __call__(self, p):
    ...         return p[["dog", "cat"]] - 0.5
    >>> Capped()(Probabilities([[1.0, 0.25]], ["dog", "cat"]))
    tensor([[ 0.5000, -0.2500]])
    """

    names: Sequence[str]

    @abstractmethod
    def __call__(self, p: Probabilities) -> Tensor:
        """Return values of shape (batch, ..., K); at most 0 means satisfied."""


class RateConstraint(ABC):
    """K constraints on rates over the whole data set.

    The values are not hinged. A multiplier follows their sign on hard predictions, so
    it falls again, down to 0, while its constraint holds.

    Attributes
    ----------
    names : sequence of str
        The K names, as an attribute, a property or a method.

    Examples
    --------
    >>> class FewAlarms(RateConstraint):
    ...     names = ["at most a quarter are alarms"]
    ...
    ...     def __call__(self, p):
    ...         return p[["alarm"]].mean(0) - 0.25
    >>> FewAlarms()(Probabilities([[1.0], [0.0]], ["alarm"]))
    tensor([0.2500])
    """

    names: Sequence[str]

    @abstractmethod
    def __call__(self, p: Probabilities) -> Tensor:
        """Return signed values of shape (K,); 0 where the batch cannot tell."""


@dataclass
class Scope:
    """What a rule may know of the task before it sees a batch."""

    labels: LabelIndex
    # The axes of `p[label]`: 1 for a classifier, 2 for a tagger, 3 for a parser.
    n_axes: int = 1
    # The values of each group column in training, and how to read a column.
    groups: dict[Hashable, list[Any]] = field(default_factory=dict)
    read_column: Callable[[Hashable], Any] = field(default=lambda column: [])
    # In scoring, groups that training lacked count too, and `groups` stays as it is.
    widen: bool = False

    def groups_of(self, column: Hashable) -> list[Any]:
        if column in self.groups and not self.widen:
            return self.groups[column]
        values = set(np.asarray(self.read_column(column)).ravel().tolist())
        if any(repr(value) in ("nan", "None", "<NA>") for value in values):
            raise ValueError(f"The group column {column!r} has missing values.")
        values.update(self.groups.get(column, ()))
        groups = sorted(values, key=lambda value: (isinstance(value, str), value))
        if not self.widen:
            self.groups[column] = groups
        return groups


class BoundRule(ABC):
    """Constraints with their labels looked up, ready to be evaluated on batches."""

    names: list[str]
    is_rate = False
    # How fast the values change with a logit; 0 if unknown, as for the user's rules.
    slope = 1.0

    @abstractmethod
    def values(self, p: Probabilities) -> Tensor:
        """Return (batch, ..., K), or (K,) for rates. On hard `p`, above 0 is broken."""

    def fast_totals(self, p: Probabilities) -> Tensor | None:
        """Return this rule's part of `RuleSet.totals`, if there is a quicker way."""
        return None

    def applies(self, p: Probabilities) -> Tensor | None:
        """Mark the instances whose premise holds in hard `p`; None means all."""
        return None

    def group_rates(self, p: Probabilities) -> Mapping[Any, float] | None:
        """Return the rate of each group, for rules that compare groups."""
        return None


@dataclass(repr=False)
class Parameters:
    """A small value object with scikit-learn's parameter interface."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments that this object was built with."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change arguments, as a search over ``constraints__NAME`` does."""
        vars(self).update(vars(dataclasses.replace(self, **params)))
        return self

    def __repr__(self) -> str:
        arguments = []
        for parameter in sorted(
            dataclasses.fields(self), key=lambda f: bool(f.kw_only)
        ):
            value = getattr(self, parameter.name)
            if parameter.default is dataclasses.MISSING:
                arguments.append(_abridge(value))
            elif value != parameter.default:
                arguments.append(f"{parameter.name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"


def _abridge(value: Any) -> str:
    if isinstance(value, list) and len(value) > 6:
        return f"[{', '.join(map(repr, value[:3]))}, and {len(value) - 3} more]"
    return repr(value)


def as_list(values: Any, owner: object, what: str = "labels") -> list[Any]:
    """Check a rule's list argument. A list is kept itself, as `clone` demands."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise ValueError(
            f"{type(owner).__name__} takes a list of {what}, got {values!r}."
        )
    if isinstance(values, set | frozenset):
        values = sorted(values, key=repr)
    elif not isinstance(values, list):
        values = values.tolist() if hasattr(values, "tolist") else list(values)
    if not values:
        raise ValueError(f"{type(owner).__name__} got an empty list of {what}.")
    return values


class BuiltInRule(Parameters, ABC):
    """A rule that knows its logical form."""

    @abstractmethod
    def _bind(self, scope: Scope) -> BoundRule: ...

    def __call__(self, p: Probabilities) -> Tensor:
        """Return the rule's values; at most 0 means satisfied."""
        n_axes = p._select("p", 0).ndim
        scope = Scope(p._labels, n_axes, read_column=p.context.__getitem__)
        return self._bind(scope).values(p)


@dataclass(repr=False)
class TrainOnly(Parameters):
    """Train on a rule and count its violations, but do not enforce it at prediction.

    ``inference="constrained"`` can enforce only built-in rules, and refuses others
    unless they are wrapped in this.

    Parameters
    ----------
    rule : callable
        Any constraint.
    """

    rule: Rule

    def __call__(self, p: Probabilities) -> Tensor:
        """Return the values of the wrapped rule."""
        return self.rule(p)
