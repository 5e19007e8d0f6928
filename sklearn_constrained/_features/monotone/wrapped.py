"""Hand monotone rules to an estimator that can keep them."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_constrained._audit.any_model import innermost
from sklearn_constrained._core.feature import Reliance, enforced_rules
from sklearn_constrained._features.monotone.audit import BoundMonotone
from sklearn_constrained._features.monotone.effects import label_effects
from sklearn_constrained._features.monotone.rules import MonotoneRule
from sklearn_constrained._tasks.classifier.class_targets import ClassTargets
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.wrappers.classifier_fit import (
    WrapperFeature,
    WrapperFit,
)


class WrappedMonotone(WrapperFeature):
    kind = MonotoneRule

    def shape(self, head: ClassHead, inputs: object) -> ClassHead:
        titles = (x._title() for x in self.rules.of_kind(MonotoneRule))
        return replace(head, promised=(*head.promised, *titles))

    def configure(self, fit: WrapperFit) -> WrapperFit:
        head = fit.head
        rules = [x for x in fit.rules.of_kind(BoundMonotone) if x.name in head.promised]
        _set_monotone(fit, rules)
        # This raises if another rule could undo them.
        effects = label_effects(head, rules, fit.columns.position)
        return replace(fit, shaped_by=list(effects))

    def relies_on(self) -> list[Reliance]:
        given = self.rules.of_kind(MonotoneRule)
        others = given and enforced_rules(self.rules)
        return [(repr(x), others) for x in given]


def _set_monotone(fit: WrapperFit, rules: Sequence[BoundMonotone]) -> None:
    """Set each rule on the estimator, or check that a frozen one has it."""
    is_frozen = fit.is_frozen
    targets = fit.targets
    inner, steps = innermost(fit.estimator, is_fitted=is_frozen)
    params = inner.get_params(deep=False)
    if type(inner).__module__.startswith("lightgbm"):
        # It takes this as a further keyword, which get_params does not list.
        params.setdefault("monotone_constraints", None)
    key = "monotonic_cst" if "monotonic_cst" in params else "monotone_constraints"
    cause = None
    if key not in params:
        cause = (
            f"{type(inner).__name__} has neither monotonic_cst nor monotone_constraints"
        )
    elif steps:
        cause = "the earlier steps of a Pipeline may undo it"
    elif type(targets) is not ClassTargets or len(targets.classes_) != 2:
        cause = "other libraries keep it only for two classes"
    if cause:
        raise ValueError(
            f"{rules[0].name} cannot be guaranteed, since {cause}. Use "
            "ConstrainedNeuralClassifier, or TrainOnly(...)."
        )
    kept = {i: name for i, name in enumerate(fit.columns) if i not in fit.dropped}
    places = {x: place for place, x in enumerate(kept)}
    signs = _signs(params[key], list(kept.values()))
    for rule in rules:
        place = places.get(fit.columns.position(rule.column) or 0)
        wanted = rule.sign if rule.label == np.argmax(targets.classes_) else -rule.sign
        if place is None:
            continue
        present = signs[place]
        if present != wanted and (is_frozen or present):
            raise ValueError(
                f"{rule.name} needs {wanted} for its column in the estimator's "
                f"{key}, which has {present}."
            )
        signs[place] = wanted
    if not is_frozen:
        inner.set_params(**{key: tuple(signs)})


def _signs(given: Any, names: Sequence[Hashable]) -> list[int]:
    """Return a sign for each column, from any of the forms that libraries take."""
    if given is None or isinstance(given, Mapping):
        return [(given or {}).get(name, 0) for name in names]
    signs = list(
        map(int, re.findall(r"-?\d", given) if isinstance(given, str) else given)
    )
    return signs + [0] * (len(names) - len(signs))
