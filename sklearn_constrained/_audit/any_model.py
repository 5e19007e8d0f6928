"""Get predictions and label names from any model, or from arrays."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin, TransformerMixin, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from sklearn_constrained._audit.given_numbers import are_numbers, number_predictions
from sklearn_constrained._audit.given_sentences import sentence_predictions
from sklearn_constrained._audit.predictions import Predictions, chunks_of
from sklearn_constrained._core.head import Choices
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._data.columns import Columns
from sklearn_constrained._data.tables.given import GivenSamples
from sklearn_constrained._data.tables.raw_targets import (
    COLLECTIONS,
    RawTargets,
    known_items,
    one_column,
)
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._data.typed_column import TypedColumn
from sklearn_constrained._features.taxonomy.sources import is_empty
from sklearn_constrained._features.taxonomy.targets import PathTargets
from sklearn_constrained._features.taxonomy.taxonomy import Taxonomy
from sklearn_constrained._tasks.classifier.class_targets import ClassTargets
from sklearn_constrained._tasks.classifier.learn_targets import learn_targets
from sklearn_constrained._tasks.wrappers.answers import Answers
from sklearn_constrained._utils.arrays import dense, object_array
from sklearn_constrained._utils.frames import column_names


def innermost(estimator: Any, *, is_fitted: bool = True) -> tuple[Any, list[Any]]:
    """Return what makes the predictions of pipelines and searches, and the steps before it."""
    steps = []
    # Searches have no public base class, but all of them refit an estimator.
    while isinstance(estimator, Pipeline | FrozenEstimator) or is_search(estimator):
        if isinstance(estimator, Pipeline):
            *earlier, (_, estimator) = estimator.steps
            steps += [x for _, x in earlier if x not in (None, "passthrough")]
        elif isinstance(estimator, FrozenEstimator) or not (
            is_fitted or hasattr(estimator, "best_estimator_")
        ):
            estimator = estimator.estimator
        else:
            check_is_fitted(
                estimator, "best_estimator_", msg="Fit this %(name)s with `refit` set."
            )
            estimator = estimator.best_estimator_
    return estimator, steps


def transformed_by(steps: Iterable[TransformerMixin], X: object) -> object:
    """Pass X through the steps that `innermost` lists."""
    for step in steps:
        X = step.transform(X)
    return X


def is_search(estimator: object) -> bool:
    return all(hasattr(estimator, x) for x in ("estimator", "refit", "error_score"))


def stated(estimator: object, name: str) -> Any:
    """Find a parameter of an estimator, or of one that it wraps."""
    while estimator is not None:
        estimator = innermost(estimator, is_fitted=False)[0]
        value = getattr(estimator, name, None)
        if value is not None:
            return value
        estimator = getattr(estimator, "estimator", None)
    return None


def predictions_of(
    estimator: Any, X: object, y: object, constraints: Constraints, label_names: object
) -> Predictions:
    """Predict with any estimator, in the form in which rules judge it."""
    inner, steps = innermost(estimator)

    def predict_rows(other: object, rows: np.ndarray) -> Predictions:
        gold = None if y is None else _safe_indexing(y, rows)
        return predictions_of(estimator, other, gold, constraints, label_names)

    source = X, predict_rows
    names = column_names(X) or []
    seen = _columns_seen(estimator, names, constraints)
    if seen < set(names):
        # The model never saw the other columns, such as the group, which rules may read.
        own = _safe_indexing(X, [i for i, x in enumerate(names) if x in seen], axis=1)
        predictions = predictions_of(estimator, own, y, constraints, label_names)
        made = predictions.columns or predictions.samples.columns
        predictions.columns = _raw_first(X, made, by_position=True)
        predictions.sources.insert(0, source)
        return predictions
    if hasattr(inner, "_predictions"):
        transformed = transformed_by(steps, X)
        predictions = inner._predictions(transformed, y)
        samples = predictions.samples
        predictions.sources = sources = [
            source,
            (transformed, lambda other, _: inner._predictions(other, None)),
        ]
        if steps and isinstance(samples, Table):
            keeps_places = all(isinstance(step, OneToOneFeatureMixin) for step in steps)
            # The model's own rules were written for the columns that it gets.
            by_position = constraints is not None or keeps_places
            predictions.columns = samples.columns
            if by_position or column_names(X):
                predictions.columns = _raw_first(
                    X, samples.columns, by_position=by_position
                )
            else:
                del sources[0]
        return predictions
    if not hasattr(inner, "predict"):
        raise TypeError(
            f"Expected a fitted classifier or regressor, got {type(inner).__name__}."
        )
    classes = getattr(inner, "classes_", None)
    label_names = stated(inner, "label_names") if label_names is None else label_names
    rules = Rules(stated(inner, "constraints") if constraints is None else constraints)
    proba = None
    if hasattr(estimator, "predict_proba"):
        proba = partial(estimator.predict_proba, X)
    predicted = estimator.predict(X)
    if hasattr(inner, "__sklearn_tags__") and is_regressor(inner):
        predictions = number_predictions(predicted, y, X, rules, label_names)
    else:
        predictions = given_predictions(
            predicted, y, X, rules, label_names, classes, proba
        )
    predictions.sources = [source]
    return predictions


def _columns_seen(
    estimator: object, names: list[Hashable], constraints: Constraints
) -> set[Hashable]:
    # CatBoost has the second.
    for attribute in ("feature_names_in_", "feature_names_"):
        seen = set(getattr(estimator, attribute, ()))
        if seen and seen <= set(names):
            return seen
    others = set(names).difference(Rules(constraints).group_columns if names else ())
    return (
        others
        if getattr(estimator, "n_features_in_", None) == len(others)
        else set(names)
    )


def _raw_first(X: object, transformed: Columns, *, by_position: bool) -> Columns:
    """Offer the columns that a Pipeline was given, and after them those that it made."""
    raw = Columns.of_table(X)
    if not len(raw):
        return transformed
    if by_position:
        made = (x for x in transformed if x not in raw and isinstance(x, str))
        names = [*raw, *made]
    else:
        names = [*transformed, *(x for x in raw if x not in transformed)]

    def read(position: int) -> TypedColumn:
        name = names[position]
        is_raw = name in raw and (by_position or isinstance(name, str))
        if is_raw and not by_position and name in transformed:
            # An encoder has replaced text by the numbers that the rule speaks of.
            is_raw = (
                raw.typed(name).holds_numbers == transformed.typed(name).holds_numbers
            )
        return (raw if is_raw else transformed).typed(name)

    return Columns(names, read)


def given_predictions(
    predicted: object,
    y: object,
    X: object,
    rules: Rules,
    label_names: object,
    classes: object = None,
    predict_proba: Callable[[], object] | None = None,
) -> Predictions:
    """Wrap an array of predictions, which may be tags, trees, numbers or classes."""
    predictions = sentence_predictions(predicted, y, X, rules, label_names)
    if predictions is not None:
        return predictions
    if classes is None and are_numbers(predicted, rules):
        return number_predictions(predicted, y, X, rules, label_names)
    if getattr(predicted, "shape", ())[1:] == (1,):
        predicted = np.ravel(dense(predicted))
    if label_names is None and column_names(predicted) is None:
        names = column_names(y)
        label_names = names if names and len(names) > 1 else None
    declared = _all_labels(predicted, y, label_names, classes, rules)
    targets = learn_targets(predicted, declared, None, rules)
    if isinstance(targets, PathTargets) and y is not None:
        both = [*known_items(predicted, None)[0], *known_items(y, None)[0]]
        targets = learn_targets(object_array(list(map(tuple, both))), None, None, rules)
    elif isinstance(targets, ClassTargets):
        targets = targets.ordered_like(one_column(y) if y is not None else None)
    codes = targets.encode(predicted, None, unseen=None)
    samples = GivenSamples(X, codes.shape[0])
    head = targets.head(targets.valid(), Choices())
    if y is not None:
        samples.set_targets(targets.encode(y, None, unseen=-1))

    def probabilities() -> np.ndarray:
        # They only fill the column "soft", so answers that cannot be read do not stop an audit.
        with suppress(ValueError, IndexError, TypeError):
            answer = cast(Callable[[], object], predict_proba)()
            return Answers(targets, classes).probabilities(answer)
        return head.known(dense(codes)) == 1

    chunks = chunks_of(head, samples, codes, probabilities if predict_proba else None)
    return Predictions(head, samples, chunks, rules)


def _all_labels(
    predicted: Any, y: object, label_names: Any, classes: Any, rules: Rules
) -> Any:
    """Name all classes, since a rule may be about one that was never predicted."""
    if sparse.issparse(predicted) or isinstance(label_names, Mapping):
        return label_names
    is_plain = isinstance(predicted, np.ndarray)
    values = predicted if is_plain else np.asarray(predicted, object)
    is_flat = values.ndim == 1
    may_hold_sets = is_flat and values.dtype == object
    if may_hold_sets and any(isinstance(x, COLLECTIONS) for x in values):
        return None
    if Taxonomy.of(rules) and any(map(is_empty, values.flat)):
        return None
    known = [
        RawTargets.read(one_column(x), None).values
        for x in (predicted, y)
        if x is not None and not sparse.issparse(x)
    ]
    if is_flat:
        if classes is None:
            return (
                np.unique(np.concatenate(known)) if label_names is None else label_names
            )
        # A classifier may abstain, with a label that is none of its classes.
        return list(dict.fromkeys([*np.asarray(classes).tolist(), *known[0].tolist()]))
    has_classes = isinstance(classes, list) and any(
        set(x.tolist()) - {0, 1} for x in classes
    )
    if not has_classes and set(values.flat) <= {0, 1}:
        return label_names
    outputs = range(values.shape[1])
    if label_names is None:
        label_names = column_names(predicted) or outputs
    if not has_classes:
        classes = [np.unique(np.concatenate([x[:, i] for x in known])) for i in outputs]
    return dict(zip(label_names, classes, strict=True))
