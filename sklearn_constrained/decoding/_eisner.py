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
    chart = _fill_chart(arcs, n)
    root, best = -1, -np.inf
    for word in range(n):
        sides = chart[_FROM_RIGHT, word, 0] + chart[_FROM_LEFT, n - 1 - word, word]
        if sides + arcs[word, 0] > best:
            root, best = word, sides + arcs[word, 0]
    if root >= 0:
        _read_tree(chart, root, n, heads)
    return root >= 0


@kernel
def _fill_chart(arcs: np.ndarray, n: int) -> np.ndarray:
    """Return `chart[kind, width, start]`, the best score of each span.

    All spans of one width advance together, so the inner loops run over adjacent
    memory. Their indices are unsigned, because Numba's check for negative ones
    prevents vectorisation.
    """
    chart = np.empty((4, n, n))
    from_left, from_right = chart[_FROM_LEFT], chart[_FROM_RIGHT]
    arc_from_left, arc_from_right = chart[_ARC_FROM_LEFT], chart[_ARC_FROM_RIGHT]
    from_left[0] = from_right[0] = 0.0
    best = np.empty(n)
    for width in range(1, n):
        count = uint64(n - width)
        best[:] = -np.inf
        for k in range(width):
            rest, shift = width - 1 - k, uint64(k + 1)
            for i in range(count):
                best[i] = max(best[i], from_left[k, i] + from_right[rest, i + shift])
        for start in range(n - width):
            arc_from_left[width, start] = best[start] + arcs[start + width, start + 1]
            arc_from_right[width, start] = best[start] + arcs[start, start + width + 1]

        best[:] = -np.inf
        for k in range(1, width + 1):
            rest, shift = width - k, uint64(k)
            for i in range(count):
                best[i] = max(best[i], arc_from_left[k, i] + from_left[rest, i + shift])
        for i in range(count):
            from_left[width, i] = best[i]

        best[:] = -np.inf
        for k in range(width):
            rest, shift = width - k, uint64(k)
            for i in range(count):
                best[i] = max(
                    best[i], from_right[k, i] + arc_from_right[rest, i + shift]
                )
        for i in range(count):
            from_right[width, i] = best[i]
    return chart


@kernel
def _read_tree(chart: np.ndarray, root: int, n: int, heads: np.ndarray) -> None:
    """Find the splits of the winning spans again, which beats storing all splits."""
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
