"""Condition independent rows on how many of a group hold."""

import numpy as np

from sklearn_constrained._utils.kernel import kernel
from sklearn_constrained._utils.log_space import log_add

_NEVER = -np.inf


@kernel
def count_messages(
    odds: np.ndarray, starts: np.ndarray, low: int, high: int
) -> np.ndarray:
    """Return what each row's log-odds gain if from `low` to `high` rows of its group hold.

    Groups lie end to end. A forward and a backward pass run over the counts so far.
    """
    messages = np.empty(len(odds))
    for group in range(len(starts) - 1):
        start = starts[group]
        size = starts[group + 1] - start
        # Without a cap, all counts from `low` on are alike.
        is_capped = high < size
        top = high if is_capped else low
        n_counts = top + 1
        before = np.full((size + 1, n_counts), _NEVER)
        after = np.zeros(n_counts)
        before[0, 0] = 0
        after[:low] = _NEVER
        for i in range(size):
            for count in range(n_counts):
                stays = before[i, count]
                source = before[i, count - 1] if count else _NEVER
                if count == top and not is_capped:
                    source = log_add(source, stays)
                before[i + 1, count] = log_add(stays, source + odds[start + i])
        for i in range(size - 1, -1, -1):
            row = start + i
            holds = fails = _NEVER
            past_top = _NEVER if is_capped else after[top]
            for count in range(n_counts):
                reached = before[i, count]
                stays = after[count]
                onward = after[count + 1] if count < top else past_top
                holds = log_add(holds, reached + onward)
                fails = log_add(fails, reached + stays)
                after[count] = log_add(stays, odds[row] + onward)
            messages[row] = holds - fails
    return messages
