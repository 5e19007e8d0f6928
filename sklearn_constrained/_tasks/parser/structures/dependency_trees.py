"""Dependency trees, for any parser's scores."""

from typing import Any

import numpy as np
import torch

from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._core.structures.packing import Packing
from sklearn_constrained._core.structures.public_structure import (
    PublicStructure,
    as_numpy,
    as_tensor,
    check_scores,
)
from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._tasks.parser.structures.trees import Trees
from sklearn_constrained._tasks.sentences.bound_sentences import (
    BoundSentences,
    checked_gold,
)
from sklearn_constrained._utils.missing import IGNORED


class DependencyTrees(PublicStructure):
    """All dependency trees with exactly one root, to search and to sum over.

    A tree scores the sum of its arcs' scores, and has the probability ``exp(score) / Z``.
    Tensors give differentiable tensors, and arrays give arrays. Each method takes:

    - `scores` of shape (sentences, n, n + 1). ``scores[s, i, h]`` scores head ``h`` for word
      ``i + 1``, and head 0 is the root. Minus infinity forbids an arc. Padding and arcs from a
      word to itself are ignored.
    - `lengths`, the number of words in each sentence. None means n.

    Outputs and gold `y` hold each word's head, and are padded with -100. In `y` that gives the
    lengths, and -1 is an unknown head. In `hinge_loss`, gold may always have crossing arcs.

    Parameters
    ----------
    projective : bool, default=False
        Whether to forbid crossing arcs.

    Examples
    --------
    >>> DependencyTrees().argmax([[[1.0, 0.0, 5.0], [4.0, 2.0, 0.0]]])
    array([[2, 0]])
    """

    def __init__(self, projective: bool = False) -> None:
        self.projective = projective

    def __repr__(self) -> str:
        return f"DependencyTrees(projective={self.projective})"

    def _checked_cost(self, cost: object, bound: Any) -> float | np.ndarray:
        gold = bound.valid.unrestricted.given(bound.known).argmax()
        cause = "is no tree with one root, or has a forbidden arc"
        bound.refuse(has_no_output(gold), cause, "y")
        return super()._checked_cost(cost, bound)

    def _bind(
        self, scores: object, y: object, lengths: object = None
    ) -> BoundSentences:
        tensor = as_tensor(scores)
        if tensor.ndim != 3 or tensor.shape[2] != tensor.shape[1] + 1:
            raise ValueError(
                f"scores must have the shape (sentences, n, n + 1), got {tuple(tensor.shape)}."
            )
        n_sentences, n = tensor.shape[:2]
        sizes = np.full(n_sentences, n) if lengths is None else as_numpy(lengths)
        if sizes.shape != (n_sentences,) or not np.isin(sizes, range(n + 1)).all():
            raise ValueError(f"lengths must hold {n_sentences} integers from 0 to {n}.")
        positions = np.arange(n + 1)
        gold = None
        if y is not None:
            gold = checked_gold(y, positions[:-1] < sizes[:, None], sizes[:, None] + 1)
            if lengths is None:
                sizes = ((gold != IGNORED) * positions[1:]).max(1, initial=0)
                checked_gold(gold, gold != IGNORED, sizes[:, None] + 1)
        is_word = positions[:-1] < sizes[:, None]
        is_arc = (
            is_word[..., None]
            & (positions <= sizes[:, None, None])
            & (positions != positions[1:, None])
        )
        tensor = tensor.masked_fill(
            torch.from_numpy(~is_arc).to(tensor.device), -torch.inf
        )
        check_scores(tensor)
        packing = Packing(is_word)
        width = packing.lengths.max(initial=0)
        packed = tensor[packing.rows, :width, : width + 1]
        trees = Distribution(
            Trees(projective=bool(self.projective)),
            packed,
            Evidence(None, packing.lengths),
        )
        return BoundSentences(trees, "tree", packing, gold)
