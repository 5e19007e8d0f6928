"""Condition independent rows on how many of a group hold."""

import numpy as np

from sklearn_constrained._utils.kernel import kernel
from sklearn_constrained._utils.log_space import log_add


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
        size = starts[group + 1] - starts[group]
        # Without a cap, all counts from `low` on are alike.
        is_capped = high < size
        top = high if is_capped else low
        before = np.full((size + 1, top + 1), -np.inf)
        after = np.zeros(top + 1)
        before[0, 0] = 0
        after[:low] = -np.inf
        for i in range(size):
            for count in range(top + 1):
                source = before[i, count - 1] if count else -np.inf
                if count == top and not is_capped:
                    source = log_add(source, before[i, count])
                before[i + 1, count] = log_add(
                    before[i, count], source + odds[start + i]
                )
        for i in range(size - 1, -1, -1):
            holds = fails = -np.inf
            for count in range(top + 1):
                onward = (
                    after[count + 1]
                    if count < top
                    else -np.inf
                    if is_capped
                    else after[top]
                )
                holds = log_add(holds, before[i, count] + onward)
                fails = log_add(fails, before[i, count] + after[count])
                after[count] = log_add(after[count], odds[start + i] + onward)
            messages[start + i] = holds - fails
    return messages
