"""A function gets one float type, and may multiply it by a matrix of any."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier

from sklearn_constrained import (
    ConstrainedClassifier,
    ConstrainedNeuralClassifier,
    ConstrainedNeuralRegressor,
)
from sklearn_constrained.metrics import violation_report

X = np.random.default_rng(0).normal(size=(60, 3))
Y = (X[:, :1] > [1, 0]).astype(int)
TYPES = [torch.float32, torch.float64, torch.int64]


def first_below_second(dtype, seen):
    def rule(p):
        seen.update(x.dtype for x in (p.tensor, p[0]))
        return p.tensor @ torch.tensor([1, -1], dtype=dtype)

    return rule


@pytest.mark.parametrize("of_matrix", TYPES)
@pytest.mark.parametrize("of_X", [np.float32, np.float64])
def test_probabilities_are_float32_in_a_fit_a_report_and_a_wrapper(of_matrix, of_X):
    seen = set()
    rule = first_below_second(of_matrix, seen)
    rows = X.astype(of_X)
    network = ConstrainedNeuralClassifier(
        constraints=rule, max_epochs=2, random_state=0
    )
    predicted = network.fit(rows, Y).predict(rows)
    assert violation_report(network, rows).total == (predicted @ [1, -1] > 0).sum()
    wrapper = ConstrainedClassifier(KNeighborsClassifier(), constraints=rule)
    assert (wrapper.fit(rows, Y[:, ::-1]).predict(rows) @ [1, -1]).max() == 0
    assert seen == {torch.float32}


@pytest.mark.parametrize("of_matrix", TYPES)
def test_numbers_are_float64_in_a_fit_and_a_report(of_matrix):
    seen = set()
    rule = first_below_second(of_matrix, seen)
    rows = X.astype(np.float32)
    ConstrainedNeuralRegressor(constraints=rule, max_epochs=2).fit(rows, X[:, :2])
    linear = LinearRegression().fit(rows, X[:, :2])
    report = violation_report(linear, rows, constraints=rule)
    assert report.total == (X[:, 0] > X[:, 1]).sum()
    assert seen == {torch.float64}


def test_an_operation_in_place_is_never_made_on_a_copy():
    def rule(p):
        total = torch.zeros(len(p), 1, dtype=torch.float64)
        total.addmm_(p.tensor, torch.ones(2, 1))
        return total - 1

    with pytest.raises(ValueError, match=r"rule failed: .*dtype"):
        ConstrainedNeuralClassifier(constraints=rule, max_epochs=1).fit(X, Y)
