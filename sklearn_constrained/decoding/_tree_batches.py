"""Batches of dependency trees: checks, threads and the loops over sentences."""

from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._eisner import fill_chart, read_tree
from ._kernel import kernel, run_in_threads
from ._slack_search import FREE, call_oracle, measure, rival_gains, search_slack
from ._spanning_tree import spanning_tree
from ._tree_oracle import best_heads_form_a_tree, is_tree

RESCALINGS = ("margin", "slack", "slack-margin")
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
    heads, problems = np.zeros(arcs.shape[:2], np.int64), np.zeros_like(sizes)

    def run(start: int, stop: int) -> None:
        _best_rows(start, stop, arcs, sizes, bool(projective), heads, problems)

    run_in_threads(run, _work(sizes, projective), n_threads)
    _raise_first(problems)
    return heads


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
    return search_trees(
        scores, gold_heads, lengths, rescaling, projective, exact, cost, n_threads
    )


def search_trees(
    scores: ArrayLike,
    gold_heads: ArrayLike,
    lengths: ArrayLike,
    rescaling: str,
    projective: bool,
    exact: bool,
    cost: float,
    n_threads: int | None,
    earlier: np.ndarray | None = None,
) -> ViolatingTrees:
    """Run `most_violating_trees`, starting from the trees `earlier[b, k]` if given."""
    if rescaling not in RESCALINGS:
        raise ValueError(f"rescaling must be one of {RESCALINGS}, got {rescaling!r}.")
    if not isinstance(cost, Real) or not 0 < cost < np.inf:
        raise ValueError(f"cost must be a positive number, got {cost!r}.")
    arcs, sizes = _check_batch(scores, lengths, np.float64)
    gold = _integers(gold_heads, "gold_heads", arcs.shape[:2])
    if earlier is None:
        earlier = np.empty((len(gold), 0, gold.shape[1]), np.int64)
    result = ViolatingTrees(
        np.zeros_like(gold),
        np.zeros(len(gold)),
        np.zeros_like(sizes),
        np.zeros(len(gold), bool),
        np.zeros(len(gold), bool),
    )
    problems = np.zeros_like(sizes)
    data = (arcs, gold, sizes, earlier)
    options = (
        "slack" in rescaling,
        "margin" in rescaling,
        bool(projective),
        bool(exact),
    )

    def run(start: int, stop: int) -> None:
        _violating_rows(
            start, stop, data, options, float(cost), tuple(result), problems
        )

    run_in_threads(run, _work(sizes, projective), n_threads)
    _raise_first(problems)
    return result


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
    for word in range(n):
        for head in range(n + 1):
            n_bad += not arcs[word, head] < np.inf
        n_bad -= not arcs[word, word + 1] < np.inf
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
        chart = fill_chart(scores, rows, n)
        for lane, row in enumerate(rows):
            if not read_tree(chart, lane, scores[row], lengths[row], heads[row]):
                problems[row] = _NO_TREE


@kernel
def _violating_rows(
    start: int,
    stop: int,
    data: tuple[np.ndarray, ...],
    options: tuple[bool, ...],
    cost: float,
    result: tuple[np.ndarray, ...],
    problems: np.ndarray,
) -> None:
    scores, gold_heads, lengths, earlier = data
    use_slack, use_margin, projective, exact = options
    all_heads, loss, calls, by_slack, limit_reached = result
    for row in range(start, stop):
        arcs = scores[row]
        gold = gold_heads[row]
        n = lengths[row]
        heads = all_heads[row]
        problems[row] = _find_problem(arcs, gold, n)
        if problems[row]:
            continue
        heads[0] = -1
        if use_slack:
            gains = rival_gains(arcs, gold, n)
            # Where gold beats every other head by 1, no tree violates under slack.
            if gains.max() > -1 or not use_margin:
                calls[row], limit_reached[row] = search_slack(
                    arcs, gold, gains, earlier[row], projective, exact, heads
                )
            if heads[0] >= 0:
                errors, lead = measure(arcs, gold, heads, n)
                loss[row] = max(cost * errors * lead, 0.0)
            by_slack[row] = loss[row] > 0 or not use_margin
        if not by_slack[row]:
            calls[row] += 1
            demands = np.full(n, FREE, np.int64)
            if call_oracle(arcs, gold, demands, cost, projective, heads):
                errors, lead = measure(arcs, gold, heads, n)
                loss[row] = max(cost * errors + lead - 1, 0.0)
            else:
                heads[0] = -1
        if heads[0] < 0:
            problems[row] = _NO_TREE
