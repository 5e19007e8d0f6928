"""Fit a classifier of another library, and read its answers in the wrapper's terms."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.semi_supervised import (
    LabelPropagation,
    LabelSpreading,
    SelfTrainingClassifier,
)

from sklearn_constrained._audit.any_model import innermost, stated
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._features.taxonomy.taxonomy import Taxonomy
from sklearn_constrained._tasks.classifier.class_targets import (
    ClassTargets,
    PathTargets,
    SeveralClassTargets,
)
from sklearn_constrained._tasks.classifier.label_targets import LabelTargets, SetTargets
from sklearn_constrained._tasks.classifier.learn_targets import learn_targets
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._tasks.label_head import LabelOutputs
from sklearn_constrained._tasks.wrappers.answers import Answers
from sklearn_constrained._utils.arrays import dense
from sklearn_constrained._utils.frames import column_names

# Trees give probabilities of exactly 0 and 1, which a rule must still be able to overturn.
_SMALLEST_PROBABILITY = 1e-12


class Reading(NamedTuple):
    """How the estimator's answers map to the wrapper's labels."""

    # Whether it knows the classes by their positions, and its output for each of ours.
    is_numbered: bool = False
    order: list[int] | None = None
    # Whether its own valid predictions stand, even if its scores favour others.
    keeps_choices: bool = True

    def answers(self, estimator: Any, targets: TableTargets) -> Answers:
        classes = getattr(estimator, "classes_", None)
        if isinstance(targets, ClassTargets) and self.is_numbered:
            targets = ClassTargets(classes=np.arange(len(targets.classes)))
        return Answers(targets, classes, self.order)


def unlabelled_mark(estimator: Any) -> Any:
    """Return what marks an unknown label in the y of a semi-supervised estimator."""
    if isinstance(
        innermost(estimator, is_fitted=False)[0],
        SelfTrainingClassifier | LabelPropagation | LabelSpreading,
    ):
        return -1
    return stated(estimator, "missing_label")


def targets_for(
    estimator: Any,
    y: Any,
    label_names: object,
    constraints: Constraints,
    *,
    is_frozen: bool,
) -> TableTargets:
    if label_names is None and is_frozen and len(getattr(y, "shape", ())) < 2:
        # It may know classes that this y lacks.
        known = getattr(estimator, "classes_", None)
        is_plain = isinstance(known, np.ndarray) and np.asarray(y, object).ndim == 1
        label_names = known if is_plain else None
    return learn_targets(y, label_names, unlabelled_mark(estimator), constraints)


def fit_inner(
    estimator: Any,
    X: Any,
    y: Any,
    targets: TableTargets,
    hierarchies: Taxonomy | None,
    params: dict[str, object],
    *,
    is_frozen: bool,
) -> Reading:
    """Fit in place, on y as it came wherever the estimator takes that."""
    reading = Reading()
    mark = unlabelled_mark(estimator)
    if isinstance(targets, PathTargets | SetTargets):
        y = targets.encode(y, mark, unseen=None)
    elif isinstance(targets, LabelTargets | SeveralClassTargets):
        inner = (
            getattr(innermost(estimator)[0], "_targets", None) if is_frozen else None
        )
        names = getattr(inner, "names", None) or column_names(y)
        if names and set(names) == set(targets.names):
            reading = Reading(order=list(map(names.index, targets.names)))
        if not is_frozen and hierarchies is not None and targets.taxonomy is None:
            codes = targets.encode(y, mark, unseen=None)
            completed = targets.completed(codes, hierarchies)
            if (completed != codes).sum():
                y = (
                    np.where(dense(completed) < 0, mark, dense(completed))
                    if mark
                    else completed
                )
                reading = Reading()
    try:
        estimator.fit(X, y, **params)
    except ValueError as error:
        # XGBoost, for one, takes only the classes 0, 1, 2 and so on.
        if type(targets) is not ClassTargets:
            raise
        try:
            estimator.fit(X, targets.encode(y, mark, unseen=None), **params)
        except ValueError:
            raise error from None
        reading = Reading(is_numbered=True)
    if not hasattr(estimator, "predict_proba"):
        if not hasattr(estimator, "decision_function"):
            raise TypeError(
                f"{estimator!r} has neither predict_proba nor decision_function."
            )
        if (
            stated(estimator, "decision_function_shape") == "ovo"
            and len(targets.classes_) > 2
        ):
            raise ValueError(
                "The estimator scores pairs of classes. Set decision_function_shape='ovr'."
            )
    return reading


def gains_of(
    estimator: Any,
    reading: Reading,
    targets: TableTargets,
    outputs: LabelOutputs,
    X: Any,
) -> np.ndarray:
    """Return what each class or label adds to an output's score."""
    answers = reading.answers(estimator, targets)
    gains = estimates(estimator, X, answers)[1] - outputs.cutoffs
    if reading.keeps_choices and not np.any(outputs.cutoffs):
        return answers.favouring(estimator.predict(X), gains)
    return gains


def estimates(
    estimator: Any, X: Any, answers: Answers
) -> tuple[np.ndarray, np.ndarray]:
    """Return the estimator's probability of each class or label, and its score."""
    is_set = isinstance(answers.targets, LabelTargets)
    if not hasattr(estimator, "predict_proba"):
        scores = answers.logits(estimator.decision_function(X))
        by_output = [special.softmax(scores[:, span], 1) for span in answers.spans]
        return special.expit(scores) if is_set else np.hstack(by_output), scores.clip(
            min=-1e30
        )
    p = answers.probabilities(estimator.predict_proba(X))
    if is_set:
        return p, special.logit(
            p.clip(_SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
        )
    return p, np.log(p.clip(min=_SMALLEST_PROBABILITY**2))
