"""Pickle models with prices, chains, grades, quantiles, rules across rows and own modules.

Run with the release whose format it stores: python tests/storage/make_policy_forms.py FILE
"""

import pickle
import sys
from pathlib import Path

import pandas as pd
from sklearn.linear_model import LogisticRegression
from torch import nn

from sklearn_constrained import (
    ConstrainedClassifier,
    ConstrainedNeuralClassifier,
    ConstrainedNeuralRegressor,
)

if __name__ == "__main__":
    from make_table_forms import AMOUNTS, GRADES, SMALL, X

    X = X[["pay", "city"]].assign(pay=X["pay"] / 10_000, size=range(60))
    grades = pd.Series(pd.Categorical(GRADES, ["low", "mid", "top"], ordered=True))
    rates = "demographic_parity(city, 0.3, label=top)\nmin_recall(low, 0.7)"
    own = nn.Sequential(nn.Linear(2, 3), nn.Softmax(1))
    fits = [
        (ConstrainedNeuralClassifier(constraints=rates, **SMALL), GRADES),
        (
            ConstrainedNeuralClassifier(
                constraints="increasing(pay, top)\nsize * 2 > 90 -> not mid", **SMALL
            ),
            GRADES,
        ),
        (ConstrainedNeuralClassifier(constraints="increasing(pay)", **SMALL), grades),
        (
            ConstrainedNeuralClassifier(
                module=own, context_columns=["city"], max_epochs=4
            ),
            GRADES,
        ),
        (
            ConstrainedNeuralRegressor(
                constraints="cost <= price\nincreasing(pay, price)", **SMALL
            ),
            AMOUNTS,
        ),
        (
            ConstrainedNeuralRegressor(
                constraints='city == "a" -> cost >= 9000', quantiles=[0.2], **SMALL
            ),
            AMOUNTS,
        ),
        (ConstrainedClassifier(LogisticRegression(), constraints=rates), GRADES),
        (
            ConstrainedClassifier(
                LogisticRegression(), constraints="per(city, at_most(3, top))"
            ),
            GRADES,
        ),
    ]
    cases = [(model.fit(X, y), X, model.predict(X)) for model, y in fits]
    Path(sys.argv[1]).write_bytes(pickle.dumps(cases))
