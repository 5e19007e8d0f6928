import itertools
import pickle

import numpy as np
import pytest
import torch
from examples import (
    ANIMAL_RULES,
    ANIMALS,
    Constant,
    Echo,
    animal_classifier,
    classifier,
    make_animals,
    make_chunks,
    parser,
    predictions,
    tagger,
)
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.base import clone
from truth import logic_holds

from sklearn_constrained import constraints as c
from sklearn_constrained import load
from sklearn_constrained._logic.compiler import compiler
from sklearn_constrained._logic.structures import label_logic
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.metrics import violation_report

X, Y = make_animals()
VALID = np.array(
    [
        row
        for row in itertools.product((0, 1), repeat=4)
        if all(
            logic_holds(r, set(itertools.compress(ANIMALS, row))) for r in ANIMAL_RULES
        )
    ]
)
LOGITS = np.random.default_rng(0).normal(size=(120, 4))
losses = pytest.mark.parametrize("rescaling", [None, "margin", "slack", "slack-margin"])


def test_probabilities_and_predictions_equal_enumeration():
    model = animal_classifier(module=Echo, output_space="valid").fit(LOGITS, Y)
    totals = LOGITS @ VALID.T
    assert_allclose(model.predict_proba(LOGITS), softmax(totals, 1) @ VALID)
    assert (model.predict(LOGITS) == VALID[totals.argmax(1)]).all()
    assert (model.predict_top_k(LOGITS, 3) == VALID[np.argsort(-totals)[:, :3]]).all()
    assert model.exact_constraints_ == model.constraint_names_
    assert not model.multipliers_.any()
    with pytest.raises(ValueError, match=r"X\[0\] has only 6 valid outputs"):
        model.predict_top_k(LOGITS, 8)


def test_loss_with_partial_labels_weights_and_broken_gold_equals_enumeration():
    y, weights = (
        np.array([[1, 1, 0, 1], [-1, 1, -1, -1], [1, 0, 0, 0]]),
        np.array([1.0, 1.5, 0.5]),
    )
    model = animal_classifier(
        module=Echo, output_space="valid", missing_label=-1, self_training=0
    )
    with pytest.warns(
        UserWarning, match=r"1 of 3 samples break a rule, such as that of X\[2\]"
    ):
        model.fit(LOGITS[:3], y, weights)
    mass, broken = np.exp(LOGITS[:3] @ VALID.T), np.exp(LOGITS[2] @ y[2])
    chances = [
        mass[0, (y[0] == VALID).all(1)].sum() / mass[0].sum(),
        mass[1, VALID[:, 1] == 1].sum() / mass[1].sum(),
        broken / (broken + mass[2].sum()),
    ]
    assert model.history_[0, "train_loss"] == pytest.approx(
        -weights @ np.log(chances) / 3
    )
    assert model.n_relaxed_ == 1


@losses
def test_classifier_learns_under_every_loss(rescaling):
    model = animal_classifier(
        output_space="valid", rescaling=rescaling, alpha_w=0.03, max_epochs=10
    )
    assert model.fit(X, Y).score(X, Y) > 0.6
    assert violation_report(model.partial_fit(X, Y), 5 * X).total == 0


@losses
def test_tagger_learns_under_every_loss(rescaling):
    sentences, y = make_chunks(40)
    rules = [c.ValidTransitions(), c.Implies("I-NP", c.AnyOf(["ADJ", "NOUN"]))]
    model = tagger(
        constraints=rules,
        output_space="valid",
        rescaling=rescaling,
        max_epochs=12,
        features=("upos",),
    )
    assert model.fit(sentences, y).score(sentences, y) > 0.85
    assert violation_report(model, [s[::-1] for s in sentences]).total == 0
    assert all(
        p["chunk"][0, model.tags_["chunk"].index("I-NP")] == 0
        for p in model.predict_proba(sentences)
    )


@pytest.mark.parametrize("decoder", ["eisner", "mst"])
@pytest.mark.filterwarnings("ignore:output_space='valid' cannot sum")
def test_parser_normalises_over_trees_even_where_gold_crosses(decoder):
    sentences, trees = make_treebank(60, crossing=0.3, random_state=0)
    rules = [c.Leaf(["det"]), lambda p: p.tensor[..., 0].sum(1) - 1.001]
    model = parser(
        output_space="valid",
        rescaling=None,
        decoder=decoder,
        max_epochs=6,
        constraints=rules,
    )
    model.set_params(
        features=("upos",), module__hidden_size=24, module__dropout=0.0
    ).fit(sentences, trees)
    assert model.score(sentences, trees) > 0.7
    assert violation_report(model, sentences).total == 0
    # Marginals over trees have one root, so that rule is never softly broken.
    assert model.multipliers_[-1] == 0


def test_other_rules_keep_their_multipliers_and_see_the_marginals():
    seen = []

    def capped(p):
        seen.append(bool((p["puppy"] <= p["dog"] + 1e-6).all()))
        return p["animal"] - (1 if p.hard else 0.3)

    rules = [*ANIMAL_RULES, capped, c.TrainOnly("cat -> animal")]
    model = animal_classifier(constraints=rules, output_space="valid").fit(X, Y)
    assert all(seen)
    assert (model.multipliers_ > 0).tolist() == [False] * 3 + [True] * 2


def test_rules_too_tangled_to_sum_are_enforced(monkeypatch, tmp_path):
    monkeypatch.setattr(label_logic, "_MOST_LISTED", 0)
    monkeypatch.setattr(compiler, "MAX_VARIABLES", 0)
    graph = c.Hierarchy(
        [("puppy", "dog"), ("dog", "animal"), ("puppy", "animal"), ("cat", "animal")]
    )
    with pytest.warns(
        UserWarning, match="cannot sum over 1 constraints: puppy implies animal"
    ):
        model = animal_classifier(constraints=graph, output_space="valid").fit(X, Y)
    assert len(model.exact_constraints_) == 3
    assert not len(model.dual_history_["step"])
    with pytest.warns(UserWarning, match="cannot sum"):
        numeric = clone(model).set_params(alpha_lambda=1).fit(X, Y)
    assert_allclose(numeric.predict_proba(X), model.predict_proba(X))
    assert violation_report(model, 5 * X).total == 0
    # A machine that could compile more must still give the same model.
    monkeypatch.undo()
    model.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_rules_are_compiled_once(monkeypatch):
    monkeypatch.setattr(label_logic, "_MOST_LISTED", 0)
    calls, compile_logic = [], label_logic.compile_logic
    monkeypatch.setattr(
        label_logic, "compile_logic", lambda *x: calls.append(1) or compile_logic(*x)
    )
    model = animal_classifier(output_space="valid")
    for _ in range(2):
        model.partial_fit(X, Y).predict_proba(X)
    assert len(calls) == 1


def test_a_rule_that_is_changed_in_place_takes_effect():
    rule = c.AtMost(3, [0, 1])
    model = classifier(module=Echo, constraints=rule, inference="constrained").fit(
        LOGITS, Y
    )
    assert model.predict(np.ones((1, 4))).sum() == 4
    rule.set_params(k=1).labels.append(2)
    assert model.predict(np.ones((1, 4))).sum() == 2


def test_a_stored_valid_model_is_whole(task):
    model, X, y = task
    with (
        pytest.warns(UserWarning, match="cannot sum")
        if hasattr(model, "decoder")
        else torch.enable_grad()
    ):
        model.set_params(output_space="valid").fit(X, y, X_unlabeled=X)
    restored = pickle.loads(pickle.dumps(model))
    assert predictions(restored, X) == predictions(model, X)
    assert restored.exact_constraints_ == model.exact_constraints_


@pytest.mark.parametrize("output_space", ["all", "valid"])
def test_class_weights_move_each_label_by_its_own_odds(output_space):
    y = np.array([[1, 1], [0, 1], [0, 0], [0, 0]])
    model = classifier(
        module=Constant,
        class_weight=[{1: 3}, {0: 2}],
        constraints="1 -> 1",
        output_space=output_space,
        alpha_w=0.1,
        max_epochs=150,
    )
    assert_allclose(
        model.fit(X[:4], y).predict_proba(X[:1]), [[1 / 2, 1 / 3]], atol=0.01
    )


def test_top_k_of_classes_and_of_several_outputs():
    logits = np.array([[0.0, 2, 1, 0, 3]])
    model = classifier(module=Echo).fit(np.zeros((5, 5)), list("abcde"))
    assert model.set_params(constraints="not b").predict_top_k(logits, 2).tolist() == [
        ["e", "c"]
    ]
    model.set_params(constraints=None).fit(
        np.zeros((3, 5)), np.array([list("ax"), list("by"), list("cx")])
    )
    assert model.predict_top_k(logits, 2).tolist() == [[["b", "y"], ["c", "y"]]]
