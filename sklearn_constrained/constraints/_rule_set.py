"""All the constraints of a model, as one vector."""

import functools
import itertools
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._utils import UnknownLabelError, unknown
from ._columns import Compared
from ._forms import SLOPES, SampleRule
from ._inequalities import BoundLogic, LogicRule, Statement
from ._probabilities import Probabilities
from ._protocol import (
    BoundRule,
    BuiltInRule,
    Constraint,
    Parameters,
    RateConstraint,
    Rule,
    Scope,
    TrainOnly,
    check_nesting,
)
from .logic._text import parse_lines

# On hard predictions, a value above this is a violation.
TOLERANCE = 1e-6


# A guess at a slope counts values below a rule's largest violation up to this multiple
# of it, since a log form has no lower bound.
_WIDEST_RANGE = 20


def list_rules(constraints: Any) -> list[Rule]:
    """Turn the `constraints` parameter into a list of callables."""
    if constraints is None:
        return []
    is_list = isinstance(constraints, list | tuple)
    rules: list[Rule] = []
    for position, item in enumerate(constraints if is_list else [constraints]):
        rule = unwrap(item)
        if isinstance(rule, str):
            parsed = _parse(rule, f"constraints[{position}], " if is_list else "")
            rules += [
                own if rule is item else replace(item, rule=own) for own in parsed
            ]
            continue
        if not callable(rule) or isinstance(rule, type):
            raise ValueError(
                f"constraints[{position}] must be text, a function or an instance of a "
                f"rule, got {item!r}."
            )
        if isinstance(rule, Parameters):
            check_nesting(rule)
        rules.append(item)
    return rules


def _parse(text: str, origin: str) -> list[LogicRule]:
    rules = parse_lines(text, origin)
    for rule in rules:
        check_nesting(rule)
    return rules


def unwrap(rule: Any) -> Any:
    return unwrap(rule.rule) if isinstance(rule, TrainOnly) else rule


def is_enforceable(rule: Rule) -> bool:
    """Tell a built-in rule on single samples, which `TrainOnly` does not wrap."""
    return isinstance(rule, SampleRule)


def name_of(rule: Rule) -> str:
    if isinstance(rule, BuiltInRule):
        return rule._title()
    if isinstance(rule, functools.partial):
        return name_of(rule.func)
    return getattr(rule, "__name__", type(rule).__name__)


@contextmanager
def blame(rule: Rule) -> Iterator[None]:
    """Make any error name the rule."""
    try:
        yield
    except UnknownLabelError as error:
        key = error.key[-1] if isinstance(error.key, tuple) else error.key
        place = getattr(rule, "_places", {}).get(key)
        origin = f" ({place})" if place else ""
        raise UnknownLabelError(
            f"Constraint {name_of(rule)}{origin}: {error}"
        ) from error
    except Exception as error:
        error.add_note(f"Raised by the constraint {name_of(rule)}.")
        raise


class RuleSet:
    """Bound rules whose K constraints lie side by side, in the user's order."""

    def __init__(self, constraints: Any, scope: Scope) -> None:
        bound = list(_bind(list_rules(constraints), scope))
        self.rules = [rule for rule, _ in bound]
        self.names = _distinct([name for rule in self.rules for name in rule.names])
        ends = list(itertools.accumulate((len(r.names) for r in self.rules), initial=0))
        self.spans = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.is_rate = self._spread([rule.is_rate for rule in self.rules]).bool()
        self.is_built_in = self._spread(
            [r.slope is not None for r in self.rules]
        ).bool()
        self.is_enforceable = self._spread([is_own for _, is_own in bound]).bool()
        self.slopes = self._spread([rule.slope or 0 for rule in self.rules])
        self.has_rates = any(rule.is_rate for rule in self.rules)

    def __len__(self) -> int:
        return len(self.names)

    def _spread(self, values: list[Any]) -> Tensor:
        sizes = [len(rule.names) for rule in self.rules]
        return torch.from_numpy(np.repeat(np.array(values, np.float32), sizes))

    def totals(
        self,
        p: Probabilities,
        slopes: list[Tensor] | None = None,
        skipped: Container[BoundRule] = (),
    ) -> Tensor:
        """Return (K,): the hinged values, or in hard `p` the broken instances, summed.

        A rate is signed, and is credited to every sample, or word, of the batch. If
        given, `slopes` gets a guess for each of the user's constraints, and else 0.
        """
        totals, guesses = [], []
        for rule in self.rules:
            if rule in skipped:
                total = p.tensor.new_zeros(len(rule.names))
            elif (fast := rule.fast_totals(p)) is not None:
                total = fast
            else:
                values = rule.values(p)
                own = (
                    _credit(values, p)
                    if rule.is_rate
                    else per_sample(_hinge(values, p))
                )
                total = own.sum(0) if p._weights is None else p._weights @ own
            totals.append(total)
            if slopes is not None:
                is_known = rule.slope is not None or not values.numel()
                guesses.append(
                    torch.zeros_like(total)
                    if is_known
                    else _guess_slopes(rule, values, p)
                )
        if slopes is not None:
            slopes.append(torch.cat(guesses))
        return totals[0] if len(totals) == 1 else torch.cat(totals)


def _guess_slopes(rule: BoundRule, values: Tensor, p: Probabilities) -> Tensor:
    """Judge by their range how fast a rule's values change with a logit.

    A linear form spans 1 and has a slope of a quarter.
    """
    if rule.is_rate:
        return 2 * values.detach().abs()
    lowest, highest = values.detach().flatten(0, -2).aminmax(dim=0)
    size = highest.maximum(-lowest).minimum(_WIDEST_RANGE * highest.relu())
    slopes = size * SLOPES["linear"]
    # A rule that is only just broken has a narrow range, so its gradient sets a floor.
    tables = {
        k: v
        for k, v in getattr(p, "_tables", {}).items()
        if k in ("p", "log", "log_not") and v.requires_grad
    }
    if tables and values.requires_grad and len(slopes) == 1 and highest > 0:
        # Each sample's worst instance counts, so that sharding a batch changes nothing.
        worst = values.flatten(1).max(1).values.relu().sum()
        gradients = torch.autograd.grad(
            worst,
            [*tables.values()],
            retain_graph=True,
            materialize_grads=True,
        )
        by_logit = [
            (own * (table * (1 - table) if name == "p" else 1 - table.exp()).detach())
            .abs()
            .max()
            for (name, table), own in zip(tables.items(), gradients, strict=True)
        ]
        slopes = slopes.maximum(torch.stack(by_logit).max().nan_to_num(0, 0))
    return slopes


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


def _bind(rules: list[Rule], scope: Scope) -> Iterator[tuple[BoundRule, bool]]:
    """Yield each bound rule, and whether it is to be enforced."""

    def kind_of(item: Any) -> tuple[str | None, bool]:
        is_plain = isinstance(unwrap(item), LogicRule) and not _new_name(item)
        return unwrap(item).form if is_plain else None, is_enforceable(item)

    # Neighbouring logic rules become one operation, however many there are.
    for (form, is_enforced), run in itertools.groupby(rules, key=kind_of):
        if form is not None:
            statements = []
            for rule in map(unwrap, run):
                with blame(rule):
                    statements += rule._resolve(scope.labels)
                    _check_columns(statements[-1:], scope)
            if statements:
                yield BoundLogic(statements, scope.labels, form), is_enforced
            continue
        for item in run:
            with blame(rule := unwrap(item)):
                is_built_in = isinstance(rule, BuiltInRule)
                bound = rule._bind(scope) if is_built_in else _UserRule(rule)
            if name := _new_name(item):
                is_one = len(bound.names) == 1
                bound.names = (
                    [name] if is_one else [f"{name}: {n}" for n in bound.names]
                )
            if bound.names:
                yield bound, is_enforced


def _new_name(item: Rule) -> str | None:
    return item.name if isinstance(item, TrainOnly) else None


def _check_columns(statements: list[Statement], scope: Scope) -> None:
    """Report an unknown column now, while the rule that names it is at hand."""
    for statement in statements if scope.context else ():
        for leaf in statement.leaves():
            if isinstance(leaf, Compared):
                if leaf.column not in scope.context:
                    raise unknown("column or word field", leaf.column, scope.context)
                leaf.warn_of_misspelling(scope.context)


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

    slope = None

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
