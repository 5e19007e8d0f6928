"""Any subset of the labels, or one class for each of several outputs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.structures.cuts import Cuts
from sklearn_constrained._core.structures.product import Product
from sklearn_constrained._core.structures.structure import Evidence, Structure
from sklearn_constrained._logic.compiler.propositions import one_class_each
from sklearn_constrained._logic.inequalities import Statement
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._logic.structures.label_logic import LabelLogic
from sklearn_constrained._methods.slack_search import entries_to_change
from sklearn_constrained._utils.arrays import like
from sklearn_constrained._utils.deadline import Deadline


class _FreeLabels(Structure):
    """Labels without rules, whose searches are those of logic without any statement."""

    accepts = (Statement,)

    @cached_property
    def _as_logic(self) -> Structure:
        return self.restrict([])

    def top_k(
        self,
        scores: np.ndarray,
        evidence: Evidence,
        k: int,
        time_limit: float | None = None,
    ) -> np.ndarray:
        return self._as_logic.top_k(scores, evidence, k, time_limit)

    def best_under(
        self,
        scores: np.ndarray,
        evidence: Evidence,
        cuts: Cuts,
        groups: np.ndarray | None,
        deadline: Deadline,
    ) -> np.ndarray | None:
        return self._as_logic.best_under(scores, evidence, cuts, groups, deadline)


class LabelSets(_FreeLabels):
    """Scores (batch, label), each a logit of its own."""

    def __init__(self, n_labels: int) -> None:
        self.n_labels = n_labels

    def restrict(self, formulas: Sequence[Any]) -> Structure:
        return LabelLogic(self, self.n_labels, formulas, [])

    def log_partition(self, scores: Tensor, evidence: Evidence) -> Tensor:
        if evidence.known is None:
            return -functional.logsigmoid(-scores).sum(1)
        known = like(evidence.known, scores)
        if evidence.known.min() >= 0:
            return (scores * known).sum(1)
        either_way = -functional.logsigmoid(-scores)
        return (scores * known).where(known >= 0, either_way).sum(1)

    def log_prob(
        self, scores: Tensor, evidence: Evidence, weights: np.ndarray | None = None
    ) -> Tensor:
        """Add up the log probabilities of the known labels, each times its weight."""
        known = evidence.known_or_open(scores.shape)
        if known.min() < 0:
            weights = (known >= 0) * (np.float32(1) if weights is None else weights)
        factors = None if weights is None else like(weights, scores)
        return -functional.binary_cross_entropy_with_logits(
            scores, like(known, scores), factors, reduction="none"
        ).sum(1)

    def marginals(self, scores: Tensor, evidence: Evidence) -> Tensor:
        if evidence.known is None:
            return scores.sigmoid()
        known = like(evidence.known, scores)
        return known.where(known >= 0, scores.sigmoid())

    def log_marginals(
        self, scores: Tensor, evidence: Evidence, *, of_not: bool
    ) -> Tensor:
        if evidence.known is not None:
            return super().log_marginals(scores, evidence, of_not=of_not)
        return functional.logsigmoid(-scores if of_not else scores)

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        chosen = (scores > 0).view(np.int8)
        known = evidence.known
        return chosen if known is None else np.where(known < 0, chosen, known)

    def slack_maximiser(
        self, scores: np.ndarray, gold: np.ndarray, costs: np.ndarray
    ) -> np.ndarray | None:
        if (abs(costs[costs != 0]) != abs(costs).max()).any():
            return None
        gains = np.where(costs != 0, scores * (1 - 2 * gold), -np.inf)
        return np.where(entries_to_change(gains), 1 - gold, gold)


class SeveralClasses(_FreeLabels, Product):
    """Scores (batch, class), with the classes of all outputs side by side."""

    def __init__(self, labels: LabelIndex) -> None:
        spans = labels.spans.values()
        super().__init__([(Classes(x.stop - x.start), x) for x in spans], len(labels))
        self.labels = labels

    def restrict(self, formulas: Sequence[Any]) -> Structure:
        return LabelLogic(self, len(self.labels), formulas, one_class_each(self.labels))
