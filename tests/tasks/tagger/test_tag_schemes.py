import itertools

import numpy as np
import pytest
from examples import make_chunks, parser, tagger
from seqeval import scheme
from seqeval.metrics import classification_report, f1_score

from sklearn_constrained.constraints import ValidTransitions
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.metrics import span_f1_score, span_report, violation_report

WORDS = [["Old", "Port", "Road", "Lyon", "is", "long"], ["Ada", "Bo", "ran"]] * 6
SCHEMES = {
    "IOB2": ("B-L I-L I-L B-L O O", "B-P B-P O"),
    "IOB1": ("I-L I-L I-L B-L O O", "I-P B-P O"),
    "BIOES": ("B-L I-L E-L S-L O O", "S-P S-P O"),
    "BILOU": ("B-L I-L L-L U-L O O", "U-P U-P O"),
    "BMES": ("B-L M-L E-L S-L O O", "S-P S-P O"),
    "lower case": ("b_l i_l i_l b_l o o", "b_p b_p o"),
    "suffix": ("LOC-B LOC-I LOC-I LOC-B O O", "PER-B PER-B O"),
}


@pytest.mark.parametrize("name", SCHEMES)
def test_rules_scores_and_spans_agree_on_the_scheme(name):
    y = [own.split() for own in SCHEMES[name]] * 6
    model = tagger(
        constraints=ValidTransitions("auto"),
        output_space="valid",
        max_epochs=25,
        alpha_w=0.03,
    )
    assert model.fit(WORDS, y).predict(WORDS[:2]).tolist() == y[:2]
    assert {row.gold for row in violation_report(model, WORDS, y).values()} == {0}
    assert [span[1:3] for span in model.predict_spans(WORDS[:1])[0]] == [(0, 3), (3, 4)]
    # One of the two gold spans is gone, where word accuracy would be 2/3.
    assert model.score(WORDS[1:2], [[y[1][0], y[1][2], y[1][2]]]) == pytest.approx(
        2 / 3
    )
    assert model.score(WORDS[:1], [[y[0][-1]] * 6]) == 0


@pytest.mark.parametrize(
    ("prefixes", "peer"), [("BI", scheme.IOB2), ("BIES", scheme.IOBES)]
)
def test_strict_f1_and_the_report_equal_seqeval(prefixes, peer):
    tags = ["O", *(f"{a}-{b}" for a in prefixes for b in "XY")]
    gold, predicted = np.random.default_rng(0).choice(tags, (2, 300, 5)).tolist()
    name = {"BI": "IOB2", "BIES": "BIOES"}[prefixes]
    expected = f1_score(gold, predicted, mode="strict", scheme=peer)
    assert span_f1_score(gold, predicted, strict=True, scheme=name) == pytest.approx(
        expected
    )
    expected = classification_report(gold, predicted, output_dict=True)
    for kind, row in span_report(gold, predicted).items():
        assert list(row.values()) == pytest.approx(list(expected[kind].values()))


def test_a_stray_tag_is_announced():
    y = [own.split() for own in SCHEMES["IOB2"]] * 6
    with pytest.warns(UserWarning, match="not '--'"):
        span_f1_score([["--"], *y], [["O"], *y])


def test_numbered_tags_come_back_as_numbers():
    names = ["O", "B-L", "I-L", "B-P"]
    y = [[1, 2, 2, 1, 0, 0], [3, 3, 0]] * 6
    model = tagger(
        label_names=names,
        constraints=ValidTransitions(),
        output_space="valid",
        max_epochs=25,
    )
    assert (
        model.fit(WORDS, [[-100] * 5 + [0], *y[1:]]).predict(WORDS[:2]).tolist()
        == y[:2]
    )


@pytest.mark.parametrize("wrap", [float, lambda x: np.array([0.0, x])])
def test_numbers_in_a_field_generalise_to_new_values(wrap):
    def sentences(values):
        return [[{"form": "w", "x": wrap(value)}] for value in values]

    values = np.random.default_rng(0).normal(size=60)
    model = tagger(features=("form", "x"), max_epochs=40).fit(
        sentences(values), [[str(x > 0)] for x in values]
    )
    assert model.predict(sentences([1.7, -1.7])).tolist() == [["True"], ["False"]]


def test_an_empty_sentence_gets_an_empty_result():
    X, trees = make_treebank(10, random_state=0)
    for model in (
        tagger().fit(X, [own.relations for own in trees]),
        parser().fit(X, trees),
    ):
        assert list(map(len, model.predict([[], ["a", "dog"], []]))) == [0, 2, 0]


def test_a_feature_that_is_blank_throughout_is_refused():
    model = tagger(features=("form", "upos")).fit(*make_chunks())
    with pytest.raises(ValueError, match="upos"):
        model.predict([[{"form": "dog", "upos": "_"}] * 3])


@pytest.mark.parametrize("known", [None, [None, {"O", "I-L"}, None, None]])
def test_span_probabilities_equal_enumeration(known):
    y = [own.split() for own in SCHEMES["IOB2"]] * 6
    model, words = tagger(max_epochs=4).fit(WORDS, y), WORDS[0][:4]
    p, tags = model.predict_proba([words])[0], list(model.tags_)
    weights = {
        path: np.prod(p[range(4), list(map(tags.index, path))])
        for path in itertools.product(tags, repeat=4)
        if all(b != "I-L" or a[1:] == "-L" for a, b in itertools.pairwise(("O", *path)))
        and (known is None or path[1] in known[1])
    }
    model.set_params(constraints=ValidTransitions("IOB2"))
    spans = model.predict_spans([words], known=known and [known])[0]
    assert spans
    for label, start, end, probability in spans:
        inner = (f"B-{label}", *[f"I-{label}"] * (end - start - 1))
        own = [
            w
            for path, w in weights.items()
            if path[start:end] == inner and path[end : end + 1] != (f"I-{label}",)
        ]
        assert probability == pytest.approx(sum(own) / sum(weights.values()), rel=1e-4)


def test_a_set_of_allowed_tags_trains_and_binds():
    y = [[{"A", "B"}, "C"], [{"A", "C"}, "C"]] * 6
    model = tagger(max_epochs=20).fit([["x", "y"]] * 12, y)
    assert model.predict([["x", "y"]]).tolist() == [["A", "C"]]
    assert model.predict([["x", "y"]], known=[[{"B"}, None]]).tolist() == [["B", "C"]]
