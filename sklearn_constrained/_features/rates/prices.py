"""How the price of a rate shifts the score of its label, for each row.

The best decision under rates charges each row for what it adds to them (Menon and Williamson,
"The cost of fairness in binary classification", 2018). Where the decision may not read the
group, it charges by the chance of each group, which the other columns give.

A price list is plain data, so that model files hold it.
"""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression

from sklearn_constrained._core.head import Found
from sklearn_constrained._data.columns import Columns, Context
from sklearn_constrained._data.tables.encoding import Encoding
from sklearn_constrained._data.tables.unread import MOST_COLUMNS
from sklearn_constrained._features.rates.groups import GroupNumbers
from sklearn_constrained._tasks.classifier.head import Shift

_STANDARD_ERRORS = 3
_BINS = 8
_FOLDS = 5
_MOST_ROWS = 10_000
_WORDS = HashingVectorizer(
    n_features=4096, alternate_sign=False, binary=True, norm=None
)


def price_shifts(found: Found, context: Context) -> Iterator[Shift]:
    """Yield what each rule adds to the score of its label."""
    for prices in found.get("prices", ()):
        values = shifts_by(prices["by_group"] @ memberships(prices, context).T)
        yield Shift(prices["title"], prices["label"], values)


def shifts_by(rewards: np.ndarray) -> np.ndarray:
    """Take each row's rewards for predicting the label rightly and wrongly, and a shift."""
    right, wrong, shift = rewards
    return shift + np.log((1 + right).clip(min=1e-30) / (1 - wrong).clip(min=1e-30))


def memberships(prices: Found, context: Context) -> np.ndarray:
    """Return each row's chance of each group, or one row that serves for all."""
    if "groups" in prices:
        numbers = GroupNumbers(*prices["groups"])
        numbers.refuse_misspelt(context)
        return np.equal.outer(
            context.passes(numbers), np.arange(len(numbers.groups))
        ).astype(float)
    if not prices.get("columns"):
        return prices["shares"][None]
    return _chances(prices, _features(prices["columns"], context))


def _chances(model: Found, features: sparse.csr_array) -> np.ndarray:
    return special.softmax(features @ model["weights"] + model["biases"], 1)


def _numbers(name: Hashable, encoding: Encoding, context: Context) -> np.ndarray:
    return encoding(name, context.typed(name))[0].astype(float)


def _features(columns: list[Any], context: Context) -> sparse.csr_array:
    """Mark the category, the bin between quantiles, or the hashed words of each column."""
    blocks = []
    for is_text, run in itertools.groupby(columns, lambda x: x[1] is None):
        if is_text:
            blocks += [_words(context.typed(name).values) for name, _, _ in run]
        else:
            blocks.append(_bins(run, context))
    return sparse.hstack(blocks, "csr") if len(blocks) > 1 else blocks[0]


def _words(texts: np.ndarray) -> sparse.csr_array:
    return _WORDS.transform(x if isinstance(x, str) else "" for x in texts)


def _bins(columns: Iterable[Any], context: Context) -> sparse.csr_array:
    places = []
    width = 0
    for name, fields, edges in columns:
        values = _numbers(name, Encoding(**fields), context)
        places.append(width + edges.searchsorted(values))
        width += len(edges) + 1
    marked = np.array(places).T.ravel()
    starts = np.arange(0, len(marked) + 1, len(places))
    return sparse.csr_array(
        (np.ones(len(marked)), marked, starts), (len(starts) - 1, width)
    )


def learn_groups(
    table: Columns,
    readable: Sequence[Hashable],
    numbers: GroupNumbers,
    rows: np.ndarray,
    trained_on: np.ndarray | None,
) -> tuple[Found, np.ndarray]:
    """Fit a logistic regression of the group on some columns.

    Return it, and the memberships of `rows` by a model that did not see their own group.
    """
    rng = np.random.default_rng(0)
    learned = rng.permutation(rows if trained_on is None else trained_on)[:_MOST_ROWS]
    learned = learned[table.passes(numbers, learned) >= 0]
    context = Context(table, learned)
    n_groups = len(numbers.groups)
    groups = context.passes(numbers)
    shares = np.bincount(groups, minlength=n_groups) / len(learned)
    blind = {"shares": shares}, shares[None]
    columns = [x for name in readable[:MOST_COLUMNS] for x in _binned(name, context)]
    # Each fold needs two groups.
    if not columns or np.count_nonzero(np.bincount(groups) > 1) < 2:
        return blind
    features = _features(columns, context)
    model: dict[str, Any] = {"shares": shares, "columns": columns}

    def fitted(kept: np.ndarray | slice) -> Found:
        fit = LogisticRegression(tol=3e-4, max_iter=1000).fit(
            features[kept], groups[kept]
        )
        seen = fit.classes_
        weights = np.zeros((features.shape[1], n_groups))
        weights[:, seen[-len(fit.coef_) :]] = fit.coef_.T
        biases = np.where(np.isin(range(n_groups), seen), 0.0, -30)
        biases[seen[-len(fit.coef_) :]] = fit.intercept_
        return model | {"weights": weights, "biases": biases}

    if trained_on is None:
        folds = np.argsort(np.argsort(groups, kind="stable")) % _FOLDS
        fits = [fitted(folds != fold) for fold in range(_FOLDS)]
    else:
        fits = [fitted(slice(None))]
    # A fit on all rows would be surer than those that the prices are chosen with.
    model |= {key: np.mean([x[key] for x in fits], 0) for key in ("weights", "biases")}
    chances = np.zeros((len(table.passes(numbers, ...)), n_groups))
    chances[rows] = memberships(model, Context(table, rows))
    for fold, fit in enumerate(fits if trained_on is None else ()):
        chances[learned[folds == fold]] = _chances(fit, features[folds == fold])
    # Where no column tells of the group, a price would chase noise, at any cost in accuracy.
    own = table.passes(numbers, rows)
    leads = chances[rows, own] - shares[own]
    if leads.mean() <= _STANDARD_ERRORS * leads.std() / len(rows) ** 0.5:
        return blind
    return model, chances


def _binned(name: Hashable, context: Context) -> list[tuple[Hashable, Any, Any]]:
    """Describe how a column becomes features, unless it is an identifier."""
    column = context.typed(name)
    try:
        encoding = Encoding.learn(name, column)
        values = _numbers(name, encoding, context)
    except (ValueError, TypeError):
        is_text = any(isinstance(x, str) and " " in x for x in column.values[:100])
        return [(name, None, None)] if is_text else []
    edges = np.unique(values[values == values])
    if encoding.kind != "category" and len(edges) > 4 * _BINS:
        edges = np.unique(np.nanquantile(values, np.arange(1, _BINS + 1) / _BINS))
    return [(name, vars(encoding), edges)]
