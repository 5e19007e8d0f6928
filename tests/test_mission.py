"""The intended use, from start to end: functions as rules, tuned in a search."""

import numpy as np
import pytest
from examples import ANIMALS, classifier, make_animals, parser
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.metrics import (
    las_scorer,
    make_violation_scorer,
    violation_report,
)
from sklearn_constrained.model_selection import best_feasible

RESCALINGS = [None, "margin", "slack", "slack-margin"]
# The first value of each holds the rule back, and the second lets it act.
FIVE = {
    "warmup": [0.9, 0.0],
    "d": [5, 0],
    "beta": [1.0, 0.0],
    "alpha_w": [0.02, 0.03],
    "alpha_lambda": [0.001, 30.0],
}
pytestmark = pytest.mark.filterwarnings(
    "ignore:The gold labels|The model has collapsed|Feasibility cost"
)


def no_puppies(p):
    """The labels break it, so that only training on it can make it hold."""
    return p["puppy"]


def no_objects(p):
    return p["obj"].sum(-1)


def problem(kind):
    if kind == "classifier":
        params = {
            "constraints": no_puppies,
            "label_names": ANIMALS,
            "max_epochs": 15,
        }
        return classifier(alpha_w=0.03, **params), *make_animals(), "accuracy"
    model = parser(constraints=no_objects, max_epochs=6, alpha_w=0.03, batch_size=6)
    return model, *make_treebank(36, random_state=0), las_scorer


@pytest.mark.parametrize("rescaling", RESCALINGS)
@pytest.mark.parametrize("kind", ["classifier", "parser"])
def test_training_on_a_function_lowers_its_violations(kind, rescaling):
    model, X, y, _ = problem(kind)
    free = (
        clone(model.set_params(rescaling=rescaling))
        .set_params(constraints=None)
        .fit(X, y)
    )
    before = violation_report(free, X, constraints=model.constraints).total
    assert violation_report(model.fit(X, y), X).total < before / 2
    assert model.multipliers_[0] > 0


@pytest.mark.parametrize("kind", ["classifier", "parser"])
def test_a_search_over_the_five_parameters_finds_the_candidate_that_obeys(kind):
    model, X, y, score = problem(kind)
    steps = [("scale", StandardScaler())] * (kind == "classifier") + [("model", model)]
    grid = [{f"model__{k}": [v[i]] for k, v in FIVE.items()} for i in (0, 1)]
    search = GridSearchCV(
        Pipeline(steps),
        grid,
        scoring={"score": score, "violations": make_violation_scorer()},
        refit=best_feasible("score", violations="violations", tolerance=0.01),
        cv=2,
        error_score="raise",
    ).fit(X, y)
    weak, strong = -search.cv_results_["mean_test_violations"]
    assert strong <= 0.01 < weak
    assert search.best_params_ == ParameterGrid(grid)[1]
    assert np.isfinite(search.score(X, y))


def bounded(p):
    return p.tensor[..., 0] - 1


def test_the_classifier_passes_scikit_learns_checks_with_a_function():
    model = ConstrainedNeuralClassifier(
        constraints=bounded, max_epochs=15, alpha_w=0.02, module__hidden_layer_sizes=16
    )
    results = estimator_checks.check_estimator(model, on_skip=None)
    assert sum(x["status"] == "passed" for x in results) > 55


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
    ],
)
@pytest.mark.parametrize("kind", ["classifier", "parser"])
def test_the_checks_of_the_interface_pass(kind, check):
    """scikit-learn's other checks need a table, and so do not apply to sentences."""
    model = problem(kind)[0]
    assert check(type(model).__name__, model) is None
