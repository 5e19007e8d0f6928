"""Pickle models of raw tables, monotone rules and numbers, and a `Lagrangian`.

Run with the release whose format it stores: python tests/storage/make_table_forms.py FILE
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LinearRegression

from sklearn_constrained import (
    ConstrainedNeuralClassifier,
    ConstrainedNeuralRegressor,
    ConstrainedRegressor,
    Lagrangian,
)

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "pay": RNG.lognormal(10, 1, 60),
        "fee": 0.0,
        "city": RNG.choice(["a", "b", "c"], 60),
        "day": pd.date_range("2020-01-01", periods=60).strftime("%Y-%m-%d"),
    }
)
GRADES = np.array(["low", "mid", "top"])[np.digitize(X.pay, [15_000, 30_000])]
AMOUNTS = pd.DataFrame({"cost": X.pay / 2, "price": X.pay})
SMALL = {"module__hidden_layer_sizes": 3, "max_epochs": 4, "alpha_w": 0.05}

if __name__ == "__main__":
    new = X[:8].assign(fee=2.0, pay=X.pay[:8] * 10.0 ** np.arange(-2, 6) / 100)
    rules = ["cost <= price", "increasing(pay, price)"]
    models = [
        ConstrainedNeuralClassifier(**SMALL).fit(X, GRADES),
        ConstrainedNeuralClassifier(constraints="increasing(pay, top)", **SMALL).fit(
            X, GRADES
        ),
        ConstrainedNeuralClassifier(constraints="increasing(pay)", **SMALL).fit(
            X, np.where(GRADES == "top", "yes", "no")
        ),
        ConstrainedNeuralRegressor(constraints=rules, **SMALL).fit(X, AMOUNTS),
    ]
    cases = [(x, new, getattr(x, "predict_proba", x.predict)(new)) for x in models]
    wrapper = ConstrainedRegressor(LinearRegression(), constraints="cost >= price")
    cases.append(
        (wrapper.fit(X[["pay"]], AMOUNTS), new[["pay"]], wrapper.predict(new[["pay"]]))
    )
    lagrangian = Lagrangian("a -> b", ["a", "b"], alpha_lambda=1, d=1)
    lagrangian(p := torch.tensor([[0.9, 0.4]]))
    stored = pickle.dumps(lagrangian), p, [lagrangian(p).item() for _ in range(3)]
    Path(sys.argv[1]).write_bytes(pickle.dumps({"models": cases, "lagrangian": stored}))
