"""Learn what a row's best rival says of it, where a group has at most one of a label.

A classifier of single rows has discounted each for rivals that it cannot see. A logistic
regression on its log-odds, each rival's lead and each group's size makes up for that.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression

_MOST_ROWS = 100_000
# Log-odds beyond this tell no more.
_SURE = 20


def learn_rivals(
    odds: np.ndarray, groups: list[np.ndarray], gold: np.ndarray
) -> np.ndarray:
    """Return the regression's weights. `groups` numbers the rows by each column."""
    rng = np.random.default_rng(0)
    # A call may lack some of a row's rivals. So it also learns from a quarter of the rows,
    # and from half of the groups of each column.
    tables = [np.ones(len(odds), bool), rng.random(len(odds)) < 0.25]
    tables += [(rng.random(x.max() + 2) < 0.5)[x] for x in groups]
    features = []
    targets = []
    for is_kept in tables:
        kept = np.flatnonzero(is_kept & np.isfinite(odds))
        some = rng.permutation(len(kept))[:_MOST_ROWS]
        features.append(_features(odds[kept], [x[kept] for x in groups])[some])
        targets.append(gold[kept[some]])
    model = LogisticRegression(max_iter=500).fit(
        np.vstack(features), np.hstack(targets)
    )
    return np.r_[model.coef_[0], model.intercept_]


def among_rivals(
    odds: np.ndarray, groups: list[np.ndarray], weights: np.ndarray
) -> np.ndarray:
    """Return what each row's log-odds gain. A row of no group keeps its own."""
    changes = (
        _features(odds, groups) @ weights[:-1] + weights[-1] - odds.clip(-_SURE, _SURE)
    )
    return changes * np.any([x >= 0 for x in groups], 0)


def _features(odds: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    odds = odds.clip(-_SURE, _SURE)
    columns = [odds]
    for numbers in groups:
        # Each row of no group is alone.
        numbers = np.where(
            numbers < 0, numbers.max(initial=0) + 1 + np.arange(len(odds)), numbers
        )
        order = np.lexsort((-odds, numbers))
        _, starts, alike, sizes = np.unique(
            numbers[order], return_index=True, return_inverse=True, return_counts=True
        )
        is_best = np.arange(len(odds)) == starts[alike]
        rival = np.where(
            sizes[alike] > 1,
            np.append(odds[order], 0)[starts[alike] + is_best],
            -np.inf,
        )
        back = order.argsort()
        columns += [np.logaddexp(0, rival[back] - odds), np.log(sizes[alike])[back]]
    return np.column_stack(columns)
