"""Dependency trees with one root, and their relations under rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from sklearn_constrained._core.structures.evidence import only_possible, ruled_out
from sklearn_constrained._core.structures.structure import Evidence, Structure
from sklearn_constrained._tasks.parser.rules import RelationFormula
from sklearn_constrained._tasks.parser.structures.labelled_tree import (
    best_labelled_tree,
    compile_kernels,
)
from sklearn_constrained._tasks.parser.structures.tree_batches import (
    best_arcs,
    sum_trees,
)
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
        """A gold tree may have crossing arcs, even where predictions may not."""
        return Trees(projective=False) if self.projective else self

    def restrict(self, formulas: Sequence[Any]) -> Structure:
        return RuledTrees(formulas, projective=self.projective)

    def _problem(self, scores: np.ndarray, evidence: Evidence) -> tuple[Any, ...]:
        arcs = only_possible(scores, evidence.known)
        return (
            arcs,
            evidence.lengths,
            self.projective,
            self.n_threads or torch.get_num_threads(),
        )

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        return best_arcs(*self._problem(scores, evidence))

    def hamming_costs(self, known: np.ndarray) -> np.ndarray:
        """Each word has one head, so a wrong one is one error and not two."""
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
        self.formulas = list(formulas)
        self.relations = sorted({formula.relation for formula in formulas})

    def summable(self, time_limit: float | None) -> tuple[Structure, list[Any]]:
        return Trees(projective=self.projective), self.formulas

    def conflict(self, heads: np.ndarray, labels: np.ndarray) -> Any:
        """Return two bans if a tree breaks a rule. `labels` index `relations`."""
        for formula in self.formulas:
            label = self.relations.index(formula.relation)
            if len(words := np.flatnonzero(labels == label)) and (
                bans := formula.conflict(heads, words, label)
            ):
                return bans
        return None

    def best_labelled(
        self, scores: np.ndarray, time_limit: float | None, patience: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one sentence's heads and labels. The last label is any other relation."""
        compile_kernels(scores.dtype)
        by_label = (
            scores.reshape(len(scores), len(scores) + 1, -1).transpose(2, 0, 1).copy()
        )
        return best_labelled_tree(
            by_label, self.conflict, self.projective, Deadline(time_limit), patience
        )


class LabelledTrees(Trees):
    """Scores (batch, word, head * label): each word chooses a head and a label for its arc."""

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        shape = *scores.shape[:2], scores.shape[1] + 1, -1
        options = only_possible(scores, evidence.known).reshape(shape)
        arcs = super().maximise(options.max(-1), evidence.knowing(None))[..., None]
        is_best = options.argmax(-1)[..., None] == np.arange(options.shape[-1])
        return (arcs * (is_best | (arcs < 0))).reshape(scores.shape)
