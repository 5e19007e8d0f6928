"""Rules on numbers hold as a user's `assert` reads them, whatever the sizes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression

from sklearn_constrained import ConstrainedNeuralRegressor, ConstrainedRegressor
from sklearn_constrained.metrics import violation_report


class Given(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return X.to_numpy()


@pytest.mark.parametrize("metric", ["euclidean", "scaled"])
@pytest.mark.parametrize("seed", range(12))
def test_random_systems_hold_beside_outputs_of_any_size(seed, metric):
    rng = np.random.default_rng(seed)
    large, small = 10.0 ** rng.uniform([0, -3], [9, 0])
    Y = pd.DataFrame(
        rng.normal(size=(200, 7)) * ([large] * 4 + [small] * 3), columns=list("abcdxyz")
    )
    inequalities = [
        "a <= b",
        "b <= c",
        "a >= 0",
        "a + 0.3 * b <= d",
        "x <= y",
        "y <= x",
        "x + z >= 0.1 * y",
        "z <= 0.001",
    ]
    inequalities = [x for x in inequalities if rng.random() < 0.7]
    rules = [*inequalities, "a + b + c == 2 * d"]
    model = ConstrainedRegressor(Given(), constraints=rules, metric=metric)
    moved = pd.DataFrame(
        model.fit(Y.add_prefix("raw_"), Y).predict(Y.add_prefix("raw_")),
        columns=Y.columns,
    )
    assert [x for x in inequalities if not moved.eval(x, engine="python").all()] == []
    assert abs(moved.eval("a + b + c - 2 * d")).max() < 1e-11 * large


def test_an_output_that_was_never_measured_takes_its_scale_from_the_rules():
    X = pd.DataFrame({"income": np.random.default_rng(0).uniform(3000, 6000, 100)})
    Y = pd.DataFrame({"phone": X.income / 300, "rest": np.nan})
    model = ConstrainedNeuralRegressor(
        constraints="phone + rest == income", max_epochs=30, random_state=0
    )
    assert model.fit(X, Y).score(X, Y) > 0.95


def test_a_frozen_model_is_read_by_the_names_of_its_outputs():
    X, Y = np.arange(20.0)[:, None], pd.DataFrame({"a": np.arange(20.0), "b": 100.0})
    model = ConstrainedNeuralRegressor(max_epochs=2).fit(X, Y)
    wrapper = ConstrainedRegressor(FrozenEstimator(model), constraints="a <= 1000")
    np.testing.assert_allclose(
        wrapper.fit(X, Y[["b", "a"]]).predict(X), model.predict(X)[:, ::-1]
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_singular_covariance_is_always_refused(seed):
    a, b = np.random.default_rng(seed).normal(size=(2, 60))
    Y = pd.DataFrame({"total": a + b, "a": a, "b": b})
    with pytest.raises(ValueError, match="positive definite"):
        ConstrainedRegressor(Given(), constraints="total == a + b", metric=Y.cov()).fit(
            Y, Y
        )


def test_an_audit_sees_a_small_fall_of_a_large_number():
    X = pd.DataFrame({"age": np.arange(20.0, 80)})
    model = LinearRegression().fit(X, 5e6 - 0.25 * X.age)
    assert violation_report(model, X, constraints="increasing(age)").total == 60
    assert violation_report(model, X, constraints="decreasing(age)").total == 0
