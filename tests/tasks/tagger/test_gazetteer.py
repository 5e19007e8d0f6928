import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from examples import tagger
from sklearn.base import clone
from truth import tags_of

from sklearn_constrained import constraints as c
from sklearn_constrained import load
from sklearn_constrained.datasets import Sentence
from sklearn_constrained.metrics import (
    violation_report,
    violation_report_from_predictions,
)
from sklearn_constrained.structures import ValidTagSequences

NAMES = {
    "New York": "X",
    "York City Hall": "Y",
    "St. Ives": "X",
    "a b": "X",
    "b c": "Y",
    "Jordan Ri": ["X", "Y"],
}
X = [["in", "New", "York"], ["Al", "Li", "sleeps"], ["Li", "sleeps", "in", "Rome"]] * 4
Y = [["O", "B-X", "I-X"], ["B-Y", "I-Y", "O"], ["B-Y", "O", "O", "B-X"]] * 4


@pytest.mark.parametrize("scheme", ["BIO", "IOBES", "IOE", "IO"])
@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("in New York today", [("X", 1, 3)]),
        ("New York City Hall", [("Y", 1, 4)]),
        ("a b c", [("X", 0, 2)]),
        ("St . Ives is", [("X", 0, 3)]),
        ("to Jordan Ri", [("X", 1, 3), ("Y", 1, 3)]),
    ],
)
def test_a_listed_name_is_exactly_one_span(scheme, text, options):
    tags, words = tags_of(scheme), text.split()
    valid = ValidTagSequences([c.ValidTransitions(scheme), c.Gazetteer(NAMES)], tags)
    scores = 5 * np.random.default_rng(0).normal(size=(40, len(words), len(tags)))
    found = [
        [x for x in spans if x[:3] in options]
        for spans in valid.spans(scores, words=[words] * 40)
    ]
    assert {spans[0][:3] for spans in found} == set(options)
    assert len(options) > 1 or all(
        spans[0].probability == pytest.approx(1) for spans in found
    )


def test_a_name_crosses_masks_but_no_sentences_and_keeps_its_case():
    valid = ValidTagSequences(c.Gazetteer({"New York": "X"}), ["O", "B-X", "I-X"])
    mask = [[1, 0, 1], [0, 1, 0], [1, 1, 0], [1, 1, 0]]
    words = [["New", "York"], ["New"], ["York", "is"], ["new", "york"]]
    best = valid.argmax(np.tile([1.0, 0, 0], (4, 3, 1)), mask, words=words)
    assert best.clip(min=0).tolist() == [[1, 0, 2], [0] * 3, [0] * 3, [0] * 3]
    with pytest.raises(ValueError, match=r"words\[0\] has 2 words, for 3"):
        valid.argmax(np.zeros((4, 3, 3)), words=words)
    with pytest.raises(ValueError, match="words="):
        valid.argmax(np.zeros((4, 3, 3)))


def test_the_tagger_obeys_a_list_and_stores_it(tmp_path):
    rules = [
        c.ValidTransitions(),
        c.Gazetteer({"sleeps in": "Y", ("New", "York"): "X"}),
    ]
    with pytest.warns(UserWarning, match="gold labels often break"):
        model = clone(tagger(constraints=rules)).fit(X, Y, X_unlabeled=X)
    model.save(tmp_path / "model")
    for other in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        spans = other.predict_spans([["Al", "sleeps", "in", "New", "York"]])[0]
        assert [(x.label, x.text) for x in spans[-2:]] == [
            ("Y", "sleeps in"),
            ("X", "New York"),
        ]
    assert violation_report(model, X).total == 0


def test_the_network_still_learns_from_listed_names():
    rules = [c.ValidTransitions(), c.Gazetteer({"New York": "X"})]
    plain, listed = (tagger(constraints=x).fit(X, Y) for x in (rules[:1], rules))
    assert listed.history_[:, "train_loss"] == plain.history_[:, "train_loss"]


def test_an_audit_counts_each_way_to_break_it():
    tags = [["B-X", "I-X", "I-X"], ["B-Y", "I-X", "O"], ["B-X", "I-X", "B-X"]]
    report = violation_report_from_predictions(
        tags, constraints='gazetteer({"New York": X})', X=[["New", "York", "x"]] * 3
    )
    assert [report.instances(x).tolist() for x in report] == [[1], [1], [0]]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"a": "Z"}, "Unknown role 'Z'"),
        ({" ": "X"}, "some text"),
        ({"a": None}, "no type"),
        (["a"], "takes a dict"),
    ],
)
def test_a_bad_list_is_named(entries, message):
    with pytest.raises(ValueError, match=message):
        ValidTagSequences(c.Gazetteer(entries), tags_of("BIO"))


def test_spans_of_tokens_with_offsets_know_their_characters():
    text = "in  New York."
    tokens = [
        SimpleNamespace(text=text[a:b], idx=a, pos_="X")
        for a, b in [(0, 2), (4, 7), (8, 12), (12, 13)]
    ]
    assert Sentence(tokens)[1] == {
        "form": "New",
        "upos": "X",
        "start_char": 4,
        "end_char": 7,
    }
    model = tagger(constraints=c.Gazetteer({"New York": "X"})).fit(X, Y)
    spans = pickle.loads(pickle.dumps(model.predict_spans([tokens])[0]))
    assert (4, 12, "New York") in [(x.start_char, x.end_char, x.text) for x in spans]


def test_probabilities_take_what_is_known():
    model = tagger(constraints=c.ValidTransitions()).fit(X, Y)
    (p,) = model.predict_proba(X[:1], known=[[None, "I-Y", None]])
    assert p[[0, 1], [model.tags_.index(x) for x in ("B-Y", "I-Y")]] == pytest.approx(1)
    with pytest.raises(ValueError, match="what is known"):
        model.predict_proba(X[:1], known=[["O", "I-Y", None]])


def test_a_name_that_the_tags_cannot_mark_is_refused_at_once():
    with pytest.raises(ValueError, match=r"'New York' as one span.*label_names"):
        ValidTagSequences(c.Gazetteer({"New York": "X"}), ["O", "B-X"])
