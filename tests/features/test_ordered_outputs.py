"""Monotone outputs beside others, grades, quantiles and conditional bounds."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from sklearn_constrained import (
    ConstrainedNeuralClassifier,
    ConstrainedNeuralRegressor,
    ConstrainedRegressor,
    load,
)
from sklearn_constrained.constraints import Hierarchy, Increasing
from sklearn_constrained.metrics import violation_report

pytestmark = pytest.mark.filterwarnings("ignore:The gold labels", "ignore:y is far")
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "x": rng.uniform(0, 4, 150),
        "z": rng.normal(size=150),
        "cut": rng.choice(["good", "ideal"], 150),
    }
)
GRADES = ["low", "mid", "high", "top"]
grades = pd.cut(X["x"], range(5), labels=GRADES)
numbers = pd.DataFrame({"a": X["x"], "b": 2 * X["x"] + 1, "c": 3 * X["x"] + 1})
SWEEP = [-100, *np.linspace(0, 4, 15), 100]


def with_random_weights(model, y):
    model.set_params(max_epochs=1, random_state=0).fit(X, y)
    for seed in range(3):
        generator = torch.Generator().manual_seed(seed)
        for weight in model.net_.module_.parameters():
            weight.data.normal_(std=0.3 * (1 + seed), generator=generator)
        yield model


def steps(predict):
    """Return the change of a prediction from each value of x to the next."""
    swept = np.asarray(predict(pd.concat([X[:40].assign(x=x) for x in SWEEP])), float)
    return np.diff(swept.reshape(len(SWEEP), 40, -1), axis=0)


@pytest.mark.parametrize("params", [{}, {"alpha_lambda": 0.1}, {"rescaling": "margin"}])
@pytest.mark.parametrize(
    "others", ["", "z > 0 -> not mid\nz > 1 -> not low\nx < 1 -> not top"]
)
def test_two_classes_stay_monotone_in_probability_and_decision(others, params):
    model = ConstrainedNeuralClassifier(
        constraints=f"increasing(x, top)\ndecreasing(x, low)\n{others}", **params
    )
    for _ in with_random_weights(model, grades.astype(str)):
        for label, sign in (("top", 1), ("low", -1)):
            assert (
                sign * steps(lambda X, k=label: model.predict_node_proba(X)[k])
            ).min() > -1e-4
            assert (sign * steps(lambda X, k=label: model.predict(X) == k)).min() == 0


@pytest.mark.parametrize(
    ("rules", "y", "label"),
    [
        ("a -> b\nmutually_exclusive(a, c)", numbers > [2, 3, 99], "a"),
        (
            "one == top -> two == top",
            pd.DataFrame({"one": grades.astype(str), "two": grades.astype(str)}),
            ("one", "top"),
        ),
        (
            Hierarchy(
                {"low": "cheap", "mid": "cheap", "high": "dear", "top": "dear"}.items()
            ),
            grades.astype(str),
            "dear",
        ),
    ],
)
def test_a_label_stays_monotone_while_those_tied_to_it_read_the_column(rules, y, label):
    model = ConstrainedNeuralClassifier(constraints=[rules, Increasing("x", label)])
    for _ in with_random_weights(model, y):
        assert steps(lambda X: model.predict_node_proba(X)[label]).min() > -1e-4
    model.set_params(max_epochs=80, alpha_w=0.02).fit(X, y)
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize(
    "others", ["", "z > 0 -> not mid\nx > 3 -> not low\nx < 1 -> not top"]
)
def test_no_grade_falls(others):
    model = ConstrainedNeuralClassifier(constraints=f"increasing(x)\n{others}")
    for _ in with_random_weights(model, grades):
        falling = [model.classes_.tolist().index(x) for x in GRADES[::-1]]
        assert (
            steps(lambda X, k=falling: model.predict_proba(X)[:, k].cumsum(1)).min()
            > -1e-4
        )
        assert steps(lambda X: list(map(GRADES.index, model.predict(X)))).min() == 0
        median = (model.predict_proba(X)[:, falling].cumsum(1) > 0.5).argmax(1)
        assert model.predict(X).tolist() == [GRADES[::-1][i] for i in median]


def test_grades_come_from_polars_and_are_stored(tmp_path):
    y = pl.Series(grades.tolist(), dtype=pl.Enum(GRADES))
    model = ConstrainedNeuralClassifier(
        constraints="increasing(x)", max_epochs=80, alpha_w=0.02, random_state=0
    ).fit(X, y)
    assert model.score(X, y) > 0.9
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model").predict_proba(X), model.predict_proba(X)
    )
    assert violation_report(model, X).total == 0


def test_an_audit_sees_a_middle_grade_fall_in_any_model():
    for y, is_broken in (
        (grades, False),
        (grades.map({"low": "mid", "mid": "low", "high": "high", "top": "top"}), True),
    ):
        ordered = y.astype(str).astype(grades.dtype)
        tree = DecisionTreeClassifier().fit(X[["x"]], ordered)
        assert (
            bool(
                violation_report(
                    tree, X[["x"]], ordered, constraints="increasing(x)"
                ).total
            )
            == is_broken
        )


@pytest.mark.parametrize(
    "rules",
    [
        "a <= b\na >= 1\nc <= b + 2",
        "a + b == c\na >= 0\nc <= 9",
        "a <= b\nincreasing(x, a)\nc >= a + b",
        'b >= 2 * x\ncut == "ideal" -> b >= 6\nx > 3 -> b >= 8\na <= b',
    ],
)
def test_a_number_stays_monotone_and_valid_under_linear_rules(rules):
    model = ConstrainedNeuralRegressor(constraints=f"increasing(x, b)\n{rules}")
    for _ in with_random_weights(model, numbers):
        assert steps(model.predict)[..., 1].min() > -1e-5
        assert violation_report(model, X).total == 0


@pytest.mark.parametrize(
    "rule",
    [
        "b <= 9 - x",
        "x > 3 -> b <= 5",
        "a <= b\na >= 9 - x",
        "a + b <= 9\nincreasing(x, a)",
    ],
)
def test_a_bound_that_moves_against_the_rule_is_refused(rule):
    with pytest.raises(ValueError, match="the other way"):
        ConstrainedNeuralRegressor(constraints=f"increasing(x, b)\n{rule}").fit(
            X, numbers
        )


@pytest.mark.parametrize("rule", ["b >= 6", "b == 6", "a + b == 2 * z"])
def test_a_linear_rule_applies_only_under_its_condition(rule):
    data, is_met = (
        X.assign(ideal=X["cut"].eq("ideal").astype(int)).drop(columns="cut"),
        X["cut"].eq("ideal") & (X["z"] < 1),
    )
    conditional, always, never = (
        ConstrainedRegressor(LinearRegression(), constraints=x).fit(data, numbers)
        for x in (f"ideal == 1 and not z + 1 >= 2 -> {rule}", rule, None)
    )
    expected = np.where(
        is_met.to_numpy()[:, None], always.predict(data), never.predict(data)
    )
    np.testing.assert_allclose(conditional.predict(data), expected, atol=1e-8)
    assert violation_report(conditional, data).total == 0
    assert violation_report(never, data, constraints=conditional.constraints).total > 0


def test_a_row_without_a_valid_number_is_named_with_its_rules():
    rules = {"floor": "x > 2 -> b >= 6", "cap": "z > 0 -> b <= 5"}
    model = ConstrainedRegressor(LinearRegression(), constraints=rules).fit(
        X[["x", "z"]], numbers
    )
    with pytest.raises(ValueError, match=r"X\[1\] satisfies all of floor, cap"):
        model.predict(pd.DataFrame({"x": [3, 3], "z": [-1, 1]}))


def test_quantiles_never_cross_fall_or_leave_their_bounds():
    rules = 'increasing(x, b)\nb >= 2 * x\ncut == "ideal" -> a <= 2'
    model = ConstrainedNeuralRegressor(constraints=rules, quantiles=[0.9, 0.1, 0.5])
    for _ in with_random_weights(model, numbers):
        high, low, median = np.moveaxis(found := model.predict_quantiles(X), -1, 0)
        assert ((low <= median) & (median <= high)).all()
        np.testing.assert_allclose(median, model.predict(X))
        assert (low[:, 1] >= 2 * X["x"]).all()
        assert found[X["cut"] == "ideal", 0].max() <= 2
        assert steps(lambda X: model.predict_quantiles(X)[:, 1]).min() > -1e-5


def test_quantiles_cover_their_share_and_are_stored(tmp_path):
    x = np.random.default_rng(0).uniform(1, 3, (12_000, 1))
    y = x[:, 0] * np.random.default_rng(1).exponential(size=len(x))
    model = ConstrainedNeuralRegressor(
        quantiles=[0.1, 0.9], max_epochs=10, random_state=0
    ).fit(x[:4000], y[:4000])
    found = model.predict_quantiles(x[4000:])
    np.testing.assert_allclose((y[4000:, None] < found).mean(0), [0.1, 0.9], atol=0.03)
    np.testing.assert_allclose(model.predict([[2.0]]), 2 * np.log(2), rtol=0.15)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model").predict_quantiles(x[4000:]), found
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"quantiles": x}, "distinct numbers between")
        for x in ([0, 0.5], [0.5, 1.2], [0.1, 0.1], [])
    ]
    + [({"quantiles": [0.5], "constraints": "a <= b"}, "several outputs")],
)
def test_bad_quantiles_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        ConstrainedNeuralRegressor(**params).fit(X, numbers)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks_pass_with_quantiles():
    results = check_estimator(
        ConstrainedNeuralRegressor(quantiles=[0.1, 0.9], max_epochs=15), on_fail=None
    )
    assert [x["check_name"] for x in results if x["status"] == "failed"] == []
