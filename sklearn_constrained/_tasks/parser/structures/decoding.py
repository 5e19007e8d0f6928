"""The public tree decoders, which check their arguments."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.public_structure import as_numpy, check_hinge
from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._methods.hinge import Hinge
from sklearn_constrained._tasks.parser.structures.tree_batches import (
    BAD_SCORE,
    NO_TREE,
    as_arcs,
    best_heads,
)
from sklearn_constrained._tasks.parser.structures.tree_oracle import is_tree
from sklearn_constrained._tasks.parser.structures.trees import Trees
from sklearn_constrained._utils.arrays import as_array

_PROBLEMS = {
    BAD_SCORE: "scores[{}] holds NaN or plus infinity.",
    NO_TREE: "scores[{}] forbids so many arcs that no tree with one root is left.",
}


class ViolatingTrees(NamedTuple):
    """The result of :func:`most_violating_trees`, with a row per sentence.

    Attributes
    ----------
    heads : ndarray of shape (batch, n)
        The most violating trees, with 0 beyond each length.
    loss : ndarray of shape (batch,)
        Their losses, at least 0.
    oracle_calls : ndarray of shape (batch,)
        How many best-tree problems were solved.
    by_slack : ndarray of shape (batch,)
        Whether the loss is the slack-rescaled one, and not the margin-rescaled one.
    limit_reached : ndarray of shape (batch,)
        Whether the exact search gave up, and returned the best tree found by then.
    """

    heads: np.ndarray
    loss: np.ndarray
    oracle_calls: np.ndarray
    by_slack: np.ndarray
    limit_reached: np.ndarray


def best_trees(
    scores: ArrayLike,
    lengths: ArrayLike,
    *,
    projective: bool,
    n_threads: int | None = None,
) -> np.ndarray:
    """Find the highest-scoring tree with exactly one root for each sentence.

    Parameters
    ----------
    scores : array-like or tensor of shape (batch, n, n + 1)
        ``scores[b, i, h]`` scores head ``h`` for word ``i + 1``; head 0 is the root.
        Minus infinity forbids an arc. Padding and arcs from a word to itself are
        ignored. float32 is decoded in float32, and all else in float64.
    lengths : array-like of shape (batch,)
        The number of words in each sentence.
    projective : bool
        True forbids crossing arcs (Eisner's algorithm, O(n^3)). False allows them
        (Tarjan's, O(n^2)).
    n_threads : int, default=None
        The most threads to use. None follows ``NUMBA_NUM_THREADS``.

    Returns
    -------
    heads : ndarray of shape (batch, n)
        With 0 beyond each length.

    Examples
    --------
    >>> best_trees([[[1, 0, 5], [4, 2, 0]]], [2], projective=True)
    array([[2, 0]])
    """
    is_single = getattr(scores, "dtype", None) in (np.float32, torch.float32)
    arcs, sizes = _check_batch(scores, lengths, np.float32 if is_single else np.float64)
    return _best_heads(arcs, sizes, projective, n_threads)


def most_violating_trees(
    scores: ArrayLike,
    gold_heads: ArrayLike,
    lengths: ArrayLike,
    *,
    rescaling: str,
    projective: bool,
    exact: bool = False,
    cost: float = 1.0,
    n_threads: int | None = None,
) -> ViolatingTrees:
    """Find the tree with the largest structured hinge loss for each sentence.

    With ``m = f(gold) - f(tree)`` and ``D`` the cost of the wrong heads, margin
    rescaling loses ``D - m`` and slack rescaling ``D * (1 - m)``. Slack-margin takes
    the slack loss where it is positive, and the margin loss otherwise. See Choi and
    Stratos, "Handling Large Structural Costs in Neural Networks with Slack Rescaling".

    Parameters
    ----------
    scores, lengths, projective, n_threads
        As in :func:`best_trees`.
    gold_heads : array-like of shape (batch, n)
        Trees with one root. Their arcs may cross even if `projective` is true.
    rescaling : {"margin", "slack", "slack-margin"}
        The loss.
    exact : bool, default=False
        False runs the paper's slack search, which sees only the corners of a convex
        hull and can miss the maximum. True goes on by branch and bound, for up to 500
        oracle calls a sentence. Margin rescaling is always exact.
    cost : float, default=1.0
        The cost of one wrong head.

    Returns
    -------
    result : ViolatingTrees

    Examples
    --------
    >>> scores = [[[1, 0, 5], [4, 9, 0]]]
    >>> worst = most_violating_trees(
    ...     scores, [[2, 0]], [2], rescaling="slack", projective=True
    ... )
    >>> worst.heads, worst.loss
    (array([[0, 1]]), array([4.]))
    """
    check_hinge(rescaling, cost)
    arcs, sizes = _check_batch(scores, lengths, np.float64)
    gold = _integers(gold_heads, "gold_heads", arcs.shape[:2])
    for row, n in enumerate(sizes):
        heads = gold[row, :n]
        if heads.min() < 0 or heads.max() > n or not is_tree(heads, n, False):
            raise ValueError(f"gold_heads[{row}] is not a tree with one root.")
        if -np.inf in arcs[row, range(n), heads]:
            raise ValueError(f"scores[{row}] forbids an arc of the gold tree.")
    trees = Trees(projective=projective, n_threads=n_threads)
    wanted = as_arcs(gold, sizes)
    model = Distribution(trees, torch.from_numpy(arcs), Evidence(None, sizes))
    costs = float(cost) * (1 - wanted)
    hinge = Hinge(rescaling, exact)
    outputs, by_slack, calls, limit_reached = hinge.most_violating(model, wanted, costs)
    if (outputs < 0).any():
        # This raises, and names the sentence and the cause.
        _best_heads(arcs, sizes, projective, n_threads)
    rivals = outputs.reshape(arcs.shape)
    change = rivals - wanted
    margin = -(np.where(change, arcs, 0) * change).sum((1, 2))
    errors = (costs * change).sum((1, 2))
    loss = np.where(by_slack, errors * (1 - margin), errors - margin)
    heads = rivals.argmax(2)
    # Gold itself loses 0, which beats a negative loss if the decoder allows that tree.
    for row in np.flatnonzero(loss < 0).tolist():
        n = sizes[row]
        if is_tree(gold[row], n, bool(projective)):
            heads[row, :n] = gold[row, :n]
    return ViolatingTrees(heads, loss.clip(min=0), calls, by_slack, limit_reached)


def _integers(values: ArrayLike, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = as_numpy(values)
    if array.shape != shape or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(
            f"{name} must be integers of shape {shape}, "
            f"got {array.dtype} of shape {array.shape}."
        )
    return array.astype(np.int64, order="C")


def _check_batch(
    scores: ArrayLike, lengths: ArrayLike, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    scores = as_array(scores) if isinstance(scores, Tensor) else scores
    arcs = np.require(scores, dtype, ["C", "W", "E"])
    shape = arcs.shape
    if len(shape) != 3 or shape[2] != shape[1] + 1:
        raise ValueError(f"scores must have shape (batch, n, n + 1), got {shape}.")
    n_sentences, n, _ = shape
    sizes = _integers(lengths, "lengths", (n_sentences,))
    outside = (sizes < 1) | (sizes > n)
    if outside.any():
        row = outside.argmax()
        raise ValueError(f"lengths[{row}] is {sizes[row]}, not 1 to {n}.")
    return arcs, sizes


def _best_heads(
    arcs: np.ndarray, lengths: np.ndarray, projective: bool, n_threads: int | None
) -> np.ndarray:
    """Return the best trees, or raise for the first sentence that has none."""
    heads, problems = best_heads(arcs, lengths, projective, n_threads)
    if problems.any():
        row = np.flatnonzero(problems)[0]
        raise ValueError(_PROBLEMS[problems[row]].format(row))
    return heads
