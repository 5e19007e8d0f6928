import itertools

import numpy as np
import pandas as pd
import pytest
from examples import Echo, classifier, predictions, tagger

from sklearn_constrained import constraints as c
from sklearn_constrained import load
from sklearn_constrained.constraints import Column
from sklearn_constrained.metrics import violation_report

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": RNG.uniform(0, 4, 200),
        "pay": RNG.normal(size=200),
        "land": RNG.choice(["DE", "FR"], 200),
    }
)
Y = np.where((X.age >= 1) & (X.pay > -1), "approved", "refused")
MINORS = "minors: age < 1 -> not approved"


@pytest.mark.parametrize(
    "params", [{}, {"inference": "constrained"}, {"output_space": "valid"}]
)
def test_a_condition_is_guaranteed(params, tmp_path):
    model = classifier(
        constraints=MINORS, context_columns=["land"], alpha_w=0.05, **params
    ).fit(X, Y)
    model.save(tmp_path / "model")
    young = X.assign(age=0.5, pay=9.0)
    assert set(load(tmp_path / "model").predict(young)) == {"refused"}
    assert violation_report(model, young).total == 0
    assert "approved" in model.predict(X)
    if "output_space" in params:
        assert not model.predict_proba(young)[:, 0].any()


def test_a_condition_is_counted_and_trained_on():
    plain = classifier(context_columns=["land"]).fit(X, Y)
    expected = np.flatnonzero((X.age < 1) & (plain.predict(X) == "approved"))
    assert (
        violation_report(plain, X, constraints=MINORS).instances("minors").tolist()
        == expected.tolist()
    )
    plain.set_params(constraints=MINORS, inference="argmax")
    assert plain.fit(X, Y).multipliers_ > 0


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_comparison_with_a_missing_value_is_false(missing):
    context = {
        "age": np.array([10, 30, missing], object),
        "land": np.array(["DE", "FR", missing], object),
    }
    p = c.Probabilities(np.ones((3, 1)), ["a"], context=context, hard=True)

    def holds(operand):
        return c.AtMost(0, [operand])(p)[:, 0].tolist()

    assert (
        holds(Column("age") < 18)
        == holds(Column("land") != "FR")
        == holds(Column("land").isin(["DE"]))
        == [1, 0, 0]
    )
    assert holds(c.Not(Column("age") >= 18)) == [1, 0, 1]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("agee < 1 -> refused", "line 1, column 1.*Unknown column.*nearest are 'age'"),
        ("land == 3 -> refused", "'land' holds values such as"),
        ("age == '3' -> refused", "'age' holds values such as"),
        (c.Implies(Column("age"), "refused"), "Compare Column"),
    ],
)
def test_a_faulty_condition_is_named(rule, message):
    with pytest.raises(ValueError, match=message):
        classifier(constraints=rule, context_columns=["land"]).fit(X, Y)


def test_a_chained_comparison_is_refused():
    with pytest.raises(TypeError, match="AllOf"):
        c.Implies(1 < Column("age") < 3, "a")


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_a_row_without_a_valid_output_names_itself_and_the_rules(method):
    rules = ["other: pay < -9 -> refused", MINORS, "rich: pay > 9 -> approved"]
    model = classifier(
        constraints=rules, context_columns=["land"], output_space="valid"
    ).fit(X, Y)
    with pytest.raises(ValueError, match=r"X\[1\] satisfies all of minors, rich\.$"):
        getattr(model, method)(X[:2].assign(age=[2, 0], pay=10))


def test_a_column_that_only_a_rate_reads_is_not_needed_to_predict():
    model = classifier(
        constraints=c.DemographicParity("land", 1),
        context_columns=["land"],
        rate_fraction=0,
    ).fit(X, Y)
    assert predictions(model, X.drop(columns="land")) == predictions(model, X)
    with pytest.raises(ValueError, match="reads the column 'land', which X lacks"):
        violation_report(model, X.drop(columns="land"))


def test_a_raw_category_points_to_a_column_transformer():
    with pytest.raises(ValueError, match="ColumnTransformer"):
        classifier(preprocessor=None).fit(X, Y)


@pytest.mark.parametrize("output_space", ["all", "valid"])
def test_a_gazetteer_makes_a_word_a_name(output_space):
    rules = [c.ValidTransitions(), c.Implies(Column("form").isin(["Lyon"]), "B-LOC")]
    model = tagger(
        constraints=rules, output_space=output_space, inference="constrained"
    )
    model.fit([["it", "is", "Oslo"]], [["O", "O", "B-LOC"]])
    assert [tags[0] for tags in model.predict([["Lyon"], ["Lyon", "is", "it"]])] == [
        "B-LOC"
    ] * 2


def test_a_predicate_on_labels_and_a_column_equals_enumeration():
    def within_budget(a, b, c, budget):
        return a + 2 * b + 3 * c <= budget and (a or not b)

    table = np.column_stack([RNG.normal(1, 2, (40, 3)), RNG.integers(7, size=40)])
    rule = c.Predicate(within_budget, [0, 1, 2, Column(3)])
    model = classifier(
        module=Echo, context_columns=[3], constraints=rule, output_space="valid"
    )
    model.fit(table, np.zeros((40, 3), int))
    options = list(itertools.product((0, 1), repeat=3))
    best = [
        max(
            (o for o in options if within_budget(*o, row[3])), key=lambda o: row[:3] @ o
        )
        for row in table
    ]
    assert predictions(model, table) == list(map(list, best))


def test_a_predicate_gets_the_classes_of_outputs_and_is_tabulated_once():
    calls = []

    def ordered(low, high):
        calls.append(1)
        return low <= high

    y = pd.DataFrame({"low": [1, 2, 3, 1], "high": [2, 2, 3, 1]})
    model = classifier(module=Echo).fit(np.zeros((4, 6)), y)
    model.set_params(
        constraints=c.Predicate(ordered, ["low", "high"]), inference="constrained"
    )
    for _ in range(2):
        assert (np.diff(model.predict(RNG.normal(size=(30, 6)))) >= 0).all()
    assert len(calls) == 9


def test_a_value_that_the_column_spells_otherwise_is_refused():
    with pytest.raises(ValueError, match="'land' with 'de', but the column has 'DE'"):
        classifier(
            constraints='land in ["de", "US"] -> approved', context_columns=["land"]
        ).fit(X, np.where(X.pay > 0, "approved", "refused"))
