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
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._tasks.classifier.class_targets import (
    ClassTargets,
    SeveralClassTargets,
)
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.classifier.label_targets import LabelTargets
from sklearn_constrained._tasks.classifier.learn_targets import (
    completed,
    learn_targets,
    refuse_other_spellings,
)
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._tasks.wrappers.answers import Answers
from sklearn_constrained._utils.arrays import dense
from sklearn_constrained._utils.frames import column_names

# Trees give probabilities of exactly 0 and 1, which a rule must still be able to overturn.
_SMALLEST_PROBABILITY = 1e-12


class Wrapped(NamedTuple):
    """A fitted classifier, and how its answers map to the wrapper's labels."""

    estimator: Any
    targets: TableTargets
    # Whether it knows the classes by their positions, and its output for each of ours.
    is_numbered: bool = False
    order: list[int] | None = None
    # Whether its own valid predictions stand, even if its scores favour others.
    keeps_choices: bool = True
    # Whether rows that it decides against its scores stay in the order of those.
    keeps_ranking: bool = False

    @property
    def _answers(self) -> Answers:
        targets = self.targets
        if self.is_numbered:
            targets = ClassTargets(classes=np.arange(len(targets.classes_)))
        return Answers(targets, getattr(self.estimator, "classes_", None), self.order)

    def gains(self, head: ClassHead, X: object) -> np.ndarray:
        """Return what each class or label adds to an output's score."""
        _, scores = self.estimates(X)
        if head.cutoffs is not None:
            return scores - head.cutoffs
        if self.keeps_choices:
            return self._answers.favouring(
                self.estimator.predict(X), scores, self.keeps_ranking
            )
        return scores

    def estimates(self, X: object) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability of each class or label, and its score."""
        answers = self._answers
        is_set = isinstance(self.targets, LabelTargets)
        estimator = self.estimator
        if hasattr(estimator, "predict_proba"):
            p = answers.probabilities(estimator.predict_proba(X))
            if is_set:
                return p, special.logit(
                    p.clip(_SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
                )
            return p, np.log(p.clip(min=_SMALLEST_PROBABILITY**2))
        scores = answers.logits(estimator.decision_function(X))
        by_output = [special.softmax(scores[:, span], 1) for span in answers.spans]
        p = special.expit(scores) if is_set else np.hstack(by_output)
        return p, scores.clip(min=-1e30)


def median_gains(members: list[Wrapped], head: ClassHead, X: object) -> np.ndarray:
    """A median keeps monotone rules, and it keeps more rates than a mean does."""
    gains = [x.gains(head, X) for x in members]
    return np.median(gains, 0) if len(members) > 1 else gains[0]


def unlabelled_mark(estimator: object) -> Any:
    """Return what marks an unknown label in the y of a semi-supervised estimator."""
    inner, _ = innermost(estimator, is_fitted=False)
    if isinstance(inner, SelfTrainingClassifier | LabelPropagation | LabelSpreading):
        return -1
    return stated(estimator, "missing_label")


def targets_for(
    estimator: object,
    y: object,
    label_names: object,
    rules: Rules,
    *,
    is_frozen: bool,
) -> TableTargets:
    if label_names is None and is_frozen and len(getattr(y, "shape", ())) < 2:
        # It may know classes that this y lacks.
        known = getattr(estimator, "classes_", None)
        is_plain = isinstance(known, np.ndarray) and np.asarray(y, object).ndim == 1
        if is_plain:
            targets = learn_targets(y, known, unlabelled_mark(estimator), rules)
            if rules:
                refuse_other_spellings(targets)
            return targets
    return learn_targets(y, label_names, unlabelled_mark(estimator), rules)


def fit_inner(
    estimator: Any,
    X: object,
    y: object,
    targets: TableTargets,
    rules: Rules,
    params: dict[str, object],
    *,
    is_frozen: bool,
) -> Wrapped:
    """Fit in place, on y as it came wherever the estimator takes that."""
    order = None
    is_numbered = False
    mark = unlabelled_mark(estimator)
    is_plain = targets.is_plain
    if not is_plain:
        y = targets.encode(y, mark, unseen=None)
    elif isinstance(targets, LabelTargets | SeveralClassTargets):
        inner = (
            getattr(innermost(estimator)[0], "_targets", None) if is_frozen else None
        )
        names = getattr(inner, "names", None) or column_names(y)
        if names and set(names) == set(targets.names):
            order = list(map(names.index, targets.names))
        if not is_frozen and type(targets) is LabelTargets:
            codes = targets.encode(y, mark, unseen=None)
            whole = completed(codes, targets, rules)
            if (whole != codes).sum():
                y = np.where(dense(whole) < 0, mark, dense(whole)) if mark else whole
                order = None
    try:
        estimator.fit(X, y, **params)
    except ValueError as error:
        # XGBoost, for one, takes only the classes 0, 1, 2 and so on.
        if not (isinstance(targets, ClassTargets) and is_plain):
            raise
        try:
            estimator.fit(X, targets.encode(y, mark, unseen=None), **params)
        except ValueError:
            raise error from None
        is_numbered = True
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
    return Wrapped(estimator, targets, is_numbered, order)
