"""How the price of a rate shifts the score of its label, for each row.

The best decision under rates charges each row for what it adds to them (Menon and Williamson,
"The cost of fairness in binary classification", 2018). Where the decision may not read the
group, it charges by the chance of each group, which the other columns give.

A price list is plain data, so that model files hold it.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression

from sklearn_constrained._core.head import Found
from sklearn_constrained._data.columns import Columns, Context
from sklearn_constrained._data.tables.encoding import Encoding
from sklearn_constrained._features.rates.groups import GroupNumbers
from sklearn_constrained._tasks.classifier.head import Shift

_STANDARD_ERRORS = 3
_BINS = 8
_FOLDS = 5
_MOST_ROWS = 20_000
_MOST_COLUMNS = 1000


def price_shifts(found: Found, context: Context) -> Iterator[Shift]:
    """Yield what each rule adds to the score of its label."""
    for prices in found.get("prices", ()):
        values = shifts_by(prices["by_group"], memberships(prices, context))
        yield Shift(prices["title"], prices["label"], values)


def shifts_by(by_group: np.ndarray, memberships: np.ndarray) -> np.ndarray:
    """`by_group` has the rewards for predicting the label rightly and wrongly, and a shift."""
    right, wrong, shift = by_group @ memberships.T
    return shift + np.log((1 + right).clip(min=1e-30) / (1 - wrong).clip(min=1e-30))


def memberships(prices: Found, context: Context) -> np.ndarray:
    """Return each row's chance of each group, or one row that serves for all."""
    if "groups" in prices:
        numbers = GroupNumbers(*prices["groups"])
        return np.equal.outer(
            context.passes(numbers), np.arange(len(numbers.groups))
        ).astype(float)
    if not prices.get("columns"):
        return prices["shares"][None]
    return special.softmax(
        _features(prices["columns"], context) @ prices["weights"] + prices["biases"], 1
    )


def _numbers(name: Hashable, encoding: Encoding, context: Context) -> np.ndarray:
    return encoding(name, context.typed(name))[0].astype(float)


def _features(columns: list[Any], context: Context) -> sparse.csr_array:
    """Mark the category, or the bin between quantiles, of each column."""
    places = []
    width = 0
    for name, fields, edges in columns:
        places.append(
            width + np.searchsorted(edges, _numbers(name, Encoding(**fields), context))
        )
        width += len(edges) + 1
    indices = np.column_stack(places).ravel()
    starts = np.arange(0, len(indices) + 1, len(columns))
    return sparse.csr_array(
        (np.ones(len(indices)), indices, starts), (len(starts) - 1, width)
    )


def learn_groups(
    table: Columns,
    readable: Sequence[Hashable],
    numbers: GroupNumbers,
    rows: np.ndarray,
) -> tuple[Found, np.ndarray]:
    """Fit a logistic regression of the group on some columns.

    Return it, and the memberships of all rows by a model that did not see their own group.
    """
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_ROWS]
    context = Context(table, rows)
    columns = []
    n_groups = len(numbers.groups)
    groups = context.passes(numbers)
    counts = np.bincount(groups, minlength=n_groups)
    for name in (
        readable[:_MOST_COLUMNS] if n_groups > 1 and counts.min() >= _FOLDS else ()
    ):
        # Free text and identifiers say nothing of a new row.
        with suppress(ValueError, TypeError):
            encoding = Encoding.learn(name, context.typed(name))
            values = _numbers(name, encoding, context)
            edges = np.unique(values[values == values])
            if encoding.kind != "category" and len(edges) > 4 * _BINS:
                edges = np.unique(
                    np.nanquantile(values, np.arange(1, _BINS + 1) / _BINS)
                )
            columns.append((name, vars(encoding), edges))
    model: dict[str, Any] = {"shares": counts / len(rows), "columns": columns}
    if not columns:
        return model, model["shares"][None]
    features = _features(columns, context)

    def fitted(kept: np.ndarray) -> Found:
        fit = LogisticRegression(tol=3e-4, max_iter=1000).fit(
            features[kept], groups[kept]
        )
        padding = n_groups - len(fit.coef_), 0
        return model | {
            "weights": np.pad(fit.coef_.T, ((0, 0), padding)),
            "biases": np.pad(fit.intercept_, padding),
        }

    folds = np.argsort(np.argsort(groups, kind="stable")) % _FOLDS
    fits = [fitted(folds != fold) for fold in range(_FOLDS)]
    # A fit on all rows would be surer than those that the prices are chosen with.
    model |= {key: np.mean([x[key] for x in fits], 0) for key in ("weights", "biases")}
    chances = memberships(model, Context(table))
    for fold, fit in enumerate(fits):
        chances[rows[folds == fold]] = memberships(
            fit, Context(table, rows[folds == fold])
        )
    # Where no column tells of the group, a price would chase noise, at any cost in accuracy.
    leads = chances[rows, groups] - model["shares"][groups]
    if leads.mean() <= _STANDARD_ERRORS * leads.std() / len(rows) ** 0.5:
        return {"shares": model["shares"]}, model["shares"][None]
    return model, chances
