"""`ValidTagSequences`, `DependencyTrees` and every `hinge_loss`, against enumeration."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from enumeration import all_trees, hinge_losses, tree_scores
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from truth import sequence_holds, tags_of

from sklearn_constrained import constraints as c
from sklearn_constrained.structures import (
    DependencyTrees,
    ValidLabelSets,
    ValidTagSequences,
)

RESCALINGS = ["margin", "slack", "slack-margin"]
BIO = ["O", "B-X", "I-X"]
VALID = ValidTagSequences(c.ValidTransitions(), BIO)
MASK = np.array(
    [[0, 1, 0, 1, 1], [0, 0, 0, 0, 0], [1, 1, 1, 0, 1], [0, 0, 1, 0, 0]], bool
)


def valid_sequences(rules, tags, n):
    candidates = itertools.product(range(len(tags)), repeat=n)
    return np.array(
        [
            x
            for x in candidates
            if all(
                sequence_holds(r, [tags[i] for i in x], {"scheme": r.scheme})
                for r in rules
            )
        ]
    )


def assert_enumerated(found, scores, outputs, gold):
    """`found` has what each method says of one sentence, without its skipped positions."""
    totals = tree_scores(scores, outputs)
    p = special.softmax(totals)
    is_gold = (outputs == gold).all(1)
    assert_allclose(found["log_partition"], special.logsumexp(totals))
    assert_allclose(
        found["marginals"],
        np.tensordot(p, np.eye(scores.shape[1])[outputs], 1),
        atol=1e-9,
    )
    assert_array_equal(found["argmax"], outputs[totals.argmax()])
    assert_allclose(found["log_prob"], np.log(p[is_gold].sum()), atol=1e-9)
    losses = hinge_losses(totals[is_gold] - totals, 2.0 * (outputs != gold).sum(1))
    assert {x: found[x] for x in RESCALINGS} == pytest.approx(losses)
    return outputs[np.argsort(-totals)]


def all_methods(structure, scores, y, **where):
    found = {
        x: getattr(structure, x)(scores, **where)
        for x in ("log_partition", "marginals", "argmax")
    }
    found["log_prob"] = structure.log_prob(scores, y, **where)
    return found | {
        x: structure.hinge_loss(scores, y, rescaling=x, cost=2, **where)
        for x in RESCALINGS
    }


@pytest.mark.parametrize("scheme", ["BIO", "BIOES", None])
@pytest.mark.parametrize("seed", range(2))
def test_tag_sequences_equal_enumeration(scheme, seed):
    rng, tags = np.random.default_rng(seed), tags_of(scheme or "BIO")
    rules = [c.ValidTransitions(scheme)] if scheme else []
    valid = ValidTagSequences(rules, dict(enumerate(tags)))
    scores, y = rng.normal(size=(*MASK.shape, len(tags))), np.full(MASK.shape, -100)
    scores[~MASK] = np.nan
    outputs = {i: valid_sequences(rules, tags, MASK[i].sum()) for i in (0, 2, 3)}
    for i, options in outputs.items():
        y[i, MASK[i]] = rng.choice(options)
    found, best = all_methods(valid, scores, y, mask=MASK), valid.top_k(scores, 3, MASK)
    for i, options in outputs.items():
        one = {k: v[i][MASK[i]] if v.ndim > 1 else v[i] for k, v in found.items()}
        ranked = assert_enumerated(one, scores[i, MASK[i]], options, y[i, MASK[i]])
        assert_array_equal(best[i][:, MASK[i]], ranked[:3])
    assert (found["argmax"][~MASK] == -100).all()
    assert not found["marginals"][~MASK].any()
    assert not any(x[1] for x in found.values() if x.ndim == 1)
    assert_array_equal(valid.log_prob(scores, y), found["log_prob"])


@pytest.mark.parametrize("projective", [False, True])
def test_trees_equal_enumeration(projective):
    rng, lengths, trees = (
        np.random.default_rng(0),
        [3, 0, 4, 2],
        DependencyTrees(projective),
    )
    scores, y = np.full((4, 5, 6), np.nan), np.full((4, 5), -100)
    for i, n in enumerate(lengths):
        scores[i, :n, : n + 1] = rng.normal(size=(n, n + 1))
        y[i, :n] = rng.choice(all_trees(n, projective)) if n else []
    found, best = (
        all_methods(trees, scores, y, lengths=lengths),
        trees.top_k(scores, 2, lengths),
    )
    for i, n in [(0, 3), (2, 4), (3, 2)]:
        one = {k: v[(i, slice(n), slice(n + 1))[: v.ndim]] for k, v in found.items()}
        ranked = assert_enumerated(
            one, scores[i, :n, : n + 1], all_trees(n, projective), y[i, :n]
        )
        assert_array_equal(best[i, :, :n], ranked[:2])
    assert_array_equal(found["argmax"] == -100, y == -100)
    assert_allclose(found["marginals"].sum((1, 2)), lengths)
    assert_array_equal(trees.log_prob(scores, y), found["log_prob"])


@pytest.mark.parametrize("rescaling", RESCALINGS)
def test_the_hinge_loss_of_label_sets_equals_enumeration(rescaling):
    valid = ValidLabelSets(["a -> b", "not c or not d"], list("abcde"))
    sets = np.array(
        [
            x
            for x in itertools.product([0, 1], repeat=5)
            if x[0] <= x[1] and x[2] + x[3] < 2
        ]
    )
    rng = np.random.default_rng(0)
    scores, y = rng.normal(size=(12, 5)), rng.choice(sets, 12)
    expected = [
        hinge_losses((gold - sets) @ x, 1.0 * (sets != gold).sum(1))[rescaling]
        for x, gold in zip(scores, y, strict=True)
    ]
    assert_allclose(valid.hinge_loss(scores, y, rescaling=rescaling), expected)


@pytest.mark.parametrize(
    ("structure", "shape", "y", "where"),
    [
        (VALID, (2, 3, 3), [[1, -100, 2], [-100] * 3], [[1, 0, 1], [0, 0, 0]]),
        (DependencyTrees(), (2, 3, 4), [[2, 0, -1], [0, 1, -100]], [3, 2]),
        (DependencyTrees(True), (2, 3, 4), [[2, 0, 2], [0, 1, -100]], [3, 2]),
    ],
)
def test_gradients(structure, shape, y, where):
    scores = torch.tensor(
        np.random.default_rng(0).normal(size=shape), requires_grad=True
    )
    for function in [
        lambda x: structure.log_partition(x, where),
        lambda x: structure.marginals(x, where),
        lambda x: structure.log_prob(x, y, where),
        *(
            lambda x, r=r: structure.hinge_loss(x, y, where, rescaling=r)
            for r in RESCALINGS
        ),
    ]:
        assert torch.autograd.gradcheck(function, scores)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_tensors_keep_their_type(dtype):
    scores = torch.tensor(
        [[[0.0, 1.0, 2.0], [0.0, 0.0, 1.0]]], dtype=dtype, requires_grad=True
    )
    found = all_methods(
        pickle.loads(pickle.dumps(VALID)), scores, torch.tensor([[0, 1]])
    )
    assert found.pop("argmax").tolist() == [[1, 2]]
    assert all(x.dtype == dtype and x.requires_grad for x in found.values())
    assert {
        x.dtype for x in all_methods(DependencyTrees(), scores, [[0, 1]]).values()
    } == {dtype, torch.int64}


@pytest.mark.parametrize("shape", [(0, 2), (2, 0)])
def test_nothing_to_decode(shape):
    for structure, width in [(VALID, 3), (DependencyTrees(), shape[1] + 1)]:
        found = all_methods(structure, np.zeros((*shape, width)), np.zeros(shape, int))
        assert found["argmax"].shape == shape
        assert found["marginals"].shape == (*shape, width)
        assert found["slack"].tolist() == [0] * shape[0]


def test_a_span_has_the_probability_of_exactly_its_words():
    # O O, O B, B O and B B weigh 1 each, and B I weighs 6.
    scores = np.log([[[1, 1, 1], [1, 1, 1], [1, 1, 6]]])
    assert VALID.spans(scores, [[1, 0, 1]]) == [[("X", 0, 3, pytest.approx(0.6))]]


def test_counts_are_enforced_but_not_summed():
    valid, scores = (
        ValidTagSequences("at_most_once([X])", BIO),
        [[[0, 2, -9], [0, 3, -9]]],
    )
    assert valid.argmax(scores).tolist() == [[0, 1]]
    with pytest.raises(ValueError, match="cannot be summed over under X occurs"):
        valid.marginals(scores)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: VALID.argmax(np.zeros((2, 3))), r"\(sentences, positions, 3\)"),
        (
            lambda: VALID.argmax([[[0, 0, 0]], [[0, np.nan, 0]]]),
            r"scores\[1\] holds NaN",
        ),
        (lambda: VALID.argmax([[[-np.inf, -np.inf, 0]]]), r"scores\[0\] has no valid"),
        (lambda: VALID.argmax(np.zeros((1, 2, 3)), [1, 1]), r"mask .* \(1, 2\)"),
        (lambda: VALID.log_prob(np.zeros((1, 2, 3)), [[0, 3]]), r"y\[0, 1\] is 3"),
        (lambda: VALID.top_k(np.zeros((1, 1, 3)), 3), "fewer than 3"),
        (
            lambda: VALID.hinge_loss(np.zeros((1, 1, 3)), [[0]], rescaling="x"),
            "rescaling",
        ),
        (lambda: ValidTagSequences([], {0: "O", 2: "B-X"}), "without a gap"),
        (lambda: DependencyTrees().argmax(np.zeros((1, 2, 2))), r"n, n \+ 1"),
        (lambda: DependencyTrees().argmax(np.zeros((1, 2, 3)), [3]), "from 0 to 2"),
        (
            lambda: DependencyTrees().hinge_loss(np.zeros((1, 2, 3)), [[2, 1]]),
            r"y\[0\] is no tree",
        ),
    ],
)
def test_bad_input_is_named(use, message):
    with pytest.raises(ValueError, match=message):
        use()


def sure_of(tags, names):
    return 8.0 * torch.eye(len(names))[[names.index(tag) for tag in tags]][None]


def test_a_type_without_a_b_tag_shows_the_scheme():
    names = ["B-LOC", "I-LOC", "I-PER", "O"]
    scores = sure_of(["I-PER", "I-PER", "O", "I-LOC"], names)
    (spans,) = ValidTagSequences("valid_transitions()", names).spans(scores)
    assert [x[:3] for x in spans] == [("PER", 0, 2), ("LOC", 3, 4)]


def test_word_ids_give_whole_words_and_no_word_gets_a_label_for_padding():
    names = ["[PAD]", "O", "B-PER", "I-PER", "X", "[CLS]", "[SEP]"]
    scores = sure_of(["[CLS]", "B-PER", "I-PER", "X", "X", "[PAD]", "[SEP]"], names)
    scores[0, 5, 1] = 4
    valid = ValidTagSequences("valid_transitions()", names)
    (spans,) = valid.spans(scores, word_ids=[[None, 0, 1, 1, 1, 2, None]])
    assert [x[:3] for x in spans] == [("PER", 1, 5)]
    mask = [[0, 1, 1, 0, 0, 1, 0]]
    assert valid.argmax(scores, mask).tolist() == [[-100, 2, 3, -100, -100, 1, -100]]
    gold = torch.tensor([[5, 2, 3, 4, 4, 1, 6]])
    assert valid.log_prob(scores, gold) == valid.log_prob(scores, gold, mask) > -0.1
