"""All the constraints of a model, as one vector."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ._inequalities import BoundLogic, LogicRule
from ._labels import UnknownLabelError
from ._probabilities import Probabilities
from ._protocol import (
    BoundRule,
    BuiltInRule,
    Constraint,
    RateConstraint,
    Rule,
    Scope,
    TrainOnly,
)

# On hard predictions, a value above this is a violation.
TOLERANCE = 1e-6


def list_rules(constraints: Any) -> list[Rule]:
    """Turn the `constraints` parameter into a list of callables."""
    if constraints is None:
        return []
    rules = (
        list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    )
    for position, rule in enumerate(rules):
        if not callable(unwrap(rule)) or isinstance(unwrap(rule), type):
            raise ValueError(
                f"constraints[{position}] must be a function or an instance of a rule, "
                f"got {rule!r}."
            )
    return rules


def unwrap(rule: Rule) -> Rule:
    return unwrap(rule.rule) if isinstance(rule, TrainOnly) else rule


def name_of(rule: Rule) -> str:
    if isinstance(rule, BuiltInRule):
        return repr(rule)
    if isinstance(rule, functools.partial):
        return name_of(rule.func)
    return getattr(rule, "__name__", type(rule).__name__)


@contextmanager
def blame(rule: Rule) -> Iterator[None]:
    """Make any error name the rule."""
    try:
        yield
    except UnknownLabelError as error:
        raise UnknownLabelError(f"Constraint {name_of(rule)}: {error}") from error
    except Exception as error:
        error.add_note(f"Raised by the constraint {name_of(rule)}.")
        raise


class RuleSet:
    """Bound rules whose K constraints lie side by side, in the user's order."""

    def __init__(self, constraints: Any, scope: Scope) -> None:
        self.rules: list[BoundRule] = list(_bind(list_rules(constraints), scope))
        self.names = _distinct([name for rule in self.rules for name in rule.names])
        ends = list(itertools.accumulate((len(r.names) for r in self.rules), initial=0))
        self.spans = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.is_rate = self._spread("is_rate").bool()
        self.slopes = self._spread("slope")
        self.is_built_in = self.slopes > 0
        self.has_rates = any(rule.is_rate for rule in self.rules)

    def __len__(self) -> int:
        return len(self.names)

    def _spread(self, attribute: str) -> Tensor:
        return torch.tensor(
            [float(getattr(r, attribute)) for r in self.rules for _ in r.names]
        )

    def totals(self, p: Probabilities, slopes: list[Tensor] | None = None) -> Tensor:
        """Return (K,): the hinged values, or in hard `p` the broken instances, summed.

        A rate is signed, and is credited to every sample, or word, of the batch. If
        given, `slopes` gets a guess for each of the user's constraints, and else 0.
        """
        totals, guesses = [], []
        for rule in self.rules:
            total = rule.fast_totals(p)
            if total is None:
                values = rule.values(p)
                own = (
                    _credit(values, p)
                    if rule.is_rate
                    else per_sample(_hinge(values, p))
                )
                total = own.sum(0) if p._weights is None else p._weights @ own
            totals.append(total)
            if slopes is not None:
                is_known = rule.slope or not values.numel()
                guesses.append(
                    torch.zeros_like(total)
                    if is_known
                    else _guess_slopes(rule, values.detach())
                )
        if slopes is not None:
            slopes.append(torch.cat(guesses))
        return totals[0] if len(totals) == 1 else torch.cat(totals)


def _guess_slopes(rule: BoundRule, values: Tensor) -> Tensor:
    """Judge by their range how fast a rule's values change with a logit.

    A linear form spans 1 and has a slope of a quarter. A log form has no lower bound,
    so values far below its largest violation are not counted in full.
    """
    if rule.is_rate:
        return 2 * values.abs()
    lowest, highest = values.flatten(0, -2).aminmax(dim=0)
    return highest.maximum(-lowest).minimum(20 * highest.relu()) / 4


def _hinge(values: Tensor, p: Probabilities) -> Tensor:
    if not p.hard:
        return values.relu()
    return torch.gt(values, TOLERANCE, out=torch.empty_like(values))


def broken(rule: BoundRule, p: Probabilities) -> Tensor:
    """Mark the broken instances with 1."""
    return _hinge(rule.values(p), p)


def per_sample(instances: Tensor) -> Tensor:
    return instances.flatten(1, -2).sum(1) if instances.ndim > 2 else instances


def _credit(rates: Tensor, p: Probabilities) -> Tensor:
    n_words = p.tensor.shape[1] if p.tensor.ndim > 2 else 1
    return (n_words * rates).expand(len(p), -1)


def _bind(rules: list[Rule], scope: Scope) -> Iterator[BoundRule]:
    def form_of(rule: Rule) -> str | None:
        return rule.form if isinstance(rule, LogicRule) else None

    # Neighbouring logic rules become one operation, however many there are.
    for form, run in itertools.groupby(map(unwrap, rules), key=form_of):
        if form is not None:
            yield bind_logic(list(run), scope, form)
            continue
        for rule in run:
            with blame(rule):
                bound = (
                    rule._bind(scope)
                    if isinstance(rule, BuiltInRule)
                    else _UserRule(rule)
                )
            if bound.names:
                yield bound


def bind_logic(rules: Sequence[Any], scope: Scope, form: str = "linear") -> BoundLogic:
    statements = []
    for rule in rules:
        with blame(rule):
            statements += rule._resolve(scope.labels)
    return BoundLogic(statements, scope.labels, form)


def _distinct(names: list[str]) -> list[str]:
    taken, seen = set(names), Counter[str]()
    result = []
    for name in names:
        unique = name
        while seen[name] and unique in taken:
            seen[name] += 1
            unique = f"{name}_{seen[name]}"
        seen[name] = seen[name] or 1
        taken.add(unique)
        result.append(unique)
    return result


class _UserRule(BoundRule):
    """A user's callable, with checks on what it returns."""

    slope = 0.0

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.is_rate = isinstance(rule, RateConstraint)
        self.is_family = isinstance(rule, Constraint | RateConstraint)
        names: Any = getattr(rule, "names", None) if self.is_family else [name_of(rule)]
        names = names() if callable(names) else names
        if names is None or isinstance(names, str):
            raise ValueError(
                f"{name_of(rule)}.names must list a name for each constraint."
            )
        self.names = list(map(str, names))

    def values(self, p: Probabilities) -> Tensor:
        with blame(self.rule):
            values = self.rule(p)
        self._check_type_and_shape(values, p)
        values = (
            values.to(p.tensor) if self.is_family else values.to(p.tensor)[..., None]
        )
        # Minus infinity satisfies a hinged rule, but no rate.
        is_usable = values.isfinite() if self.is_rate else values < torch.inf
        if not is_usable.all():
            position = (~is_usable).nonzero()[0]
            where = " on 0/1 predictions (p.hard is true)" if p.hard else ""
            value = "NaN" if values[tuple(position)].isnan() else "infinity"
            raise ValueError(
                f"Constraint {self.names[position[-1]]} gave {value}{where}."
            )
        return values

    def _check_type_and_shape(self, values: Any, p: Probabilities) -> None:
        name, count = name_of(self.rule), len(self.names)
        if not isinstance(values, Tensor) or (
            values.dtype == torch.bool and not p.hard
        ):
            kind = "booleans" if isinstance(values, Tensor) else type(values).__name__
            raise ValueError(
                f"Constraint {name} must return a tensor of numbers that has a "
                f"gradient, such as p['a'] - p['b'], but returned {kind}."
            )
        shape = tuple(values.shape)
        if self.is_rate:
            expected, fits = f"({count},)", shape == (count,)
        elif self.is_family:
            expected = f"({len(p)}, ..., {count})"
            fits = shape[:1] == (len(p),) and shape[1:][-1:] == (count,)
        else:
            expected, fits = f"({len(p)}, ...)", shape[:1] == (len(p),)
        if not fits:
            raise ValueError(
                f"Constraint {name} returned the shape {shape} for a batch of "
                f"{len(p)} samples; expected {expected}."
            )
