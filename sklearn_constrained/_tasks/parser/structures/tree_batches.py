"""Batches of dependency trees: checks, threads and the loops over sentences."""

import numpy as np
from numba import uint64

from sklearn_constrained._tasks.parser.structures.eisner import (
    fill_chart,
    read_tree,
    sum_projective,
)
from sklearn_constrained._tasks.parser.structures.matrix_tree import sum_spanning
from sklearn_constrained._tasks.parser.structures.spanning_tree import spanning_tree
from sklearn_constrained._tasks.parser.structures.tree_oracle import (
    best_heads_form_a_tree,
)
from sklearn_constrained._utils.kernel import kernel, run_in_threads

# The most spans in a chart that several sentences share, so that it stays in the cache.
_CHART_CELLS = 12_000

OK, BAD_SCORE, NO_TREE = range(3)


def best_heads(
    arcs: np.ndarray, lengths: np.ndarray, projective: bool, n_threads: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the heads of each best tree, and OK or what is wrong with its scores."""
    heads = np.zeros(arcs.shape[:2], np.int64)
    problems = np.zeros_like(lengths)

    def run(start: int, stop: int) -> None:
        # Separate kernels, so that a fit compiles only the search that it uses.
        waiting = _plain_rows(
            start, stop, arcs, lengths, bool(projective), heads, problems
        )
        search = _eisner_rows if projective else _spanning_rows
        search(waiting, arcs, lengths, heads, problems)

    steps_per_arc = lengths // 8 + 8 if projective else 4
    run_in_threads(run, lengths**2 * steps_per_arc, n_threads)
    return heads, problems


def as_arcs(heads: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Mark each word's head in (batch, word, head)."""
    positions = np.arange(heads.shape[1] + 1)
    heads = np.where(positions[:-1] < lengths[:, None], heads, -1)
    return (heads[..., None] == positions).view(np.int8)


def sum_trees(
    arcs: np.ndarray, lengths: np.ndarray, projective: bool, n_threads: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log partitions and the marginals of contiguous `arcs` in float64."""
    n_sentences, n, _ = arcs.shape
    log_z = np.empty(n_sentences)
    marginals = np.zeros(arcs.shape)
    add_up = sum_projective if projective else sum_spanning
    lanes = max(_CHART_CELLS // n**2, 1)

    def run(start: int, stop: int) -> None:
        for first in range(start, stop, lanes):
            rows = slice(first, min(first + lanes, stop))
            add_up(arcs[rows], lengths[rows], log_z[rows], marginals[rows])

    run_in_threads(run, lengths**3, n_threads)
    return log_z, marginals


@kernel
def _has_bad_score(arcs: np.ndarray, n: int) -> bool:
    """Tell whether an arc other than a self-loop scores NaN or plus infinity."""
    n_bad = 0
    for word in range(uint64(n)):
        for head in range(uint64(n + 1)):
            n_bad += not arcs[word, head] < np.inf
        n_bad -= not arcs[word, word + uint64(1)] < np.inf
    return n_bad > 0


@kernel
def _plain_rows(
    start: int,
    stop: int,
    scores: np.ndarray,
    lengths: np.ndarray,
    projective: bool,
    heads: np.ndarray,
    problems: np.ndarray,
) -> np.ndarray:
    """Decode the rows whose best heads form a tree, and return the others."""
    waiting = np.empty(stop - start, np.int64)
    n_waiting = 0
    for row in range(start, stop):
        arcs = scores[row]
        n = lengths[row]
        if _has_bad_score(arcs, n):
            problems[row] = BAD_SCORE
        elif not best_heads_form_a_tree(arcs, n, projective, heads[row]):
            waiting[n_waiting] = row
            n_waiting += 1
    return waiting[:n_waiting]


@kernel
def _spanning_rows(
    waiting: np.ndarray,
    scores: np.ndarray,
    lengths: np.ndarray,
    heads: np.ndarray,
    problems: np.ndarray,
) -> None:
    for row in waiting:
        if not spanning_tree(scores[row], lengths[row], heads[row]):
            problems[row] = NO_TREE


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
        n = lengths[waiting[first]]
        last = first + 1
        while last < len(waiting):
            other = lengths[waiting[last]]
            if 4 * abs(other - n) > n or (last + 1 - first) * other**2 > _CHART_CELLS:
                break
            last += 1
        rows = waiting[first:last]
        first = last
        for row in rows:
            n = max(n, lengths[row])
        chart = fill_chart(scores, rows, n)
        pending = np.empty((n + 1, 2), np.int64)
        for lane, row in enumerate(rows):
            if not read_tree(
                chart, lane, scores[row], lengths[row], heads[row], pending
            ):
                problems[row] = NO_TREE
