"""The search that learns from violations, against enumeration and sorting."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from examples import Echo, classifier, make_chunks, parser, tagger
from scipy import special
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning

from sklearn_constrained import ConstrainedClassifier
from sklearn_constrained._core.rules import function_search
from sklearn_constrained.constraints import (
    Hierarchy,
    Implies,
    Probabilities,
    ValidTransitions,
)
from sklearn_constrained.datasets import make_treebank

pytestmark = pytest.mark.filterwarnings("ignore:The gold labels")
N = 11
SUBSETS = np.array(list(itertools.product([0, 1], repeat=N)))


@pytest.fixture
def always_learns(monkeypatch):
    monkeypatch.setattr(function_search, "_SHORT_SEARCH", 0)


def echo(rules, n=N, **params):
    model = classifier(module=Echo, max_epochs=1).fit(
        np.eye(n, dtype="f"), np.eye(n, dtype=int)
    )
    return model.set_params(constraints=rules, inference="constrained", **params)


def obeys(rules, outputs):
    p = Probabilities(outputs, range(outputs.shape[1]), hard=True)
    return np.all([(x(p).reshape(len(p), -1) <= 1e-6).all(1) for x in rules], 0)


def random_function(rng):
    """Return a linear, convex or product function, in some units."""
    parts = rng.permutation(N)[: rng.integers(2, N + 1)].tolist()
    factors = torch.tensor(rng.integers(-3, 8, len(parts)), dtype=torch.float32)
    half = float(factors.sum() // 2)
    signs = torch.tensor(rng.random(len(parts)) < 0.7)
    kinds = [
        lambda x: x @ factors - half,
        lambda x: (x @ factors - half).abs() - 1,
        lambda x: (x @ factors - half) ** 2 - 4,
        lambda x: torch.maximum(x[:, 0] + x[:, 1] - 1, x @ factors - half),
        lambda x: x.where(signs, 1 - x).prod(1),
        lambda x: 0.5 - x.where(signs, 1 - x)[:, :8].prod(1),
    ]
    kind = kinds[rng.integers(len(kinds))]
    unit = 2.0 ** rng.integers(-10, 20)
    return lambda p: unit * kind(p[parts])


@pytest.mark.parametrize("is_brief_first", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_random_functions_of_mixed_scales_equal_enumeration(
    seed, is_brief_first, request
):
    if not is_brief_first:
        request.getfixturevalue("always_learns")
    rng = np.random.default_rng(seed)
    valid = []
    while len(valid) < 2:
        rules = [random_function(rng) for _ in range(3)]
        valid = SUBSETS[obeys(rules, SUBSETS) & (SUBSETS[:, 0] <= SUBSETS[:, 1])]
    scores = rng.normal(0.5, 2, (4, N)).astype("f")
    best = echo([*rules, Implies(0, 1)]).predict_top_k(scores, 2)
    assert obeys(rules, best.reshape(-1, N)).all()
    expected = np.sort(scores @ valid.T)[:, :-3:-1]
    np.testing.assert_allclose((best * scores[:, None]).sum(-1), expected, atol=1e-4)


def test_a_count_over_many_likely_labels_keeps_the_likeliest():
    scores = np.random.default_rng(0).uniform(0.1, 3, (2, 200)).astype("f")
    predicted = echo(lambda p: p.tensor.sum(1) - 3, 200).predict(scores)
    assert (predicted == (scores >= np.sort(scores)[:, [-3]])).all()


@pytest.mark.parametrize("request_learning", [False, True])
def test_a_rule_that_is_not_convex_is_exact_where_it_reads_few_parts(
    request_learning, request
):
    if request_learning:
        request.getfixturevalue("always_learns")

    def none_or_two(p):
        degrees = p.tensor[:, :-2] + p.tensor[:, 1:-1] + p.tensor[:, 2:]
        return torch.minimum(degrees, (degrees - 2).abs())

    scores = np.random.default_rng(0).normal(size=(10, N)).astype("f")
    valid = SUBSETS[obeys([none_or_two], SUBSETS)]
    assert (
        echo(none_or_two).predict(scores) == valid[(scores @ valid.T).argmax(1)]
    ).all()


def test_a_search_that_runs_out_of_time_gives_a_valid_output_and_warns():
    model = echo(lambda p: p.tensor.sum(1) - 3, 200, inference_time_limit=1e-9)
    with pytest.warns(ConvergenceWarning, match=r"X\[1\] .* may not be the best"):
        predicted = model.predict(np.repeat([[-1], [1]], 200, 1).astype("f"))
    assert predicted.sum(1).max() <= 3


class ByForm(torch.nn.Embedding):
    """Equal words get equal scores, so a sentence of them is full of ties."""

    def __init__(self, vocabulary_sizes):
        super().__init__(vocabulary_sizes["form"], 4)

    def forward(self, batch):
        return super().forward(batch.fields["form"])


@pytest.mark.parametrize(
    "words", [["Ada", "and"] * 20, ["Ada", "Bo", "and", "Cy"] * 10]
)
@pytest.mark.parametrize("most", [2, 10])
def test_a_count_over_many_names_keeps_the_likeliest(words, most):
    model = tagger(module=ByForm, max_epochs=40, alpha_w=0.1)
    model.fit([["Ada", "and", "Bo", "Cy"]] * 2, [["B-PER", "O", "B-PER", "B-PER"]] * 2)
    p = model.predict_proba([words])[0]
    gains = np.log(p[:, 0] / p[:, 1])
    model.set_params(
        constraints=lambda p: p["B-PER"].sum(1) - most, inference="constrained"
    )
    is_name = np.array(model.predict([words])[0]) == "B-PER"
    assert gains[is_name].sum() == pytest.approx(np.sort(gains)[-most:].sum(), abs=1e-3)


def test_tags_equal_those_of_the_plain_search(request):
    X, y = make_chunks(12)
    rules = [
        ValidTransitions(),
        lambda p: (p["B-NP"].sum(1) - 2).abs(),
        lambda p: p["I-NP"] @ torch.arange(1.0, p.tensor.shape[1] + 1) * 100 - 700,
        lambda p: p["B-NP"][:, 1:] * p["B-NP"][:, :-1],
    ]
    model = tagger(max_epochs=1).fit(X, [x["chunk"] for x in y])
    assert_same_either_way(model.set_params(constraints=rules), X, request)


def test_trees_equal_those_of_the_plain_search(request):
    X, y = make_treebank(12, random_state=0)
    rules = [
        lambda p: (p.tensor * p.distance.abs()).sum((1, 2)) - 1.5 * p.tensor.shape[1],
        lambda p: (p["nsubj"].sum((1, 2)) - 1).abs(),
    ]
    model = parser(max_epochs=1).fit(X, y)
    assert_same_either_way(model.set_params(constraints=rules), X, request)


def assert_same_either_way(model, X, request):
    X = [x[:5] for x in X if len(x) >= 4]
    patch = request.getfixturevalue("monkeypatch")
    results = []
    for n_rounds in (0, np.inf):
        patch.setattr(function_search, "_SHORT_SEARCH", n_rounds)
        results.append(model.set_params(inference="constrained").predict(X).tolist())
    assert results[0] == results[1]


def test_probabilities_are_those_of_the_valid_outputs_where_all_can_be_listed():
    def two_at_most(p):
        return p.tensor.sum(1) - 2

    scores = np.random.default_rng(0).normal(size=(5, 4)).astype("f")
    every = SUBSETS[:16, -4:]
    valid = every[(every.sum(1) <= 2) & (every[:, 0] <= every[:, 1])]
    expected = special.softmax(scores @ valid.T, 1) @ valid
    model = echo([two_at_most, Implies(0, 1)], 4)
    np.testing.assert_allclose(model.predict_proba(scores), expected, atol=1e-6)


@pytest.mark.parametrize("n_others", [1, 12])
@pytest.mark.parametrize("least", [0, 0.8])
def test_predict_deepest_names_no_label_that_a_function_forbids(n_others, least):
    X = pd.DataFrame({"taste": np.linspace(-2, 2, 60), "age": 30})
    others = [f"juice {i}" for i in range(n_others)]
    y = [
        {"beer"} if x > 0 else {others[i % n_others]} for i, x in enumerate(X["taste"])
    ]
    rules = [
        Hierarchy.from_dict({"drink": ["beer", *others]}),
        lambda p: p["beer"] * p.mask("age < 18"),
    ]
    model = ConstrainedClassifier(
        RandomForestClassifier(5, random_state=0), constraints=rules
    )
    new = pd.DataFrame({"taste": 2.0, "age": [10, 30]})
    of_minor, of_adult = model.fit(X, y).predict_deepest(new, least)
    assert of_minor != "beer"
    assert of_adult == "beer"


def test_a_product_over_many_labels_is_exact():
    def rarely_fails(p):
        return (1 - p.tensor * torch.linspace(0.1, 0.4, N)).prod(1) - 0.08

    scores = np.random.default_rng(0).normal(-1, 1, (1, N)).astype("f")
    valid = SUBSETS[obeys([rarely_fails], SUBSETS)]
    assert (
        echo(rarely_fails).predict(scores) == valid[(scores @ valid.T).argmax(1)]
    ).all()


def test_a_sum_of_conflicts_is_repaired_once_the_time_is_up():
    def neighbours(p):
        return (p.tensor[:, 1:] * p.tensor[:, :-1]).sum(1)

    scores = np.random.default_rng(0).uniform(1, 3, (1, 80)).astype("f")
    with pytest.warns(ConvergenceWarning):
        predicted = echo(neighbours, 80, inference_time_limit=1e-9).predict(scores)
    assert obeys([neighbours], predicted).all()
    assert predicted.sum() > 15
