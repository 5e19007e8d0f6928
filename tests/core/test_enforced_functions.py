"""The user's functions under `inference="constrained"`, against enumeration."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from examples import (
    Echo,
    classifier,
    make_animals,
    make_chunks,
    parser,
    predictions,
    tagger,
)
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from sklearn_constrained import ConstrainedClassifier, load
from sklearn_constrained.constraints import (
    AllOf,
    Column,
    Constraint,
    Probabilities,
    TrainOnly,
    UniqueDependent,
    ValidTransitions,
)
from sklearn_constrained.datasets import Sentence, make_treebank
from sklearn_constrained.metrics import violation_report
from sklearn_constrained.structures import DependencyTrees

pytestmark = pytest.mark.filterwarnings("ignore:The gold labels")
N = 9
PRICES = torch.arange(1.0, N + 1)
SUBSETS = np.array(list(itertools.product([0, 1], repeat=N)))
SCORES = np.random.default_rng(0).normal(size=(40, N)).astype("float32")
EXACT = {
    "budget": lambda p: p.tensor @ PRICES - 12,
    "floor": lambda p: 7 - p.tensor.sum(1),
    "count": lambda p: (p.tensor.sum(1) - 3) ** 2,
    "product": lambda p: 1 - p[0] * p[1] * (1 - p[2]),
    "xor": lambda p: p[0] * p[1] + (1 - p[0]) * (1 - p[1]),
    "chain": lambda p: p.tensor[:, :-1] - p.tensor[:, 1:],
    "without a gradient": lambda p: p.tensor.sum(1) % 3 != 1,
}
HIDING = {
    "max": lambda p: 1 - torch.maximum(p[0] * p[1], p[2] * p[3]),
    "clamp": lambda p: 1 - (p.tensor.sum(1) - 5).clamp(0, 1) + 0.01 * p[0],
}


def echo(rules, n=N, y=None):
    """A model whose scores are its input, with the rules switched on after its fit."""
    y = np.eye(n, dtype=int) if y is None else y
    model = classifier(module=Echo, max_epochs=1).fit(
        np.eye(n, dtype="float32")[: len(y)], y
    )
    return model.set_params(constraints=rules, inference="constrained")


def obeys(rule, outputs):
    values = rule(Probabilities(outputs, range(outputs.shape[1]), hard=True))
    return (values.reshape(len(outputs), -1) <= 1e-6).all(1).numpy()


@pytest.mark.parametrize("built_in", [[], ["at_most(1, 3, 4)"]])
@pytest.mark.parametrize(
    "name", [*EXACT, "max", pytest.param("clamp", marks=pytest.mark.slow)]
)
def test_label_sets_are_valid_and_the_best(name, built_in):
    rule = (EXACT | HIDING)[name]
    valid = SUBSETS[
        obeys(rule, SUBSETS) & (SUBSETS[:, 3:5].sum(1) <= 2 - len(built_in))
    ]
    best = echo([rule, *built_in]).predict_top_k(SCORES, 3)
    assert {*map(tuple, best.reshape(-1, N))} <= {*map(tuple, valid)}
    assert all(len({*map(tuple, x)}) == 3 for x in best)
    assert (echo([rule, *built_in]).predict(SCORES) == best[:, 0]).all()
    if name in EXACT:
        expected = np.sort(SCORES @ valid.T)[:, :-4:-1]
        np.testing.assert_allclose(
            (best * SCORES[:, None]).sum(-1), expected, atol=1e-5
        )


def test_an_impossible_class_has_no_probability():
    def affordable(p):
        return p.tensor @ PRICES - 5 - p.context[0]

    model = echo(affordable, y=np.arange(N))
    scores = np.where(PRICES.numpy() <= 5 + SCORES[:, :1], SCORES, -np.inf)
    np.testing.assert_allclose(
        model.predict_proba(SCORES), torch.tensor(scores).softmax(1), atol=1e-6
    )
    assert (model.predict_top_k(SCORES, 2) == np.argsort(-scores)[:, :2]).all()
    assert (model.decision_function(SCORES).argmax(1) == model.predict(SCORES)).all()


def test_several_outputs_are_the_best():
    y = pd.DataFrame({name: [0, 1, 2] for name in "abc"})
    rule = lambda p: sum(p[name, 1] + 2 * p[name, 2] for name in "abc") - 2  # noqa: E731
    valid = np.array([x for x in itertools.product(range(3), repeat=3) if sum(x) <= 2])
    expected = valid[SCORES[:, valid + np.array([0, 3, 6])].sum(-1).argmax(1)]
    assert (echo(rule, y=y).predict(SCORES) == expected).all()


class TwoRules(Constraint):
    names = ("two phrases", "no single word at the start")

    def __call__(self, p):
        return torch.stack(
            [2 - p["B-NP"].sum(1), p["B-NP"][:, 0] * (1 - p["I-NP"][:, 1])], 1
        )


def test_tags_are_the_best_beside_a_built_in_rule():
    X, y = make_chunks(12)
    X, model = [x[:5] for x in X if len(x) >= 5] + [X[0][:3]], tagger(max_epochs=1)
    tables = model.fit(*[make_chunks(12)[0], [x["chunk"] for x in y]]).predict_proba(X)
    model.set_params(
        constraints=[TwoRules(), ValidTransitions()], inference="constrained"
    )
    for tags, p in zip(model.predict(X), tables, strict=True):
        options = np.array(list(itertools.product(range(3), repeat=len(p))))
        view = Probabilities(np.eye(3)[options], model.tags_)
        is_valid = (TwoRules()(view) <= 0).all(1) & (
            ValidTransitions(form="linear")(view) <= 0
        ).flatten(1).all(1)
        totals = np.log(p)[np.arange(len(p)), options[is_valid]].sum(1)
        assert tags == [model.tags_[i] for i in options[is_valid][totals.argmax()]]


def subjects_come_first(p):
    return (p["nsubj"] * p.head_mask('upos != "DET"') * (p.distance < 0)).sum(-1)


def two_subjects(p):
    return 2 - p["nsubj"].sum((1, 2))


def short_arcs(p):
    return (p.tensor * p.distance.abs()).sum((1, 2)) ** 2 - 16


def test_trees_are_the_best_beside_a_built_in_rule():
    sentences, trees = make_treebank(12, random_state=0)
    trees = [
        type(x)(x.heads, ["nsubj" if r == "nsubj" else "dep" for r in x.relations])
        for x in trees
    ]
    rules = [
        subjects_come_first,
        two_subjects,
        short_arcs,
        UniqueDependent(["nsubj"], form="linear"),
    ]
    model = parser(max_epochs=1, decoder="mst").fit(sentences, trees)
    X = [Sentence(x[:4]) for x in sentences if len(x) >= 4][:6]
    model.set_params(constraints=rules, inference="constrained")
    every = DependencyTrees().top_k(np.zeros((1, 4, 5)), 64)[0]
    options = np.array(
        [2 * heads + x for heads in every for x in itertools.product([0, 1], repeat=4)]
    )
    chosen = np.eye(10)[options].reshape(-1, 4, 5, 2)
    for words, tree in zip(X, model.predict(X), strict=True):
        ((scores, _),) = model._scores(model._samples([words]), model._head())
        relations = scores.all_relations(slice(1), 4)[0].detach()
        table = (
            (scores.arcs[0, ..., None] + relations - relations.amax(-1, True))
            .flatten(1)
            .numpy()
        )
        context = {"upos": np.tile(words.field("upos"), (len(chosen), 1))}
        view = Probabilities(chosen, model.relations_, context=context, hard=True)
        is_valid = np.all(
            [(x(view).reshape(len(chosen), -1) <= 0).all(1) for x in rules], 0
        )
        found = 2 * np.array(tree.heads) + (np.array(tree.relations) == "nsubj")
        assert found.tolist() in options[is_valid].tolist()
        best = table[range(4), options[is_valid]].sum(1).max()
        assert table[range(4), found].sum() == pytest.approx(best, abs=1e-4)


def test_masks_equal_values_worked_out_on_paper():
    context = {"upos": [["NOUN", "VERB"]], "size": [[3, 7]]}
    arcs = Probabilities(np.zeros((1, 2, 3, 1)), ["dep"], context=context)
    assert arcs.mask('upos == "VERB" or size > 9').tolist() == [[[0], [1]]]
    assert arcs.head_mask(AllOf([Column("size") < 5])).tolist() == [[[0, 1, 0]]]
    assert arcs.distance.tolist() == [[[0, 0, 1], [0, -1, 0]]]
    tags = Probabilities(np.zeros((1, 2, 1)), ["O"], context=context)
    assert tags.mask(Column("size") > 5).tolist() == [[0, 1]]
    with pytest.raises(ValueError, match="only for the arcs"):
        tags.head_mask("size > 5")
    with pytest.raises(ValueError, match="'VERB' is none"):
        tags.mask("VERB")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda p: p[0] - p[0].mean(), "slip cannot be enforced.* other samples"),
        (lambda p: p[0] * (p.targets is None), r"slip cannot be enforced.* p\.targets"),
        (lambda p: p[0] + (p.context[0] > 2), r"No output for X\[1\] .* slip"),
    ],
)
@pytest.mark.parametrize("y", [None, np.arange(3)])
def test_what_cannot_be_enforced_names_the_rule(rule, message, y):
    with pytest.raises(ValueError, match=message):
        echo({"slip": rule}, 3, y).predict([[1.0, 1, 1], [3, 1, 1]])


def test_a_search_without_an_end_names_the_sample_and_the_rule():
    model = echo({"hopeless": lambda p: p[0] + p.context[0]}, 40).set_params(
        inference_time_limit=0.05
    )
    with pytest.raises(TimeoutError, match=r"X\[2\] within .* break hopeless"):
        model.predict(np.eye(40)[[1, 2, 0]])


def never_a_cat(p):
    return p[2]


def test_an_enforced_function_is_guaranteed_and_needs_no_multiplier(tmp_path):
    X, Y = make_animals()
    model = classifier(constraints=never_a_cat, inference="constrained").fit(X, Y)
    assert violation_report(model, X)["never_a_cat"].status == "guaranteed"
    assert not model.multipliers_.any()
    exempt = clone(model).set_params(constraints=TrainOnly(never_a_cat)).fit(X, Y)
    assert violation_report(exempt, X)["never_a_cat"].status == "only trained on"
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"never_a_cat.*constraints="):
        load(tmp_path / "model").predict(X)
    assert predictions(
        load(tmp_path / "model", constraints=never_a_cat), X
    ) == predictions(model, X)


def test_the_wrapper_enforces_functions():
    X, Y = make_animals()
    model = ConstrainedClassifier(
        OneVsRestClassifier(LogisticRegression()), constraints=never_a_cat
    )
    assert (
        model.fit(X, Y).predict(X) == model.estimator_.predict(X) * [1, 1, 0, 1]
    ).all()
    model.set_params(estimator=LogisticRegression()).fit(X, Y.sum(1))
    assert 2 not in model.predict(X)
    assert not model.predict_proba(X)[:, model.classes_ == 2].any()
    assert violation_report(model, X)["never_a_cat"].status == "guaranteed"
