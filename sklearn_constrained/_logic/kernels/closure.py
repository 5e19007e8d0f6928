"""The best set of labels that is closed under implications, by a minimum cut.

Picard, "Maximal Closure of a Graph" (Management Science, 1976). A label with a positive
score sends it along its implications to labels with a negative one. Whatever can still
be reached from a score that is left over is worth its cost.
"""

import numpy as np

from sklearn_constrained._utils.kernel import kernel


@kernel
def best_closure(
    scores: np.ndarray, starts: np.ndarray, arcs: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Solve one row by Dinic's algorithm.

    Arc 2e runs along implication e, and arc 2e + 1 back. `arcs[starts[v]:starts[v + 1]]`
    leave label v, and `ends` holds the label at which each arc ends.
    """
    n = len(scores)
    supply = scores.copy()
    flow = np.zeros(len(ends) // 2)
    level = np.empty(n, np.int64)
    queue = np.empty(n, np.int64)
    path = np.empty(n, np.int64)
    while True:
        n_queued = 0
        has_demand = False
        for label in range(n):
            level[label] = -1
            if supply[label] > 0:
                level[label] = 0
                queue[n_queued] = label
                n_queued += 1
        n_sources = n_queued
        visited = 0
        while visited < n_queued:
            label = queue[visited]
            visited += 1
            has_demand |= supply[label] < 0
            for arc in arcs[starts[label] : starts[label + 1]]:
                end = ends[arc]
                if level[end] < 0 and (arc % 2 == 0 or flow[arc // 2] > 0):
                    level[end] = level[label] + 1
                    queue[n_queued] = end
                    n_queued += 1
        if not has_demand:
            return level >= 0

        next_arc = starts.copy()
        for source in queue[:n_sources]:
            label = source
            depth = 0
            while supply[source] > 0:
                if supply[label] < 0:
                    amount = min(supply[source], -supply[label])
                    for arc in path[:depth]:
                        if arc % 2:
                            amount = min(amount, flow[arc // 2])
                    for arc in path[:depth]:
                        flow[arc // 2] += -amount if arc % 2 else amount
                    supply[source] -= amount
                    supply[label] += amount
                    label = source
                    depth = 0
                elif next_arc[label] < starts[label + 1]:
                    arc = arcs[next_arc[label]]
                    is_open = arc % 2 == 0 or flow[arc // 2] > 0
                    if is_open and level[ends[arc]] == level[label] + 1:
                        path[depth] = arc
                        label = ends[arc]
                        depth += 1
                    else:
                        next_arc[label] += 1
                elif depth:
                    depth -= 1
                    label = ends[path[depth] ^ 1]
                    next_arc[label] += 1
                else:
                    break
