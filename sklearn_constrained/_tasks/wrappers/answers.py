"""Read the answers of a classifier that is not one of ours, with a column for each part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_constrained._tasks.classifier.class_targets import (
    ClassTargets,
    SeveralClassTargets,
)
from sklearn_constrained._tasks.classifier.label_targets import LabelTargets
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._utils.arrays import dense

# Probabilities may miss their range, or a sum of 1, by rounding.
_ROUNDING = 1e-4
_LEAD = 1e-6
# The leads among which a price can still tell rows apart.
_RANGE = 0.01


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
            of_output = p[:, span]
            totals = of_output.sum(1, keepdims=True)
            if not totals.all():
                raise ValueError(
                    f"The estimator abstains on X[{totals.argmin()}]: it gives no class any "
                    "probability, so there is no output for the rules to choose."
                )
            of_output /= np.where(abs(totals - 1) > _ROUNDING, totals, 1)
        return p.clip(0, 1)

    def logits(self, answer: object) -> np.ndarray:
        return self._by_part(answer, never=-np.inf)

    def favouring(
        self, predicted: object, gains: np.ndarray, keeps_ranking: bool
    ) -> np.ndarray:
        """Shift the gains just enough that the classifier's own prediction is the best."""
        targets = self.targets
        # Its several outputs may combine to none of our classes.
        if isinstance(targets, ClassTargets) and isinstance(self.classes, list):
            return gains
        is_chosen = self._choices(predicted)

        def lead(behind: np.ndarray) -> np.ndarray:
            return _LEAD + keeps_ranking * _RANGE * np.exp(behind.clip(max=0)) * (
                behind < 0
            )

        if isinstance(targets, LabelTargets):
            signs = np.where(is_chosen, 1, -1)
            return signs * (signs * gains).clip(min=lead(signs * gains))
        for span in self.spans:
            of_output = gains[:, span]
            best = of_output.max(1, keepdims=True)
            np.copyto(
                of_output, best + lead(of_output - best), where=is_chosen[:, span]
            )
        return gains

    def _choices(self, predicted: object) -> np.ndarray:
        """Mark the parts that the classifier's own `predict` chose."""
        predicted = np.asarray(dense(predicted))
        if isinstance(self.targets, LabelTargets):
            return self._by_part(predicted, never=0.0) > 0
        columns = predicted.reshape(len(predicted), -1).T
        classes = self.classes
        if isinstance(classes, list):
            marks: object = list(map(np.equal.outer, columns, classes))
        else:
            marks = np.equal.outer(
                columns[0].astype(object), np.asarray(classes, object)
            )
        return self._by_part(marks, never=0.0) > 0

    @property
    def spans(self) -> list[slice]:
        targets = self.targets
        if isinstance(targets, SeveralClassTargets):
            return list(targets.labels.spans.values())
        return [] if isinstance(targets, LabelTargets) else [slice(None)]

    def _by_part(self, answer: object, never: float) -> np.ndarray:
        return self.targets.by_part(answer, self.classes, self.order, never)
