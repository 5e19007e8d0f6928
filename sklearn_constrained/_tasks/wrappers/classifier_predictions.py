"""How `ConstrainedClassifier` turns its estimator's answers into valid predictions."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._audit.predictions import Predictions, chunks_of
from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._tasks.classifier.head import JointDecision
from sklearn_constrained._tasks.classifier.learn_targets import completed
from sklearn_constrained._tasks.classifier.listing import marginals_under_functions
from sklearn_constrained._tasks.classifier.predictions import ClassPredictions
from sklearn_constrained._tasks.wrappers.base import Wrapper
from sklearn_constrained._tasks.wrappers.wrapped import (
    Wrapped,
    median_gains,
    unlabelled_mark,
)
from sklearn_constrained._utils.types import Codes


class WrapperPredictions(ClassPredictions, Wrapper):
    """Gives `ClassPredictions` its hooks, from the fitted estimator and the head."""

    # The fields of `Wrapped` that tell how to read the estimator's answers.
    _reading: tuple[bool, list[int] | None, bool]
    _groups: dict[Hashable, list[Hashable]]
    # The folds' estimators, which decide under rates. Empty if that is `estimator_`.
    _committee: Sequence[object] = ()

    @property
    def _wrapped(self) -> Wrapped:
        return Wrapped(self.estimator_, self._targets, *self._reading)

    def _gold(self, y: object, *, unseen: int) -> Codes:
        codes = self._targets.encode(y, unlabelled_mark(self.estimator_), unseen=unseen)
        return completed(codes, self._targets, self._head().choices.rules)

    def _gains(self, X: object) -> Iterator[tuple[Tensor, Batch]]:
        head = self._head()
        model = self._wrapped
        members = [model]
        found = head.found
        if "prices" in found and "asks_estimator" in found:
            model = model._replace(
                keeps_choices=found["asks_estimator"], keeps_ranking=True
            )
            members = [model._replace(estimator=x) for x in self._committee] or [model]
        gains = median_gains(members, head, self._visible(X))
        for batch in self._batches(X, gains):
            yield torch.from_numpy(gains[batch.rows]), batch

    def _logits(self, X: object) -> np.ndarray:
        return self._wrapped.estimates(self._visible(X))[1]

    def _joint_decision(self, X: object) -> JointDecision | None:
        head = self._head()
        if head.decide_jointly is None:
            return None
        return head.decide_jointly(
            head, list(self._gains(X)), self._row_probabilities(X)
        )

    def _best(self, X: object) -> Iterator[np.ndarray]:
        joint = self._joint_decision(X)
        if joint:
            return iter([joint.codes])
        return itertools.starmap(self._head().decide, self._gains(X))

    def _part_probabilities(self, X: object) -> np.ndarray:
        joint = self._joint_decision(X)
        return joint.marginals() if joint else self._row_probabilities(X)

    def _row_probabilities(self, X: object) -> np.ndarray:
        """Return the probabilities under the rules on single rows."""
        head = self._head()
        valid = head.valid
        p, scores = self._wrapped.estimates(self._visible(X))
        if not head.enforced:
            return p
        structure = valid.structure
        nearest = (
            structure.nearest if isinstance(structure, Classes) else valid.projection
        )
        for batch in self._batches(X, p):
            rows = batch.rows
            listed = marginals_under_functions(head, scores[rows], batch)
            if listed is not None:
                p[rows] = listed
                continue
            evidence = Evidence(
                head.allowed_classes(batch), facts=valid.facts(batch.context)
            )
            if valid.conditions or evidence.known is not None:
                # This raises for a row without any valid output.
                head.chosen(torch.from_numpy(scores[rows]), batch)
            p[rows] = nearest(p[rows], evidence)
        return p

    def _predictions(self, X: object, y: object) -> Predictions:
        """Return all that the metrics need, to judge `predict` by any rules."""
        head = self._fitted()._head()
        codes = np.concatenate(list(self._best(X)))
        samples = self._samples(X, len(codes))
        if y is not None:
            samples.set_targets(
                self._targets.encode(y, unlabelled_mark(self.estimator_), unseen=-1)
            )
        chunks = chunks_of(head, samples, codes, partial(self._part_probabilities, X))
        return Predictions(head, samples, chunks, head.choices.rules, self._groups)
