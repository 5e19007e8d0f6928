"""Functions that are enforced on numbers, against closed forms and SciPy."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize
from sklearn.base import BaseEstimator, RegressorMixin

from sklearn_constrained import ConstrainedNeuralRegressor, ConstrainedRegressor, load
from sklearn_constrained.constraints import TrainOnly
from sklearn_constrained.metrics import explain_predictions, violation_report

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(30, 3)) * [1, 3, 0.5] + 1


class Last(RegressorMixin, BaseEstimator):
    """Predicts the last columns of X."""

    def fit(self, X, y):
        self.width_ = y.shape[1]
        return self

    def predict(self, X):
        return X[:, -self.width_ :]


def wrapped(rules, X=POINTS, y=POINTS, **params):
    names = list("abc")[: y.shape[1]]
    return ConstrainedRegressor(
        Last(), constraints=rules, label_names=names, **params
    ).fit(X, y)


def tip(a, b, library=np):
    return library.cos(a) + library.cos(a + b), library.sin(a) + library.sin(a + b)


def misses(p):
    return torch.stack(tip(p[0], p[1], torch), 1) - torch.stack(
        [p.context[i] for i in (0, 1)], 1
    )


def two_residuals(p):
    return misses(p).abs()


def distance(p):
    return misses(p).norm(dim=1)


ANGLES = RNG.uniform([0, 0.5], [1.5, 2.5], (200, 2))
TIPS = np.column_stack(tip(*ANGLES.T))


def arm(law, X):
    return ConstrainedRegressor(Last(), constraints=law).fit(X, ANGLES)


@pytest.mark.parametrize("law", [two_residuals, distance, lambda p: 1e3 * distance(p)])
def test_an_arm_gets_its_true_angles(law):
    X = np.c_[TIPS, ANGLES + 0.08 * np.random.default_rng(1).normal(size=ANGLES.shape)]
    model = arm(law, X)
    predicted = model.predict(X)
    np.testing.assert_allclose(predicted, ANGLES, atol=1e-6)
    np.testing.assert_allclose(model.predict(X[7:8]), predicted[7:8], atol=1e-12)
    assert {x.status for x in violation_report(model, X).values()} == {"guaranteed"}


@pytest.mark.parametrize("law", [two_residuals, distance])
def test_a_tip_out_of_reach_is_named(law):
    X = np.c_[TIPS, ANGLES]
    X[5, :2] = 3
    with pytest.raises(ValueError, match=rf"X\[5\] that meet {law.__name__}"):
        arm(law, X).predict(X)


def test_a_ball_keeps_what_is_inside_and_scales_the_rest():
    lengths = np.linalg.norm(POINTS, axis=1, keepdims=True)
    predicted = wrapped(lambda p: p.tensor.square().sum(1) - 4).predict(POINTS)
    np.testing.assert_allclose(
        predicted, POINTS * np.minimum(2 / lengths, 1), atol=1e-6
    )


def test_a_sphere_is_reached_from_its_centre():
    model = wrapped(lambda p: (p.tensor.square().sum(1) - 4).abs())
    assert np.linalg.norm(model.predict(np.zeros((1, 3)))) == pytest.approx(2)


def test_a_steep_law_is_met_from_far_away():
    y = np.array([[0, 1], [15, 1e5]])
    model = wrapped(lambda p: (p["a"].exp() - p["b"]).abs(), y, y)
    np.testing.assert_allclose(
        model.predict(np.array([[4, 16650.0]])), [[9.72, 16650]], 1e-3
    )


def test_a_step_out_of_a_domain_is_taken_back():
    model = wrapped(lambda p: (p["a"].log() + 6).abs())
    assert model.predict(np.ones((1, 3)))[0] == pytest.approx([np.exp(-6), 1, 1])


@pytest.mark.parametrize(
    "metric", ["euclidean", "scaled", [[2, 1, 0], [1, 2, 0], [0, 0, 1]]]
)
def test_the_result_is_the_nearest_in_the_metric_beside_linear_rules(metric):
    def ellipse(v):
        return v[0] ** 2 + 0.2 * v[1] ** 2 + 4 * v[2] ** 2 - 1

    rules = [lambda p: ellipse(p.tensor.T), "a + b + c == 1", "c >= 0.1"]
    predicted = wrapped(rules, metric=metric).predict(POINTS)
    assert ellipse(predicted.T).max() <= 1e-6
    assert predicted[:, 2].min() >= 0.1
    np.testing.assert_allclose(predicted.sum(1), 1, atol=1e-10)
    named = {"euclidean": np.eye(3), "scaled": np.diag(POINTS.var(0))}
    weights = np.linalg.inv(named.get(str(metric), metric))
    demands = [
        {"type": "ineq", "fun": lambda v: [-ellipse(v), v[2] - 0.1]},
        {"type": "eq", "fun": lambda v: v.sum() - 1},
    ]
    for point, ours in zip(POINTS, predicted, strict=True):

        def cost(v, point=point):
            return (v - point) @ weights @ (v - point)

        best = optimize.minimize(cost, [0.3, 0.5, 0.2], constraints=demands, tol=1e-10)
        assert cost(ours) == pytest.approx(best.fun, rel=1e-3)


def test_a_law_in_money_holds_beside_an_active_bound():
    money = POINTS * [1e6, 1e6, 0.01] + [3e7, 2e7, 0.1]
    rules = [lambda p: (p["a"] * p["c"] - p["b"] / 5).abs(), "a + 2 * b <= 65000000"]
    a, b, c = wrapped(rules, money, money, metric="scaled").predict(money).T
    assert abs(a * c - b / 5).max() <= 1e-6
    assert (a + 2 * b).max() <= 65e6


def network(law=distance, **params):
    return ConstrainedNeuralRegressor(
        constraints=law,
        inference="constrained",
        max_epochs=30,
        random_state=0,
        **params,
    )


def test_the_network_trains_on_a_law_and_then_meets_it(tmp_path):
    model = network().fit(TIPS, ANGLES)
    assert model.multipliers_.all()
    np.testing.assert_allclose(model.predict(TIPS), ANGLES, atol=1e-6)
    assert explain_predictions(model, TIPS[:2])["rules"].tolist() == [["distance"]] * 2
    model.save(tmp_path / "model")
    assert (
        load(tmp_path / "model", constraints=distance).predict(TIPS)
        == model.predict(TIPS)
    ).all()


def test_a_law_is_refused_where_it_could_break_another_promise():
    def positive(p):
        return -p["y"]

    X = pd.DataFrame({"x": TIPS[:, 0]})
    y = pd.Series(ANGLES[:, 0], name="y")
    with pytest.raises(ValueError, match="beside positive"):
        network([positive, "increasing(x)"]).fit(X, y)
    with pytest.raises(
        ValueError, match="positive cannot be enforced beside quantiles"
    ):
        network(positive, quantiles=[0.1, 0.9]).fit(X, y)
    model = network([TrainOnly(positive), "increasing(x)"]).fit(X, y)
    with pytest.raises(ValueError, match="beside positive"):
        model.set_params(constraints=[positive, "increasing(x)"]).predict(X)


@pytest.mark.parametrize(
    ("law", "cause"),
    [
        (lambda p: p["a"] - p["a"].mean(), "other samples"),
        (lambda p: p["a"] * (p.targets is None), "p.targets"),
    ],
)
def test_what_cannot_be_enforced_is_refused_in_the_fit(law, cause):
    with pytest.raises(ValueError, match=f"cannot be enforced, since it reads {cause}"):
        wrapped(law)
