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
def test_probabilities_are_float64_in_a_fit_a_report_and_a_wrapper(of_matrix, of_X):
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
    assert seen == {torch.float64}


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


def test_an_operation_in_place_writes_to_a_tensor_of_another_type():
    def rule(p):
        total = torch.zeros(len(p), 1)
        total.index_add_(1, torch.tensor([0, 0]), p.tensor)
        return total - 1

    wrapper = ConstrainedClassifier(KNeighborsClassifier(), constraints=rule)
    assert wrapper.fit(X, Y).predict(X).sum(1).max() == 1


@pytest.mark.parametrize(
    ("prices", "budget", "count"),
    [((137.46, 10.52), 147.98, 2), ((300_000.01, 200_000), 500_000, 1)],
)
def test_a_budget_is_judged_to_the_cent(prices, budget, count):
    model = ConstrainedNeuralClassifier(max_epochs=30, alpha_w=0.05, random_state=0)
    model.fit(X.astype(np.float32), Y).set_params(
        constraints=lambda p: prices[0] * p[0] + prices[1] * p[1] - budget,
        inference="constrained",
    )
    assert model.predict(X).sum(1).max() == count
