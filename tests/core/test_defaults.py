"""A stated rule holds, with nothing else set."""

import numpy as np
import pandas as pd
import pytest
from examples import (
    ANIMAL_RULES,
    animal_classifier,
    classifier,
    make_animals,
    make_task,
)
from sklearn.base import clone

from sklearn_constrained import constraints as c
from sklearn_constrained import load
from sklearn_constrained.metrics import violation_report

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": RNG.integers(10, 40, 200),
        "pay": RNG.normal(size=200),
        "sex": RNG.integers(2, size=200),
    }
)
Y = np.where((X.pay > 0) & (X.age >= 18), "approve", "decline")
MINORS = "minors: age < 18 -> not approve"


def seldom(p):
    return p["approve"] - 0.9


@pytest.mark.parametrize("kind", ["classifier", "tagger", "parser"])
def test_even_an_untrained_model_obeys_its_rules(kind):
    model, X, y = make_task(kind)
    model.set_params(inference="auto", alpha_w=1e-9, max_epochs=1).fit(X, y)
    report = violation_report(model, X[:8])
    assert report.total == 0
    assert {row.status for row in report.values()} == {"guaranteed"}
    assert not model.multipliers_.any()
    assert violation_report(model.set_params(inference="argmax"), X[:8]).total > 0


@pytest.mark.parametrize(
    ("params", "space"),
    [
        ({}, "valid"),
        ({"inference": "argmax"}, "all"),
        ({"alpha_lambda": 1.0}, "all"),
        ({"constraints": None}, "all"),
    ],
)
def test_the_output_space_follows_the_other_parameters(params, space):
    model = animal_classifier(**params).fit(*make_animals())
    assert model.output_space_ == space
    assert len(model.exact_constraints_) == len(ANIMAL_RULES) * (space == "valid")


@pytest.mark.filterwarnings("ignore:The gold labels often")
def test_a_mixed_list_is_enforced_in_part_and_trained_on_for_the_rest(tmp_path):
    model = classifier(constraints=[MINORS, seldom]).fit(X, Y)
    report = violation_report(model, X)
    assert [row.status for row in report.values()] == ["guaranteed", "only trained on"]
    model.save(tmp_path / "model")
    assert dict(
        violation_report(load(tmp_path / "model", constraints=seldom), X)
    ) == dict(report)


def test_a_guarantee_without_its_column_names_both_ways_out():
    model = classifier(constraints=MINORS, context_columns=["age"]).fit(X, Y)
    with pytest.raises(
        ValueError, match=r"minors is guaranteed.*pass it, or fit with.*TrainOnly"
    ):
        model.predict(X.drop(columns="age"))


@pytest.mark.parametrize("reads_sex", [False, True])
def test_the_group_column_is_hidden_unless_the_model_is_group_aware(reads_sex):
    model = classifier(
        constraints=c.DemographicParity("sex", 1),
        context_columns=[],
        group_aware=reads_sex,
    ).fit(X, Y)
    changes = model.predict_proba(X) != model.predict_proba(X.assign(sex=1 - X.sex))
    assert changes.any() == reads_sex


def test_gold_that_lacks_ancestors_is_completed():
    X, Y = make_animals()
    deepest = Y.copy()
    deepest[Y[:, 0] == 1, 1] = 0
    model = animal_classifier(constraints=c.Hierarchy([("puppy", "dog")]))
    expected = model.fit(X, Y).predict_proba(X)
    np.testing.assert_array_equal(model.fit(X, deepest).predict_proba(X), expected)
    assert model.n_relaxed_ == 0


@pytest.mark.parametrize(
    "change",
    [{"warmup": 6}, {"d": 2}, {"beta": 1.0}, {"alpha_w": 0.05}, {"alpha_lambda": 5.0}],
)
@pytest.mark.parametrize("alpha_lambda", ["auto", 1.0])
def test_each_of_the_five_parameters_changes_a_model_with_callables(
    change, alpha_lambda
):
    X, Y = make_animals()
    model = animal_classifier(
        constraints=lambda p: p["puppy"] - p["dog"], alpha_lambda=alpha_lambda
    )
    changed = clone(model).set_params(**change).fit(X, Y)
    assert abs(changed.predict_proba(X) - model.fit(X, Y).predict_proba(X)).max() > 1e-6


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"cost": 2}, "cost needs a hinge loss"),
        ({"threshold": 0.3}, "needs two classes"),
    ],
)
def test_a_parameter_that_could_have_no_effect_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        classifier(**params).fit(X, np.arange(200) % 3)


def test_a_warm_start_refuses_other_label_names():
    X, Y = make_animals()
    model = animal_classifier(warm_start=True, constraints=None).fit(X, Y)
    with pytest.raises(ValueError, match="label_names has changed"):
        model.set_params(label_names=list("abcd")).fit(X, Y)
