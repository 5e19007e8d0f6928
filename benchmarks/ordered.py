"""Quantiles and grades on diamonds, beside boosting.

Usage: python ordered.py [dev]
"""

import functools
import sys

import numpy as np
import pandas as pd
from common import SEEDS, data_folder, print_table, remembered, spread
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.metrics import mean_pinball_loss

from sklearn_constrained import ConstrainedNeuralClassifier, ConstrainedNeuralRegressor

LEVELS, GRADES = [0.1, 0.5, 0.9], ["low", "mid", "high", "top"]
ORDERS = {
    "cut": ["Fair", "Good", "Very Good", "Premium", "Ideal"],
    "color": list("JIHGFED"),
    "clarity": ["I1", "SI2", "SI1", "VS2", "VS1", "VVS2", "VVS1", "IF"],
}


@functools.cache
def load(split, seed):
    """Leave out the three lengths, beside which carat would say little."""
    train, test = (
        pd.read_csv(data_folder("ord_diamonds") / f"{x}.csv.gz")
        for x in ("train", "test")
    )
    if split == "dev":
        train, test = train[:32_000], train[32_000:]
    kinds = {k: pd.CategoricalDtype(x, ordered=True) for k, x in ORDERS.items()}
    parts = train.sample(4000, random_state=seed), test
    return [
        (x.drop(columns=["price", "x", "y", "z"]).astype(kinds), x["price"])
        for x in parts
    ]


def numbers(X):
    return X.assign(**{k: X[k].cat.codes for k in ORDERS})


def quantiles(model, *case):
    (X, y), (X_new, y_new) = load(*case)
    if model == "ours":
        net = ConstrainedNeuralRegressor(
            quantiles=LEVELS, constraints="increasing(carat)", random_state=case[-1]
        )
        predict = net.fit(X, y).predict_quantiles
    else:
        options = {
            "loss": "quantile",
            "monotonic_cst": {"carat": 1},
            "random_state": case[-1],
        }
        trees = [
            HistGradientBoostingRegressor(quantile=x, **options).fit(numbers(X), y)
            for x in LEVELS
        ]

        def predict(X):
            return np.column_stack([x.predict(numbers(X)) for x in trees])

    raw, sweep = (
        predict(X_new),
        [predict(X_new[:500].assign(carat=x)) for x in np.geomspace(0.01, 100, 60)],
    )
    low, _, high = columns = np.sort(raw).T
    return {
        "pinball loss": np.mean(
            [
                mean_pinball_loss(y_new, q, alpha=x)
                for q, x in zip(columns, LEVELS, strict=True)
            ]
        ),
        "% covered": 100 * y_new.between(low, high).mean(),
        "% crossing": 100 * (np.diff(raw) < 0).any(1).mean(),
        "% falling": 100 * (np.diff(sweep, axis=0) < 0).any((0, 2)).mean(),
    }


def grades(model, *case):
    (X, price), (X_new, price_new) = load(*case)
    cuts = [0, *price.quantile([0.25, 0.5, 0.75]), np.inf]
    y, y_new = (pd.cut(x, cuts, labels=GRADES) for x in (price, price_new))
    if model == "boosting":
        trees = HistGradientBoostingClassifier(
            monotonic_cst={"carat": 1}, random_state=case[-1]
        )
        reached = sum(
            trees.fit(numbers(X), y >= x).predict(numbers(X_new)).astype(int)
            for x in GRADES[1:]
        )
        return {"accuracy": 100 * (reached == y_new.cat.codes).mean()}
    net = ConstrainedNeuralClassifier(constraints=model or None, random_state=case[-1])
    return {"accuracy": 100 * net.fit(X, y).score(X_new, y_new)}


CASES = {
    quantiles: ["ours", "boosting"],
    grades: ["", "increasing(carat)", "boosting"],
}


def main(split="test"):
    for run, models in CASES.items():
        runs = {x: [remembered(run, x, split, s) for s in SEEDS] for x in models}
        print_table(
            [
                {run.__name__: k or "no rule"} | {key: spread(x, key) for key in x[0]}
                for k, x in runs.items()
            ]
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
