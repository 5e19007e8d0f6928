"""Read the answers of a classifier that is not one of ours, with a column for each part."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_constrained._tasks.classifier.class_targets import (
    ClassTargets,
    PathTargets,
    SeveralClassTargets,
)
from sklearn_constrained._tasks.classifier.label_targets import LabelTargets, SetTargets
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._utils.arrays import dense

# Probabilities may miss their range, or a sum of 1, by rounding.
_ROUNDING = 1e-4
_LEAD = 1e-6


@dataclass(frozen=True)
class Answers:
    """`classes` are the classifier's own, and `order` lists its output for each of ours."""

    targets: TableTargets
    classes: Any
    order: Sequence[int] | None = None

    def probabilities(self, answer: object) -> np.ndarray:
        p = self._by_part(answer, never=0.0)
        if not ((p >= -_ROUNDING) & (p <= 1 + _ROUNDING)).all():
            raise ValueError(
                f"The estimator's predict_proba gave values from {p.min():.3g} to "
                f"{p.max():.3g}, which are no probabilities. If they are margins or logits, "
                "offer them as decision_function."
            )
        for span in self.spans:
            totals = p[:, span].sum(1, keepdims=True)
            if not totals.all():
                raise ValueError(
                    f"The estimator abstains on X[{totals.argmin()}]: it gives no class any "
                    "probability, so there is no output for the rules to choose."
                )
            p[:, span] /= np.where(abs(totals - 1) > _ROUNDING, totals, 1)
        return p.clip(0, 1)

    def logits(self, answer: object) -> np.ndarray:
        return self._by_part(answer, never=-np.inf)

    def favouring(self, predicted: object, gains: np.ndarray) -> np.ndarray:
        """Shift the gains just enough that the classifier's own prediction is the best."""
        if isinstance(self.targets, PathTargets) and isinstance(self.classes, list):
            return gains
        is_chosen = self._choices(predicted)
        if isinstance(self.targets, LabelTargets):
            return np.where(is_chosen, gains.clip(min=_LEAD), gains.clip(max=-_LEAD))
        for span in self.spans:
            best = gains[:, span].max(1, keepdims=True)
            gains[:, span] = np.where(is_chosen[:, span], best + _LEAD, gains[:, span])
        return gains

    def _choices(self, predicted: object) -> np.ndarray:
        """Mark the parts that the classifier's own `predict` chose."""
        predicted = np.asarray(dense(predicted))
        if isinstance(self.targets, LabelTargets):
            return self._labels(predicted.astype(float)) > 0
        columns = predicted.reshape(len(predicted), -1).T
        if isinstance(self.classes, list):
            marks: Any = list(map(np.equal.outer, columns, self.classes))
        else:
            marks = np.equal.outer(
                columns[0].astype(object), np.asarray(self.classes, object)
            )
        return self._by_part(marks, never=0.0) > 0

    @property
    def spans(self) -> list[slice]:
        if isinstance(self.targets, SeveralClassTargets):
            return list(self.targets.labels.spans.values())
        return [] if isinstance(self.targets, LabelTargets) else [slice(None)]

    def _by_part(self, answer: Any, never: float) -> np.ndarray:
        """A class that the classifier has never seen gets the value `never`."""
        targets = self.targets
        if isinstance(targets, SeveralClassTargets):
            outputs = zip(
                self.order or itertools.count(), targets.classes, strict=False
            )
            return np.hstack(
                [
                    _arranged(answer[i], self.classes[i], x.tolist(), never)
                    for i, x in outputs
                ]
            )
        if isinstance(targets, PathTargets):
            return self._paths(targets, answer, never)
        if isinstance(targets, ClassTargets):
            return _arranged(answer, self.classes, targets.classes.tolist(), never)
        if isinstance(answer, list):
            pairs = zip(answer, self.classes, strict=True)
            answer = np.column_stack(
                [_arranged(*x, [0, 1], never)[:, 1] for x in pairs]
            )
        values = np.array(dense(answer), np.float64)
        # skorch gives (sample, absent or present, label).
        return self._labels(values[:, 1] if values.ndim == 3 else values)

    def _paths(self, targets: PathTargets, answer: object, never: float) -> np.ndarray:
        """The classifier knows the paths by number, by their last step, or level by level."""
        taxonomy = targets.taxonomy
        numbers = list(range(len(targets.classes)))
        if isinstance(answer, list):
            steps = targets.decode(np.array(numbers)).T.tolist()
            levels = [
                _picked(*level, never)
                for level in zip(answer, self.classes, steps, strict=True)
            ]
            return np.prod(levels, 0) if never == 0 else np.sum(levels, 0)
        if set(np.asarray(self.classes).tolist()) <= set(numbers):
            return _arranged(answer, self.classes, numbers, never)
        seen, wanted = (
            list(map(taxonomy.find, x)) for x in (self.classes, targets.classes)
        )
        return _arranged(answer, seen, wanted, never)

    def _labels(self, values: np.ndarray) -> np.ndarray:
        targets = self.targets
        if values.shape[1:] != (len(targets.classes_),):
            raise ValueError(
                f"The estimator gave values of the shape {values.shape}, but y has "
                f"{len(targets.classes_)} labels."
            )
        values = values if self.order is None else values[:, self.order]
        if targets.taxonomy is None or isinstance(targets, SetTargets):
            return values
        # An ancestor that y lacks is at least as likely as any label below it.
        below = targets.taxonomy.ancestry[: values.shape[1]].T.tolil().rows
        return np.column_stack([values[:, leaves].max(1) for leaves in below])


def _arranged(
    values: object, seen: object, wanted: list[Any], never: float
) -> np.ndarray:
    if strangers := set(np.asarray(seen).tolist()) - set(wanted):
        raise ValueError(
            f"The estimator has the classes {sorted(strangers, key=repr)}, which y lacks. "
            "List them in label_names."
        )
    return _picked(values, seen, wanted, never)


def _picked(
    values: Any, seen: object, wanted: list[Hashable], never: float
) -> np.ndarray:
    values = np.asarray(values, np.float64).reshape(len(values), -1)
    place = {label: i for i, label in enumerate(np.asarray(seen).tolist())}
    if values.shape[1] == 1 and len(place) == 2:
        # One number speaks of the second class.
        values = np.column_stack([1 - values if never == 0 else 0 * values, values])
    # A forest that has seen one class may pad its answer with a column for another.
    if values.shape[1] != len(place) > 1:
        raise ValueError(
            f"The estimator gave {values.shape[1]} scores for its {len(place)} classes. "
            "Scores for pairs of classes cannot be used."
        )
    padded = np.column_stack([values, np.full(len(values), never)])
    return padded[:, [place.get(label, -1) for label in wanted]]
