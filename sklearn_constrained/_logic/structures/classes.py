"""One class for each sample, or for each word."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from sklearn_constrained._core.structures.evidence import only_possible, ruled_out
from sklearn_constrained._core.structures.structure import Evidence, Structure
from sklearn_constrained._logic.inequalities import Statement
from sklearn_constrained._logic.structures.listed_outputs import best_columns
from sklearn_constrained._logic.structures.output_table import ValidRows
from sklearn_constrained._methods.slack_search import entries_to_change


class Classes(Structure):
    """Scores (batch, class) choose a class, and scores (batch, word, class) one a word.

    `members[class, label]` tells which labels rules see in a class: by default only
    the class itself.
    """

    accepts = (Statement,)

    def __init__(self, n_classes: int, members: sparse.csr_array | None = None) -> None:
        self.n_classes = n_classes
        self.members = members

    def restrict(self, formulas: Sequence[Any]) -> Structure:
        return ValidClasses(self, formulas)

    def _impossible(self, evidence: Evidence) -> np.ndarray | None:
        """Mark the classes that are ruled out; None if none is."""
        return None if evidence.known is None else ruled_out(evidence.known)

    def masked(
        self, scores: Tensor, evidence: Evidence
    ) -> tuple[Tensor, Tensor | None]:
        """Return the scores of what is possible, and the entries that have no class."""
        impossible = self._impossible(evidence)
        if impossible is None:
            return scores, None
        is_empty = np.expand_dims(impossible.all(-1), -1)
        mask = _beside(scores, impossible & ~is_empty)
        empty = _beside(scores, is_empty) if is_empty.any() else None
        return scores.masked_fill(mask, -torch.inf), empty

    def log_partition(self, scores: Tensor, evidence: Evidence) -> Tensor:
        scores, is_empty = self.masked(scores, evidence)
        totals = scores.logsumexp(-1)
        if is_empty is not None:
            totals = totals.masked_fill(is_empty[..., 0], -torch.inf)
        if scores.ndim == 2:
            return totals
        return totals.where(_is_word(scores, evidence), 0).sum(1)

    def log_prob(self, scores: Tensor, evidence: Evidence) -> Tensor:
        known = evidence.known
        unlabelled = evidence.knowing(None)
        is_free = self._impossible(unlabelled) is None
        if (
            scores.ndim == 2
            and is_free
            and known is not None
            and ((known == 1).sum(1) == 1).all()
        ):
            # The same in one operation, since most steps come here.
            gold = _beside(scores, known.argmax(1))
            return -functional.cross_entropy(scores, gold, reduction="none")
        # Normalising each entry first keeps float32 from subtracting large totals.
        possible, _ = self.masked(scores, unlabelled)
        total = possible.logsumexp(-1, keepdim=True)
        return self.log_partition(scores - total, evidence)

    def marginals(self, scores: Tensor, evidence: Evidence) -> Tensor:
        scores, is_empty = self.masked(scores, evidence)
        marginals = scores.softmax(-1)
        if is_empty is not None:
            marginals = marginals * ~is_empty.any(1, keepdim=True)
        if scores.ndim == 2:
            return marginals
        return marginals * _is_word(scores, evidence)[..., None]

    def log_marginals(
        self, scores: Tensor, evidence: Evidence, *, of_not: bool
    ) -> Tensor:
        if self._impossible(evidence) is not None:
            return super().log_marginals(scores, evidence, of_not=of_not)
        log_p = scores.log_softmax(-1)
        return _log_complement(log_p) if of_not else log_p

    def _possible_scores(self, scores: np.ndarray, evidence: Evidence) -> np.ndarray:
        impossible = self._impossible(evidence)
        return scores if impossible is None else np.where(impossible, -np.inf, scores)

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        scores = self._possible_scores(scores, evidence)
        chosen = _one_hot(scores.argmax(-1), scores.shape[-1])
        is_empty = scores.max(-1) == -np.inf
        if scores.ndim == 3:
            is_word = evidence.words(scores.shape[1])
            chosen[~is_word] = 0
            is_empty = (is_empty & is_word).any(1)
        chosen[is_empty] = -1
        return chosen

    def top_k(
        self,
        scores: np.ndarray,
        evidence: Evidence,
        k: int,
        time_limit: float | None = None,
    ) -> np.ndarray:
        if scores.ndim == 3:
            return super().top_k(scores, evidence, k, time_limit)
        order = best_columns(self._possible_scores(scores, evidence), k)
        chosen = _one_hot(order, scores.shape[1])
        chosen[order < 0] = -1
        return chosen

    def nearest(self, probabilities: np.ndarray, evidence: Evidence) -> np.ndarray:
        """Project onto the possible classes: they share the others' probability equally."""
        impossible = self._impossible(evidence)
        if impossible is None:
            return probabilities
        lost = (probabilities * impossible).sum(1, keepdims=True)
        possible = ~impossible
        return (probabilities + lost / possible.sum(-1, keepdims=True)) * possible

    def hamming_costs(self, known: np.ndarray) -> np.ndarray:
        """Charge 1 for each wrong class. Missing the right one is the same error."""
        return ruled_out(known).astype(np.float64)

    def slack_maximiser(
        self, scores: np.ndarray, gold: np.ndarray, costs: np.ndarray
    ) -> np.ndarray | None:
        gains = scores - np.where(gold, scores, 0).sum(-1, keepdims=True)
        is_wrong = costs > 0
        gains = only_possible(gains, -is_wrong.view(np.int8))
        if scores.ndim == 2:
            losses = np.where(is_wrong, costs, 1) * (1 + gains)
            wrong = losses.argmax(-1)
            change = losses.max(-1) > 0
        elif (costs[is_wrong] == costs.max()).all():
            wrong = gains.argmax(-1)
            change = entries_to_change(gains.max(-1))
        else:
            return None
        return np.where(change[..., None], _one_hot(wrong, scores.shape[-1]), gold)


class ValidClasses(Classes):
    """The classes that satisfy some logic: a table of the valid outputs."""

    def __init__(self, classes: Classes, statements: Sequence[Statement]) -> None:
        members = classes.members
        super().__init__(classes.n_classes, members)
        if members is None:
            members = sparse.eye_array(self.n_classes, format="csr")
        self._classes = classes
        self._valid = ValidRows(members, statements)

    @property
    def unrestricted(self) -> Structure:
        return self._classes

    def _impossible(self, evidence: Evidence) -> np.ndarray | None:
        invalid = self._valid.invalid(evidence)
        others = super()._impossible(evidence)
        if invalid is None or others is None:
            return others if invalid is None else invalid
        return invalid | others

    def slack_maximiser(self, *problem: np.ndarray) -> None:
        return None


def _beside(scores: Tensor, values: np.ndarray) -> Tensor:
    """Return an array as a tensor on the device of the scores."""
    return torch.from_numpy(values).to(scores.device)


def _is_word(scores: Tensor, evidence: Evidence) -> Tensor:
    return _beside(scores, evidence.words(scores.shape[1]))


def _one_hot(choices: np.ndarray, n_classes: int) -> np.ndarray:
    return (choices[..., None] == np.arange(n_classes)).view(np.int8)


def _log_complement(log_p: Tensor) -> Tensor:
    """Return log(1 - p) for a softmax over the last axis.

    Only the largest p can be near 1. Its complement is summed from the others.
    """
    is_top = torch.zeros_like(log_p, dtype=torch.bool)
    is_top.scatter_(-1, log_p.argmax(-1, keepdim=True), True)
    others = log_p.masked_fill(is_top, -1e30)
    return torch.where(
        is_top, others.logsumexp(-1, keepdim=True), (-others.exp()).log1p()
    )
