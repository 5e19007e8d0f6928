"""Dependency trees, for any parser's scores."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._core.structures.packing import Packing
from sklearn_constrained._core.structures.public_structure import (
    as_given,
    as_numpy,
    as_tensor,
    check_hinge,
    check_k,
    check_scores,
    gold_hinge_loss,
    gold_log_prob,
)
from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._tasks.parser.structures.trees import Trees
from sklearn_constrained._tasks.sentences.bound_sentences import (
    BoundSentences,
    checked_gold,
)
from sklearn_constrained._utils.missing import IGNORED


class DependencyTrees:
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

    def log_partition(self, scores: object, lengths: object = None) -> Any:
        """Return ``log Z`` for each sentence, in the shape (sentences,).

        Parameters
        ----------
        scores, lengths
            As in :class:`DependencyTrees`.
        """
        bound = self._bind(scores, lengths)
        return as_given(bound.per_sentence(Distribution.log_partition), scores)

    def marginals(self, scores: object, lengths: object = None) -> Any:
        """Return the probability of each arc, in the shape of the scores.

        Parameters
        ----------
        scores, lengths
            As in :class:`DependencyTrees`.
        """
        p = self._bind(scores, lengths).marginals()
        _, n, n_heads = p.shape
        return as_given(pad(p, (0, n + 1 - n_heads)), scores)

    def argmax(self, scores: object, lengths: object = None) -> Any:
        """Return the best tree of each sentence, in the form of `y`.

        Parameters
        ----------
        scores, lengths
            As in :class:`DependencyTrees`.
        """
        return as_given(self._bind(scores, lengths).argmax(None), scores)

    def top_k(self, scores: object, k: int, lengths: object = None) -> Any:
        """Return the `k` best trees of each sentence on a second axis, best first.

        Parameters
        ----------
        scores, lengths
            As in :class:`DependencyTrees`.
        k : int
            A sentence with fewer trees raises ValueError.
        """
        k = check_k(k)
        return as_given(self._bind(scores, lengths).top_k(k, None), scores)

    def log_prob(self, scores: object, y: object, lengths: object = None) -> Any:
        """Return the log probability of each gold tree, summed over unknown heads.

        Gold that agrees with no tree gives minus infinity, and no gradient.

        Parameters
        ----------
        scores, y, lengths
            As in :class:`DependencyTrees`.
        """
        bound = self._bind(scores, lengths, y)
        return as_given(bound.per_sentence(gold_log_prob, bound.known), scores)

    def hinge_loss(
        self,
        scores: object,
        y: object,
        lengths: object = None,
        *,
        rescaling: str = "margin",
        cost: object = None,
    ) -> Any:
        """Return each sentence's structured hinge loss against all trees.

        Where `y` is unknown, gold is the best tree that agrees with the rest.

        Parameters
        ----------
        scores, y, lengths
            As in :class:`DependencyTrees`.
        rescaling : {"margin", "slack", "slack-margin"}, default="margin"
            How the cost enters the loss.
        cost : float, default=None
            The cost of a wrong head. None means 1.
        """
        check_hinge(rescaling, cost)
        bound = self._bind(scores, lengths, y)
        known = bound.known
        if len(known):
            gold = bound.valid.unrestricted.given(known).argmax()
            faulty = bound.packing.rows[has_no_output(gold)]
            if len(faulty):
                raise ValueError(
                    f"y[{faulty[0]}] is no tree with one root, or has a forbidden arc."
                )
        losses = bound.per_sentence(gold_hinge_loss, known, rescaling, cost)
        return as_given(losses, scores)

    def _bind(
        self, scores: object, lengths: object, y: object = None
    ) -> BoundSentences:
        tensor = as_tensor(scores)
        shape = tuple(tensor.shape)
        if len(shape) != 3 or shape[2] != shape[1] + 1:
            raise ValueError(
                f"scores must have the shape (sentences, n, n + 1), got {shape}."
            )
        n_sentences, n, n_heads = shape
        heads = np.arange(n_heads)
        words = heads[1:]
        sizes = np.full(n_sentences, n) if lengths is None else as_numpy(lengths)
        if sizes.shape != (n_sentences,) or not np.isin(sizes, heads).all():
            raise ValueError(f"lengths must hold {n_sentences} integers from 0 to {n}.")
        last_word = sizes[:, None]
        gold = checked_gold(y, words <= last_word, last_word + 1)
        if lengths is None and y is not None:
            is_given = gold != IGNORED
            last_word = (is_given * words).max(1, initial=0, keepdims=True)
            checked_gold(gold, is_given, last_word + 1)
        is_word = words <= last_word
        is_arc = (
            is_word[..., None]
            & (heads <= last_word)[:, None]
            & (heads != words[:, None])
        )
        tensor = tensor.masked_fill(
            torch.from_numpy(~is_arc).to(tensor.device), -torch.inf
        )
        check_scores(tensor)
        packing = Packing(is_word)
        width = packing.is_word.shape[1]
        packed = tensor[packing.rows, :width, : width + 1]
        trees = Trees(projective=bool(self.projective))
        valid = Distribution(trees, packed, Evidence(None, packing.lengths))
        return BoundSentences(valid, "tree", packing, gold)
