"""Rates that hold on new data, policies around other models, and explanations."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from sklearn_constrained import (
    ConstrainedClassifier,
    ConstrainedNeuralClassifier,
    ConstrainedRegressor,
    load,
)
from sklearn_constrained.constraints import Column, Hierarchy, Implies, Not, parse_rules
from sklearn_constrained.metrics import (
    explain_predictions,
    violation_report,
    violation_report_from_predictions,
)

POLICY = """
overdrawn: debt > 0.4 * income -> not approve
increasing(income, approve)
demographic_parity(sex, 0.1, label=approve)
min_recall(decline, 0.85)
"""


def applicants(n, seed=0):
    rng = np.random.default_rng(seed)
    is_male = rng.random(n) < 0.5
    X = pd.DataFrame(
        {
            "income": rng.uniform(1, 9, n),
            "sex": np.where(is_male, "m", "f"),
            "debt": rng.exponential(0.5, n),
            "years": rng.normal(3.0 * is_male),
        }
    )
    merit = X["income"] - 6 + 0.7 * X["years"] + rng.logistic(size=n)
    return X, np.where(
        (merit > 0) & (X["debt"] <= 0.4 * X["income"]), "approve", "decline"
    )


NEW = applicants(20_000, 99)


def wrapper(rules, estimator=None, **params):
    estimator = LogisticRegression() if estimator is None else estimator
    return ConstrainedClassifier(
        estimator,
        constraints=rules,
        **{"context_columns": ["sex"], "random_state": 0} | params,
    )


def network(rules, **params):
    return ConstrainedNeuralClassifier(
        constraints=rules, max_epochs=8, alpha_w=0.01, random_state=0, **params
    )


def boosters():
    import lightgbm
    import xgboost

    return [
        HistGradientBoostingClassifier(max_iter=20, max_depth=3),
        lightgbm.LGBMClassifier(n_estimators=20, max_depth=3, verbose=-1, n_jobs=1),
        xgboost.XGBClassifier(n_estimators=20, max_depth=3, n_jobs=1),
    ]


@pytest.mark.parametrize(
    "rule",
    [
        "demographic_parity(sex, 0.12, label=approve)",
        "demographic_parity(sex, ratio=0.8, label=approve)",
        "equal_opportunity(sex, 0.1, label=approve)",
        "min_recall(approve, 0.9)",
        "min_recall(approve, 0.8, column=sex)",
        "min_precision(approve, 0.88)",
        "max_rate(approve, 0.2)",
    ],
)
def test_a_rate_holds_on_new_rows_most_of_the_time(rule):
    models = [wrapper(rule, cv=3).fit(*applicants(1500, seed)) for seed in range(8)]
    assert sum(not violation_report(x, *NEW).total for x in models) >= 7
    assert min(x.score(*NEW) for x in models) > 0.65
    assert violation_report(
        wrapper(None).fit(*applicants(1500)), *NEW, constraints=rule
    ).total


def test_a_recall_floor_is_the_binomial_order_statistic():
    X, y = applicants(500, 1)
    seen, labels = applicants(500)
    frozen = FrozenEstimator(LogisticRegression().fit(seen.drop(columns="sex"), labels))
    model, n = (
        wrapper("min_recall(approve, 0.9)", frozen).fit(X, y),
        (y == "approve").sum(),
    )
    fewest = int(stats.binom.ppf(0.9, n, 0.9)) + 1
    assert (model.predict(X)[y == "approve"] == "approve").sum() == fewest
    (found,) = model.rates_.values()
    assert found == pytest.approx(
        {
            "bound": 0.9,
            "estimate": fewest / n,
            "confidence_bound": stats.beta.ppf(0.1, fewest, n - fewest + 1),
            "n_rows": n,
        }
    )
    np.testing.assert_array_equal(
        model.predict_proba(X), frozen.predict_proba(X.drop(columns="sex"))
    )


def test_out_of_fold_the_added_miss_counts_as_little_as_a_row():
    model = wrapper("min_recall(approve, 0.8)").fit(*applicants(200))
    (found,) = model.rates_.values()
    hits = found["estimate"] * found["n_rows"]
    misses = found["n_rows"] - hits
    assert found["confidence_bound"] == pytest.approx(
        stats.beta.ppf(0.1, 0.6 * hits, 0.6 * (misses + 1))
    )


@pytest.mark.filterwarnings("ignore:.*cannot be promised")
@pytest.mark.parametrize("seed", range(4))
def test_the_median_of_shallow_trees_still_tells_rows_apart(seed):
    X, is_benign = load_breast_cancer(return_X_y=True)
    rows = np.random.default_rng(seed).permutation(len(X))[:200]
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    model = wrapper("min_recall(0, 0.9)", tree, context_columns=None)
    assert set(model.fit(X[rows], is_benign[rows]).predict(X[rows])) == {0, 1}


def test_a_floor_leaves_the_networks_probabilities_as_they_were():
    X, y = applicants(300)
    model = network("min_recall(approve, 0.9)").fit(X, y)
    assert (model.settings_.rate_folds, model.multipliers_.tolist()) == (4, [0])
    np.testing.assert_array_equal(
        model.predict_proba(X), network(None, average=True).fit(X, y).predict_proba(X)
    )
    assert violation_report(model, *NEW).total == 0


def test_a_frozen_estimator_keeps_its_columns_and_must_be_monotone_already():
    X, y = applicants(400)
    X, rules = (
        X.assign(sex=X["sex"].eq("m")),
        "increasing(income, approve)\nmax_rate(approve, 0.3)",
    )
    trees = HistGradientBoostingClassifier(
        max_iter=10, monotonic_cst={"income": -1}
    ).fit(X, y)
    model = wrapper(rules, FrozenEstimator(trees)).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), trees.predict_proba(X))
    with pytest.raises(ValueError, match="needs 1 for its column"):
        wrapper("increasing(debt, decline)", FrozenEstimator(trees)).fit(X, y)


def test_weights_count_in_a_rate_of_an_array_of_labels():
    X = np.random.default_rng(0).normal(size=(600, 2))
    Y, weights = X > [0, 0.5], np.where(X[:, 0] > 1, 5.0, 1.0)
    model = ConstrainedClassifier(
        DecisionTreeClassifier(min_samples_leaf=5),
        constraints="max_rate(0, 0.7)",
        weighted_rates=True,
        random_state=0,
    )
    (rate,) = model.fit(X, Y, sample_weight=weights).rates_.values()
    assert rate["estimate"] == pytest.approx(
        np.average(model.predict(X)[:, 0], weights=weights), abs=0.03
    )
    assert rate["confidence_bound"] <= 0.7


@pytest.mark.parametrize(
    "make", [wrapper, pytest.param(network, marks=pytest.mark.slow)]
)
def test_only_a_group_aware_decision_reads_the_group(make):
    X, y = applicants(1500)
    other, rule = (
        X.assign(sex=X["sex"].map({"m": "f", "f": "m"})),
        "demographic_parity(sex, 0.1, label=approve)",
    )
    blind = make(rule, context_columns=[]).fit(X, y)
    np.testing.assert_array_equal(blind.predict(X), blind.predict(other))
    np.testing.assert_array_equal(
        blind.predict(X), blind.predict(X.drop(columns="sex"))
    )
    aware = make(rule, group_aware=True, context_columns=["sex"]).fit(X, y)
    assert (aware.predict(X) != aware.predict(other)).any()
    assert violation_report(aware, *NEW).total == 0


def test_too_few_rows_get_the_safest_decision_and_a_warning():
    with pytest.warns(
        UserWarning,
        match=r"The rows support only 0\.\d+. The rate counts \d+ rows, and needs about \d+",
    ):
        model = wrapper("min_recall(approve, 0.99)").fit(*applicants(80))
    assert next(iter(model.rates_.values()))["estimate"] == 1
    assert set(model.predict(NEW[0])) == {"approve", "decline"}


@pytest.mark.filterwarnings("ignore:.*cannot be promised")
def test_a_gap_that_is_only_noise_costs_no_accuracy():
    for seed in range(6):
        X, y = applicants(600, seed)
        X["sex"] = np.random.default_rng(seed + 50).permutation(X["sex"].to_numpy())
        fair = wrapper("demographic_parity(sex, 0.05, label=approve)").fit(X, y)
        idle = wrapper("demographic_parity(sex, 1.0, label=approve)").fit(X, y)
        np.testing.assert_array_equal(fair.predict(X), idle.predict(X))
        assert fair.score(*NEW) > wrapper(None).fit(X, y).score(*NEW) - 0.005


def test_a_floor_holds_for_a_label_that_the_model_never_predicts():
    (X, y), timid = (
        applicants(1500),
        LogisticRegression(C=1e-4, class_weight={"approve": 0.2}),
    )
    assert set(wrapper(None, timid).fit(X, y).predict(X)) == {"decline"}
    assert (
        violation_report(
            wrapper("min_recall(approve, 0.8)", timid).fit(X, y), *NEW
        ).total
        == 0
    )


def test_conflicting_rates_are_named():
    with pytest.raises(ValueError, match=r"conflict.*MinRecall.*MaxRate"):
        wrapper("min_recall(approve, 0.9)\nmax_rate(approve, 0.1)").fit(
            *applicants(500)
        )


@pytest.mark.parametrize("position", range(3))
def test_a_whole_policy_holds_around_boosting(position, tmp_path):
    search = GridSearchCV(
        wrapper(POLICY, boosters()[position], context_columns=None, cv=3),
        {"rate_confidence": [0.95]},
        cv=2,
    )
    model = search.fit(*applicants(3000)).best_estimator_
    X, y = NEW[0][:3000], NEW[1][:3000]
    report = violation_report(search, X, y)
    assert report.total == 0
    assert {x.status for x in report.values()} == {"guaranteed", "calibrated"}
    approved = [
        model.predict(X.assign(income=x)) == "approve" for x in np.linspace(0, 12, 13)
    ]
    assert np.diff(np.array(approved, int), axis=0).min() == 0
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="trusted=") as error:
        load(tmp_path / "model")
    trusted = re.findall(r"'([\w.]+)'", str(error.value))
    for copy in (
        load(tmp_path / "model", trusted=trusted),
        pickle.loads(pickle.dumps(model)),
    ):
        np.testing.assert_array_equal(copy.predict(X), model.predict(X))
        assert copy.rates_ == model.rates_


@pytest.mark.slow
def test_a_network_stores_its_prices(tmp_path):
    model = network(POLICY).fit(*applicants(2000))
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model").predict(NEW[0]), model.predict(NEW[0])
    )
    assert model.net_.head.found["prices"]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LogisticRegression(), "neither monotonic_cst"),
        (
            make_pipeline(
                FunctionTransformer(np.sin), HistGradientBoostingClassifier()
            ),
            "Pipeline",
        ),
        (HistGradientBoostingClassifier(monotonic_cst={"income": 1}), "needs -1"),
    ],
)
def test_a_monotone_rule_that_the_estimator_cannot_keep_is_refused(estimator, message):
    with pytest.raises(ValueError, match=message):
        wrapper("increasing(income, approve)", estimator).fit(*applicants(100))


def test_a_rate_cannot_be_added_after_the_fit():
    model = (
        wrapper(None)
        .fit(*applicants(100))
        .set_params(constraints="max_rate(approve, 0.1)")
    )
    with pytest.raises(ValueError, match="Fit again"):
        model.predict(NEW[0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("debt / income > 0.4", [1, 0, 1, 0, 0]),
        ("debt > 0.4 * income", [1, 0, 1, 0, 0]),
        ("not (debt + 1) / income <= 0.75 and income != 2 * debt", [0, 0, 1, 0, 0]),
        ("(debt - income < 0 or debt + 0 == 0)", [1, 1, 0, 1, 0]),
    ],
)
def test_arithmetic_in_a_condition_follows_numpy(text, expected):
    X = pd.DataFrame({"debt": [1, 1, 1, 0, np.nan], "income": [2, 4, 0, 0, 1]})
    (rule,) = parse_rules(f"{text} -> not yes")
    trees = HistGradientBoostingClassifier(max_iter=1)
    with_text = ConstrainedClassifier(trees, constraints=str(rule)).fit(
        X, ["yes"] * 4 + ["no"]
    )
    assert (with_text.predict(X) == "no").tolist() == list(map(bool, expected))


def test_beside_a_monotone_rule_a_ratio_is_shown_multiplied_out():
    ratio = Implies(Column("debt") / Column("income") > 0.4, Not("approve"))
    with pytest.raises(ValueError, match=r"`debt > 0\.4 \* income`"):
        network([ratio, "increasing(income, approve)"]).fit(*applicants(100))
    with pytest.raises(ValueError, match="the other way"):
        network("debt < 0.4 * income -> not approve\nincreasing(income, approve)").fit(
            *applicants(100)
        )


@pytest.mark.parametrize("make", [wrapper, network])
def test_an_explanation_names_the_rule_that_changed_each_row(make):
    rules = {
        "overdrawn": "debt > 0.4 * income -> not approve",
        "budget": "max_rate(approve, 0.25)",
    }
    model, X = (
        make_pipeline(FunctionTransformer(), make(rules)).fit(*applicants(800)),
        NEW[0][5000:9000],
    )
    table = explain_predictions(model, X)
    assert table.index.equals(X.index)
    assert table["prediction"].tolist() == model.predict(X).tolist()
    is_changed, is_overdrawn = (
        table["prediction"] != table["without_rules"],
        X["debt"] > 0.4 * X["income"],
    )
    assert (
        table["rules"].map("".join).tolist()
        == np.select(
            [is_changed & is_overdrawn, is_changed], ["overdrawn", "budget"], ""
        ).tolist()
    )
    assert is_changed.mean() > 0.05


def test_an_explanation_of_numbers():
    X = pd.DataFrame({"x": [-1.0, 1, 2]})
    model = ConstrainedRegressor(
        LinearRegression(), constraints={"floor": "y >= 0"}
    ).fit(X, X["x"].rename("y"))
    table = explain_predictions(model, X)
    np.testing.assert_allclose(
        table[["prediction", "without_rules"]], [[0, -1], [1, 1], [2, 2]]
    )
    assert table["rules"].tolist() == [["floor"], [], []]


def test_the_interval_of_a_gap_is_newcombes():
    # The first example of Newcombe (1998): 56 of 70 against 48 of 80.
    X, predicted = (
        pd.DataFrame({"g": ["a"] * 70 + ["b"] * 80}),
        np.repeat([1, 0, 1, 0], [56, 14, 48, 32]),
    )
    report = violation_report_from_predictions(
        predicted, constraints="demographic_parity(g, 0.1)", X=X
    )
    assert next(iter(report.values())).interval == pytest.approx(
        (0.0524, 0.3339), abs=1e-4
    )


def test_no_rule_is_named_where_only_an_unshown_parent_changed():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = [
        {"cat", "plant"} if x > 1 else {"dog"} if x > 0 else {"plant"} for x in X[:, 0]
    ]
    tree = Hierarchy.from_dict({"animal": ["cat", "dog"], "plant": None})
    model = ConstrainedNeuralClassifier(constraints=tree, max_epochs=8, random_state=0)
    table = explain_predictions(model.fit(X, y), X)
    is_changed = table["prediction"] != table["without_rules"]
    assert (table["rules"].map(bool) == is_changed).all()
