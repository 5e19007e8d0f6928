"""Hand monotone rules to an estimator that can keep them, and check that it does."""

import inspect
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from sklearn_constrained._audit.any_model import innermost, transformed_by
from sklearn_constrained._core.feature import Reliance, enforced_rules
from sklearn_constrained._data.columns import Columns
from sklearn_constrained._data.tables.inputs import as_table
from sklearn_constrained._features.monotone.audit import BoundMonotone, ladder
from sklearn_constrained._features.monotone.effects import label_effects
from sklearn_constrained._features.monotone.rules import MonotoneRule
from sklearn_constrained._tasks.classifier.class_targets import ClassTargets
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.wrappers.classifier_fit import (
    WrapperFeature,
    WrapperFit,
)
from sklearn_constrained._tasks.wrappers.wrapped import Wrapped

# The names of the parameter. LightGBM takes them all, as further keywords.
_NAMES = ("monotone_constraints", "monotonic_cst", "monotone_constraint", "mc")
_SWEPT_ROWS = 300
_ROUNDING = 1e-6


class WrappedMonotone(WrapperFeature):
    kind = MonotoneRule

    def shape(self, head: ClassHead, inputs: object) -> ClassHead:
        titles = (x._title() for x in self.rules.of_kind(MonotoneRule))
        return replace(head, promised=(*head.promised, *titles))

    def configure(self, fit: WrapperFit) -> WrapperFit:
        head = fit.head
        rules = [x for x in fit.rules.of_kind(BoundMonotone) if x.name in head.promised]
        targets = fit.targets
        if type(targets) is not ClassTargets or len(targets.classes_) != 2:
            _refuse(rules[0], "other libraries keep it only for two classes")
        position = fit.samples.columns.position
        # This raises if another rule could undo them.
        effects = label_effects(head, rules, position)
        table = as_table(fit.X)
        rows = np.random.default_rng(0).permutation(table.shape[0])[:_SWEPT_ROWS]
        some = _safe_indexing(table, rows)
        some = some.reset_index(drop=True) if hasattr(some, "reset_index") else some
        ladders = {
            x: [fit.hiding(rung) for rung in (some, *ladder(some, x.column))]
            for x in rules
        }
        fitter = partial(_fit_monotone, fit, ladders)
        return replace(fit, shaped_by=list(effects), fitter=fitter)

    def relies_on(self) -> list[Reliance]:
        given = self.rules.of_kind(MonotoneRule)
        others = given and enforced_rules(self.rules)
        return [(repr(x), others) for x in given]


def _fit_monotone(
    fit: WrapperFit,
    ladders: dict[BoundMonotone, list[object]],
    estimator: object,
    X: object,
    y: object,
    fit_estimator: Callable[[], Wrapped],
) -> Wrapped:
    """Set each rule on the last step, or check that a frozen one has it.

    A ladder holds some rows, in which a rule's column rises from one rung to the next.
    """
    is_frozen = fit.is_frozen
    inner, steps = innermost(estimator, is_fitted=is_frozen)
    if not is_frozen:
        # Where a column lands may depend on the rows, as behind a one-hot encoder.
        steps = list(map(clone, steps))
        for step in steps:
            X = step.fit_transform(X, y)
    rules = list(ladders)
    key, given = _parameter(inner, rules[0])
    signs: list[int] = []
    for rule, rungs in ladders.items():
        reached = [Columns.of_table(transformed_by(steps, x)) for x in rungs]
        signs = signs or _signs(given, list(reached[0]))
        wanted = (
            rule.sign if rule.label == np.argmax(fit.targets.classes_) else -rule.sign
        )
        for place, direction in _directions(rule, reached).items():
            present = signs[place]
            if present != wanted * direction and (is_frozen or present):
                raise ValueError(
                    f"{rule.name} needs {wanted * direction} for its column in the "
                    f"estimator's {key}, which has {present}."
                )
            signs[place] = wanted * direction
    if not is_frozen:
        # XGBoost takes no list, and CatBoost no tuple.
        is_xgboost = type(inner).__module__.startswith("xgboost")
        inner.set_params(**{key: tuple(signs) if is_xgboost else signs})
    model = fit_estimator()
    for rule, rungs in ladders.items():
        chances = [rule.sign * model.estimates(x)[0][:, rule.label] for x in rungs]
        fall = (np.maximum.accumulate(chances) - chances).max()
        if fall > _ROUNDING:
            name = type(inner).__name__
            _refuse(
                rule,
                f"the fitted {name} breaks it by {fall:.2g}, in spite of its {key}",
            )
    return model


def _refuse(rule: BoundMonotone, cause: str) -> NoReturn:
    raise ValueError(
        f"{rule.name} cannot be guaranteed, since {cause}. Use "
        "ConstrainedNeuralClassifier, or TrainOnly(...)."
    )


def _parameter(inner: Any, rule: BoundMonotone) -> tuple[str, object]:
    """Return the name of an estimator's monotone constraints, and the user's own."""
    params = inner.get_params(deep=False)
    # CatBoost lists only what was set, and LightGBM not even in its signature.
    known = {*params, *inspect.signature(type(inner)).parameters}
    if type(inner).__module__.startswith("lightgbm"):
        known.add(_NAMES[0])
    names = [x for x in _NAMES if params.get(x) is not None] or [
        x for x in _NAMES if x in known
    ]
    if not names:
        _refuse(
            rule,
            f"{type(inner).__name__} has neither monotonic_cst nor monotone_constraints",
        )
    return names[0], params.get(names[0])


def _directions(rule: BoundMonotone, reached: list[Columns]) -> dict[int, int]:
    """Tell which of the last step's columns rise with a rule's own, and which fall."""
    directions = {}
    for place, name in enumerate(reached[0]):
        rungs = [x.typed(name) for x in reached]
        if not rungs[0].holds_numbers or rungs[0].categories is not None:
            if str(rungs[0].values.tolist()) != str(rungs[-1].values.tolist()):
                _refuse(
                    rule,
                    "the estimator gets its column as categories, and not as numbers",
                )
            continue
        changes = np.nan_to_num(
            np.diff([x.as_array().astype(float) for x in rungs], axis=0)
        )
        if changes.max(initial=0) > 0 > changes.min(initial=0):
            _refuse(
                rule, "the earlier steps of the Pipeline do not keep the column's order"
            )
        if changes.any():
            directions[place] = 1 if changes.max() > 0 else -1
    return directions


def _signs(given: Any, names: Sequence[Hashable]) -> list[int]:
    """Return a sign for each column, from any of the forms that libraries take."""
    if isinstance(given, str) and ":" in given:
        given = {k.strip(): int(v) for k, v in (x.split(":") for x in given.split(","))}
    if given is None or isinstance(given, Mapping):
        by_text = {str(key): sign for key, sign in (given or {}).items()}
        return [
            by_text.get(str(x), by_text.get(str(i), 0)) for i, x in enumerate(names)
        ]
    signs = list(
        map(int, re.findall(r"-?\d", given) if isinstance(given, str) else given)
    )
    return signs + [0] * (len(names) - len(signs))
