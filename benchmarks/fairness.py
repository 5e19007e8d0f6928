"""Rates on Adult: whether each bound holds on new rows, and parity beside fairlearn."""

import functools
import warnings

import numpy as np
import pandas as pd
from common import SEEDS, data_folder, print_table, remembered, spread
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained import constraints as c
from sklearn_constrained.metrics import violation_report

TOLERANCE = 0.02
# The last two columns of X hold the sex, and ten groups by sex and age.
SEX, TEN_GROUPS = -2, -1
RULES = {
    "Parity of the sexes within 0.02": c.DemographicParity(SEX, TOLERANCE),
    "Equal opportunity within 0.05": c.EqualOpportunity(SEX, 0.05),
    "Equalized odds within 0.05": c.EqualizedOdds(SEX, 0.05),
    "Recall at least 0.9": c.MinRecall(True, 0.9),
    "Precision at least 0.85": c.MinPrecision(True, 0.85),
    "At most 0.1 positive": c.MaxRate(True, 0.1),
    "Parity of ten groups within 0.05": c.DemographicParity(TEN_GROUPS, 0.05),
}


@functools.cache
def load(split, n_rows=None, seed=0):
    """Return X and income to train and to score on. No model reads the last two columns."""
    train, test = (
        pd.read_csv(data_folder("adult") / f"{s}.csv.gz") for s in ("train", "test")
    )
    if split == "dev":
        train, test = train[:24_000], train[24_000:]
    if n_rows:
        train = train.sample(n_rows, random_state=seed)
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

    def encode(frame):
        sex = frame.sex.eq("Male").to_numpy()
        groups = 5 * sex + np.digitize(frame.age, [26, 33, 41, 50])
        X = np.column_stack([columns.transform(frame), sex, groups])
        return X.astype(np.float32), frame.income.eq(">50K").to_numpy()

    return encode(train), encode(test)


def run(rule, n_rows, seed, split, trains_on_it=True, **params):
    train, test = load(split, n_rows, seed)
    model = ConstrainedNeuralClassifier(
        constraints=RULES[rule] if trains_on_it else None,
        context_columns=[SEX, TEN_GROUPS],
        random_state=seed,
        **params,
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(*train)
    rows = violation_report(model, *test, constraints=RULES[rule]).values()
    worst = min if "least" in rule else max
    return {
        "accuracy": model.score(*test),
        "gap or rate": worst(row.gap for row in rows),
        "warned": float(bool(caught)),
    }


def run_fairlearn(base, seed, split):
    from fairlearn import reductions

    (X, y), (X_test, y_test) = load(split)
    sex, sex_test = X[:, SEX] > 0, X_test[:, SEX] > 0
    model = (
        HistGradientBoostingClassifier(random_state=seed)
        if base == "trees"
        else LogisticRegression(max_iter=500)
    )
    # fairlearn bounds each group's distance from the overall rate, not their gap.
    bound = reductions.DemographicParity(difference_bound=TOLERANCE * sex.mean())
    model = reductions.ExponentiatedGradient(model, bound).fit(
        X[:, :SEX], y, sensitive_features=sex
    )
    predicted = model.predict(X_test[:, :SEX], random_state=seed)
    return {
        "accuracy": (predicted == y_test).mean(),
        "gap or rate": abs(predicted[sex_test].mean() - predicted[~sex_test].mean()),
    }


def row(name, runs):
    return {"": name} | {key: spread(runs, key, 3) for key in runs[0]}


if __name__ == "__main__":
    for n_rows in (6000, None):
        plain = [
            remembered(run, next(iter(RULES)), n_rows, s, "test", False) for s in SEEDS
        ]
        print_table(
            [row(f"{n_rows or 'All'} rows, no rule", plain)]
            + [
                row(name, [remembered(run, name, n_rows, s, "test") for s in SEEDS])
                for name in RULES
            ]
        )
    print_table(
        [
            row(
                f"fairlearn, {base}",
                [remembered(run_fairlearn, base, s, "test") for s in SEEDS],
            )
            for base in ("linear", "trees")
        ]
    )
