import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from examples import ANIMALS, animal_classifier, classifier, make_animals
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from truth import logic_holds, random_logic_rule

from sklearn_constrained import constraints as c
from sklearn_constrained._core.rules.protocol import Scope

LABELS = list("abcde")
TABLE = np.array(list(itertools.product((0, 1), repeat=5)), float)
forms = st.sampled_from(["log", "linear"])


def assert_agrees_with_truth_table(rule, hard):
    satisfied = rule(c.Probabilities(TABLE, LABELS, hard=hard)).amax(-1) <= 1e-6
    assert satisfied.tolist() == [
        logic_holds(rule, set(itertools.compress(LABELS, row))) for row in TABLE
    ]


@given(st.integers(0, 10**6), forms, st.booleans())
def test_every_form_agrees_with_its_truth_table(seed, form, hard):
    assert_agrees_with_truth_table(
        random_logic_rule(np.random.default_rng(seed), LABELS, form), hard
    )


@given(
    st.sets(st.sampled_from(list(itertools.combinations(LABELS, 2))), min_size=1),
    forms,
    st.booleans(),
    st.booleans(),
)
def test_hierarchy_agrees_with_its_truth_table(edges, form, exhaustive, exclusive):
    rule = c.Hierarchy(edges, exhaustive=exhaustive, exclusive=exclusive, form=form)
    assert_agrees_with_truth_table(rule, hard=False)


@given(st.integers(0, 10**6), forms)
def test_gradients_are_finite_at_extreme_logits(seed, form):
    logits = torch.tensor(400 * TABLE - 200, dtype=torch.float32, requires_grad=True)
    rule = random_logic_rule(np.random.default_rng(seed), LABELS, form)
    rule(c.Probabilities(logits.sigmoid(), LABELS)).sum().backward()
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize("form", ["log", "linear"])
@pytest.mark.parametrize("hard", [False, True])
def test_fast_totals_of_implications_equal_the_general_ones(form, hard):
    rng = np.random.default_rng(0)
    values = torch.tensor(TABLE if hard else rng.random((300, 5)), requires_grad=True)
    p = c.Probabilities(values, LABELS, hard=hard)
    prices = torch.tensor(rng.random(4))
    rule = c.Hierarchy(list(map(tuple, ["ab", "ac", "bd", "ed"])), form=form)
    fast = rule._bind(Scope(p._labels)).fast_totals(p)
    general = rule(p).relu().sum(0)
    torch.testing.assert_close(fast, general)
    torch.testing.assert_close(
        *(torch.autograd.grad(x @ prices, values) for x in (fast, general))
    )


def test_values_equal_those_worked_out_on_paper():
    p = c.Probabilities([[0.4, 0.3, 0.3, 0.79, 0.19]], LABELS)
    assert c.Implies("d", "e")(p).item() == pytest.approx(np.log(4))
    assert c.MutuallyExclusive(["a", "d"], form="linear")(p).item() == pytest.approx(
        0.19
    )
    # Nothing is predicted at (0.4, 0.3, 0.3), which only the log form notices.
    assert c.ExactlyOne(["a", "b", "c"], form="linear")(p).item() == pytest.approx(
        0, abs=1e-6
    )
    assert c.ExactlyOne(["a", "b", "c"])(p).item() == pytest.approx(np.log(1.01 / 0.41))


def test_rules_are_small_values():
    rule = c.Implies("a", c.AnyOf(["b", c.Not("c")]), form="linear")
    assert repr(rule) == "Implies('a', AnyOf(['b', Not('c')]), form='linear')"
    assert pickle.loads(pickle.dumps(rule)) == clone(rule) == rule
    assert clone(rule).set_params(form="log").get_params()["form"] == "log"


@pytest.mark.parametrize(
    "container", [np.array, sparse.csr_array, lambda Y: pd.DataFrame(Y, columns=LABELS)]
)
def test_close_adds_all_ancestors(container):
    graph = c.Hierarchy([("b", "c"), ("a", "b"), ("a", "d")])
    Y = container([[1, 0, -1, 0, 0], [0, 1, 0, -1, 1]])
    closed = graph.close(Y, label_names=LABELS)
    assert type(closed) is type(Y)
    assert sparse.csr_array(closed).toarray().tolist() == [
        [1, 1, 1, 1, 0],
        [0, 1, 1, -1, 1],
    ]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: c.Hierarchy([("a", "b"), ("b", "c"), ("c", "a")]),
            "cycle: '.' -> '.' -> '.' -> '.'",
        ),
        (lambda: c.Hierarchy(["ab"]), r"edges\[0\]"),
        (lambda: c.ExactlyOne("abc"), "takes a list"),
        (lambda: c.Implies("a", ["b", "c"]), "AnyOf"),
        (lambda: c.AtMost(-1, ["a"]), "k of AtMost"),
        (lambda: c.Iff("a", "b", form="square"), "form of Iff"),
        (lambda: c.DemographicParity("sex", 2), "tolerance"),
        (lambda: c.ValidTransitions("IOB3"), "scheme must be"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_contradiction_names_only_the_rules_involved():
    rules = [
        c.AtLeastOne(["puppy"]),
        c.Implies("cat", "animal"),
        c.Implies("puppy", "dog"),
        c.AtMost(0, ["dog"]),
    ]
    with pytest.raises(
        ValueError, match=r"contradictory.*AtLeastOne.*puppy.*AtMost"
    ) as error:
        animal_classifier(constraints=rules).fit(*make_animals())
    assert "cat" not in str(error.value)


def test_a_label_that_a_graph_makes_impossible_is_named():
    diamond = c.Hierarchy(
        [("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")], exclusive=True
    )
    with pytest.warns(UserWarning, match="1 of 5 labels impossible: 'a'"):
        classifier(constraints=diamond, label_names=LABELS).fit(TABLE[:2], TABLE[:2])


def test_a_rule_that_gold_labels_break_is_named():
    with pytest.warns(
        UserWarning,
        match=r"gold labels often break these rules: Implies\('animal', 'dog'\)",
    ):
        classifier(constraints=c.Implies("animal", "dog"), label_names=ANIMALS).fit(
            *make_animals()
        )
