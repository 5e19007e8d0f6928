"""Batches of dependency trees: checks, threads and the loops over sentences."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import ArrayLike

from ._eisner import fill_chart, read_tree, sum_projective
from ._evidence import only_possible
from ._kernel import kernel, run_in_threads
from ._matrix_tree import sum_spanning
from ._slack_search import RESCALINGS, most_violating
from ._spanning_tree import spanning_tree
from ._tree_oracle import best_heads_form_a_tree, is_tree

# The most spans in a chart that several sentences share, so that it stays in the cache.
_CHART_CELLS = 12_000

_OK, _BAD_SCORE, _BAD_GOLD, _FORBIDDEN_GOLD, _NO_TREE = range(5)
_PROBLEMS = {
    _BAD_SCORE: "scores[{}] holds NaN or plus infinity.",
    _BAD_GOLD: "gold_heads[{}] is not a tree with one root.",
    _FORBIDDEN_GOLD: "scores[{}] forbids an arc of the gold tree.",
    _NO_TREE: "scores[{}] forbids so many arcs that no tree with one root is left.",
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
    scores : array-like of shape (batch, n, n + 1)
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
    is_single = getattr(scores, "dtype", None) == np.float32
    arcs, sizes = _check_batch(scores, lengths, np.float32 if is_single else np.float64)
    heads, problems = _decode(arcs, sizes, projective, n_threads)
    _raise_first(problems)
    return heads


def _decode(
    arcs: np.ndarray, lengths: np.ndarray, projective: bool, n_threads: int | None
) -> tuple[np.ndarray, np.ndarray]:
    heads, problems = np.zeros(arcs.shape[:2], np.int64), np.zeros_like(lengths)

    def run(start: int, stop: int) -> None:
        _best_rows(start, stop, arcs, lengths, bool(projective), heads, problems)

    run_in_threads(run, _work(lengths, projective), n_threads)
    return heads, problems


def as_arcs(heads: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Mark each word's head in (batch, word, head)."""
    positions = np.arange(heads.shape[1] + 1)
    heads = np.where(positions[:-1] < lengths[:, None], heads, -1)
    return (heads[..., None] == positions).view(np.int8)


def best_arcs(
    arcs: np.ndarray, lengths: np.ndarray, projective: bool, n_threads: int | None
) -> np.ndarray:
    """Mark the arcs of each best tree; a sentence that has none gets -1 throughout."""
    heads, problems = _decode(
        np.ascontiguousarray(arcs), lengths, projective, n_threads
    )
    chosen = as_arcs(heads, lengths)
    chosen[problems != _OK] = -1
    return chosen


def sum_trees(
    arcs: np.ndarray, lengths: np.ndarray, projective: bool, n_threads: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log partition of each sentence, and its arc marginals."""
    arcs = np.ascontiguousarray(arcs, np.float64)
    log_z, marginals = np.empty(len(arcs)), np.zeros(arcs.shape)
    add_up = sum_projective if projective else sum_spanning
    lanes = max(_CHART_CELLS // arcs.shape[1] ** 2, 1)

    def run(start: int, stop: int) -> None:
        for first in range(start, stop, lanes):
            rows = slice(first, min(first + lanes, stop))
            add_up(arcs[rows], lengths[rows], log_z[rows], marginals[rows])

    run_in_threads(run, lengths**3, n_threads)
    return log_z, marginals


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
    if rescaling not in RESCALINGS:
        raise ValueError(f"rescaling must be one of {RESCALINGS}, got {rescaling!r}.")
    if not isinstance(cost, Real) or not 0 < cost < np.inf:
        raise ValueError(f"cost must be a positive number, got {cost!r}.")
    arcs, sizes = _check_batch(scores, lengths, np.float64)
    gold = _integers(gold_heads, "gold_heads", arcs.shape[:2])
    _raise_first(_find_problems(arcs, gold, sizes))
    shape, size = arcs.shape[1:], arcs.shape[1] * arcs.shape[2]

    def oracle(rows: np.ndarray, own: np.ndarray, known: Any) -> np.ndarray:
        own = own.reshape(-1, *shape)
        if known is not None:
            own = only_possible(own, known.reshape(own.shape))
        return best_arcs(own, sizes[rows], projective, n_threads).reshape(-1, size)

    flat, wanted = arcs.reshape(-1, size), as_arcs(gold, sizes).reshape(-1, size)
    costs = float(cost) * (1 - wanted)
    rivals = most_violating(oracle, flat, wanted, costs, rescaling, exact=bool(exact))
    _raise_first(np.where(rivals.outputs[:, 0] < 0, _NO_TREE, _OK))
    change = rivals.outputs - wanted
    margin = -(np.where(change, flat, 0) * change).sum(1)
    errors = (costs * change).sum(1)
    loss = np.where(rivals.by_slack, errors * (1 - margin), errors - margin)
    heads = rivals.outputs.reshape(arcs.shape).argmax(-1)
    for row in np.flatnonzero(loss < 0):
        if is_tree(gold[row], sizes[row], bool(projective)):
            heads[row, : sizes[row]] = gold[row, : sizes[row]]
    return ViolatingTrees(
        heads,
        loss.clip(min=0),
        rivals.oracle_calls,
        rivals.by_slack,
        rivals.limit_reached,
    )


def _work(lengths: np.ndarray, projective: bool) -> np.ndarray:
    return lengths * lengths * (lengths // 8 + 8 if projective else 4)


def _integers(values: ArrayLike, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != shape or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(
            f"{name} must be integers of shape {shape}, "
            f"got {array.dtype} of shape {array.shape}."
        )
    return array.astype(np.int64, order="C")


def _check_batch(
    scores: ArrayLike, lengths: ArrayLike, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    arcs = np.require(scores, dtype, ["C", "W", "E"])
    if arcs.ndim != 3 or arcs.shape[2] != arcs.shape[1] + 1:
        raise ValueError(f"scores must have shape (batch, n, n + 1), got {arcs.shape}.")
    sizes = _integers(lengths, "lengths", arcs.shape[:1])
    outside = (sizes < 1) | (sizes > arcs.shape[1])
    if outside.any():
        row = outside.argmax()
        raise ValueError(f"lengths[{row}] is {sizes[row]}, not 1 to {arcs.shape[1]}.")
    return arcs, sizes


def _raise_first(problems: np.ndarray) -> None:
    if problems.any():
        row = np.flatnonzero(problems)[0]
        raise ValueError(_PROBLEMS[problems[row]].format(row))


@kernel
def _has_bad_score(arcs: np.ndarray, n: int) -> bool:
    n_bad = 0
    for word in range(uint64(n)):
        for head in range(uint64(n + 1)):
            n_bad += not arcs[word, head] < np.inf
        n_bad -= not arcs[word, word + uint64(1)] < np.inf
    return n_bad > 0


@kernel
def _find_problem(arcs: np.ndarray, gold: np.ndarray, n: int) -> int:
    if _has_bad_score(arcs, n):
        return _BAD_SCORE
    for word in range(n):
        if not 0 <= gold[word] <= n:
            return _BAD_GOLD
    if not is_tree(gold, n, np.bool_(False)):
        return _BAD_GOLD
    for word in range(n):
        if arcs[word, gold[word]] == -np.inf:
            return _FORBIDDEN_GOLD
    return _OK


@kernel
def _best_rows(
    start: int,
    stop: int,
    scores: np.ndarray,
    lengths: np.ndarray,
    projective: bool,
    heads: np.ndarray,
    problems: np.ndarray,
) -> None:
    waiting, n_waiting = np.empty(stop - start, np.int64), 0
    for row in range(start, stop):
        arcs, n = scores[row], lengths[row]
        if _has_bad_score(arcs, n):
            problems[row] = _BAD_SCORE
        elif best_heads_form_a_tree(arcs, n, projective, heads[row]):
            continue
        elif projective:
            waiting[n_waiting] = row
            n_waiting += 1
        elif not spanning_tree(arcs, n, heads[row]):
            problems[row] = _NO_TREE
    _eisner_rows(waiting[:n_waiting], scores, lengths, heads, problems)


@kernel
def _eisner_rows(
    waiting: np.ndarray,
    scores: np.ndarray,
    lengths: np.ndarray,
    heads: np.ndarray,
    problems: np.ndarray,
) -> None:
    """Decode the waiting rows, with one chart for neighbours of similar length."""
    first = 0
    while first < len(waiting):
        n, last = lengths[waiting[first]], first + 1
        while last < len(waiting):
            other = lengths[waiting[last]]
            if 4 * abs(other - n) > n or (last + 1 - first) * other**2 > _CHART_CELLS:
                break
            last += 1
        rows, first = waiting[first:last], last
        for row in rows:
            n = max(n, lengths[row])
        chart, pending = fill_chart(scores, rows, n), np.empty((n + 1, 2), np.int64)
        for lane, row in enumerate(rows):
            if not read_tree(
                chart, lane, scores[row], lengths[row], heads[row], pending
            ):
                problems[row] = _NO_TREE


def _find_problems(
    scores: np.ndarray, gold: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    return np.array(list(map(_find_problem, scores, gold, lengths)), np.int64)
