"""Marks for missing values, named columns and class weights."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from examples import (
    ANIMALS,
    Constant,
    Echo,
    animal_classifier,
    assert_same_state,
    classifier,
    make_animals,
)
from scipy.special import logit
from sklearn.preprocessing import StandardScaler

from sklearn_constrained import constraints as c
from sklearn_constrained.metrics import violation_report

X, Y = make_animals()
FRAME = pd.DataFrame(Y, columns=ANIMALS)


@pytest.mark.parametrize("mark", [-1, np.nan, "?"])
@pytest.mark.parametrize("container", [list, pd.Series])
def test_a_mark_among_strings_is_no_class(mark, container):
    y = [mark if i % 2 else ["no", "yes"][row[1]] for i, row in enumerate(Y)]
    assert classifier(missing_label=mark).fit(X, container(y)).classes_.tolist() == [
        "no",
        "yes",
    ]


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "Float64"])
def test_pandas_na_equals_any_other_mark(dtype):
    is_hidden = np.random.default_rng(0).random(Y.shape) < 0.3
    with_na = animal_classifier(missing_label=np.nan).fit(
        X, FRAME.astype(dtype).mask(is_hidden)
    )
    assert_same_state(
        with_na, animal_classifier(missing_label=-1).fit(X, np.where(is_hidden, -1, Y))
    )


def test_named_columns_count_by_their_names():
    turned = FRAME[ANIMALS[::-1]]
    model, other = (
        animal_classifier().fit(X, FRAME).partial_fit(X, own) for own in (FRAME, turned)
    )
    assert_same_state(model, other)
    assert model.score(X, turned) == model.score(X, FRAME)
    assert [row.gold for row in violation_report(model, X, turned).values()] == [
        0,
        0,
        0,
    ]


def test_balanced_weights_put_each_label_at_even_odds():
    model = classifier(
        module=Constant,
        class_weight="balanced",
        batch_size=-1,
        alpha_w=0.05,
        max_epochs=30,
    )
    np.testing.assert_allclose(model.fit(X, Y).predict_proba(X), 0.5, atol=0.05)


@pytest.mark.parametrize(
    ("threshold", "is_broken"), [(0.7, True), (0.5, False), (0.3, False)]
)
def test_the_log_form_is_broken_where_the_prediction_is(threshold, is_broken):
    model = classifier(
        module=Echo,
        constraints=c.AtLeastOne([0, 1]),
        threshold=threshold,
        warmup=0,
        inference="argmax",
    )
    model.fit(logit([[0.6, 0.4]] * 4), [[1, 0], [0, 1]] * 2)
    assert (model.multipliers_[0] > 0) == is_broken


def test_huge_logits_keep_their_order():
    model = classifier(
        module=Echo, constraints=c.AtMost(1, [0, 1]), inference="constrained"
    )
    model.fit(np.zeros((2, 2)), np.eye(2, dtype=int))
    assert model.predict([[3e9, 2e9], [2e30, 3e30]]).tolist() == [[1, 0], [0, 1]]


def test_the_edges_of_a_graph_are_a_hierarchy():
    edges = [("puppy", "dog"), ("dog", "animal")]
    assert c.Hierarchy(nx.DiGraph(edges).edges).names == c.Hierarchy(edges).names


@pytest.mark.parametrize("dtype", ["string[pyarrow]", "string[python]", "category"])
def test_the_array_of_a_pandas_column_is_a_y(dtype):
    y = pd.Series(["a", "b"] * 15, dtype=dtype)
    X = np.arange(30.0)[:, None]
    model = classifier(preprocessor=StandardScaler(), early_stopping=True)
    expected = model.fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(model.fit(X, y.array).predict_proba(X), expected)
