"""A user's callable as a rule, and the slips that would make it idle or wrong."""

import copy
import re
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.forms import SLOPES
from sklearn_constrained._core.rules.protocol import BoundRule, Constraint, Rule
from sklearn_constrained._core.rules.rules import blame, is_aggregate, name_of
from sklearn_constrained._utils.arrays import like
from sklearn_constrained._utils.promotion import Promoting

# A guess at a slope counts values below a rule's largest violation up to this multiple
# of it, since a log form has no lower bound.
_WIDEST_RANGE = 20
# A rule is refused once so many batches have broken it without giving any gradient.
_MOST_IDLE_BATCHES = 5
_ROUNDING = 1e-5
_NUDGE = 0.01
_USE_TORCH = (
    "Does it mix in NumPy, or Python's max or if? Do not detach. Compute with torch alone: "
    "torch.maximum or .relu() for a maximum, torch.where for a choice, and "
    "p.mask(condition) for a test on a column or a word field."
)
_NO_TENSOR = (
    "p and p.log are no tensors. Select labels, as in p['a'] or p[['a', 'b']], or take all "
    "with p.tensor or p.log.tensor. See Probabilities for what else p has."
)


class UserRule(BoundRule):
    """A user's callable, with checks on what it returns."""

    slope = None

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self._rule = Promoting(rule)
        self.is_aggregate = is_aggregate(rule)
        self.is_family = isinstance(rule, Constraint)
        name = name_of(rule)
        names: Any = getattr(rule, "names", None) if self.is_family else [name]
        names = names() if callable(names) else names
        if names is None or isinstance(names, str):
            raise ValueError(f"{name}.names must list a name for each constraint.")
        self.names = list(map(str, names))

    def unchecked(self, p: BaseProbabilities) -> Tensor:
        """Return the values, which may be NaN or infinite."""
        values = self._call(p._for_functions)
        self._check_type_and_shape(values, p)
        values = values.to(p.tensor)
        return values if self.is_family else values.unsqueeze(-1)

    def values(self, p: BaseProbabilities) -> Tensor:
        return self.finite(self.unchecked(p), p)

    def finite(self, values: Tensor, p: BaseProbabilities) -> Tensor:
        """Raise for a value that is no measure of a violation."""
        # Minus infinity satisfies a hinged rule, but no aggregate.
        sizes = values.detach()
        if self.is_aggregate:
            sizes = sizes.abs()
        if sizes.numel() and not sizes.max().item() < torch.inf:
            # Minus the log of a probability is infinite on the outputs that break it.
            if not (values.requires_grad or self.is_aggregate or sizes.isnan().any()):
                return values.masked_fill(sizes == torch.inf, 1)
            position = (~(sizes < torch.inf)).nonzero()[0]
            rows = None if self.is_aggregate else p._rows
            where = "" if rows is None else f" for row {rows[position[0]]}"
            if p.hard and p._unit != "number":
                where += " on 0/1 predictions (p.hard is true)"
            value = "NaN" if values[tuple(position)].isnan() else "infinity"
            raise ValueError(
                f"Constraint {self.names[position[-1]]} gave {value}{where}."
            )
        return values

    def _call(self, p: BaseProbabilities) -> Tensor:
        shared = p.tensor
        name = self.names[0]
        n_changes = _count_changes(shared)
        try:
            with blame(self.rule):
                values = self._rule(p)
        except (RuntimeError, TypeError, AttributeError) as error:
            if re.search(
                rf"\b({type(p).__name__}|{type(p.log).__name__})\b", str(error)
            ):
                raise ValueError(f"Constraint {name} failed: {_NO_TENSOR}") from error
            if isinstance(error, AttributeError):
                raise
            # torch's own advice, to detach, would leave the rule without a gradient.
            raise ValueError(
                f"Constraint {name} failed: {error}\n{_USE_TORCH}"
            ) from error
        if _count_changes(shared) != n_changes:
            raise ValueError(
                f"Constraint {name} changes p.tensor in place, which other rules read too. "
                "Work on p.tensor.clone()."
            )
        return values

    def _check_type_and_shape(self, values: object, p: BaseProbabilities) -> None:
        name = name_of(self.rule)
        count = len(self.names)
        if not isinstance(values, Tensor) or (
            values.dtype == torch.bool and not p.hard
        ):
            kind = "booleans" if isinstance(values, Tensor) else type(values).__name__
            raise ValueError(
                f"Constraint {name} must return a tensor of numbers that has a "
                f"gradient, such as p['a'] - p['b'], but returned {kind}."
            )
        shape = tuple(values.shape)
        n_samples = len(p)
        if self.is_aggregate:
            expected = f"({count},)"
            fits = shape == (count,)
        elif self.is_family:
            expected = f"({n_samples}, ..., {count})"
            fits = len(shape) > 1 and (shape[0], shape[-1]) == (n_samples, count)
        else:
            expected = f"({n_samples}, ...)"
            fits = shape[:1] == (n_samples,)
        if not fits:
            raise ValueError(
                f"Constraint {name} returned the shape {shape} for a batch of "
                f"{n_samples} samples; expected {expected}."
            )


def _count_changes(tensor: Tensor) -> int:
    """Count a tensor's changes in place, of which inference mode keeps no record."""
    return 0 if tensor.is_inference() else tensor._version


class GradientCheck:
    """Raises for a rule of the user's that is broken in training, but gives no gradient.

    Its multiplier would climb, and the weights would never notice.
    """

    def __init__(self) -> None:
        self._passed: set[UserRule] = set()
        self._idle_batches: Counter[UserRule] = Counter()

    def __call__(self, rule: UserRule, values: Tensor, p: BaseProbabilities) -> None:
        if rule in self._passed or not torch.is_grad_enabled():
            return
        tables = _differentiable(p)
        if not tables or not (values > _ROUNDING).any():
            return
        if values.requires_grad:
            if any(x.any() for x in _gradients(values.relu().sum(), tables)):
                self._passed.add(rule)
            # A value that is the same everywhere has no slope to lose.
            elif values.min() < values.max():
                self._idle_batches[rule] += 1
        if not values.requires_grad or self._idle_batches[rule] >= _MOST_IDLE_BATCHES:
            raise ValueError(
                f"Constraint {rule.names[0]} is broken, but has no gradient, so training "
                "cannot act on it. A comparison, rounding and .detach() all lose it. Write "
                "a difference, such as p['a'] - p['b'], or state the rule as a Predicate."
            )


def _differentiable(p: BaseProbabilities) -> dict[str, Tensor]:
    return {scale: table for scale, table in p._tables.items() if table.requires_grad}


def _gradients(value: Tensor, tables: dict[str, Tensor]) -> tuple[Tensor, ...]:
    gradients = torch.autograd.grad(
        value, [*tables.values()], retain_graph=True, materialize_grads=True
    )
    # In torch 2.9, the zeros of a table that was not read ask for a gradient themselves.
    return tuple(x.detach() for x in gradients)


def reads_other_rows(
    rule: UserRule, whole: BaseProbabilities, half: BaseProbabilities, rows: np.ndarray
) -> bool:
    """Tell from a batch and some `rows` of it whether a row's value needs others."""
    of_whole = rule.unchecked(whole)
    of_half = rule.unchecked(half)
    if of_whole.shape[1:] != of_half.shape[1:]:
        shape = tuple(of_whole.shape[: None if len(rule.names) > 1 else -1])
        raise ValueError(
            f"Constraint {rule.names[0]} returned the shape {shape} for {len(whole)} "
            "samples, so it pairs each with every other. A shape (batch, 1) and a shape "
            "(batch,) broadcast to that: p[['a']] has a last axis, and p['a'] has none."
        )
    return not torch.allclose(of_whole[rows], of_half, atol=1e-5, equal_nan=True)


@torch.no_grad()
def _slopes_in_numbers(
    rule: BoundRule, values: Tensor, p: BaseProbabilities, spread: Tensor
) -> Tensor:
    """Nudge each output by a small part of its spread, and see how far the values move."""
    signs = np.random.default_rng(0).choice([-_NUDGE, _NUDGE], p.tensor.shape)
    nudged = copy.copy(p)
    nudged._tensor = p.tensor + like(signs, spread) * spread
    changes = (rule.values(nudged) - values).nan_to_num(0, 0, 0).flatten(0, -2)
    return changes.abs().mean(0) / _NUDGE


def guess_slopes(rule: BoundRule, values: Tensor, p: BaseProbabilities) -> Tensor:
    """Judge by their range how fast a rule's values change with a logit.

    A linear form spans 1 and has a slope of a quarter.
    """
    detached = values.detach()
    if rule.is_aggregate:
        return 2 * detached.abs()
    if p._spread is not None:
        return _slopes_in_numbers(rule, detached, p, p._spread)
    lowest, highest = detached.flatten(0, -2).aminmax(dim=0)
    size = highest.maximum(-lowest).minimum(_WIDEST_RANGE * highest.relu())
    slopes = size * SLOPES["linear"]
    # A rule that is only just broken has a narrow range, so its gradient sets a floor.
    tables = _differentiable(p)
    if not (tables and values.requires_grad and len(slopes) == 1 and highest > 0):
        return slopes
    # Each sample's worst instance counts, so that sharding a batch changes nothing.
    worst = values.flatten(1).max(1).values.relu().sum()
    by_logit = []
    for (name, table), gradient in zip(
        tables.items(), _gradients(worst, tables), strict=True
    ):
        if name != "relations":
            change = table * (1 - table) if name == "p" else 1 - table.exp()
            by_logit.append((gradient * change.detach()).abs().max())
    return slopes.maximum(torch.stack(by_logit).max().nan_to_num(0, 0))
