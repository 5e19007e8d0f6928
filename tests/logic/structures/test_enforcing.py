import itertools

import numpy as np
import pytest
import torch
from enumeration import all_trees
from examples import (
    Echo,
    animal_classifier,
    classifier,
    make_animals,
    make_task,
    parser,
    predictions,
    tagger,
)
from truth import logic_holds, random_logic_rule, sequence_holds, tags_of, tree_holds

from sklearn_constrained import constraints as c
from sklearn_constrained._logic.compiler import compiler
from sklearn_constrained._logic.kernels.label_program import LabelProgram
from sklearn_constrained.datasets import Sentence, Tree
from sklearn_constrained.metrics import violation_report

LABELS = list("abcdef")
SUBSETS = np.array(list(itertools.product((0, 1), repeat=6)))


def assert_best_label_sets(rules, logits, threshold=0.5):
    model = classifier(module=Echo, label_names=LABELS, max_epochs=1).fit(
        logits[:2], SUBSETS[[0, -1]]
    )
    model.set_params(constraints=rules, inference="constrained", threshold=threshold)
    valid = [
        s
        for s in SUBSETS
        if all(logic_holds(r, set(itertools.compress(LABELS, s))) for r in rules)
    ]
    if not valid:
        with pytest.raises(ValueError, match="contradictory"):
            model.predict(logits)
        return
    gains = (logits - np.log(threshold / (1 - threshold))) @ np.transpose(valid)
    np.testing.assert_array_equal(
        model.predict(logits), np.array(valid)[gains.argmax(1)]
    )


@pytest.mark.parametrize("seed", range(15))
def test_label_sets_equal_enumeration(seed):
    rng = np.random.default_rng(seed)
    rules = [random_logic_rule(rng, LABELS) for _ in range(3)]
    assert_best_label_sets(rules, rng.normal(size=(8, 6)), threshold=0.3)


@pytest.mark.parametrize("exhaustive", [False, True])
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("is_tree", [False, True])
def test_hierarchies_equal_enumeration(exhaustive, exclusive, is_tree, monkeypatch):
    edges = [("b", "a"), ("c", "a"), ("d", "b"), ("e", "b")] + [("e", "f")] * (
        not is_tree
    )
    rules = [
        c.Hierarchy(edges, exhaustive=exhaustive, exclusive=exclusive),
        c.ExactlyOne(["a", "f"]),
    ]
    if is_tree:
        monkeypatch.delattr("scipy.optimize.milp")
    assert_best_label_sets(rules, np.random.default_rng(0).normal(size=(25, 6)))


@pytest.mark.parametrize("limit", [0, 100])
def test_several_outputs_equal_enumeration(limit, monkeypatch):
    monkeypatch.setattr(compiler, "MAX_VARIABLES", limit)
    logits = np.random.default_rng(0).normal(size=(20, 6))
    model = classifier(module=Echo).fit(
        logits[:3], np.array([list("ad"), list("be"), list("cf")])
    )
    rules = [c.Implies("a", c.AnyOf(["d", "e"])), c.Iff((0, "b"), (1, "e"))]
    valid = [
        pair
        for pair in itertools.product("abc", "def")
        if "".join(pair) in ("ad", "be", "cd", "cf")
    ]
    best = [
        max(valid, key=lambda pair: sum(row[LABELS.index(x)] for x in pair))
        for row in logits
    ]
    assert predictions(
        model.set_params(constraints=rules, inference="constrained"), logits
    ) == list(map(list, best))


class Noise(torch.nn.Module):
    def __init__(self, vocabulary_sizes):
        super().__init__()
        self.vectors = torch.nn.Embedding(vocabulary_sizes["form"], 16)

    def forward(self, batch):
        return 3 * self.vectors(batch.fields["form"])


def random_sentences(rng, count, longest):
    return [
        [str(word) for word in rng.integers(40, size=rng.integers(1, longest + 1))]
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    ("scheme", "longest"), [("BIO", 4), ("BIOUL", 3), ("IOBES", 3)]
)
@pytest.mark.parametrize("chosen", ["0", "12", "3", "04", "4", "0123", "01234"])
def test_tags_equal_enumeration(scheme, longest, chosen):
    rng = np.random.default_rng(int(chosen))
    tags = tags_of(scheme)
    X = [
        Sentence(words).with_fields(
            starts=rng.random(len(words)) < 0.7, ends=rng.random(len(words)) < 0.7
        )
        for words in random_sentences(rng, 15, longest)
    ]
    model = tagger(
        module=Noise, label_names={"span": tags, "pos": ["n", "v"]}, alpha_w=1e-9
    )
    model.fit(X, [{"span": ["O"] * len(s)} for s in X])
    every_rule = [
        c.ValidTransitions(scheme),
        c.AtMostOnce(["X", "Y"]),
        c.Requires("X", "Y"),
        c.SpanBoundaries("starts", "ends"),
        c.Implies("B-X", "n"),
    ]
    rules = [every_rule[int(i)] for i in chosen]
    model.set_params(constraints=rules, inference="constrained")
    for sentence, p, result in zip(
        X, model.predict_proba(X), model.predict(X), strict=True
    ):
        fields = {
            "scheme": scheme,
            "starts": sentence.field("starts"),
            "ends": sentence.field("ends"),
        }
        options = []
        for spans in itertools.product(tags, repeat=len(sentence)):
            if all(
                sequence_holds(rule, spans, fields)
                for rule in rules
                if rule is not every_rule[4]
            ):
                pos = [
                    0 if "4" in chosen and tag == "B-X" else row.argmax()
                    for tag, row in zip(spans, p["pos"], strict=True)
                ]
                codes = list(map(model.tags_["span"].index, spans))
                chance = (
                    p["span"][range(len(codes)), codes].prod()
                    * p["pos"][range(len(pos)), pos].prod()
                )
                options.append((chance, list(spans), ["nv"[i] for i in pos]))
        assert [result["span"], result["pos"]] == list(max(options)[1:])


@pytest.mark.parametrize("decoder", ["eisner", "mst"])
def test_labelled_trees_equal_enumeration(decoder):
    # A repeated word would make two trees tie.
    X = [
        list(dict.fromkeys(s))
        for s in random_sentences(np.random.default_rng(0), 50, 4)
    ]
    model = parser(module=Noise, arc_scorer="mlp", decoder=decoder, alpha_w=1e-9)
    model.fit(
        [list(map(str, range(40)))], [Tree([0] + [1] * 39, ["root", *"abc" * 13])]
    )
    rules = [c.UniqueDependent(["a", "b"]), c.Leaf(["b", "c"])]
    assert violation_report(model, X, constraints=rules).total > 3
    model.set_params(constraints=rules, inference="constrained")
    for words, tree in zip(X, model.predict(X), strict=True):
        ((scores, _),) = model._scores(model._task.samples([words]), model._head())
        logits = scores.all_relations(slice(1), len(words))[0].detach().numpy()
        labelled = (
            scores.arcs[0, ..., None].numpy() + logits - logits.max(-1, keepdims=True)
        )
        options = []
        for heads in all_trees(len(words), decoder == "eisner").tolist():
            for names in itertools.product(
                *("abc" if head else ["root"] for head in heads)
            ):
                if all(tree_holds(rule, heads, names) for rule in rules):
                    codes = list(map(model.relations_.index, names))
                    options.append(
                        (labelled[range(len(words)), heads, codes].sum(), heads, names)
                    )
        assert tree == Tree(*max(options)[1:])


def test_no_violation_is_left_and_no_refit_is_needed(task):
    model, X, y = task
    model.set_params(alpha_w=1e-4).fit(X, y)
    assert violation_report(model.set_params(inference="constrained"), X).total == 0


def test_valid_rows_skip_the_solver(monkeypatch):
    X, Y = make_animals()
    model = animal_classifier(inference="argmax").fit(X, Y)
    n_invalid = violation_report(model, X).n_violating
    calls = []
    monkeypatch.setattr(compiler, "MAX_VARIABLES", 0)
    monkeypatch.setattr(LabelProgram, "best", lambda *_: calls.append(1) or 0)
    model.set_params(inference="constrained").predict(X)
    assert 0 < len(calls) == n_invalid < len(X)


def test_probabilities_do_not_change():
    X, Y = make_animals()
    model = animal_classifier(inference="argmax").fit(X, Y)
    before = model.predict_proba(X), model.predict(X)
    assert (
        model.set_params(inference="constrained").predict_proba(X) == before[0]
    ).all()
    assert (model.predict(X) != before[1]).any()


@pytest.mark.parametrize("kind", ["tagger", "parser"])
def test_a_time_out_names_the_row(kind):
    model, X, y = make_task(kind)
    model.set_params(alpha_w=1e-9).fit(X, y)
    rule = c.AtLeastOne(["B-NP"]) if kind == "tagger" else c.Leaf(model.relations_)
    model.set_params(
        constraints=[*model.constraints, rule],
        inference="constrained",
        inference_time_limit=1e-9,
    )
    with pytest.raises(TimeoutError, match=r"X\[\d+\] within inference_time_limit"):
        model.predict(X)


def test_a_sentence_without_a_valid_output_is_named():
    X = [Sentence(["a"]).with_fields(free=[flag]) for flag in (True, False)]
    model = tagger().fit(X, [["B-X"], ["O"]])
    model.set_params(
        constraints=[c.AtLeastOne(["B-X"]), c.SpanBoundaries("free", "free")],
        inference="constrained",
    )
    with pytest.raises(
        ValueError, match=r"No output for X\[1\] satisfies all of AtLeastOne"
    ):
        model.predict(X)
