"""Rates on Adult and credit defaults: how often each bound holds on new rows, and at what cost.

Usage: python fairness.py [PART ...] [dev]

The parts are wrapper, network, estimators, small, fairlearn, one_row and cost.
"""

import functools
import sys
import time
import warnings

import numpy as np
import pandas as pd
from common import data_folder, print_table, race, remembered
from heuristics_data import read
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_constrained import ConstrainedClassifier, ConstrainedNeuralClassifier
from sklearn_constrained import constraints as c
from sklearn_constrained.metrics import (
    violation_report_from_predictions,
)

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

POLICY = """
overdrawn: BILL_AMT1 > 1.0 * LIMIT_BAL -> not approve
increasing(LIMIT_BAL, approve)
demographic_parity(sex, 0.03, label=approve)
min_recall(decline, 0.6)
"""

# Every kind of estimator is tried under these, with 2,000 rows and 40 splits.
USUAL = {"Parity within 0.08": lambda name: c.DemographicParity("sex", 0.08)} | {
    x: RULES[x] for x in ("Recall at least 0.9", "At most 0.1 positive")
}
ESTIMATORS = {
    "logistic regression": LogisticRegression(),
    "tree": DecisionTreeClassifier(max_depth=4),
    "forest": RandomForestClassifier(30, min_samples_leaf=2),
    "wrapper": HistGradientBoostingClassifier(),
}


@functools.cache
def whole(name):
    if name == "ws_sms":
        parts = [read(name, x) for x in ("train", "dev", "test")]
        texts = pd.concat([x[0] for x in parts], ignore_index=True)
        return texts, np.concatenate([x[1] for x in parts]) == "spam"
    parts = (pd.read_csv(data_folder(name) / f"{x}.csv.gz") for x in ("train", "test"))
    X = pd.concat(parts, ignore_index=True).rename(columns={"SEX": "sex"})
    y = X.pop("income").eq(">50K") if name == "adult" else X.pop("default").eq(1)
    return X.astype(
        dict.fromkeys(X.select_dtypes(exclude="number"), "category")
    ), y.to_numpy()


def split(name, seed, n_rows=6000):
    X, y = whole(name)
    order = np.random.default_rng(seed).permutation(len(X))
    parts = np.split(order[: 20_000 if n_rows == 2000 else None], [n_rows])
    return [(X.iloc[rows], y[rows]) for rows in parts]


def estimator(kind, rules, seed, name=None):
    """The "wrapper" is around boosting."""
    is_text = name == "ws_sms"
    if kind == "network":
        return ConstrainedNeuralClassifier(
            constraints=rules,
            preprocessor=TfidfVectorizer() if is_text else "auto",
            random_state=seed,
        )
    steps = []
    if is_text and kind == "wrapper":
        steps = [TfidfVectorizer(max_features=100), FunctionTransformer(dense)]
    elif is_text:
        steps = [TfidfVectorizer()]
    elif kind != "wrapper":
        categories = make_column_selector(dtype_include="category")
        encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        steps = [
            make_column_transformer((encoder, categories), remainder=StandardScaler())
        ]
    inner = make_pipeline(*steps, ESTIMATORS[kind]) if steps else ESTIMATORS[kind]
    return ConstrainedClassifier(inner, constraints=rules, random_state=seed)


def dense(X):
    return X.toarray()


def run(kind, name, rule, seed, n_rows=6000):
    train, (X, y) = split(name, seed, n_rows)
    model, start = (
        estimator(kind, (RULES | USUAL)[rule](name), seed, name),
        time.perf_counter(),
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            model.fit(*train)
        except ValueError as error:
            if "closes the gap" not in str(error):
                raise
            return {"held": False, "warned": True}
    seconds = time.perf_counter() - start
    predicted = model.predict(X)
    rows = violation_report_from_predictions(
        predicted, constraints=model.constraints, X=X, y_true=y
    ).values()
    return {
        "held": not any(x.count for x in rows),
        "warned": any("promised" in str(x.message) for x in caught),
        "gap or rate": max(x.gap for x in rows),
        "accuracy": (predicted == y).mean(),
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


def estimators():
    """Each kind of estimator, under a floor, a ceiling and parity."""
    for name in (*SETS, "ws_sms"):
        rows = []
        for kind in ESTIMATORS:
            for rule in list(USUAL)[name == "ws_sms" :]:
                runs = [remembered(run, kind, name, rule, s, 2000) for s in range(40)]
                rows.append(summary(f"{kind}, {name}: {rule}", runs))
        print_table(rows)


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


def one_row():
    """Under a whole policy, five folds' models decide below 10,000 rows, and one above."""
    rows = []
    for n_rows, n_models in ((6000, 5), (12_000, 1)):
        (X, y), _ = split("credit_default", 0, n_rows)
        model = estimator("wrapper", POLICY, 0).fit(
            X, np.where(y, "decline", "approve")
        )
        calls = {"ours": model.predict, "one model": model.estimator_.predict_proba}
        times = race({k: functools.partial(x, X[:1]) for k, x in calls.items()}, 300)
        ratio = times["ours"] / (n_models * times["one model"])
        rows.append(
            {
                "training rows": n_rows,
                "ms": f"{1000 * times['ours']:.1f}",
                "ratio to the models' own calls": f"{ratio:.1f}",
            }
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
    X, y = split("adult", 0, 30_000)[0]
    times |= race(
        {
            "30,000 rows: one plain fit": lambda: HistGradientBoostingClassifier().fit(
                X, y
            ),
            "30,000 rows: the wrapper": lambda: model.fit(X, y),
        }
    )
    for n_groups in (5, 50):
        X, y = split("adult", 0, 5000)[0]
        X = X.assign(sex=pd.qcut(X["age"].rank(method="first"), n_groups, labels=False))
        many = estimator("wrapper", c.DemographicParity("sex", 0.2), 0)
        with warnings.catch_warnings(action="ignore"):
            times |= race({f"{n_groups} groups": functools.partial(many.fit, X, y)}, 1)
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
        "estimators",
        "small",
        "fairlearn",
        "one_row",
        "cost",
    ]:
        coverage(part) if part in ("wrapper", "network") else globals()[part]()
