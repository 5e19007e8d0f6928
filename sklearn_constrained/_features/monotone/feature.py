"""Build monotone rules into the default network."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, cast

import numpy as np
from torch import nn

from sklearn_constrained._core.feature import Feature
from sklearn_constrained._core.head import Head
from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.rules.bound_rules import bind
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._data.tables.inputs import RawColumns, TableInputs
from sklearn_constrained._data.tables.scaling import knots_of
from sklearn_constrained._features.monotone.audit import BoundMonotone
from sklearn_constrained._features.monotone.effects import (
    label_effects,
    labels_to_settle,
    number_effects,
    numbers_to_settle,
    refuse_beside,
)
from sklearn_constrained._features.monotone.module import (
    ANYTHING,
    NOTHING,
    UNITS,
    _Monotone,
)
from sklearn_constrained._features.monotone.rules import MonotoneRule
from sklearn_constrained._features.monotone.settled_labels import settled_first
from sklearn_constrained._features.monotone.settled_numbers import SettledNumbers
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.regressor.head import NumberHead
from sklearn_constrained._tasks.tables.mlp import MLP, SparseLinear

# A monotone column has a ramp for so many rows, within these bounds.
_ROWS_PER_RAMP = 400
_RAMPS = (4, 48)


@dataclass(frozen=True, kw_only=True)
class MonotoneColumns(RawColumns):
    """The columns in which a network is monotone."""

    # What each may do to each score, and the ends of the ramps of each that is not hidden.
    effects: np.ndarray
    knots: list[np.ndarray] = field(default_factory=list)
    # The labels that are settled before all others, in order, and whether they are grades.
    # Before format 4, other labels were kept blind to the columns instead.
    settled: list[int] = field(default_factory=list)
    is_graded: bool = False
    # Before format 5, an effect stayed level beyond the knots, and the median of the grades
    # ignored the temperature.
    extends: bool = False
    is_tempered: bool = False

    def learned(self, positions: list[int], values: list[np.ndarray]) -> Self:
        knots = [
            knots_of(x, np.clip(len(x) // _ROWS_PER_RAMP, *_RAMPS) * 2) for x in values
        ]
        knots = [x if len(x) > 1 else np.append(x, x + 1) for x in knots]
        return replace(super().learned(positions, values), knots=knots)


class Monotone(Feature):
    """Builds a network that is monotone in some columns.

    It always applies, since a network keeps its shape once the rule is gone.
    """

    params: Params

    def _bound(self, head: Head, inputs: TableInputs) -> list[BoundMonotone]:
        """Bind the monotone rules whose columns X has."""
        given = self.rules.of_kind(MonotoneRule)
        for rule in self.rules.built_in:
            if isinstance(rule, MonotoneRule) and rule not in given:
                raise ValueError(
                    f"{rule._title()} is built into the network, and cannot be only trained "
                    "on. Take it out of TrainOnly."
                )
        # A first fit has yet to find out how a module of the user's is called.
        is_own = (
            inputs.convention
            if inputs.n_numbers
            else self.params.module not in (None, MLP, SparseLinear)
        )
        if given and is_own:
            raise ValueError(
                f"{given[0]._title()} is built into the default network, and cannot be "
                "guaranteed for a module of your own."
            )
        rules = bind(given, head.scope).of_kind(BoundMonotone)
        return [x for x in rules if inputs.position(x.column) is not None]

    def plan_inputs(
        self, inputs: TableInputs, new_head: Callable[[], Head]
    ) -> TableInputs:
        if not self.rules.count_of(MonotoneRule):
            return inputs
        head = cast(ClassHead | NumberHead, new_head())
        rules = self._bound(head, inputs)
        if not rules:
            return inputs
        settled = (
            numbers_to_settle(head, rules)
            if isinstance(head, NumberHead)
            else labels_to_settle(head, rules)
        )
        is_graded = any(x.grades for x in rules)
        plan = replace(
            _NO_PLAN,
            settled=settled,
            is_graded=is_graded,
            extends=True,
            is_tempered=True,
        )
        effects = _effects(_settling(head, plan), rules, inputs, plan)
        plan = replace(
            plan, columns=list(effects), effects=np.array(list(effects.values()))
        )
        return replace(inputs, raw=plan)

    def shape(self, head: ClassHead | NumberHead, inputs: TableInputs) -> Head:
        """Settle the monotone labels first, and raise if the network lacks a present rule."""
        plan = inputs.raw if isinstance(inputs.raw, MonotoneColumns) else _NO_PLAN
        head = _settling(head, plan)
        rules = self._bound(head, inputs)
        if not rules:
            return head
        built = dict(zip(plan.columns, plan.effects, strict=True))
        for column, wanted in _effects(head, rules, inputs, plan).items():
            effects = built.get(column, ANYTHING)
            is_kept = (wanted == ANYTHING) | (effects == NOTHING) | (effects == wanted)
            if column not in inputs.hidden and not is_kept.all():
                name = next(
                    x.name for x in rules if inputs.position(x.column) == column
                )
                raise ValueError(
                    f"{name} is built into the network, which was fitted without it, or "
                    "without a rule that now couples its label to others. Fit anew, without "
                    "warm_start."
                )
        return replace(head, promised=(*head.promised, *(x.name for x in rules)))

    def settings(self, settings: Settings, data: TrainingData) -> Settings:
        if not self.rules.count_of(MonotoneRule):
            return settings
        # On Adult, averaging adds 0.001 to the AUC of a monotone model.
        return replace(settings, average=True)

    @staticmethod
    def wrap_module(
        build: Callable[[int], nn.Module], inputs: TableInputs
    ) -> Callable[[int], nn.Module]:
        plan = inputs.raw
        if not isinstance(plan, MonotoneColumns) or not plan.positions:
            return build
        # The scores to which the columns may do the same share their units.
        effects = plan.effects[~np.isin(plan.columns, inputs.hidden)]
        by_signs = defaultdict(list)
        for score in np.flatnonzero((effects != NOTHING).any(0)).tolist():
            by_signs[tuple(effects[:, score].tolist())].append(score)
        groups = [(scores, list(signs)) for signs, scores in by_signs.items()]
        positions = [x % (inputs.n_numbers or 1) for x in plan.positions]

        def wrapped(n_scores: int) -> nn.Module:
            free = build(n_scores + UNITS * len(groups))
            return _Monotone(
                free, positions, plan.medians, plan.knots, groups, extends=plan.extends
            )

        return wrapped


_NO_PLAN = MonotoneColumns([], effects=np.zeros(0))


def _settling(
    head: ClassHead | NumberHead, plan: MonotoneColumns
) -> ClassHead | NumberHead:
    """Return a head that settles the labels of a plan first."""
    settled = plan.settled
    if not settled or isinstance(head.valid, SettledNumbers):
        return head
    if isinstance(head, ClassHead):
        return replace(
            head, link=partial(settled_first, settled, plan.is_graded, plan.is_tempered)
        )
    valid = head.valid
    return replace(
        head, valid=SettledNumbers(valid.rules, valid.centre, valid.spread, settled)
    )


def _effects(
    head: ClassHead | NumberHead,
    rules: list[BoundMonotone],
    inputs: TableInputs,
    plan: MonotoneColumns,
) -> dict[int, np.ndarray]:
    """Tell what each monotone column may do to each score."""
    if isinstance(head, ClassHead):
        return label_effects(head, rules, inputs.position, plan.settled, plan.is_graded)
    refuse_beside(rules, head.choices.functions.names)
    effects = number_effects(head, rules, inputs.position, plan.settled)
    # Each output has a score for each quantile.
    return {
        column: np.tile(x, head.n_scores // len(x)) for column, x in effects.items()
    }
