import io

import numpy as np
import pytest
import torch
from enumeration import is_projective, is_tree
from examples import parser
from udtools import udeval
from udtools.validator import Validator

from sklearn_constrained._tasks.parser import scorers
from sklearn_constrained.datasets import Tree, make_treebank, read_conllu, write_conllu
from sklearn_constrained.metrics import attachment_scores, las_scorer, uas_scorer

X, Y = make_treebank(100, random_state=0)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"rescaling": None},
        {"rescaling": "margin", "arc_scorer": "mlp"},
        {"rescaling": "slack", "slack_search": "exact", "decoder": "mst"},
    ],
)
def test_it_learns_under_every_loss(params):
    model = parser(max_epochs=8, features=("form", "upos"), **params)
    model.set_params(module__hidden_size=24, module__dropout=0.0)
    assert model.fit(X[:80], Y[:80]).score(X[80:], Y[80:]) > 0.75
    assert ("oracle_calls" in model.history_[-1]) == (model.rescaling is not None)


@pytest.mark.parametrize("decoder", ["eisner", "mst"])
def test_even_an_untrained_parser_gives_trees(decoder):
    model = parser(decoder=decoder, alpha_w=1e-9, arc_scorer="mlp").fit(X[:10], Y[:10])
    for tree in model.predict([*X, ["alone"]]):
        assert is_tree(tree.heads)
        assert decoder == "mst" or is_projective(tree.heads)
        assert [relation == "root" for relation in tree.relations] == [
            head == 0 for head in tree.heads
        ]


@pytest.mark.parametrize(("crossing", "decoder"), [(0, "eisner"), (0.5, "mst")])
def test_decoder_follows_the_crossing_arcs(crossing, decoder):
    assert (
        parser().fit(*make_treebank(20, crossing=crossing, random_state=0)).decoder_
        == decoder
    )


def test_plain_heads_give_unlabelled_parsing():
    heads = [list(tree.heads) for tree in Y]
    model = parser().fit(X, heads)
    assert model.predict(X)[0].relations is None
    assert model.score(X, heads) == uas_scorer(model, X, Y) > 0.5
    assert las_scorer(model, X, Y) == 0


def test_a_relation_seen_only_in_test_counts_as_wrong():
    new = [Tree([0], ["new"])]
    assert parser().fit(X[:5], Y[:5], X_val=[["a"]], y_val=new).score([["a"]], new) == 0


def test_eisner_trains_on_gold_trees_that_it_cannot_reach():
    model = parser(decoder="eisner").fit(*make_treebank(20, crossing=1, random_state=0))
    assert 0 <= model.history_[1, "train_loss"] < model.history_[0, "train_loss"]


def test_tied_contenders_do_not_depend_on_padding():
    def contenders(n_padding):
        arcs = torch.tensor([[[0.0] * 6 + [-torch.inf] * n_padding]])
        vectors = torch.zeros(1, 1, 1), torch.zeros(1, arcs.shape[2], 1)
        scores = scorers.ParserScores(arcs, lambda words, *_: words, *vectors)
        return scores.contenders[0].flatten().tolist()

    assert contenders(0) == contenders(3) == [0, 1]


def test_long_sentences_are_scored_in_chunks_and_batched_apart(monkeypatch):
    def arcs():
        ((scores, _),) = model._scores(model._task.samples(X[:5]), model._head())
        return scores.arcs.numpy()

    model = parser(arc_scorer="mlp").fit(X[:10], Y[:10])
    whole = arcs()
    samples = model._task.samples([*X[:49], ["word"] * 1200])
    assert samples.split_for_prediction(10)[-1].tolist() == [49]
    monkeypatch.setattr(scorers, "_MAX_HIDDEN_UNITS", 100)
    np.testing.assert_allclose(arcs(), whole, atol=1e-5)
    np.testing.assert_allclose(model.fit(X[:10], Y[:10]) and arcs(), whole, atol=1e-3)


@pytest.mark.parametrize(
    ("heads", "message"),
    [
        ([2, 1], "cycle"),
        ([0, 0], "one root"),
        ([0, 3], "word 2 has head 3"),
        ([0, 1.5], "not an integer"),
    ],
)
def test_heads_that_are_no_tree_are_named(heads, message):
    with pytest.raises(ValueError, match=rf"y\[1\].*{message}"):
        parser().fit([["a"], ["a", "b"]], [[0], heads])


def official_las(sentences, gold, predicted):
    files = io.StringIO(), io.StringIO()
    for file, trees in zip(files, (gold, predicted), strict=True):
        write_conllu(file, sentences, trees)
        file.seek(0)
    return udeval.evaluate(*(udeval.load_conllu(file, "", {}) for file in files))[
        "LAS"
    ].f1


def test_subtypes_are_scored_as_the_official_scorer_does():
    gold = Tree([0, 1, 1], ["root", "nmod:poss", "punct"])
    guess = Tree([0, 1, 2], ["root", "nmod", "punct"])
    assert attachment_scores([gold], [guess]).las == pytest.approx(
        official_las([list("abc")], [gold], [guess])
    )


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize("treebank", ["ud_english_ewt", "ud_latin_circse"])
@pytest.mark.slow
def test_real_output_satisfies_the_official_scorer_and_validator(
    data_folder, treebank, tmp_path
):
    sentences, trees = read_conllu(data_folder / treebank / "test.conllu.gz")
    model = parser(features=("form", "upos")).fit(sentences[:200], trees[:200])
    sentences, trees = sentences[:400], trees[:400]
    predicted = model.predict(sentences)
    assert model.score(sentences, trees) == pytest.approx(
        official_las(sentences, trees, predicted)
    )
    write_conllu(tmp_path / "parsed.conllu", sentences, predicted)
    assert (
        Validator(lang="ud", level=2)
        .validate_files([str(tmp_path / "parsed.conllu")])
        .passed()
    )
