"""Column files and treebanks in the shapes in which people have them."""

from io import StringIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_constrained.datasets import (
    read_conll,
    read_conllu,
    read_hierarchical_arff,
    write_conll,
)

TWO = ["form", "ner"]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("# newdoc id = 4\nAda B-P\nsang O\n", TWO),
        ("#\tfrom a letter\t1843\n1\tAda\tB-P\n2\tsang\tO\n", [None, *TWO]),
        ("-DOCSTART- O\n\nAda B-P\nsang O\n", TWO),
        ("#begin document (x)\nAda B-P\nsang O\n\n#end document\n", TWO),
        ("word\ttag\nAda\tB-P\nsang\tO\n", TWO),
        ("Ada NNP B-NP B-P\nsang VBD B-VP O\n", ["form", ..., "ner"]),
    ],
)
def test_all_shapes_hold_the_same_sentence(text, columns):
    sentences, tags = read_conll(StringIO(text), columns=columns, targets="ner")
    assert ([list(own.field("form")) for own in sentences], tags) == (
        [["Ada", "sang"]],
        [["B-P", "O"]],
    )


def test_blank_words_unknown_tags_and_untagged_files():
    sentences, tags = read_conll(
        StringIO("a\tO\n \t_\n"), columns=TWO, targets="ner", missing_tag="_"
    )
    assert (len(sentences[0]), tags) == (2, [["O", None]])
    assert (
        len(read_conll(StringIO("a\nb\n\nc\n"), columns=["form"], targets=None)[0]) == 2
    )


def test_an_ambiguous_line_names_the_option_that_settles_it():
    text = "# note\nAda B-P\nsang O\n"
    with pytest.raises(ValueError, match=r"line 1.*comments="):
        read_conll(StringIO(text), columns=TWO, targets="ner")
    for comments, n_words in [(True, 2), (False, 3)]:
        assert (
            len(
                read_conll(
                    StringIO(text), columns=TWO, targets="ner", comments=comments
                )[0][0]
            )
            == n_words
        )


@pytest.mark.parametrize(
    "text",
    [
        "# global.columns = ID FORM DEPREL HEAD A:B\n1\tAda\tsubj\t2\t*\n2\tsang\troot\t0\t*\n",
        "1\tAda\t_\tN\tN\t_\t2\tsubj\n2\tsang\t_\tV\tV\t_\t0\troot\n",
        "1\tAda\tada\tada\tN\tN\t_\t_\t2\t2\tsubj\tsubj\t_\t_\tA0\n2\tsang\tsing\tsing\tV\tV\t_\t_\t0\t0\troot\troot\tY\tsing.01\t_\n",
    ],
)
def test_relatives_of_conllu_hold_the_same_tree(text):
    tree = read_conllu(StringIO(text))[1][0]
    assert (tree.heads, tree.relations) == ((2, 0), ("subj", "root"))


def test_a_quoted_question_mark_is_a_value():
    text = (
        "@relation r\n@attribute 'a\\'b' {'?','c,d'}\n@attribute class hierarchical "
        "x\n@data\n'c,d',x\n'?',x\n"
    )
    assert read_hierarchical_arff(StringIO(text)).data.tolist() == [[0, 1], [1, 0]]


@given(
    st.lists(
        st.lists(
            st.tuples(st.text(max_size=3), st.sampled_from(["O", "B-X", None])),
            min_size=2,
            max_size=3,
        ),
        min_size=1,
        max_size=3,
    )
)
def test_written_columns_read_back_or_are_refused(rows):
    words, tags = ([[pair[i] for pair in own] for own in rows] for i in (0, 1))
    try:
        write_conll(file := StringIO(), words, tags)
    except ValueError:
        assert not file.getvalue()
        return
    options = {"missing_tag": "_", "comments": False, "header": False}
    sentences, read = read_conll(
        StringIO(file.getvalue()), columns=TWO, targets="ner", **options
    )
    assert ([list(own.field("form")) for own in sentences], read) == (words, tags)


@pytest.mark.parametrize("quoted", ['""""', '","'])
def test_the_quotes_of_a_spreadsheet_are_no_part_of_a_word(quoted):
    columns = f"said\tO\n{quoted}\tO\n"
    with pytest.raises(ValueError, match=r"line 2.*is quoted"):
        read_conll(StringIO(columns), columns=TWO, targets="ner")
    with pytest.raises(ValueError, match=r"line 1.*is quoted"):
        read_conllu(StringIO(f"1\t{quoted}\t_\t_\t_\t_\t0\troot\t_\t_\n"))
    (sentence,), _ = read_conll(
        StringIO(columns + '"\tO\n'), columns=TWO, targets="ner"
    )
    assert sentence.field("form") == ("said", quoted, '"')


def test_a_header_that_has_the_words_elsewhere_is_named():
    with pytest.raises(ValueError, match=r"line 1.*'ner' is headed 'word'"):
        read_conll(StringIO("tag\tword\nO\tsang\n"), columns=TWO, targets="ner")
