"""Demographic parity on Adult, beside fairlearn's ExponentiatedGradient."""

import numpy as np
import pandas as pd
from common import SEEDS, data_folder, print_table, remembered, spread
from fairlearn import reductions
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import DemographicParity

TOLERANCE = 0.02


def load(split):
    """Return features, sex and income to train and to score on. No model reads sex."""
    train, test = (
        pd.read_csv(data_folder("adult") / f"{s}.csv.gz") for s in ("train", "test")
    )
    if split == "dev":
        train, test = train[:24_000], train[24_000:]
    # These take few values, and income does not rise steadily with them.
    amounts = ["capital-gain", "capital-loss"]
    for frame in (train, test):
        frame[amounts] **= 0.25
    numbers = ["age", "education-num", "hours-per-week", *amounts]
    kinds = [
        "workclass",
        "marital-status",
        "occupation",
        "relationship",
        "race",
        "native-country",
    ]
    columns = make_column_transformer(
        (StandardScaler(), numbers),
        (OneHotEncoder(min_frequency=50, handle_unknown="ignore"), kinds),
        (OneHotEncoder(min_frequency=5, handle_unknown="ignore"), amounts),
        sparse_threshold=0,
    ).fit(train)
    return [
        (
            columns.transform(f).astype(np.float32),
            f.sex.eq("Male").to_numpy(),
            f.income.eq(">50K").to_numpy(),
        )
        for f in (train, test)
    ]


def run(method, seed, split):
    (X, sex, y), (X_test, sex_test, y_test) = load(split)
    if method.startswith("fairlearn"):
        base = (
            HistGradientBoostingClassifier(random_state=seed)
            if "trees" in method
            else LogisticRegression(max_iter=500)
        )
        # fairlearn bounds each group's distance from the overall rate, not their gap.
        bound = reductions.DemographicParity(difference_bound=TOLERANCE * sex.mean())
        model = reductions.ExponentiatedGradient(base, bound).fit(
            X, y, sensitive_features=sex
        )
        predicted = model.predict(X_test, random_state=seed)
    else:
        rule = DemographicParity(-1, TOLERANCE) if method == "with the rule" else None
        model = ConstrainedNeuralClassifier(
            constraints=rule, context_columns=[-1], random_state=seed
        )
        predicted = model.fit(np.c_[X, sex], y).predict(np.c_[X_test, sex_test])
    return {
        "accuracy": (predicted == y_test).mean(),
        "gap": abs(predicted[sex_test].mean() - predicted[~sex_test].mean()),
    }


if __name__ == "__main__":
    rows = []
    for method in (
        "without the rule",
        "with the rule",
        "fairlearn, linear",
        "fairlearn, trees",
    ):
        runs = [remembered(run, method, seed, "test") for seed in SEEDS]
        rows.append({"": method} | {key: spread(runs, key, 3) for key in runs[0]})
    print_table(rows)
