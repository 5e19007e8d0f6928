"""The most violating tags under a cost matrix, where words are scored one by one.

A choice of tags is a point (cost, gain), its gain being f(tags) - f(gold). The slack
loss cost * (1 + gain) grows with both, so only Pareto-optimal points can win, and those
of a sentence are sums of those of its words.
"""

import numpy as np

from ._kernel import kernel

# The exact search falls back to the convex hull once a front has more points.
MAX_FRONT = 2000


def most_violating_tags(
    scores: np.ndarray, gold: np.ndarray, cost: np.ndarray, rescaling: str, exact: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the tags, whether the slack loss chose them, and who reached the limit.

    `scores` is (batch, words, tags), and `gold` (batch, words) with -1 for unknown.
    """
    costs = cost[gold]
    gains = scores - np.take_along_axis(scores, gold[..., None], -1).astype(np.float64)
    tags = np.where(gold < 0, -1, (gains + costs).argmax(-1))
    by_slack, limit_reached = np.zeros((2, len(gold)), bool)
    if rescaling == "margin":
        return tags, by_slack, limit_reached
    if gold.shape[1] == 1:
        losses = costs * (1 + gains)
        for_slack = np.where(
            (gold < 0) | ~(losses.max(-1) > 0), gold, losses.argmax(-1)
        )
    else:
        for_slack = gold.copy()
        for row, known in enumerate(gold >= 0):
            best = for_slack[row, known]
            limit_reached[row] = _search(
                costs[row, known], gains[row, known], exact, best
            )
            for_slack[row, known] = best
    by_slack = (for_slack != gold).any(1) | (rescaling == "slack")
    return np.where(by_slack[:, None], for_slack, tags), by_slack, limit_reached


@kernel
def _search(
    costs: np.ndarray, gains: np.ndarray, exact: bool, tags: np.ndarray
) -> bool:
    """Overwrite `tags` if any choice has a positive loss; True if the limit was hit."""
    n_words = len(costs)
    still_to_gain = np.zeros(n_words + 1)
    for word in range(n_words - 1, -1, -1):
        still_to_gain[word] = still_to_gain[word + 1] + gains[word].max()
    cost, lead = np.zeros(1), np.ones(1)
    choices, limit_reached = [], False
    for word in range(n_words):
        options = _pareto_front(costs[word], gains[word], -np.inf)
        all_costs = (cost.reshape(-1, 1) + costs[word][options]).ravel()
        all_leads = (lead.reshape(-1, 1) + gains[word][options]).ravel()
        floor = -still_to_gain[word + 1] if exact else -np.inf
        kept = _pareto_front(all_costs, all_leads, floor)
        limit_reached |= exact and len(kept) > MAX_FRONT
        if not exact or len(kept) > MAX_FRONT:
            kept = _corners(all_costs, all_leads, kept)
        cost, lead = all_costs[kept], all_leads[kept]
        choices.append((kept // len(options), options[kept % len(options)]))
    if len(cost) and (cost * lead).max() > 0:
        point = (cost * lead).argmax()
        for word in range(n_words - 1, -1, -1):
            earlier_point, tag = choices[word]
            tags[word], point = tag[point], earlier_point[point]
    return limit_reached


@kernel
def _pareto_front(costs: np.ndarray, leads: np.ndarray, floor: float) -> np.ndarray:
    """Return the points above `floor` that none beats on both, costliest first."""
    front = np.empty(len(costs), np.int64)
    size = 0
    for point in np.argsort(-costs):
        if leads[point] > floor:
            if size and costs[front[size - 1]] == costs[point]:
                size -= 1
            front[size], floor = point, leads[point]
            size += 1
    return front[:size]


@kernel
def _corners(costs: np.ndarray, leads: np.ndarray, front: np.ndarray) -> np.ndarray:
    """Keep the points of a Pareto front that lie on its convex hull."""
    hull = np.empty_like(front)
    size = 0
    for c in front:
        while size >= 2:
            a, b = hull[size - 2], hull[size - 1]
            along = (costs[a] - costs[b]) / (costs[a] - costs[c])
            if leads[b] > leads[a] + along * (leads[c] - leads[a]):
                break
            size -= 1
        hull[size] = c
        size += 1
    return hull[:size]
