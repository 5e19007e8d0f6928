"""Hand monotone rules to an estimator that can keep them."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_constrained._audit.any_model import innermost
from sklearn_constrained._core.feature import decision_rules
from sklearn_constrained._data.columns import Columns
from sklearn_constrained._features.monotone.audit import BoundMonotone
from sklearn_constrained._features.monotone.effects import label_effects
from sklearn_constrained._features.monotone.rules import MonotoneRule
from sklearn_constrained._tasks.classifier.class_targets import ClassTargets
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._tasks.wrappers.classifier_fit import (
    WrapperFeature,
    WrapperFit,
)


class WrappedMonotone(WrapperFeature):
    kind = MonotoneRule

    def applies(self) -> bool:
        return bool(self.rules.of_kind(MonotoneRule))

    def shape(self, head: ClassHead, inputs: object) -> ClassHead:
        titles = (x._title() for x in self.rules.of_kind(MonotoneRule))
        return replace(head, promised=(*head.promised, *titles))

    def configure(self, fit: WrapperFit) -> WrapperFit:
        rules = [
            x
            for x in fit.rules.of_kind(BoundMonotone)
            if x.names[0] in fit.head.promised
        ]
        _set_monotone(
            fit.estimator,
            rules,
            fit.columns,
            fit.dropped,
            fit.targets,
            is_frozen=fit.is_frozen,
        )
        # This raises if another rule could undo them.
        return replace(
            fit, shaped_by=list(label_effects(fit.head, rules, fit.columns.position))
        )

    def relies_on(self) -> list[str]:
        given = self.rules.of_kind(MonotoneRule)
        others = given and decision_rules(self.rules, None, enforces_functions=True)
        return [f"{x!r}\n{others}" for x in given]


def _set_monotone(
    estimator: object,
    rules: Sequence[BoundMonotone],
    columns: Columns,
    hidden: list[int],
    targets: TableTargets,
    *,
    is_frozen: bool,
) -> None:
    """Set each rule on an estimator that lacks the `hidden` columns, or check a frozen one."""
    inner, steps = innermost(estimator, is_fitted=is_frozen)
    # LightGBM takes it as a further keyword, which get_params does not list.
    params = (
        {"monotone_constraints": None}
        if type(inner).__module__.startswith("lightgbm")
        else {}
    ) | inner.get_params(deep=False)
    key = next(
        (x for x in ("monotonic_cst", "monotone_constraints") if x in params), ""
    )
    objections = {
        f"{type(inner).__name__} has neither monotonic_cst nor monotone_constraints": not key,
        "the earlier steps of a Pipeline may undo it": steps,
        "other libraries keep it only for two classes": type(targets)
        is not ClassTargets
        or len(targets.classes_) != 2,
    }
    cause = next((x for x, applies in objections.items() if applies), None)
    if cause:
        raise ValueError(
            f"{rules[0].names[0]} cannot be guaranteed, since {cause}. Use "
            f"ConstrainedNeuralClassifier, or TrainOnly(...)."
        )
    kept = {i: name for i, name in enumerate(columns) if i not in hidden}
    places = {x: place for place, x in enumerate(kept)}
    signs = _signs(params[key], list(kept.values()))
    for rule in rules:
        place = places.get(columns.position(rule.column) or 0)
        wanted = rule.sign if rule.label == np.argmax(targets.classes_) else -rule.sign
        if place is not None and signs[place] != wanted:
            if is_frozen or signs[place]:
                raise ValueError(
                    f"{rule.names[0]} needs {wanted} for its column in the estimator's "
                    f"{key}, which has {signs[place]}."
                )
            signs[place] = wanted
    if not is_frozen:
        inner.set_params(**{key: tuple(signs)})


def _signs(given: Any, names: Sequence[Hashable]) -> list[int]:
    if given is None or isinstance(given, Mapping):
        return [(given or {}).get(name, 0) for name in names]
    signs = list(
        map(int, re.findall(r"-?\d", given) if isinstance(given, str) else given)
    )
    return signs + [0] * (len(names) - len(signs))
