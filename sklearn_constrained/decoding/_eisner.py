"""The best projective tree with one root.

Eisner, "Three New Probabilistic Models for Dependency Parsing" (COLING 1996).
"""

import numpy as np
from numba import uint64

from ._kernel import kernel

# The kinds of span. A complete span hangs from the word at one of its ends; an arc
# span holds the arc between its two ends.
_FROM_LEFT, _FROM_RIGHT, _ARC_FROM_LEFT, _ARC_FROM_RIGHT = range(4)


@kernel
def eisner(arcs: np.ndarray, n: int, heads: np.ndarray) -> bool:
    """Write the best tree of `arcs[dependent, head]` to `heads`; False if none."""
    chart = fill_chart(arcs.reshape(1, *arcs.shape), np.zeros(1, np.int64), n)
    return read_tree(chart, 0, arcs, n, heads)


@kernel
def fill_chart(scores: np.ndarray, rows: np.ndarray, n: int) -> np.ndarray:
    """Return `chart[kind, width, start, lane]`, the best score of each span.

    Each of `scores[rows]` has a lane. All spans of one width advance together, in all
    lanes, so the inner loops are long and run over adjacent memory. A span never reads
    a word beyond its end, so padding does no harm.
    """
    lanes = len(rows)
    chart = np.empty((4, n, n * lanes), scores.dtype)
    from_left, from_right = chart[_FROM_LEFT], chart[_FROM_RIGHT]
    arc_from_left, arc_from_right = chart[_ARC_FROM_LEFT], chart[_ARC_FROM_RIGHT]
    from_left[0] = from_right[0] = 0.0
    best = np.empty(n * lanes, scores.dtype)
    for width in range(1, n):
        count = (n - width) * lanes
        _best_split(from_left, from_right, 0, width - 1, 1, lanes, best[:count])
        for lane in range(lanes):
            arcs = scores[rows[lane]]
            for start in range(n - width):
                i = uint64(start * lanes + lane)
                arc_from_left[width, i] = best[i] + arcs[start + width, start + 1]
                arc_from_right[width, i] = best[i] + arcs[start, start + width + 1]
        _best_split(
            arc_from_left, from_left, 1, width, 0, lanes, from_left[width, :count]
        )
        _best_split(
            from_right, arc_from_right, 0, width, 0, lanes, from_right[width, :count]
        )
    return chart.reshape(4, n, n, lanes)


@kernel
def _best_split(
    left: np.ndarray,
    right: np.ndarray,
    first: int,
    width: int,
    gap: int,
    lanes: int,
    best: np.ndarray,
) -> None:
    """Maximise a left span of each width from `first` on, plus the right span after it.

    Indices are unsigned, because Numba's check for negative ones prevents vectorisation.
    """
    last = first + width + gap - 1
    best[:] = -np.inf
    # Two splits a pass halve the loads and stores of `best`.
    for k in range(first, last + 1, 2):
        j = min(k + 1, last)
        k_shift, j_shift = uint64((k + gap) * lanes), uint64((j + gap) * lanes)
        k_left = left[k]
        k_right = right[width - k]
        j_left = left[j]
        j_right = right[width - j]
        for i in range(uint64(len(best))):
            one = k_left[i] + k_right[i + k_shift]
            other = j_left[i] + j_right[i + j_shift]
            best[i] = max(best[i], max(one, other))


@kernel
def read_tree(
    charts: np.ndarray, lane: int, arcs: np.ndarray, n: int, heads: np.ndarray
) -> bool:
    """Find the splits of the winning spans again, which beats storing all splits."""
    chart = charts[..., lane]
    root, best = -1, -np.inf
    for word in range(n):
        sides = chart[_FROM_RIGHT, word, 0] + chart[_FROM_LEFT, n - 1 - word, word]
        if sides + arcs[word, 0] > best:
            root, best = word, sides + arcs[word, 0]
    if root < 0:
        return False
    heads[root] = 0
    spans = [(_FROM_RIGHT + 0, 0, root), (_FROM_LEFT + 0, root, n - 1)]
    while spans:
        kind, start, end = spans.pop()
        if start == end:
            continue
        if kind == _FROM_LEFT:
            left, right, first, last, gap = _ARC_FROM_LEFT, kind, start + 1, end, 0
        elif kind == _FROM_RIGHT:
            left, right, first, last, gap = kind, _ARC_FROM_RIGHT, start, end - 1, 0
        else:
            left, right, first, last, gap = _FROM_LEFT, _FROM_RIGHT, start, end - 1, 1
            if kind == _ARC_FROM_LEFT:
                heads[end] = start + 1
            else:
                heads[start] = end + 1
        split, best = first, -np.inf
        for k in range(first, last + 1):
            score = chart[left, k - start, start] + chart[right, end - k - gap, k + gap]
            if score > best:
                split, best = k, score
        spans.append((left, start, split))
        spans.append((right, split + gap, end))
    return True
