"""The multipliers as a torch module, for the estimators and for any training loop."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_scalar
from torch import Tensor
from torch.nn import functional

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.bound_rules import BoundRules, added_up, bind
from sklearn_constrained._core.rules.functions import GradientCheck, UserRule
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.rules.protocol import Constraints, Scope
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._core.structures.packing import Packing
from sklearn_constrained._core.structures.public_structure import checked_mask
from sklearn_constrained._data.columns import Columns, Context
from sklearn_constrained._methods.primal_dual import PrimalDual, Violations
from sklearn_constrained._methods.step_sizes import FixedStep
from sklearn_constrained._utils.arrays import as_array
from sklearn_constrained._utils.names import names_in_order
from sklearn_constrained._utils.sums import add_all
from sklearn_constrained._utils.types import LabelNames

# What rounding may add to a probability in half precision.
_ROUNDING = 1e-2


class Lagrangian(PrimalDual):
    """The multipliers of the primal-dual method, for any torch loop.

    Call it once a step on the model's probabilities, and add the result to a loss that is a
    mean over samples or words. It takes the dual step if one is due, but never in ``eval()``
    mode. Its ``state_dict`` holds the multipliers and the place in the schedule.

    Parameters
    ----------
    constraints : rule, str, or a list or a dict of them
        Your own functions, and the built-in rules that can have a multiplier.
    label_names : list or dict
        The labels of the last axis, or a model's ``id2label``.
    alpha_lambda : float
        The first learning rate of the multipliers.
    warmup : int, default=0
        The calls before the first dual step.
    d, beta
        The gap between dual steps grows by `d` each time, and dual step ``n > 0`` has its
        learning rate divided by ``1 + beta * (n + 1)``.
    groups : dict, default=None
        All values of each column by which a rule groups samples, since a batch may lack some.

    Attributes
    ----------
    names : list of str
        The names of the constraints.

    Examples
    --------
    >>> def puppy_is_dog(p):
    ...     return p["puppy"] - p["dog"]
    >>> lagrangian = Lagrangian(puppy_is_dog, ["puppy", "dog"], alpha_lambda=2)
    >>> lagrangian(torch.tensor([[0.75, 0.5]])), lagrangian.multipliers
    (tensor(0.1250), tensor([0.5000]))
    """

    def __init__(
        self,
        constraints: Constraints,
        label_names: LabelNames,
        *,
        alpha_lambda: float,
        warmup: int = 0,
        d: int = 0,
        beta: float = 0.0,
        groups: Mapping[Hashable, Iterable[Hashable]] | None = None,
    ) -> None:
        check_scalar(alpha_lambda, "alpha_lambda", Real, min_val=0)
        check_scalar(warmup, "warmup", Integral, min_val=0)
        check_scalar(d, "d", Integral, min_val=0)
        check_scalar(beta, "beta", Real, min_val=0)
        self.constraints = constraints
        self.label_names = names_in_order(label_names)
        self.alpha_lambda = alpha_lambda
        self.warmup = warmup
        self.d = d
        self.beta = beta
        self.groups = {
            column: list(values) for column, values in (groups or {}).items()
        }
        self.names = self._name_constraints()
        super().__init__(len(self.names))
        self.plan(int(warmup), 0)

    def _name_constraints(self) -> list[str]:
        rules = self._rules(exclusive=False)
        for rule in rules.rules:
            if not rule.needs_multiplier:
                raise ValueError(
                    f"{rule.names[0]} acts only in the fit of an estimator, and has no "
                    "multiplier."
                )
        return rules.names

    @cached_property
    def _bound(self) -> dict[bool, BoundRules]:
        """The rules, by whether they were bound to labels that exclude each other."""
        return {}

    @cached_property
    def _check(self) -> GradientCheck:
        return GradientCheck()

    def __getstate__(self) -> dict[str, object]:
        state = super().__getstate__() | {"_bound": {}}
        state.pop("_check", None)
        return state

    @property
    def multipliers(self) -> Tensor:
        """The multiplier of each of ``names``."""
        return self.dual_multipliers.clone()

    def _rules(self, *, exclusive: bool) -> BoundRules:
        bound = self._bound
        if exclusive not in bound:
            rules = Rules(self.constraints)
            bound[exclusive] = bind(rules, self._scope(rules, exclusive))
        return bound[exclusive]

    def _scope(self, rules: Rules, exclusive: bool) -> Scope:
        listed = [np.atleast_1d(np.array(x, object)) for x in self.groups]
        for column in rules.group_columns:
            if not any(column in x for x in listed):
                raise ValueError(
                    f"A rule groups by {column!r}. List its values, as in "
                    f"groups={{{column!r}: [...]}}."
                )
        implied = (x._implied_scope(self.label_names) for x in rules.built_in)
        plain = Scope(LabelIndex({None: self.label_names}, exclusive=exclusive))
        scope = next(filter(None, implied), plain)
        scope.labels.exclusive = exclusive
        return replace(scope, groups=self.groups)

    def forward(
        self,
        probabilities: Tensor,
        mask: object = None,
        context: object = None,
        targets: object = None,
    ) -> Tensor:
        """Return the multipliers times the mean violations.

        Parameters
        ----------
        probabilities : Tensor
            Of shape (batch, labels), (batch, positions, tags), or for arcs
            (batch, n, n + 1, relations).
        mask : array-like of shape (batch,) or (batch, positions), default=None
            False for the samples or positions to skip.
        context : dict or DataFrame, default=None
            The columns that rules read, each shaped like `mask`.
        targets : array-like, default=None
            Class numbers or 0/1 labels, with -1 where unknown, for a rule such as recall.
        """
        parts = list(self._parts(probabilities, mask, context, targets))
        if not parts or not self.names:
            return probabilities[:0].sum()
        exclusive = probabilities.ndim < 4 and all(map(_adds_up_to_1, parts))
        rules = self._rules(exclusive=exclusive)
        for rule in rules.rules:
            if targets is None and rule.needs_targets:
                raise ValueError(f"The constraint {rule.names[0]} needs targets=.")
        size = sum(_units(p.tensor).numel() for p in parts)
        for p in parts:
            p._labels = rules.scope.labels
        soft = add_all(rules.totals(p, (), self._checked_totals) for p in parts)
        strict = soft
        if rules.steers_aggregates:
            counted = add_all(rules.totals(_predicted(p)) for p in parts)
            strict = counted.where(rules.is_aggregate.to(soft.device), strict)
        # Under torch.func a tensor has no array, which only the dual step needs.
        mean = as_array(strict) / size if self.training else np.empty(0)
        violations = Violations(soft, size, mean)
        if self.training:
            self.dual_step(violations, FixedStep(self, self.alpha_lambda))
            self.primal_steps += 1
        return self.penalty(violations)

    def _checked_totals(self, rule: UserRule, p: BaseProbabilities) -> Tensor:
        values = rule.values(p)
        self._check(rule, values, p)
        return added_up(rule, values, p)

    def _parts(
        self, tensor: Tensor, mask: object, context: Any, targets: object
    ) -> Iterator[Probabilities]:
        """Yield the samples, or the sentences of each length without their masked positions."""
        n_labels = len(self.label_names)
        n_axes = tensor.ndim if isinstance(tensor, Tensor) else 0
        if not 2 <= n_axes <= 4 or tensor.shape[-1] != n_labels:
            raise ValueError(
                f"probabilities must be a tensor of shape (batch, ..., {n_labels}), got "
                f"{getattr(tensor, 'shape', type(tensor).__name__)}."
            )
        tensor = tensor if tensor.dtype == torch.float64 else tensor.float()
        is_kept = checked_mask(mask, tuple(_units(tensor)))
        is_table = not isinstance(context, Mapping | None)
        columns = (
            Columns.of_table(context) if is_table else Columns.of_dict(context or {})
        )
        scope = self._rules(exclusive=False).scope
        device = tensor.device
        for places in _places(is_kept):
            values = tensor[places]
            if n_axes == 4:
                values = values[:, :, : values.shape[1] + 1]
            low, high = values.detach().aminmax()
            if scope.is_discrete and not 0 <= low <= high <= 1 + _ROUNDING:
                raise ValueError(
                    f"Lagrangian takes probabilities, but got values from {low:.3g} to "
                    f"{high:.3g}. Apply softmax or sigmoid to logits first."
                )
            p = Probabilities._of(values, scope.labels, hard=False)
            p._tables = {"p": values}
            p.context = Context(_part_of(columns, places), ..., device)
            if targets is not None:
                gold = torch.as_tensor(targets, device=device)[places]
                p.targets = gold.long().clamp(min=-1)
            yield p


def _units(tensor: Tensor) -> torch.Size:
    """Return the shape of the samples, or of their words."""
    return tensor.shape[: 2 if tensor.ndim > 2 else 1]


def _places(is_kept: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield an index of the kept samples, or of the kept words of each sentence length."""
    if is_kept.ndim == 1:
        if is_kept.any():
            yield is_kept.nonzero()
        return
    packing = Packing(is_kept)
    for length in np.unique(packing.lengths):
        are_so_long = packing.lengths == length
        yield packing.rows[are_so_long, None], packing.positions[are_so_long, :length]


def _part_of(columns: Columns, places: tuple[np.ndarray, ...]) -> Columns:
    """Cut some places out of the columns, so that a rule on neighbours skips masked words."""
    return Columns(
        columns.names,
        lambda i: columns.typed(columns.names[i])[places],
        are_fields=columns.are_fields,
    )


def _adds_up_to_1(p: Probabilities) -> bool:
    return bool((p.tensor.detach().sum(-1) - 1).abs().max() < _ROUNDING)


def _predicted(p: Probabilities) -> Probabilities:
    """Return the 0/1 predictions of some probabilities."""
    tensor = p.tensor.detach()
    if p._labels.exclusive:
        is_chosen = functional.one_hot(tensor.argmax(-1), tensor.shape[-1])
    else:
        is_chosen = tensor > 0.5
    hard = Probabilities._of(is_chosen.to(tensor), p._labels)
    hard.context = p.context
    hard.targets = p.targets
    return hard
