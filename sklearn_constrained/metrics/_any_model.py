"""Get predictions and label names from any classifier, or from arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._inputs import GivenSamples
from .._losses import TaskLoss
from .._outputs import Choices, table_outputs
from .._targets import RawTargets, Targets, Taxonomy, part_columns
from ..constraints import is_empty
from ._predictions import Predictions


def innermost(estimator: Any) -> tuple[Any, list[Any]]:
    """Return what makes the predictions of pipelines and searches, and the steps before it."""
    steps = []
    while isinstance(estimator, Pipeline | FrozenEstimator | BaseSearchCV):
        if isinstance(estimator, Pipeline):
            steps += [estimator[:-1]] if len(estimator) > 1 else []
            estimator = estimator[-1]
        elif isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        else:
            check_is_fitted(
                estimator, "best_estimator_", msg="Fit this %(name)s with `refit` set."
            )
            estimator = estimator.best_estimator_
    return estimator, steps


def stated(estimator: Any, name: str) -> Any:
    """Find a parameter of an estimator, or of one that it wraps."""
    while estimator is not None:
        estimator = innermost(estimator)[0]
        if (value := getattr(estimator, name, None)) is not None:
            return value
        estimator = getattr(estimator, "estimator", None)
    return None


def predictions_of(
    estimator: Any, X: Any, y: Any, constraints: Any, label_names: Any
) -> Predictions:
    inner, steps = innermost(estimator)
    if hasattr(inner, "_predictions"):
        for step in steps:
            X = step.transform(X)
        return inner._predictions(X, y)
    if not hasattr(inner, "predict"):
        raise TypeError(f"Expected a fitted classifier, got {type(inner).__name__}.")
    predicted, classes = estimator.predict(X), getattr(inner, "classes_", None)
    if label_names is None:
        label_names = stated(inner, "label_names")
    constraints = stated(inner, "constraints") if constraints is None else constraints

    def probabilities(targets: Targets) -> np.ndarray:
        return part_columns(
            estimator.predict_proba(X), classes, targets, are_logits=False
        )

    has_proba = hasattr(estimator, "predict_proba") and classes is not None
    return given_predictions(
        predicted,
        y,
        X,
        constraints,
        label_names,
        classes,
        probabilities if has_proba else None,
    )


def given_predictions(
    predicted: Any,
    y: Any,
    X: Any,
    constraints: Any,
    label_names: Any,
    classes: Any = None,
    probabilities: Callable[[Targets], np.ndarray] | None = None,
) -> Predictions:
    if (
        label_names is None
        and not hasattr(predicted, "columns")
        and hasattr(y, "columns")
        and len(y.columns) > 1
    ):
        label_names = list(y.columns)
    targets = Targets.learn(
        predicted,
        _all_labels(predicted, y, label_names, classes, constraints),
        None,
        constraints,
    )
    codes = targets.encode(predicted, None, unseen=None)
    samples = GivenSamples(X, codes.shape[0])
    if y is not None:
        samples.set_targets(targets.encode(y, None, unseen=-1))
    outputs = table_outputs(targets, Choices(None, TaskLoss()), 0.5)
    return Predictions.of_codes(
        outputs,
        samples,
        codes,
        None if probabilities is None else partial(probabilities, targets),
        constraints,
    )


def _all_labels(
    predicted: Any, y: Any, label_names: Any, classes: Any, constraints: Any
) -> Any:
    """Name all classes, since a rule may be about one that was never predicted."""
    if sparse.issparse(predicted) or isinstance(label_names, dict):
        return label_names
    values = np.asarray(predicted, object)
    if values.ndim == 1 and any(
        isinstance(x, set | frozenset | list | tuple) for x in values
    ):
        return None
    if Taxonomy.of(constraints) and any(map(is_empty, values.flat)):
        return None
    known = [
        RawTargets.read(own, None).values
        for own in (predicted, y)
        if own is not None and not sparse.issparse(own)
    ]
    if values.ndim == 1:
        given = label_names if classes is None else classes
        return np.unique(np.concatenate(known)) if given is None else given
    has_classes = isinstance(classes, list) and any(
        set(own.tolist()) - {0, 1} for own in classes
    )
    if not has_classes and set(values.flat) <= {0, 1}:
        return label_names
    names = (
        getattr(predicted, "columns", range(values.shape[1]))
        if label_names is None
        else label_names
    )
    if not has_classes:
        classes = [
            np.unique(np.concatenate([own[:, i] for own in known]))
            for i in range(values.shape[1])
        ]
    return dict(zip(names, classes, strict=True))
