"""The best projective tree with one root, and the sum over all of them.

Eisner, "Three New Probabilistic Models for Dependency Parsing" (COLING 1996).
Scores are (dependent, head) for one sentence, and (sentence, dependent, head) for several.
"""

import numpy as np
from numba import uint64

from sklearn_constrained._utils.kernel import inlined, kernel
from sklearn_constrained._utils.log_space import log_add, share

# The kinds of span. A complete span hangs from the word at one of its ends; an arc
# span holds the arc between its two ends.
_FROM_LEFT, _FROM_RIGHT, _ARC_FROM_LEFT, _ARC_FROM_RIGHT = range(4)
# How each kind splits: the kinds of its left and right part, the least width of the left
# one, and the gap between them. Both kinds of arc span split alike.
_SPLITS = (
    (_ARC_FROM_LEFT, _FROM_LEFT, 1, 0),
    (_FROM_RIGHT, _ARC_FROM_RIGHT, 0, 0),
    (_FROM_LEFT, _FROM_RIGHT, 0, 1),
    (_FROM_LEFT, _FROM_RIGHT, 0, 1),
)
_ONE = np.uint64(1)


@kernel
def eisner(arcs: np.ndarray, n: int, heads: np.ndarray) -> bool:
    """Write the best tree of `arcs[dependent, head]` to `heads`; False if none."""
    chart = fill_chart(arcs.reshape(1, *arcs.shape), np.zeros(1, np.int64), n)
    return read_tree(chart, 0, arcs, n, heads, np.empty((n + 1, 2), np.int64))


@kernel
def fill_chart(scores: np.ndarray, rows: np.ndarray, n: int) -> np.ndarray:
    """Return `chart[kind, width, start, lane]`, the best score of each span.

    Each of `scores[rows]` has a lane. All spans of one width advance together, in all
    lanes, so the inner loops are long and run over adjacent memory. A span never reads
    a word beyond its end, so padding does no harm.
    """
    # Numba would compile `_best_split` anew for each literal number.
    lanes = len(rows)
    zero = np.int64(0)
    one = np.int64(1)
    chart = np.empty((4, n, n * lanes), scores.dtype)
    from_left = chart[_FROM_LEFT]
    from_right = chart[_FROM_RIGHT]
    arc_from_left = chart[_ARC_FROM_LEFT]
    arc_from_right = chart[_ARC_FROM_RIGHT]
    from_left[0] = from_right[0] = 0.0
    best = np.empty(n * lanes, scores.dtype)
    for width in range(1, n):
        count = (n - width) * lanes
        _best_split(from_left, from_right, zero, width - 1, one, lanes, best[:count])
        for start in range(uint64(n - width)):
            span_width = uint64(width)
            end = start + span_width
            n_lanes = uint64(lanes)
            first = start * n_lanes
            for lane in range(n_lanes):
                i = first + lane
                row = uint64(rows[lane])
                inner = best[i]
                arc_from_left[span_width, i] = inner + scores[row, end, start + _ONE]
                arc_from_right[span_width, i] = inner + scores[row, start, end + _ONE]
        _best_split(
            arc_from_left, from_left, one, width, zero, lanes, from_left[width, :count]
        )
        _best_split(
            from_right,
            arc_from_right,
            zero,
            width,
            zero,
            lanes,
            from_right[width, :count],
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
        k_shift = uint64((k + gap) * lanes)
        j_shift = uint64((j + gap) * lanes)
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
    chart: np.ndarray,
    lane: int,
    arcs: np.ndarray,
    n: int,
    heads: np.ndarray,
    pending: np.ndarray,
) -> bool:
    """Write the best tree in one lane of a chart to `heads`; False if there is none.

    It finds the splits of the winning spans again, which is faster than storing all splits.
    `pending` is room for n + 1 complete spans, each as its head and its far end.
    """
    last = n - 1
    root = -1
    best = -np.inf
    for word in range(n):
        before = _span(chart, _FROM_RIGHT, 0, word, lane)
        after = _span(chart, _FROM_LEFT, word, last, lane)
        score = before + after + arcs[word, 0]
        if score > best:
            root = word
            best = score
    if root < 0:
        return False
    heads[root] = 0
    pending[0, 0] = root
    pending[0, 1] = 0
    pending[1, 0] = root
    pending[1, 1] = last
    n_pending = 2
    while n_pending:
        n_pending -= 1
        head = pending[n_pending, 0]
        edge = pending[n_pending, 1]
        # Each turn takes the head's outermost dependent on that side.
        while edge != head:
            if edge > head:
                word = _split(chart, np.int64(_FROM_LEFT), head, edge, lane)
                border = _split(chart, np.int64(_ARC_FROM_LEFT), head, word, lane)
                inner = border
                own_inner = border + 1
            else:
                word = _split(chart, np.int64(_FROM_RIGHT), edge, head, lane)
                border = _split(chart, np.int64(_ARC_FROM_RIGHT), word, head, lane)
                inner = border + 1
                own_inner = border
            heads[word] = head + 1
            for end in (edge, own_inner):
                pending[n_pending, 0] = word
                pending[n_pending, 1] = end
                n_pending += end != word
            edge = inner
    return True


@inlined
def _span(chart: np.ndarray, kind: int, start: int, end: int, lane: int) -> float:
    return chart[uint64(kind), uint64(end - start), uint64(start), uint64(lane)]


@inlined
def _split(chart: np.ndarray, kind: int, start: int, end: int, lane: int) -> int:
    """Return the last word of the left part, in the best split of a span."""
    left, right, least, gap = _SPLITS[kind]
    first = start + least
    split = first
    best = np.float32(-np.inf)
    for k in range(first, end + least):
        before = _span(chart, left, start, k, lane)
        after = _span(chart, right, k + gap, end, lane)
        score = before + after
        if score > best:
            split = k
            best = score
    return split


@kernel
def sum_projective(
    scores: np.ndarray, lengths: np.ndarray, log_z: np.ndarray, marginals: np.ndarray
) -> None:
    """Write the log partition and the arc marginals of some sentences, each in a lane.

    The inside pass is `fill_chart` with sums. The outside pass hands each span's
    probability down to its splits.
    """
    lanes = len(scores)
    n = lengths.max()
    n_cells = n * lanes
    inside = np.zeros((4, n, n_cells))
    flows = np.zeros((4, n, n_cells))
    # The sum over the splits of an arc span, without the arc.
    between = np.empty((n, n_cells))
    scratch = np.empty(n_cells)
    for width in range(1, n):
        largest = scratch[: (n - width) * lanes]
        for kind in (_ARC_FROM_LEFT, _FROM_LEFT, _FROM_RIGHT):
            left, right, first, gap = _SPLITS[kind]
            total = between[width] if gap else inside[kind, width]
            splits = inside[left], inside[right], first, width - gap, gap, lanes
            _best_split(*splits, largest)
            _sum_splits(*splits, largest, total)
            for lane in range(lanes if gap else 0):
                arcs = scores[lane]
                for start in range(lengths[lane] - width):
                    i = start * lanes + lane
                    end = start + width
                    inside[_ARC_FROM_LEFT, width, i] = total[i] + arcs[end, start + 1]
                    inside[_ARC_FROM_RIGHT, width, i] = total[i] + arcs[start, end + 1]

    for lane in range(lanes):
        n_words = lengths[lane]
        last = n_words - 1
        whole = -np.inf
        for word in range(n_words):
            rooted = scores[lane, word, 0] + inside[_FROM_RIGHT, word, lane]
            rooted += inside[_FROM_LEFT, last - word, word * lanes + lane]
            scratch[word] = rooted
            whole = log_add(whole, rooted)
        log_z[lane] = whole
        for word in range(n_words):
            flow = share(scratch[word] - whole)
            marginals[lane, word, 0] = flow
            flows[_FROM_RIGHT, word, lane] = flow
            flows[_FROM_LEFT, last - word, word * lanes + lane] = flow

    for width in range(n - 1, 0, -1):
        passed = scratch[: (n - width) * lanes]
        count = uint64(len(passed))
        for kind in (_FROM_RIGHT, _FROM_LEFT, _ARC_FROM_LEFT):
            left, right, first, gap = _SPLITS[kind]
            total = between[width] if gap else inside[kind, width]
            inflow = flows[kind, width]
            for lane in range(lanes if gap else 0):
                for start in range(lengths[lane] - width):
                    i = start * lanes + lane
                    end = start + width
                    leftward = flows[_ARC_FROM_RIGHT, width, i]
                    marginals[lane, end, start + 1] = inflow[i]
                    marginals[lane, start, end + 1] = leftward
                    inflow[i] += leftward
            for k in range(first, first + width):
                shift = (k + gap) * lanes
                rest = width - gap - k
                one = inside[left, k]
                other = inside[right, rest, shift:]
                for i in range(count):
                    passed[i] = inflow[i] * share(one[i] + other[i] - total[i])
                one = flows[left, k]
                other = flows[right, rest, shift:]
                for i in range(count):
                    one[i] += passed[i]
                for i in range(count):
                    other[i] += passed[i]


@kernel
def _sum_splits(
    left: np.ndarray,
    right: np.ndarray,
    first: int,
    width: int,
    gap: int,
    lanes: int,
    largest: np.ndarray,
    total: np.ndarray,
) -> None:
    """Write the log of the sum over the splits whose maximum `_best_split` found."""
    count = uint64(len(largest))
    total[:count] = 0.0
    for k in range(first, first + width + gap):
        one = left[k]
        other = right[width - k, (k + gap) * lanes :]
        for i in range(count):
            total[i] += share(one[i] + other[i] - largest[i])
    for i in range(count):
        total[i] = largest[i] + np.log(total[i])
