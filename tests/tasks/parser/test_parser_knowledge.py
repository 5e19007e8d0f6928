"""Confidences, partial trees, costs and tags of the parser."""

from io import StringIO
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from enumeration import all_trees, tree_scores
from examples import parser, relearn
from scipy.special import softmax
from skorch.callbacks import Callback

from sklearn_constrained.datasets import Tree, make_treebank, read_conllu, write_conllu

X, y = make_treebank(60, random_state=0)
WORDS = ["the", "dog", "sees", "a", "cat"]


def scores_of(model, words, tree=None):
    batch = next(iter(model._task.samples([words], tree and [tree]).batches(1, "cpu")))
    with torch.no_grad():
        return model.net_.module_(batch.inputs), batch


@pytest.mark.parametrize("decoder", ["eisner", "mst"])
@pytest.mark.parametrize("given", ["nothing", "known", "brackets"])
def test_marginals_and_the_best_tree_equal_enumeration(decoder, given):
    model, trees = (
        parser(decoder=decoder, max_epochs=1).fit(X, y),
        all_trees(5, decoder == "eisner"),
    )
    hints = {}
    if given == "known":
        hints, trees = {"known": [[None, 5, None, None, None]]}, trees[trees[:, 1] == 5]
    if given == "brackets":
        hints, trees = (
            {"brackets": [[(1, 4)]]},
            trees[(~np.isin(trees[:, 1:4], [2, 3, 4])).sum(1) == 1],
        )
    totals = tree_scores(scores_of(model, WORDS)[0].arcs[0].numpy(), trees)
    expected = np.einsum(
        "t,twh->wh", softmax(totals / model._head().temperature), np.eye(6)[trees]
    )
    np.testing.assert_allclose(
        model.predict_proba([WORDS], **hints)[0], expected, atol=1e-5
    )
    assert model.predict([WORDS], **hints)[0].heads == tuple(trees[totals.argmax()])


def test_knowledge_that_no_tree_has_is_refused():
    with pytest.raises(ValueError, match=r"No tree without crossing arcs for X\[0\]"):
        parser(decoder="eisner").fit(X, y).predict(
            [WORDS], known=[[3, 4, None, None, None]]
        )


@torch.no_grad()
def test_margin_loss_on_a_partial_tree_with_costs_equals_enumeration():
    model = parser(decoder="eisner", cost={"nsubj": 4}).fit(X, y)
    gold = Tree([2, 3, None, None, 3], [None, "nsubj", None, None, None])
    scores, batch = scores_of(model, WORDS, gold)
    trees = all_trees(5, True)
    totals, costs = (
        tree_scores(scores.arcs[0].numpy(), trees),
        (trees[:, [0, 1, 4]] != [2, 3, 3]) @ [1, 4, 1],
    )
    relation = scores.relations(torch.tensor([[2, 3, 0, 0, 3]]))[0, 1].log_softmax(0)[
        model.relations_.index("nsubj")
    ]
    expected = (totals + costs).max() - totals[costs == 0].max() - float(relation)
    assert float(model._head()(scores, batch)) == pytest.approx(expected, abs=1e-4)


def test_a_cost_names_a_known_relation():
    with pytest.raises(ValueError, match=r"relation in cost: 'nsbj'.*'nsubj'"):
        parser(cost={"nsbj": 2}).fit(X, y)


@pytest.mark.parametrize("rescaling", [None, "margin", "slack-margin"])
def test_half_of_the_heads_from_a_file_suffice(rescaling):
    rng, file = np.random.default_rng(0), StringIO()
    partial = [
        Tree([h if rng.random() < 0.5 else None for h in tree.heads], tree.relations)
        for tree in y
    ]
    write_conllu(file, X, partial)
    read = read_conllu(StringIO(file.getvalue()))
    model = parser(rescaling=rescaling, max_epochs=25)
    assert model.fit(*read).score(X, y) > 0.7


def test_a_task_tags_plain_words_and_tokens():
    model = parser(tasks=("upos",), max_epochs=25).fit(X, y)
    tree = model.predict([[SimpleNamespace(text=word) for word in WORDS]])[0]
    assert tree.tags["upos"] == ("DET", "NOUN", "VERB", "DET", "NOUN")
    write_conllu(file := StringIO(), [WORDS], [tree])
    assert (
        tuple(read_conllu(StringIO(file.getvalue()))[0][0].field("upos"))
        == tree.tags["upos"]
    )


def test_calibration_lowers_the_error_of_a_hinge_loss():
    rng = np.random.default_rng(0)
    X, y = make_treebank(300, random_state=1)
    # With the forms hidden, the parser has real doubts.
    X = [[w if rng.random() < 0.4 else "x" for w in own.field("form")] for own in X]
    model = parser(cost=10, max_epochs=8).fit(
        X[:100], y[:100], X_val=X[100:150], y_val=y[100:150]
    )

    def error():
        pairs = zip(model.predict_proba(X[150:]), y[150:], strict=True)
        return sum(
            ((p - np.eye(len(p) + 1)[list(x.heads)]) ** 2).sum() for p, x in pairs
        )

    held, words = X[100:150], []
    for p, tree, gold in zip(
        model.predict_proba(held), model.predict(held), y[100:150], strict=True
    ):
        is_right = np.equal(tree.heads, gold.heads)
        words += zip(p[range(len(p)), tree.heads], is_right, strict=True)
    confidence, accuracy = np.mean(words, 0)
    assert accuracy < 0.9
    assert confidence == pytest.approx(accuracy, abs=0.005)

    calibrated = error()
    relearn(model, temperature=model._head().loss.temperature)
    assert calibrated < error()


def test_the_teacher_never_sees_the_sentences_for_calibration():
    class Check(Callback):
        def on_train_begin(self, net, X, **kwargs):
            (taught,) = X.unlabelled
            self.rows = {*taught.rows}, {*X.held_out.rows}

    X, y = make_treebank(100, random_state=1)
    y = [[None, *tree.heads[1:]] for tree in y]
    model = parser(max_epochs=4, callbacks=[("check", Check())]).fit(X, y)
    taught, held = dict(model.net_.callbacks_)["check"].rows
    assert len(held) == 10
    assert taught == set(range(100)) - held
