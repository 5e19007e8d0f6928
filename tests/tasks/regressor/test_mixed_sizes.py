"""A rule on a share is kept as exactly beside outputs in billions as alone."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from sklearn_constrained import ConstrainedNeuralRegressor, ConstrainedRegressor

SIZE = np.linspace(1, 2, 100)
X = pd.DataFrame({"size": SIZE, "least": 0.1, "most": 0.9})
HOME = 0.5 + 0.1 * np.sin(9 * SIZE)
Y = pd.DataFrame(
    {"sales": 1e9 * SIZE, "cost": 6e8 * SIZE, "tax": 1e8 * SIZE}
    | {"home": HOME, "abroad": 1 - HOME}
)


def wrapper(rules, **params):
    return ConstrainedRegressor(LinearRegression(), constraints=rules, **params)


@pytest.mark.parametrize(
    "rules",
    [
        ["home >= least", "home <= most"],
        ["home == least", "home == most"],
        ["home + abroad >= least", "home + abroad <= most", "cost <= sales"],
        ["home >= least", "abroad >= home", "abroad <= most"],
    ],
)
def test_a_row_without_a_valid_share_is_refused(rules):
    rows = X[:2].assign(least=0.5, most=[0.5, 0.499])
    model = wrapper(rules).fit(X.assign(least=0.5, most=0.5), Y)
    with pytest.raises(ValueError, match=r"X\[1\].*home"):
        model.predict(rows)
    assert np.isfinite(model.predict(rows[:1])).all()


def test_a_contradiction_among_shares_is_found_in_fit():
    with pytest.raises(ValueError, match="home"):
        wrapper(["home >= 0.8", "home <= 0.2"]).fit(X, Y)


def test_shares_move_as_they_do_alone():
    rules = ["home + abroad == 0.9", "home - abroad >= least"]
    alone = wrapper(rules).fit(X, Y[["home", "abroad"]]).predict(X)
    assert_allclose(wrapper(rules).fit(X, Y).predict(X)[:, 3:], alone, atol=1e-6)


def test_a_constant_share_keeps_its_own_size():
    model = ConstrainedNeuralRegressor(max_epochs=20, random_state=0)
    predicted = model.fit(X, Y.assign(home=0.5)).predict(X)
    assert_allclose(predicted[:, 3], 0.5, atol=0.05)
