from xml.etree import ElementTree

import pytest
from examples import make_task

from sklearn_constrained.datasets import Tree


def texts(svg):
    return {
        e.text: e
        for e in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    }


def test_words_and_labels_stay_text():
    svg = Tree([0, 1, 1], ["root", "<b>", "a&b"]).draw(["</svg>", "$x$", "\x01"]).svg
    assert set(texts(svg)) == {"root", "<b>", "a&b", "</svg>", "$x$", "\ufffd"}


def test_differences_from_gold_are_marked_and_drawn_below():
    shown = texts(
        Tree([0, 1], ["root", "obj"])
        .draw(["a", "b"], gold=Tree([0, 1], ["root", "obl"]))
        .svg
    )
    assert len({shown[label].get("fill") for label in ("root", "obj", "obl")}) == 3
    assert (
        float(shown["obj"].get("y"))
        < float(shown["a"].get("y"))
        < float(shown["obl"].get("y"))
    )


def test_right_to_left_text_runs_from_the_right():
    words = ["كتب", "الولد"]
    first, second = (
        float(texts(Tree([0, 1]).draw(words).svg)[word].get("x")) for word in words
    )
    assert first > second


def test_a_parsed_tree_knows_its_words_and_equals_a_plain_one():
    model, X, y = make_task("parser")
    (tree,) = model.fit(X, y).predict([["dogs", "bark"]])
    assert {"dogs", "bark"} <= set(texts(tree._repr_svg_()))
    assert {tree} == {Tree(tree.heads, tree.relations)}
    with pytest.raises(ValueError, match="sentence has 1 words"):
        tree.draw(["dogs"])
