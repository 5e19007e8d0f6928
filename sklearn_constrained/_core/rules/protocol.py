"""The kinds of constraint, and the form in which the engine holds them."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self

from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._data.columns import Context

Rule = Callable[[Any], Tensor]
# What users give as `constraints`.
Constraints = Rule | str | Sequence[Rule | str] | Mapping[str, Rule | str] | None
# What one constraint demands. Each structure accepts its own kinds.
Formula = object
MAX_NESTING = 100
MAX_OPERANDS = 1_000_000
# A rule's name shows this many levels, since each level of `<->` doubles its length.
_DEEPEST_SHOWN = 10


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
    >>> from sklearn_constrained.constraints import Probabilities
    >>> class Capped(Constraint):
    ...     names = ["dog is capped", "cat is capped"]
    ...
    ...     def __call__(self, p):
    ...         return p[["dog", "cat"]] - 0.5
    >>> Capped()(Probabilities([[1.0, 0.25]], ["dog", "cat"]))
    tensor([[ 0.5000, -0.2500]])
    """

    names: Sequence[str]
    # Whether it has one value for a whole batch, which is not hinged.
    _is_aggregate: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, p: BaseProbabilities) -> Tensor:
        """Return values of shape (batch, ..., K); at most 0 means satisfied."""


@dataclass(frozen=True)
class Scope:
    """What a rule may know of the task before it sees a batch."""

    labels: LabelIndex
    # What a label belongs to: a "sample", a "word", an "arc" or a "number".
    unit: str = "sample"
    # The groups that training found in each column, and the side data to find them in.
    groups: dict[Hashable, list[Hashable]] = field(default_factory=dict)
    context: Context | None = None
    # In scoring, a group may be absent, or spelled otherwise than in training.
    widen: bool = False
    # Whether a first fit binds the rules. Only then is one refused that could never act.
    is_new: bool = False

    # Whether each label holds or not, so that rules see probabilities.
    is_discrete: ClassVar[bool] = True

    def adapted(self, rule: Rule) -> Rule:
        """Return the form that a rule takes for these outputs."""
        return rule


class BoundRule(ABC):
    """Constraints with their labels looked up, ready to be evaluated on batches."""

    names: list[str]
    # Whether it has one signed value for a whole batch, in place of one for each sample.
    is_aggregate = False
    # Whether it only holds in most samples, so that breaking it is no violation.
    is_soft = False
    # False for a rule that acts on the module, or teaches through a term of its own.
    needs_multiplier = True
    # Whether it reads gold, and whether it is a share of labelled and unlabelled rows alike.
    needs_targets = counts_all_rows = False
    # How fast the values change with a logit. None for the user's own rules.
    slope: float | None = 1.0
    # What each constraint demands, for structures to enforce. Empty if it cannot be.
    formulas: Sequence[Formula] = ()
    # The groups that it found in each column, which a later audit must know.
    groups: Mapping[Hashable, list[Hashable]] = MappingProxyType({})

    @abstractmethod
    def values(self, p: BaseProbabilities) -> Tensor:
        """Return (batch, ..., K), or (K,) if aggregate. On hard `p`, above 0 is broken."""

    def audited(self, p: BaseProbabilities) -> Tensor:
        """Return an aggregate's values on all predictions, with NaN where one is unknown."""
        return self.values(p)

    def fast_totals(self, p: BaseProbabilities) -> Tensor | None:
        """Return this rule's part of `BoundRules.totals`, if there is a quicker way."""
        return None

    def applies(self, p: BaseProbabilities) -> Tensor | None:
        """Mark the instances whose premise holds in hard `p`; None means all."""
        return None


@dataclass(repr=False)
class Parameters:
    """A small value object with scikit-learn's parameter interface."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments that this object was built with."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}

    def set_params(self, **params: object) -> Self:
        """Change arguments, as a search over ``constraints__NAME`` does."""
        vars(self).update(vars(dataclasses.replace(self, **params)))
        return self

    def __sklearn_clone__(self) -> Self:
        check_nesting(self)
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return self._shown(_DEEPEST_SHOWN)

    def _shown(self, depth: int) -> str:
        kind = type(self).__name__
        if not depth:
            return f"{kind}(...)"
        arguments = []
        for parameter in sorted(
            dataclasses.fields(self), key=lambda f: bool(f.kw_only)
        ):
            value = getattr(self, parameter.name)
            if parameter.default is dataclasses.MISSING or (
                parameter.metadata and value is not None
            ):
                arguments.append(abridge(value, depth - 1))
            elif value != parameter.default:
                arguments.append(f"{parameter.name}={value!r}")
        return f"{kind}({', '.join(arguments)})"


def check_nesting(rule: Parameters) -> None:
    """Refuse a rule that recursion could not read, without recursion."""
    if not any(isinstance(x, Parameters | list) for x in vars(rule).values()):
        return
    level = [rule]
    n_copies = Counter({id(rule): 1})
    size = 0
    for _ in range(MAX_NESTING + 1):
        below = {}
        counts: Counter[int] = Counter()
        for outer in level:
            for value in vars(outer).values():
                for inner in value if isinstance(value, list) else [value]:
                    if isinstance(inner, Parameters):
                        below[id(inner)] = inner
                        counts[id(inner)] += n_copies[id(outer)]
        level = list(below.values())
        n_copies = counts
        size = size + counts.total()
        if not level:
            return
        if size > MAX_OPERANDS:
            break
    raise ValueError(
        f"A rule {type(rule).__name__}(...) nests more than {MAX_NESTING} levels or "
        f"{MAX_OPERANDS:,} operands. Put operands of one kind into a single AnyOf or AllOf."
    )


def abridge(value: object, depth: int = _DEEPEST_SHOWN) -> str:
    """Print a rule's argument, with only the start of a long list."""
    if isinstance(value, Parameters):
        return value._shown(depth)
    if not isinstance(value, list):
        return repr(value)
    is_long = len(value) > 6
    shown = [abridge(x, depth) for x in (value[:3] if is_long else value)]
    if is_long:
        shown.append(f"and {len(value) - 3} more")
    return f"[{', '.join(shown)}]"


def as_list(values: object, owner: object, what: str = "labels") -> list[Any]:
    """Check a rule's list argument. A list is kept itself, as `clone` demands."""
    kind = type(owner).__name__
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise ValueError(f"{kind} takes a list of {what}, got {values!r}.")
    if isinstance(values, set | frozenset):
        values = sorted(values, key=repr)
    elif not isinstance(values, list):
        values = values.tolist() if hasattr(values, "tolist") else list(values)
    if not values:
        raise ValueError(f"{kind} got an empty list of {what}.")
    return values


@dataclass(repr=False)
class Named(Parameters):
    name: str | None = field(default=None, kw_only=True)
    # For a rule from text: where each of its words stands.
    if TYPE_CHECKING:
        _places: dict[Hashable, str] = field(init=False)

    def _title(self) -> str:
        return repr(self) if self.name is None else str(self.name)

    def _named(self, claim: str) -> str:
        """Name one of the rule's several constraints."""
        return claim if self.name is None else f"{self.name}: {claim}"


class BuiltInRule(Named, ABC):
    """A rule that knows its logical form."""

    # Whether it means the same for numbers as for labels.
    _takes_numbers: ClassVar[bool] = False
    # Whether it moves decisions away from what the scores favour.
    _moves_decisions: ClassVar[bool] = False
    # Why no network can be fitted under it, if that is so.
    _why_no_network: ClassVar[str] = ""

    @abstractmethod
    def _bind(self, scope: Scope) -> BoundRule: ...

    @property
    def _group_columns(self) -> list[Hashable]:
        """The columns by whose values it groups the samples."""
        return []

    def _implied_scope(self, label_names: list[Hashable]) -> Scope | None:
        """Return the scope that the rule needs, for a loop in which no estimator gives one."""
        return None

    def __call__(self, p: BaseProbabilities) -> Tensor:
        """Return the rule's values; at most 0 means satisfied."""
        check_nesting(self)
        return self._bind(Scope(p._labels, p._unit, context=p.context)).values(p)


@dataclass(repr=False)
class TrainOnly(Named):
    """Train on a rule and count its violations, but do not enforce it at prediction.

    Use it for a built-in rule whose columns or fields will be missing at prediction. Your
    own functions need it only under ``inference="constrained"``, which enforces them.

    Parameters
    ----------
    rule : callable or str
        Any constraint.
    name : str, default=None
        Replaces the rule's own name in reports.
    """

    rule: Any

    def __call__(self, p: BaseProbabilities) -> Tensor:
        """Return the values of the wrapped rule."""
        if isinstance(self.rule, str):
            raise TypeError(
                "To call a rule that is text, give it to parse_rules first."
            )
        return self.rule(p)


def check_share(rule: object, name: str) -> None:
    """Raise unless an argument of a rule is from 0 to 1."""
    value = getattr(rule, name)
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(
            f"The {name} of {type(rule).__name__} must be from 0 to 1, got {value!r}."
        )
