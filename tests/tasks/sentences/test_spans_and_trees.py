import itertools

import numpy as np
import pytest
import torch
from enumeration import all_trees
from examples import parser, tagger
from truth import sequence_holds, tags_of, tree_holds

from sklearn_constrained import constraints as c
from sklearn_constrained._tasks.parser.scorers import ParserScores
from sklearn_constrained.datasets import Tree, make_treebank
from sklearn_constrained.metrics import violation_report


@pytest.mark.parametrize("form", ["log", "linear"])
@pytest.mark.parametrize("scheme", ["BIO", "BIOUL", "IOBES"])
@pytest.mark.parametrize("n_words", [1, 3])
def test_sequence_rules_agree_with_their_truth_tables(form, scheme, n_words):
    tags = tags_of(scheme)
    codes = np.array(list(itertools.product(range(len(tags)), repeat=n_words)))
    starts, ends = np.random.default_rng(0).random((2, *codes.shape)) < 0.7
    p = c.Probabilities(
        np.eye(len(tags))[codes], tags, context={"starts": starts, "ends": ends}
    )
    rules = (
        c.ValidTransitions(scheme),
        c.AtMostOnce(["X"]),
        c.Requires("X", "Y"),
        c.SpanBoundaries("starts", "ends"),
    )
    for rule in rules:
        satisfied = rule.set_params(form=form)(p).flatten(1).amax(1) <= 1e-6
        expected = [
            sequence_holds(
                rule, [tags[i] for i in row], {"scheme": scheme, "starts": a, "ends": b}
            )
            for row, a, b in zip(codes, starts, ends, strict=True)
        ]
        assert satisfied.tolist() == expected


def test_plain_tags_are_roles():
    p = c.Probabilities([[[1, 0], [1, 0]], [[1, 0], [0, 1]]], ["VERB", "NOUN"])
    assert c.AtMostOnce(["VERB"], form="linear")(p).tolist() == [[1], [0]]


def test_tree_rules_agree_with_their_truth_tables():
    cases = list(
        itertools.product(
            all_trees(4, False).tolist(), itertools.product((0, 1), repeat=4)
        )
    )
    model = parser().fit([["x", "y"]], [Tree([0, 1], ["a", "b"])])
    samples, outputs = (
        model._task.samples([list("wxyz")] * len(cases)),
        model._head(),
    )
    (p,) = outputs.indicators(
        np.transpose(cases, (0, 2, 1)), samples.take(samples.rows, "cpu")
    )
    # In training, rules see scores. These put each word's own arc and relation ahead by 3.
    heads, codes = torch.tensor(cases).unbind(1)
    by_word = 3.0 * torch.eye(2)[codes]
    arcs = (3.0 * torch.eye(5)[heads]).masked_fill(torch.eye(5)[1:] > 0, -torch.inf)
    scores = ParserScores(
        arcs, lambda words, *_: words, by_word, torch.zeros(len(cases), 5, 2)
    )
    (soft,) = outputs.probabilities(scores, samples.take(samples.rows, "cpu"))
    views = [(p, "log"), (p, "linear"), (soft, "log")]
    for kind, (p, form) in itertools.product((c.UniqueDependent, c.Leaf), views):
        rule = kind(["a"], form=form)
        expected = [
            tree_holds(rule, heads, ["ab"[i] for i in codes]) for heads, codes in cases
        ]
        assert (rule(p).flatten(1).amax(1) <= 1e-6).tolist() == expected


def test_candidate_boundaries_equal_those_worked_out_on_paper():
    # She said , the old dog bit him .
    heads = [2, 0, 2, 6, 6, 7, 2, 7, 2]
    tree = Tree(
        heads,
        ["nsubj", "root", "punct", "det", "amod", "nsubj", "ccomp", "obj", "punct"],
    )
    starts, ends = c.candidate_boundaries(tree, predicate=6)
    assert np.flatnonzero(starts).tolist() == [0, 1, 3, 6, 7]
    assert np.flatnonzero(ends).tolist() == [0, 1, 5, 6, 7]
    with pytest.raises(ValueError, match="predicate must be 0 to 8"):
        c.candidate_boundaries(tree, 9)


def test_boundaries_teach_the_tagger_where_spans_may_lie():
    sentences, trees = make_treebank(60, random_state=0)
    X = []
    for sentence, tree in zip(sentences, trees, strict=True):
        starts, ends = c.candidate_boundaries(tree, tree.heads.index(0))
        X.append(sentence.with_fields(starts=starts, ends=ends))
    y = [
        ["B-ARG"]
        + ["I-ARG"] * (t.heads.index(0) - 1)
        + ["O"] * (len(t) - t.heads.index(0))
        for t in trees[:3]
    ]
    rules = [c.ValidTransitions(), c.SpanBoundaries("starts", "ends")]
    plain, taught = (
        tagger(constraints=own, max_epochs=30, warmup=0.5).fit(X[:3], y, X_unlabeled=X)
        for own in (None, rules)
    )
    assert (
        violation_report(taught, X).total
        < violation_report(plain, X, constraints=rules).total
    )
