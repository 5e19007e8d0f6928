"""Monotone effects beyond the data, and grades in whatever form they come."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from examples import classifier
from numpy.testing import assert_allclose
from sklearn.exceptions import DataConversionWarning

from sklearn_constrained import ConstrainedNeuralRegressor, load

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(0, 1, (300, 3)), columns=["a", "b", "c"])
GRADES = ["low", "mid", "high"]
SCORES = X["a"].to_numpy() + RNG.normal(0, 0.3, 300)
CUT = pd.cut(SCORES, [-9, 0.4, 0.6, 9], labels=GRADES)


@pytest.fixture(scope="module")
def plane():
    rules = "increasing(a)\ndecreasing(b)"
    model = ConstrainedNeuralRegressor(constraints=rules, max_epochs=60, random_state=0)
    return model.fit(X, X["a"] - X["b"] + X["c"])


@pytest.mark.parametrize("column", ["a", "b"])
@pytest.mark.parametrize(("edge", "beyond"), [(1, 2), (0, -1)])
def test_a_line_goes_on_beyond_the_data(plane, column, edge, beyond):
    near, far = (plane.predict(X.assign(**{column: x})) for x in (edge, beyond))
    slope = (far - near) / (beyond - edge)
    assert_allclose(slope.mean(), 1 if column == "a" else -1, atol=0.35)


def test_each_column_stays_monotone_far_beyond_the_others(plane, tmp_path):
    steps = [-1e30, *np.linspace(-8, 8, 33), 1e30]
    a, b = np.meshgrid(steps, steps, indexing="ij")
    rows = pd.DataFrame({"a": a.ravel(), "b": b.ravel(), "c": 0.3})
    predicted = plane.predict(rows).reshape(a.shape)
    assert np.diff(predicted, axis=0).min() > -1e-9
    assert np.diff(predicted, axis=1).max() < 1e-9
    plane.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict(rows), predicted.ravel())
    inputs = torch.tensor(rows.to_numpy())
    module = plane.net_.module_
    assert torch.allclose(
        torch.export.export(module, (inputs,)).module()(inputs), module(inputs)
    )


def test_a_probability_keeps_rising_beyond_the_data():
    model = classifier(constraints="increasing(a)", max_epochs=20).fit(X, CUT)
    highest = [model.predict_proba(X.assign(a=x))[:, 0].mean() for x in (1, 2)]
    assert highest[1] > highest[0] + 0.01


@pytest.mark.parametrize(
    "y",
    [CUT, pd.CategoricalIndex(CUT), pl.Series(list(CUT), dtype=pl.Enum(GRADES))],
    ids=lambda y: type(y).__name__,
)
def test_any_ordered_y_gives_the_same_grades(y):
    model = classifier(constraints="increasing(a)", early_stopping=True)
    expected = model.fit(X, pd.Series(CUT)).predict_proba(X)
    assert_allclose(model.fit(X, y).predict_proba(X), expected)


def test_grades_may_be_the_one_column_of_a_frame():
    model = classifier(constraints="increasing(a)")
    expected = model.fit(X, CUT).predict_proba(X)
    with pytest.warns(DataConversionWarning):
        model.fit(X, pd.DataFrame({"grade": CUT}))
    assert_allclose(model.predict_proba(X), expected)


@pytest.mark.parametrize(
    "params",
    [
        {"rescaling": "margin"},
        {"rescaling": "slack", "cost": 5},
        {"rescaling": "margin", "class_weight": "balanced"},
        {"rescaling": "margin", "constraints": "increasing(a)\nb > 0.5 -> not low"},
    ],
)
@pytest.mark.filterwarnings("ignore:The gold labels")
def test_a_grade_is_the_median_of_its_probabilities(params):
    model = classifier(**{"constraints": "increasing(a)", "max_epochs": 20} | params)
    p = pd.DataFrame(model.fit(X, CUT).predict_proba(X), columns=model.classes_)
    medians = (p[GRADES].cumsum(axis=1) >= 0.5).idxmax(axis=1)
    assert (model.predict(X) == medians).all()
