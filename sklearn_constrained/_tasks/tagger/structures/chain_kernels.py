"""Sums and maxima over sequences of states, some of which may not be neighbours.

These are the forward-backward algorithm and Viterbi's, as in Rabiner, "A Tutorial on Hidden
Markov Models and Selected Applications in Speech Recognition" (1989).

Scores are (row, word, state). Gap i precedes word i, and `kinds[row, i]` chooses its rules.
States that may follow the same set of states share a group, so a word takes time linear in
the number of tags under BIO, where a table of pairs would take quadratic time.

`transitions` holds four arrays, in which one more state stands for the edge of the sentence:

- `group_of[kind, state]` is the group of states that it may follow.
- The groups of kind k are `first_group[k]` up to `first_group[k + 1]`.
- The states of group g are `members[starts[g]:starts[g + 1]]`.
"""

import numpy as np

from sklearn_constrained._utils.kernel import kernel
from sklearn_constrained._utils.log_space import share


@kernel
def sum_sequences(
    scores: np.ndarray,
    lengths: np.ndarray,
    kinds: np.ndarray,
    transitions: tuple[np.ndarray, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log partition and the marginals of `scores[row, word, state]`."""
    group_of, first_group, starts, members = transitions
    n_rows, width, edge = scores.shape
    log_z = np.empty(n_rows)
    marginals = np.zeros(scores.shape)
    n_states = edge + 1
    forward = np.empty(n_states)
    flows = np.empty(n_states)
    totals = np.empty(len(starts))
    shares = np.empty((width + 1, len(members)))
    for row in range(n_rows):
        n = lengths[row]
        forward.fill(-np.inf)
        forward[edge] = 0.0
        for gap in range(n + 1):
            kind = kinds[row, gap]
            for group in range(first_group[kind], first_group[kind + 1]):
                places = range(starts[group], starts[group + 1])
                largest = -np.inf
                total = 0.0
                for i in places:
                    largest = max(largest, forward[members[i]])
                for i in places:
                    weight = share(forward[members[i]] - largest)
                    shares[gap, i] = weight
                    total += weight
                totals[group] = largest + np.log(total)
                scale = 1 / max(total, 1.0)
                for i in places:
                    shares[gap, i] *= scale
            if gap < n:
                for state in range(edge):
                    before = totals[group_of[kind, state]]
                    forward[state] = before + scores[row, gap, state]
                forward[edge] = -np.inf
        log_z[row] = totals[group_of[kinds[row, n], edge]]

        flows.fill(0.0)
        flows[edge] = 1.0
        for gap in range(n, 0, -1):
            kind = kinds[row, gap]
            totals.fill(0.0)
            for state in range(n_states):
                totals[group_of[kind, state]] += flows[state]
                flows[state] = 0.0
            for group in range(first_group[kind], first_group[kind + 1]):
                for i in range(starts[group], starts[group + 1]):
                    flows[members[i]] += totals[group] * shares[gap, i]
            for state in range(edge):
                marginals[row, gap - 1, state] = flows[state]
    return log_z, marginals


@kernel
def best_sequences(
    scores: np.ndarray,
    lengths: np.ndarray,
    kinds: np.ndarray,
    transitions: tuple[np.ndarray, ...],
    events: np.ndarray,
    once: int,
    may_end: np.ndarray,
) -> np.ndarray:
    """Return the best states of each row by Viterbi's algorithm, or -1 if it has none.

    `events[state]` is a bit mask of what happens there. Those in `once` may happen only
    once, and `may_end` tells which masks of events a whole sentence may have.
    """
    group_of, first_group, starts, members = transitions
    n_rows, width, edge = scores.shape
    n_masks = len(may_end)
    states = np.full((n_rows, width), -1)
    n_states = edge + 1
    best = np.empty((n_masks, n_states))
    earlier = np.empty((n_masks, n_states))
    origins = np.empty((width + 1, n_masks, n_states), np.int32)
    leaders = np.empty(len(starts), np.int64)
    for row in range(n_rows):
        n = lengths[row]
        best.fill(-np.inf)
        best[0, edge] = 0.0
        for gap in range(n + 1):
            best, earlier = earlier, best
            kind = kinds[row, gap]
            best.fill(-np.inf)
            for seen in range(n_masks):
                for group in range(first_group[kind], first_group[kind + 1]):
                    leader = -1
                    largest = -np.inf
                    for i in range(starts[group], starts[group + 1]):
                        member = members[i]
                        reached = earlier[seen, member]
                        if reached > largest:
                            leader = member
                            largest = reached
                    leaders[group] = leader
                for state in range(edge) if gap < n else range(edge, n_states):
                    leader = leaders[group_of[kind, state]]
                    if gap < n:
                        event = events[state]
                        now = seen | event
                        score = scores[row, gap, state]
                        is_allowed = not seen & event & once
                    else:
                        now = 0
                        score = 0.0
                        is_allowed = may_end[seen]
                    if leader >= 0 and is_allowed:
                        score += earlier[seen, leader]
                        if score > best[now, state]:
                            best[now, state] = score
                            origins[gap, now, state] = seen * n_states + leader
        if best[0, edge] > -np.inf:
            seen = 0
            state = edge
            for gap in range(n, 0, -1):
                seen, state = divmod(origins[gap, seen, state], n_states)
                states[row, gap - 1] = state
    return states
