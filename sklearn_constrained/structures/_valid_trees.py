"""Dependency trees, for any parser's scores."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from .._utils import IGNORED
from ._dependency_trees import Trees
from ._distribution import Distribution, has_no_output
from ._face import as_given, as_numpy, as_tensor, check_scores, hinge_loss, log_prob
from ._packing import Packing
from ._sentence_face import BoundSentences, checked_gold
from ._structure import Evidence


class DependencyTrees:
    """All dependency trees with exactly one root, to search and to sum over.

    A tree scores the sum of its arcs' scores, and has the probability ``exp(score) / Z``.
    Tensors give differentiable tensors, and arrays give arrays. Each method takes:

    - `scores` of shape (sentences, n, n + 1). ``scores[s, i, h]`` scores head ``h`` for word
      ``i + 1``, and head 0 is the root. Minus infinity forbids an arc. Padding and arcs from a
      word to itself are ignored.
    - `lengths`, the number of words in each sentence. None means n.

    Gold `y` holds each word's head, or -1 if it is unknown. It may be padded with -100, which
    then gives the lengths.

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

    def log_partition(self, scores: object, lengths: object = None) -> Any:
        """Return ``log Z``, of shape (sentences,)."""
        return self._bind(scores, lengths)[0].per_sentence(Distribution.log_partition)

    def marginals(self, scores: object, lengths: object = None) -> Any:
        """Return each arc's probability, in the shape of the scores."""
        p = self._bind(scores, lengths)[0].marginals()
        return as_given(pad(p, (0, p.shape[1] + 1 - p.shape[2])), scores)

    def argmax(self, scores: object, lengths: object = None) -> Any:
        """Return the best heads, of shape (sentences, n), with -100 beyond each length."""
        return self._bind(scores, lengths)[0].argmax()

    def top_k(self, scores: object, k: int, lengths: object = None) -> Any:
        """Return the `k` best trees, best first, of shape (sentences, k, n)."""
        return self._bind(scores, lengths)[0].top_k(k, lambda n: n + 1)

    def log_prob(self, scores: object, y: object, lengths: object = None) -> Any:
        """Return the log probability of each gold tree; minus infinity if it is none."""
        bound, known = self._bind(scores, lengths, y)
        return bound.per_sentence(lambda trees: log_prob(trees, known))

    def hinge_loss(
        self,
        scores: object,
        y: object,
        lengths: object = None,
        *,
        rescaling: str = "margin",
        cost: float | None = None,
    ) -> Any:
        """Return each sentence's structured hinge loss.

        `rescaling` is "margin", "slack" or "slack-margin". `cost` is that of a wrong head, and
        None means 1. Gold may have crossing arcs, even where its rivals may not.
        """
        bound, known = self._bind(scores, lengths, y)

        def losses(trees: Distribution) -> torch.Tensor:
            gold = trees.unrestricted.given(known).argmax()
            bound.refuse(
                has_no_output(gold),
                "is no tree with one root, or has a forbidden arc",
                "y",
            )
            return hinge_loss(trees, known, rescaling, cost)

        return bound.per_sentence(losses)

    def _bind(
        self, scores: object, lengths: object, y: object = None
    ) -> tuple[BoundSentences, Any]:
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
        bound = BoundSentences(trees, packing, scores, "tree")
        return bound, None if y is None else bound.known(gold)
