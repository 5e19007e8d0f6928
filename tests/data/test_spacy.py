"""From a spaCy `Doc` to a tree or a file, and back."""

from io import StringIO
from types import SimpleNamespace

import pytest
from examples import parser

from sklearn_constrained.datasets import Tree, read_conllu, write_conllu

spacy = pytest.importorskip("spacy")
NLP = spacy.blank("en")
NLP.add_pipe("sentencizer")


def words_of(doc):
    return [
        [x for x in sentence if not x.is_space]
        for sentence in doc.sents
        if sentence.text.strip()
    ]


def text_after_a_file(sentences):
    write_conllu(file := StringIO(), sentences, [None] * len(sentences))
    text = ""
    for sentence in read_conllu(StringIO(file.getvalue()))[0]:
        for word in sentence:
            gap = {"_": " ", "SpaceAfter=No": ""}.get(word["misc"], word["misc"])
            gap = gap.removeprefix("SpacesAfter=").replace(r"\s", " ")
            text += word["form"] + gap.encode().decode("unicode_escape")
    return text


@pytest.mark.parametrize(
    "text",
    [
        "Dogs don't bark.Cats (sleep).",
        "Dogs   bark.  Cats sleep. ",
        "Dogs\nbark. \r\n\r\nCats\tsleep.\n",
        "10\u00a0km away",
    ],
)
def test_a_file_keeps_the_spacing_of_a_doc(text):
    assert text_after_a_file(words_of(NLP(text))) == text


@pytest.mark.parametrize("kind", [dict, SimpleNamespace])
def test_a_file_keeps_the_spacing_that_offsets_show(kind):
    text = "Dogs don't bark.Cats (sleep). "
    name = "form" if kind is dict else "text"
    sentences = [
        [kind(**{name: x.text}, start_char=x.idx, end_char=x.idx + len(x)) for x in own]
        for own in words_of(NLP(text))
    ]
    assert text_after_a_file(sentences) == text


def test_trees_go_on_their_doc_in_place_of_earlier_ones():
    doc = NLP("\nDogs chase\ncats.  Birds sing.")
    first, second = words_of(doc)
    Tree([0, 1, 2, 3]).annotate(first)
    Tree([2, 0, 2, 2], ["nsubj", "root", "obj", "punct"]).annotate(first)
    Tree([2, 0, 2], ["nsubj", "root", "punct"]).annotate(second)
    assert [(x.head.text, x.dep_) for x in first] == [
        ("chase", relation) for relation in ("nsubj", "ROOT", "obj", "punct")
    ]
    assert [x.root.text for x in doc.sents] == ["chase", "sing"]
    assert doc.has_annotation("DEP", require_complete=True)


def test_a_parse_brings_its_tags():
    words = [{"form": "Dogs", "upos": "NOUN"}, {"form": "bark", "upos": "VERB"}]
    model = parser(tasks=("upos",)).fit([words], [Tree([2, 0], ["nsubj", "root"])])
    doc = NLP("Dogs bark")
    (tree,) = model.predict([doc])
    tree.annotate(doc)
    assert tuple(x.pos_ for x in doc) == tree.tags["upos"]
    assert tuple(0 if x.head == x else x.head.i + 1 for x in doc) == tree.heads


@pytest.mark.parametrize(
    ("heads", "message"),
    [([0], "2 words, but the tree has 1"), ([None, 0], "unknown"), ([2, 1], "cycle")],
)
def test_a_tree_that_does_not_suit_the_tokens_changes_nothing(heads, message):
    doc = NLP("Dogs bark")
    with pytest.raises(ValueError, match=message):
        Tree(heads).annotate(doc)
    assert not doc.has_annotation("DEP")
