import numpy as np
import pandas as pd
import pytest
import torch
from examples import Constant, classifier
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

from sklearn_constrained import constraints as c
from sklearn_constrained import load
from sklearn_constrained.metrics import violation_report

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "u": RNG.normal(50, 20, 240),
        "v": RNG.normal(size=240),
        "w": RNG.normal(size=240),
        "g": RNG.integers(0, 2, 240),
    }
)
TARGETS = {
    "two": RNG.choice(["a", "b"], 240),
    "three": RNG.choice(["a", "b", "c"], 240),
    "labels": pd.DataFrame(RNG.integers(0, 2, (240, 3)), columns=list("abc")),
}
LADDER = [-1e9, *np.linspace(-20, 120, 30), 1e9]


@pytest.mark.filterwarnings(
    "ignore:The gold labels|A group is too small|The model misses"
)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("kind", "others", "params"),
    [
        ("two", ["demographic_parity(g, 0.1)", "decreasing(v, a)"], {}),
        ("two", [], {"preprocessor": PCA(2)}),
        ("three", ["u {} 30 -> not a", "w > 0 -> not b", "max_rate(a, 0.2)"], {}),
        (
            "three",
            [c.Hierarchy([("a", "x"), ("b", "x"), ("c", None)])],
            {"rescaling": "slack"},
        ),
        ("labels", ["mutually_exclusive(a, b)", "c -> a", "u {} 30 -> not a"], {}),
        ("labels", ["a -> b", "decreasing(u, c)"], {"inference": "argmax"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*cannot be promised")
def test_no_step_up_lowers_the_probability_under_any_weights(
    kind, others, params, sign, tmp_path
):
    rules = [
        x.format("<" if sign > 0 else ">") if isinstance(x, str) else x for x in others
    ]
    rule = (c.Increasing if sign > 0 else c.Decreasing)("u", "a")
    model = classifier(constraints=[rule, *rules], max_epochs=2, **params).fit(
        X, TARGETS[kind]
    )
    torch.manual_seed(0)
    for weight in model.net_.module_.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    model.save(tmp_path / "model")
    model = load(tmp_path / "model")
    p = np.array([model.predict_node_proba(X.assign(u=x))["a"] for x in LADDER])
    assert (sign * np.diff(p, axis=0)).min() > -1e-6
    assert np.ptp(p, axis=0).max() > 0.01


def test_a_missing_value_is_unaffected_by_the_order():
    table = X.assign(u=X.u.where(X.g == 1))
    y = table.u.isna() | (table.u > 60)
    model = classifier(
        constraints="increasing(u)", context_columns=["g"], max_epochs=40, alpha_w=0.03
    ).fit(table, y)
    assert model.score(table, y) > 0.95


def test_an_audit_finds_the_rows_in_which_any_model_goes_the_wrong_way():
    table = pd.DataFrame({"u": [1.0, 2.0, 3.0, 4.0]})
    model = KNeighborsClassifier(1).fit(table, [0, 1, 0, 1])
    report = violation_report(model, table, constraints={"up": "increasing(u)"})
    assert report.instances("up").tolist() == [0, 1]


@pytest.mark.parametrize(
    ("kind", "params", "message"),
    [
        ("three", {"constraints": "increasing(u, a)\nincreasing(u, b)"}, "cannot both"),
        (
            "labels",
            {"constraints": "increasing(u, a)\nincreasing(u, b)\na -> b"},
            "cannot both",
        ),
        (
            "three",
            {"constraints": "increasing(u, a)\nu > 70 -> not a"},
            "same direction",
        ),
        ("three", {"constraints": "increasing(u)"}, "needs a label"),
        ("two", {"constraints": "increasing(z)"}, "Unknown column"),
        (
            "two",
            {"constraints": "increasing(u)", "module": Constant},
            "module of your own",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:The gold labels")
def test_what_would_break_the_promise_is_refused(kind, params, message):
    with pytest.raises(ValueError, match=message):
        classifier(**params).fit(X, TARGETS[kind])


def test_the_rule_cannot_be_added_after_the_fit():
    model = classifier().fit(X, TARGETS["two"]).set_params(constraints="increasing(u)")
    with pytest.raises(ValueError, match="fitted without it"):
        model.predict(X)
