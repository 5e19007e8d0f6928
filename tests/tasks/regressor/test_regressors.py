import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from sklearn.dummy import DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from sklearn_constrained import ConstrainedNeuralRegressor, ConstrainedRegressor, load
from sklearn_constrained._tasks.regressor.polyhedron import Polyhedron
from sklearn_constrained.constraints import Column, TrainOnly, parse_rules
from sklearn_constrained.metrics import (
    make_violation_scorer,
    violation_report,
    violation_report_from_predictions,
)
from sklearn_constrained.model_selection import SemiSupervisedKFold
from sklearn_constrained.plotting import TrainingDisplay

BUDGET = ["food + rent + other == income", "rent >= 0", "food <= 0.3 * income"]


def make_households(n=120, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": rng.uniform(1000, 5000, n),
            "owns": rng.random(n) < 0.5,
            "size": rng.integers(1, 6, n),
        }
    )
    Y = pd.DataFrame(
        {
            "food": np.minimum(200 * X["size"], 0.3 * X.income),
            "rent": 0.3 * X.income * ~X.owns,
        }
    )
    return X, Y.assign(other=X.income - Y.sum(axis=1))


X, Y = make_households()
NEW, NEW_Y = make_households(200, 1)


def regressor(**params):
    defaults = {
        "max_epochs": 30,
        "alpha_w": 0.02,
        "module_params": {"hidden_layer_sizes": 16},
        "random_state": 0,
    }
    return ConstrainedNeuralRegressor(**defaults | params)


def is_moderate(p):
    return p.tensor - 1000


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "model",
    [
        regressor(max_epochs=8),
        regressor(max_epochs=8, constraints=[Column(0) >= -1000, is_moderate]),
        ConstrainedRegressor(Ridge(), constraints=Column(0) >= -1000),
    ],
)
def test_all_estimator_checks_pass(model):
    results = check_estimator(model, on_fail=None)
    assert len(results) >= 50
    assert [
        (x["check_name"], x["exception"]) for x in results if x["status"] != "passed"
    ] == []


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_budget_holds_in_any_unit_and_far_from_the_data(unit):
    model = regressor(constraints=BUDGET).fit(
        X.assign(income=unit * X.income), unit * Y
    )
    assert model.score(NEW.assign(income=unit * NEW.income), unit * NEW_Y) > 0.95
    income = unit * np.geomspace(1e-3, 1e7, 200)
    food, rent, other = model.predict(NEW.assign(income=income)).T
    assert_allclose(food + rent + other, income, rtol=1e-6)
    assert rent.min() >= 0
    assert (food <= 0.3 * income).all()


@pytest.mark.parametrize("seed", range(8))
def test_the_nearest_valid_numbers_are_those_of_another_solver(seed):
    rng = np.random.default_rng(seed)
    matrix, inside, root = (
        rng.normal(size=(7, 5)),
        rng.normal(size=5),
        rng.normal(size=(5, 5)),
    )
    limits = matrix @ inside + np.r_[0, 0, rng.random(5)]
    sums = [sum(x * Column(i) for i, x in enumerate(row)) for row in matrix]
    rules = [sums[k] == limits[k] if k < 2 else sums[k] <= limits[k] for k in range(7)]
    rules.append(sums[0] + sums[1] == limits[0] + limits[1])
    given, covariance = 3 * rng.normal(size=(6, 5)), root @ root.T + np.eye(5)
    model = ConstrainedRegressor(
        LinearRegression(), constraints=rules, metric=covariance
    )
    inverse = np.linalg.inv(covariance)
    for point, found in zip(given, model.fit(given, given).predict(given), strict=True):
        expected = optimize.minimize(
            lambda y, point=point: (y - point) @ inverse @ (y - point),
            inside,
            constraints=[
                optimize.LinearConstraint(matrix[:2], limits[:2], limits[:2]),
                optimize.LinearConstraint(matrix[2:], ub=limits[2:]),
            ],
            tol=1e-13,
        )
        assert_allclose(found, expected.x, atol=1e-5)


@pytest.mark.parametrize("tilt", [1, 1e-3])
def test_many_rows_move_as_few_do(tilt):
    """Rules that are all but parallel defeat the iteration, which must then give way."""
    rng = np.random.default_rng(0)
    matrix = 1 + tilt * rng.normal(size=(6, 4))
    matrix[:2] *= -1
    sums = [sum(x * Column(i) for i, x in enumerate(row)) for row in matrix]
    given = 30 * rng.normal(size=(2000, 4))
    model = ConstrainedRegressor(
        LinearRegression(), constraints=[x <= 0.01 for x in sums]
    ).fit(given, given)
    in_parts = np.vstack([model.predict(x) for x in np.split(given, 4)])
    assert_allclose(model.predict(given), in_parts, atol=1e-6)


def test_the_gradient_of_the_projection():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(6, 4))
    valid = Polyhedron(
        matrix / np.linalg.norm(matrix, axis=1)[:, None], np.arange(6) < 1
    )
    limits, points = (
        np.c_[np.zeros(8), rng.random((8, 5))],
        torch.tensor(3 * rng.normal(size=(8, 4)), requires_grad=True),
    )
    assert torch.autograd.gradcheck(
        lambda z: valid.within_inequalities(valid.on_equalities(z, limits), limits),
        points,
    )


def test_rules_may_leave_a_single_point():
    rules = ["food + rent + other <= income", "food >= 0", "rent >= 0", "0 <= other"]
    model = ConstrainedRegressor(DummyRegressor(), constraints=rules).fit(X, Y)
    assert_allclose(model.predict(X[:2].assign(income=0.0)), 0, atol=1e-7)
    with pytest.raises(
        ValueError,
        match=r"X\[1\] satisfies all of food .* <= income, food >= 0, rent >= 0, 0 <= other",
    ):
        model.predict(X[:2].assign(income=[1, -1e-3]))
    with pytest.raises(ValueError, match=r"X\[1\] lacks a finite value in income"):
        model.predict(X[:2].assign(income=[1, np.nan]))


def test_unknown_numbers_stay_out_of_the_test_folds():
    y = [0.5, np.nan, 1.5, 2.5, np.nan, 3.5]
    assert [test.tolist() for _, test in SemiSupervisedKFold(2).split(y, y)] == [
        [0, 2],
        [3, 5],
    ]


def test_a_balance_supplies_what_was_never_measured():
    hidden = Y.assign(other=np.nan).astype("Float64")
    model = regressor(constraints=BUDGET[0], max_epochs=80).fit(X, hidden)
    assert model.score(NEW, NEW_Y[["other", "rent", "food"]]) > 0.95


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_a_law_teaches_in_any_unit(unit):
    def is_root(p):
        return (p[0] ** 2 - unit**2 * p.context[0]).abs()

    x = np.linspace(1, 9, 200)[:, None]
    few = x[[0, 20, 40]], unit * np.sqrt(x[[0, 20, 40], 0])
    errors = [
        abs(
            regressor(constraints=rules, max_epochs=400)
            .fit(*few, X_unlabeled=x)
            .predict(x)
            / unit
            - np.sqrt(x[:, 0])
        ).mean()
        for rules in (None, is_root)
    ]
    assert errors[1] < min(errors[0] / 5, 0.03)


def test_the_five_parameters_are_searched_and_drawn():
    model = regressor(
        constraints=BUDGET[0],
        inference="argmax",
        max_epochs=10,
        warmup=2,
        d=1,
        beta=0.1,
    )
    scorer = make_violation_scorer(tolerance=100)
    search = GridSearchCV(
        model, {"alpha_lambda": [0.0, 1e-5]}, scoring=scorer, cv=2
    ).fit(X, Y)
    assert -1 < search.best_score_ <= 0
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert TrainingDisplay.from_estimator(search).figure_.axes


def test_an_output_is_monotone_through_a_projection():
    model = regressor(
        constraints=[*BUDGET, "decreasing(size, food)"], max_epochs=5
    ).fit(X, Y)
    food = [model.predict(NEW.assign(size=x))[:, 0] for x in range(-2, 9)]
    assert np.diff(food, axis=0).max() < 1e-6
    assert violation_report(model, NEW).total == 0
    with pytest.raises(ValueError, match="could move the output the other way"):
        regressor(constraints=[*BUDGET, "decreasing(income, food)"]).fit(X, Y)


@pytest.mark.parametrize(
    "model",
    [
        regressor(
            constraints=[
                *parse_rules("\n".join(BUDGET)),
                Column("food") >= 1,
                *parse_rules("0 <= other"),
            ],
            max_epochs=2,
        ),
        ConstrainedRegressor(
            make_pipeline(StandardScaler(), Ridge(50)),
            constraints=BUDGET,
            metric=Y.cov().iloc[::-1],
        ),
    ],
)
def test_stored_models_predict_the_same(model, tmp_path):
    model.fit(X, Y).save(tmp_path / "model")
    for other in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.predict(NEW), model.predict(NEW))
        assert {
            (x.count, x.status) for x in violation_report(other, NEW, NEW_Y).values()
        } == {(0, "guaranteed")}


def test_label_names_put_a_frozen_estimator_in_their_order():
    frozen = FrozenEstimator(Ridge().fit(X, Y))
    plain, turned = (
        ConstrainedRegressor(frozen, constraints=BUDGET, label_names=x)
        .fit(X, Y)
        .predict(NEW)
        for x in (None, list(Y)[::-1])
    )
    assert_allclose(plain, turned[:, ::-1], atol=1e-6)


def test_an_audit_gives_the_size_of_each_violation():
    table, rules = (
        pd.DataFrame({"a": [0.1, 1.0, -3.0], "b": [0.2, 0.0, 0.3]}),
        ["a + b == 0.3", "a >= 0"],
    )
    report = violation_report_from_predictions(table, constraints=rules)
    assert report.instances(rules[0]).tolist() == [1, 2]
    assert report.sizes(rules[0]) == pytest.approx([0.7, 3])
    assert (report["a >= 0"].largest, report["a >= 0"].soft) == (3, 1)
    loose = violation_report_from_predictions(table, constraints=rules, tolerance=1)
    assert (loose.total, "The tolerance is 1." in repr(loose)) == (2, True)
    foreign = Ridge(1e4).fit(X, Y)
    assert violation_report(foreign, X, Y, constraints=BUDGET)["rent >= 0"].gold == 0


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("2 * (a - `b c`) / 4 >= -x + 1", "0.5 * a - 0.5 * `b c` >= -x + 1"),
        ("a-b + a-b == 3 - c", "2 * `a-b` == -c + 3"),
    ],
)
def test_arithmetic_in_text(text, shown):
    assert repr(parse_rules(text)[0]) == repr(parse_rules(shown)[0]) == shown


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("food * rent <= 1", "line 1, column 6: A product .* not linear"),
        ("food ^ 2 <= 1", "not linear"),
        ("log(food) + rent <= 1", "not linear"),
        ("food+rent <= 1", "put spaces"),
        ("rent > 0", "==, <= or >="),
        ("food + rnet <= 1", "column 8.*Unknown output or column 'rnet'.*'rent'"),
        ("income >= 0", "nothing of any output"),
        ("owns == true -> rent", "rule about labels"),
        (
            ["food >= 0", "food + rent <= 1", "rent >= 2", "other >= 0"],
            "contradictory.*: food >= 0; food . rent <= 1; rent >= 2\\.$",
        ),
        (["food + rent == 1", "2 * food + 2 * rent == 3"], "contradictory"),
    ],
)
def test_bad_rules_are_named(rules, message):
    with pytest.raises(ValueError, match=message):
        regressor(constraints=rules).fit(X, Y)


def test_a_rule_in_other_units_than_y_is_noticed():
    with pytest.warns(UserWarning, match="far from obeying"):
        regressor(constraints="food + rent + other == 12 * income", max_epochs=1).fit(
            X, Y
        )


def test_the_wrapper_only_counts_a_law_in_train_only():
    def law(p):
        return p["food"] * p["rent"]

    model = ConstrainedRegressor(Ridge(), constraints=TrainOnly(law)).fit(X, Y)
    assert violation_report(model, X)["law"].status == "only counted"
