import numpy as np
import pandas as pd
import pytest
from examples import Echo, classifier
from sklearn.compose import make_column_transformer
from sklearn.metrics import recall_score
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_constrained import constraints as c
from sklearn_constrained.metrics import make_violation_scorer, violation_report

# These fits are short, and the tests state how near each must come to its bound.
pytestmark = pytest.mark.filterwarnings("ignore:The model misses")

RNG = np.random.default_rng(0)
GROUP = RNG.choice(["f", "m"], 1500)
X = pd.DataFrame(
    {
        "skill": RNG.normal(size=1500),
        "height": RNG.normal(size=1500) / 3 + (GROUP == "m"),
        "sex": GROUP,
    }
)
Y = (X.skill + 1.5 * (GROUP == "m") + RNG.normal(size=1500) > 1.5).to_numpy()


def trained(rule, **params):
    return classifier(
        constraints=rule,
        context_columns=["sex"],
        alpha_w=0.01,
        max_epochs=20,
        batch_size=100,
        **params,
    )


def gap(predicted, among):
    return abs(
        predicted[among & (GROUP == "f")].mean()
        - predicted[among & (GROUP == "m")].mean()
    )


@pytest.mark.parametrize(
    ("kind", "among"), [(c.DemographicParity, True), (c.EqualOpportunity, Y)]
)
def test_gap_closes_to_its_tolerance(kind, among):
    assert gap(trained(None).fit(X, Y).predict(X), among) > 0.3
    model = trained(kind("sex", 0.1), rate_confidence=0.5).fit(X, Y)
    measured = gap(model.predict(X), among)
    assert measured == pytest.approx(0.1, abs=0.05)
    ((women, men),) = violation_report(model, X, Y).rates.values()
    assert abs(women.rate - men.rate) == pytest.approx(measured)
    assert make_violation_scorer()(model, X, Y) == pytest.approx(min(0.1 - measured, 0))


def test_min_recall_is_reached():
    model = trained(c.MinRecall(True, 0.9), rate_fraction=0).fit(X, Y)
    assert recall_score(Y, model.predict(X)) == pytest.approx(0.9, abs=0.03)


def test_own_rate_constraint_is_reached():
    class FewPositives(c.RateConstraint):
        names = ("at most 10 percent",)

        def __call__(self, p):
            return 100 * p[[True]].mean(0) - 10

    assert trained(FewPositives()).fit(X, Y).predict(X).mean() == pytest.approx(
        0.1, abs=0.03
    )


def test_multiplier_follows_the_signed_hard_gap_and_skips_a_missing_group():
    model = classifier(
        module=Echo,
        constraints=c.TrainOnly(c.DemographicParity(1, 0.25)),
        context_columns=[1],
        warmup=0,
        alpha_lambda=1.0,
    )
    steps = [
        [[1.0, 0], [-1, 1]],
        [[1.0, 0], [1, 0]],
        [[1.0, 0], [1, 1]],
        [[-1.0, 0], [1, 1]],
    ]
    for rows in steps:
        model.partial_fit(np.array(rows), [0, 1])
    assert model.dual_history_["multipliers"].tolist() == [
        [0.75, 0],
        [0.75, 0],
        [0.5, 0],
        [0, 0.75],
    ]


@pytest.mark.slow
def test_context_travels_through_a_column_transformer():
    columns = make_column_transformer(
        (StandardScaler(), ["skill", "height"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    pipeline = make_pipeline(columns, trained(c.DemographicParity("sex", 0.1)))
    scores = cross_validate(
        pipeline,
        X,
        Y,
        cv=2,
        scoring={"excess": make_violation_scorer(), "accuracy": "accuracy"},
    )
    assert scores["test_excess"].min() > -0.1
    pipeline.fit(X, Y)
    assert (
        pipeline.predict_proba(X) == pipeline.predict_proba(X.assign(sex="f"))
    ).all()


def test_a_group_column_with_one_value_is_named():
    with pytest.raises(ValueError, match="column 'sex' has only the value 'f'"):
        trained(c.DemographicParity("sex", 0.1)).fit(X.assign(sex="f"), Y)
