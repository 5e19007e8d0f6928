"""Dependency trees with one root, and their relations under rules.

`eisner`, `spanning_tree` and `matrix_tree` hold the algorithms, and cite their papers.
"""

import heapq
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from sklearn_constrained._core.rules.protocol import Formula
from sklearn_constrained._core.structures.evidence import only_possible, ruled_out
from sklearn_constrained._core.structures.structure import Evidence, Structure
from sklearn_constrained._logic.kernels.label_program import Infeasible
from sklearn_constrained._tasks.parser.rules import Ban, RelationFormula
from sklearn_constrained._tasks.parser.structures.tree_batches import (
    OK,
    as_arcs,
    best_heads,
    sum_trees,
)
from sklearn_constrained._tasks.parser.structures.tree_oracle import best_tree
from sklearn_constrained._utils.deadline import Deadline


class Trees(Structure):
    """Scores (batch, word, head), where head 0 is the root."""

    unit = "arc"
    accepts = (RelationFormula,)

    def __init__(self, *, projective: bool, n_threads: int | None = None) -> None:
        self.projective = projective
        self.n_threads = n_threads

    @property
    def unrestricted(self) -> Structure:
        """All trees, since gold may have crossing arcs even where predictions may not."""
        return Trees(projective=False) if self.projective else self

    def restrict(self, formulas: Sequence[Any]) -> Structure:
        return RuledTrees(formulas, projective=self.projective)

    def _problem(self, scores: np.ndarray, evidence: Evidence) -> tuple[Any, ...]:
        """Return the arguments of `best_heads` and `sum_trees`."""
        arcs = np.ascontiguousarray(only_possible(scores, evidence.known), np.float64)
        n_threads = self.n_threads or torch.get_num_threads()
        return arcs, evidence.lengths, self.projective, n_threads

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        arcs, lengths, projective, n_threads = self._problem(scores, evidence)
        heads, problems = best_heads(arcs, lengths, projective, n_threads)
        chosen = as_arcs(heads, lengths)
        chosen[problems != OK] = -1
        return chosen

    def hamming_costs(self, known: np.ndarray) -> np.ndarray:
        """Charge each wrong head 1. A word has one head, so that is one error and not two."""
        return ruled_out(known).astype(np.float64)

    def add_up(
        self, scores: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, np.ndarray]:
        return sum_trees(*self._problem(scores, evidence))


class RuledTrees(Trees):
    """Trees under rules on relations, which leave every unlabelled tree possible."""

    def __init__(
        self, formulas: Sequence[RelationFormula], *, projective: bool
    ) -> None:
        super().__init__(projective=projective)
        self.formulas = formulas
        self.relations = sorted({formula.relation for formula in formulas})

    def summable(self, time_limit: float | None) -> tuple[Structure, list[Formula]]:
        return Trees(projective=self.projective), list(self.formulas)

    def conflict(self, heads: np.ndarray, labels: np.ndarray) -> tuple[Ban, Ban] | None:
        """Return two bans if a tree breaks a rule. `labels` index `relations`."""
        for relation, conflict in self.formulas:
            label = self.relations.index(relation)
            words = np.flatnonzero(labels == label)
            bans = conflict(heads, words, label) if len(words) else None
            if bans:
                return bans
        return None

    def best_labelled(
        self, scores: np.ndarray, time_limit: float | None, patience: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best valid heads and labels of one sentence, by branch and bound.

        `scores` is (word, head * label), and the last label is any other relation. A branch is
        a list of bans, and its best tree bounds all of its trees. After `patience` branches
        only the best is followed, which soon gives a valid tree that may not be the best.
        Raises Infeasible or TimeoutError. It is several times as fast as `search`.
        """
        n = len(scores)
        words = np.arange(n)
        by_label = scores.reshape(n, n + 1, -1).transpose(2, 0, 1).copy()
        # Compiling the kernel must not count against the limit.
        best_tree(np.zeros((1, 2), scores.dtype), 1, True, np.empty(1, np.int64))
        deadline = Deadline(time_limit)
        arrival = itertools.count()
        branches: list[tuple[float, int, list[Ban], np.ndarray, np.ndarray]] = []

        def add_branch(bans: list[Ban]) -> None:
            deadline.check()
            lifted = [(ban, by_label[ban].copy()) for ban in bans]
            for ban in bans:
                by_label[ban] = -np.inf
            arcs = by_label.max(0)
            heads = np.empty(n, np.int64)
            if best_tree(arcs, n, self.projective, heads):
                labels = by_label[:, words, heads].argmax(0)
                total = arcs[words, heads].sum(dtype=np.float64)
                heapq.heappush(branches, (-total, -next(arrival), bans, heads, labels))
            for ban, values in lifted:
                by_label[ban] = values

        add_branch([])
        while branches:
            _, _, bans, heads, labels = heapq.heappop(branches)
            split = self.conflict(heads, labels)
            if split is None:
                return heads, labels
            patience -= 1
            if patience < 0:
                branches.clear()
            for ban in split:
                add_branch([*bans, ban])
        raise TimeoutError if patience < 0 else Infeasible


class LabelledTrees(Trees):
    """Scores (batch, word, head * label): each word chooses a head and a label for its arc."""

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        shape = scores.shape
        n_sentences, n, _ = shape
        possible = only_possible(scores, evidence.known)
        options = possible.reshape(n_sentences, n, n + 1, -1)
        arcs = super().maximise(options.max(3), evidence.knowing(None))[..., None]
        is_best = options.argmax(3, keepdims=True) == np.arange(options.shape[3])
        return (arcs * (is_best | (arcs < 0))).reshape(shape)
