"""Rates on Adult and credit defaults: how often each bound holds on new rows, and at what cost.

Usage: python fairness.py [wrapper | network | small | fairlearn | policy | cost] [dev]
"""

import functools
import sys
import time
import warnings

import numpy as np
import pandas as pd
from common import data_folder, print_table, race, remembered
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from sklearn_constrained import ConstrainedClassifier, ConstrainedNeuralClassifier
from sklearn_constrained import constraints as c
from sklearn_constrained.metrics import violation_report

# The splits that are scored share no seed with those on which settings were chosen.
SPLITS = range(100, 112) if "dev" in sys.argv else range(20)
SETS = {"adult": 0.8, "credit_default": 0.6}
RULES = {
    "Parity within 0.03": lambda name: c.DemographicParity("sex", 0.03),
    "Equal opportunity within 0.08": lambda name: c.EqualOpportunity("sex", 0.08),
    "Recall at least 0.9": lambda name: c.MinRecall(True, 0.9),
    "Precision at least 0.8 or 0.6": lambda name: c.MinPrecision(True, SETS[name]),
    "At most 0.1 positive": lambda name: c.MaxRate(True, 0.1),
}


@functools.cache
def whole(name):
    parts = (pd.read_csv(data_folder(name) / f"{x}.csv.gz") for x in ("train", "test"))
    X = pd.concat(parts, ignore_index=True).rename(columns={"SEX": "sex"})
    y = X.pop("income").eq(">50K") if name == "adult" else X.pop("default").eq(1)
    return X.astype(
        dict.fromkeys(X.select_dtypes(exclude="number"), "category")
    ), y.to_numpy()


def split(name, seed, n_rows=6000):
    X, y = whole(name)
    parts = np.split(np.random.default_rng(seed).permutation(len(X)), [n_rows])
    return [(X.iloc[rows], y[rows]) for rows in parts]


def estimator(kind, rules, seed):
    if kind == "network":
        return ConstrainedNeuralClassifier(constraints=rules, random_state=seed)
    return ConstrainedClassifier(
        HistGradientBoostingClassifier(), constraints=rules, random_state=seed
    )


def run(kind, name, rule, seed, n_rows=6000):
    train, (X, y) = split(name, seed, n_rows)
    model, start = estimator(kind, RULES[rule](name), seed), time.perf_counter()
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(*train)
    seconds = time.perf_counter() - start
    rows = violation_report(model, X, y).values()
    return {
        "held": not any(x.count for x in rows),
        "warned": any("promised" in str(x.message) for x in caught),
        "gap or rate": max(x.gap for x in rows),
        "accuracy": model.score(X, y),
        "probability less share": model.predict_proba(X)[:, 1].mean() - y.mean(),
        "seconds": seconds,
    }


def run_fairlearn(method, seed):
    from fairlearn import postprocessing, reductions

    (X, y), (X_new, y_new) = split("adult", seed)
    sex, sex_new = X["sex"].eq("Male").to_numpy(), X_new["sex"].eq("Male").to_numpy()
    X, X_new = X.drop(columns="sex"), X_new.drop(columns="sex")
    trees, start = (
        HistGradientBoostingClassifier(random_state=seed),
        time.perf_counter(),
    )
    if method == "ExponentiatedGradient":
        # fairlearn bounds each group's distance from the overall rate, and not their gap.
        bound = reductions.DemographicParity(difference_bound=0.03 * sex.mean())
        model, given = reductions.ExponentiatedGradient(trees, bound), {}
    else:
        model = postprocessing.ThresholdOptimizer(
            estimator=trees, predict_method="predict_proba"
        )
        given = {"sensitive_features": sex_new}
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, y, sensitive_features=sex)
    seconds = time.perf_counter() - start
    predicted = np.asarray(model.predict(X_new, random_state=seed, **given))
    gap = abs(predicted[sex_new].mean() - predicted[~sex_new].mean())
    return {
        "held": gap <= 0.03,
        "warned": False,
        "gap or rate": gap,
        "accuracy": (predicted == y_new).mean(),
        "seconds": seconds,
    }


def summary(title, runs):
    runs = pd.DataFrame(runs)
    quiet = runs[~runs.pop("warned").astype(bool)]
    held = {
        "held, unwarned": f"{quiet['held'].sum():.0f} of {len(quiet)}",
        "held in all": f"{runs.pop('held').sum():.0f} of {len(runs)}",
    }
    return (
        {"": title}
        | held
        | {k: f"{x.mean():.3f} ± {x.std():.3f}" for k, x in runs.items()}
    )


def coverage(kind):
    for name in SETS:
        print_table(
            [
                summary(
                    f"{kind}, {name}: {x}",
                    [remembered(run, kind, name, x, s) for s in SPLITS],
                )
                for x in RULES
            ]
        )


def small():
    cases = [(kind, name) for kind in ("wrapper", "network") for name in SETS]
    print_table(
        [
            summary(
                f"{case}, 200 rows",
                [remembered(run, *case, "Recall at least 0.9", s, 200) for s in SPLITS],
            )
            for case in cases
        ]
    )


def fairlearn():
    methods = "ExponentiatedGradient", "ThresholdOptimizer"
    print_table(
        [summary(x, [remembered(run_fairlearn, x, s) for s in SPLITS]) for x in methods]
    )


def policy():
    """All kinds of rule at once, on the credit data."""
    rules = """
    overdrawn: BILL_AMT1 > 1.0 * LIMIT_BAL -> not approve
    increasing(LIMIT_BAL, approve)
    demographic_parity(sex, 0.03, label=approve)
    min_recall(decline, 0.6)
    """
    rows = []
    for seed in SPLITS[:5]:
        train, new = (
            (X, np.where(y, "decline", "approve"))
            for X, y in split("credit_default", seed)
        )
        model = estimator("wrapper", rules, seed).fit(*train)
        report = violation_report(model, *new)
        rows.append(
            {"accuracy": f"{model.score(*new):.3f}"}
            | {k: x.count for k, x in report.items()}
        )
    print_table(rows)


def cost():
    (X, y), _ = split("adult", 0)
    model = estimator("wrapper", c.DemographicParity("sex", 0.03), 0)
    times = race(
        {
            "one plain fit": lambda: HistGradientBoostingClassifier().fit(X, y),
            "the wrapper": lambda: model.fit(X, y),
        }
    )
    times |= {
        x: run_fairlearn(x, 0)["seconds"]
        for x in ("ExponentiatedGradient", "ThresholdOptimizer")
    }
    times["the network"] = run("network", "adult", "Parity within 0.03", 0)["seconds"]
    X, y = whole("credit_default")
    frozen = FrozenEstimator(LogisticRegression().fit(X[["PAY_0", "PAY_2", "AGE"]], y))
    rows = np.random.default_rng(0).integers(len(X), size=10**6)
    X, y = X[["PAY_0", "PAY_2", "AGE", "sex"]].iloc[rows], y[rows]
    model = ConstrainedClassifier(
        frozen, constraints=[c.DemographicParity("sex", 0.03), c.MinRecall(True, 0.6)]
    )
    times |= race({"two rates on a million rows": lambda: model.fit(X, y)}, 1)
    print_table([{"fit": k, "seconds": f"{x:.2f}"} for k, x in times.items()])


if __name__ == "__main__":
    for part in [x for x in sys.argv[1:] if x != "dev"] or [
        "wrapper",
        "network",
        "small",
        "fairlearn",
        "policy",
        "cost",
    ]:
        coverage(part) if part in ("wrapper", "network") else globals()[part]()
