import numpy as np
import pytest
from examples import make_chunks, predictions, relearn, tagger

from sklearn_constrained.constraints import AtMostOnce, SpanBoundaries, ValidTransitions
from sklearn_constrained.metrics import span_f1_score

X, Y = make_chunks(60)
CHUNKS, POS = ([tags[task] for tags in Y] for task in ("chunk", "pos"))


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"rescaling": "margin"},
        {"rescaling": "slack", "constraints": ValidTransitions()},
        {
            "rescaling": "slack-margin",
            "slack_search": "exact",
            "cost": 2 - 2 * np.eye(3),
        },
    ],
)
def test_it_learns_chunks_under_every_loss(params):
    model = tagger(max_epochs=15, features=("form", "upos"), **params).fit(
        X[:40], CHUNKS[:40]
    )
    assert model.score(X[40:], CHUNKS[40:]) > 0.9


def test_score_is_span_f1_or_accuracy_on_the_first_task():
    model = tagger().fit(X, Y)
    assert list(model.tags_) == ["chunk", "pos"]
    assert model.score(X, Y) == span_f1_score(
        CHUNKS, [t["chunk"] for t in model.predict(X)]
    )
    model.fit(X, POS)
    assert (
        model.score(X, POS)
        == (np.concatenate(model.predict(X)) == np.concatenate(POS)).mean()
    )


def test_each_task_learns_from_the_sentences_that_have_it():
    partial = [
        {"chunk": t["chunk"], "pos": None} if i % 2 else {"pos": [None, *t["pos"][1:]]}
        for i, t in enumerate(Y)
    ]
    model = tagger(max_epochs=15, features=("upos",)).fit(X, partial)
    for task, gold in (("chunk", CHUNKS), ("pos", POS)):
        predicted = np.concatenate([tags[task][1:] for tags in model.predict(X)])
        assert (predicted == np.concatenate([tags[1:] for tags in gold])).mean() > 0.9


def test_an_unknown_first_task_stays_first():
    y = [{"pos": ["n"]}, {"ner": None, "pos": ["n"], "never": None}, {"ner": ["O"]}]
    assert list(tagger().fit([["a"]] * 3, y).tags_) == ["ner", "pos"]


def test_a_marker_field_tells_equal_sentences_apart():
    sentences = [
        [{"form": "x", "predicate": i == j} for i in range(3)] for j in range(3)
    ]
    y = [["V" if i == j else "O" for i in range(3)] for j in range(3)]
    assert (
        predictions(
            tagger(features=("form", "predicate"), max_epochs=40).fit(sentences, y),
            sentences,
        )
        == y
    )


def test_probabilities_agree_with_predictions():
    model = tagger().fit(X, POS)
    for p, tags in zip(model.predict_proba(X), model.predict(X), strict=True):
        np.testing.assert_allclose(p.sum(1), 1, rtol=1e-5)
        assert [model.tags_[i] for i in p.argmax(1)] == tags


def test_a_tag_seen_only_in_test_counts_as_wrong():
    model = tagger().fit([["a", "b"]], [["x", "x"]], X_val=[["a"]], y_val=[["new"]])
    assert model.score([["a", "b"]], [["x", "new"]]) == 0.5


def test_gold_tags_may_begin_with_inside():
    model = tagger(constraints=ValidTransitions(), inference="constrained").fit(
        [["a", "b"]], [["I-X", "O"]]
    )
    assert predictions(model, [["a"]]) == [["O"]]


@pytest.mark.parametrize(
    ("y", "rule", "message"),
    [
        (
            [["O"], ["O", "E-X"]],
            ValidTransitions("BIO"),
            r"y\[1\], word 2: The tag 'E-X' is outside the scheme BIO",
        ),
        ([["O"], ["B-X", "O"]], AtMostOnce(["Y"]), "Unknown role 'Y'.*label_names"),
        ([["O"], ["B-X", "O"]], ValidTransitions(task="ner"), "Unknown task 'ner'"),
        ([["O"], ["B-X", "O"]], SpanBoundaries("form", "form"), "needs booleans"),
        ([["O"], "OO"], None, r"y\[1\] is 'OO', not a list of tags"),
        ([["O"], {"ner": ["O", "O"]}], None, "mixes lists"),
        ([["O"], ["O", 0.5]], None, r"y\[1\] holds 0.5"),
    ],
)
def test_bad_tags_are_named(y, rule, message):
    with pytest.raises(ValueError, match=message):
        tagger(constraints=rule).fit([["a"], ["a", "b"]], y)


def test_spans_are_calibrated_on_held_out_sentences():
    def names(n, seed):
        """A name is right 7 times in 10, which the few training sentences hide."""
        rng = np.random.default_rng(seed)
        X = [["we", "saw", f"n{i}", "here"] for i in rng.integers(40, size=n)]
        return X, [
            ["O", "O", "B-PER" if x else "B-LOC", "O"] for x in rng.random(n) < 0.7
        ]

    X_val, y_val = names(300, 1)
    model = tagger(max_epochs=25).fit(*names(40, 0), X_val=X_val, y_val=y_val)
    X, y = names(500, 2)

    def brier():
        pairs = zip(model.predict_spans(X), y, strict=True)
        return np.mean(
            [
                (x.probability - (f"B-{x.label}" == y[2])) ** 2
                for own, y in pairs
                for x in own
            ]
        )

    calibrated = brier()
    relearn(model, span_temperature=1.0)
    assert calibrated < brier()
