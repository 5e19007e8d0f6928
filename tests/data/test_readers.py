import bz2
import gzip
import io
import lzma
import re
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_constrained.datasets import (
    Tree,
    read_conll,
    read_conllu,
    read_hierarchical_arff,
    write_conll,
    write_conllu,
)

CONLLU = """\
# newdoc
# sent_id = 1
# a free comment
1-2|Don't|_|_|_|_|_|_|_|_
1|Do|do|AUX|_|_|3|aux|_|_
2|n't|not|PART|_|_|3|advmod|_|_
3|go|go|VERB|_|_|0|root|_|_
3.1|go|go|VERB|_|_|_|_|3:conj|_
4|New York|_|_|_|_|3|obl|_|SpaceAfter=No

1|#|_|_|_|_|_|_|_|_
2|_|_|_|_|_|_|_|_|_
3|cafe\u0301|None|_|_|_|_|_|_|_

""".replace("|", "\t")
COLUMNS = "Zoë\tPROPN\tB-PER\nsings\tVERB\tO\n\n#\tSYM\tO\nNew York\tPROPN\tB-LOC\n"
ARFF = """\
% a comment
@RELATION zoo
@ATTRIBUTE 'légs' NUMERIC
@ATTRIBUTE coat {fur,none}
@ATTRIBUTE class hierarchical a/b,a,a,c,000/00

@DATA
4,fur,a/b
?,none,c@a
"""
read_columns = partial(read_conll, columns=["form", "pos", "ner"], targets="ner")
FORMATS = [
    (read_conllu, CONLLU),
    (read_columns, COLUMNS),
    (read_hierarchical_arff, ARFF),
]
formats = pytest.mark.parametrize(
    ("read", "text"), FORMATS, ids=["conllu", "columns", "arff"]
)
AS_SAVED = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "more blank lines": lambda text: (
        "\n" + text.replace("\n\n", "\n \n\t\n") + "\n\n"
    ).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "trailing space": lambda text: re.sub(r"(?m)^([^#].*)$", "\\1 \t", text).encode(),
    "lower-case keywords": lambda text: re.sub(
        "@[A-Z]+|NUMERIC", lambda m: m[0].lower(), text
    ).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
}


def comparable(result):
    return (
        dict(result)
        if isinstance(result, dict)
        else [list(map(vars, result[0])), result[1]]
    )


def written(sentences, trees):
    file = io.StringIO()
    write_conllu(file, sentences, trees)
    return file.getvalue()


def test_conllu_is_read_and_written_back():
    sentences, trees = read_conllu(io.StringIO(CONLLU))
    assert sentences[0].field("form") == ("Do", "n't", "go", "New York")
    assert trees == [Tree([3, 3, 0, 3], ["aux", "advmod", "root", "obl"]), None]
    assert written(sentences, trees) == CONLLU
    assert read_conllu(io.StringIO(CONLLU.replace("\n\n", "\n"))) == (sentences, trees)


def test_conll_x_may_have_several_roots():
    text = "1|a|a|N|N|_|0|ROOT|0|ROOT\n2|b|b|N|N|_|0|ROOT|_|_\n".replace("|", "\t")
    assert read_conllu(io.StringIO(text))[1][0].heads == (0, 0)


def test_columns_are_read():
    X, y = read_columns(io.StringIO("-DOCSTART- -X- O\n\n# id = 1\n" + COLUMNS))
    assert [s.field("form") for s in X] == [("Zoë", "sings"), ("#", "New York")]
    assert y == [["B-PER", "O"], ["O", "B-LOC"]]
    X, y = read_conll(
        io.StringIO("# x  S O\n"),
        columns=["form", None, "pos", "ner"],
        targets=["ner", "pos"],
    )
    assert (list(X[0]), y) == ([{"form": "#"}], [{"ner": ["O"], "pos": ["S"]}])


def test_arff_is_read_and_closed_under_ancestors():
    data = read_hierarchical_arff(io.StringIO(ARFF))
    np.testing.assert_array_equal(data.data, [[4, 1, 0], [np.nan, 0, 1]])
    assert data.label_names == ["a", "a/b", "c", "000", "000/00"]
    assert data.target.tolist() == [[1, 1, 0, 0, 0], [1, 0, 1, 0, 0]]
    assert data.edges == [("a/b", "a"), ("000/00", "000")]


@formats
@pytest.mark.parametrize("saved", AS_SAVED)
def test_a_file_as_people_save_it_reads_the_same(read, text, saved, tmp_path):
    path = tmp_path / "DATA.TXT"
    path.write_bytes(AS_SAVED[saved](text))
    with path.open("rb") as file:
        for source in (path, str(path), file):
            np.testing.assert_equal(
                comparable(read(source)), comparable(read(io.StringIO(text)))
            )


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (
            read_conllu,
            CONLLU.replace("not\tPART", "not PART"),
            "line 6: expected 10 fields",
        ),
        (read_conllu, CONLLU.replace("3\taux", "9\taux"), "line 5: HEAD is '9'"),
        (read_conllu, CONLLU.replace("0\troot", "1\troot"), "line 5: .*cycle"),
        (read_conllu, CONLLU.replace("4\tNew", "5\tNew"), "line 9: expected the ID 4"),
        (read_columns, COLUMNS.replace("\tVERB", ""), "line 2: expected 3 fields"),
        (
            read_columns,
            COLUMNS.replace("\n", "\n\n"),
            "line 2: a blank line follows every word",
        ),
        (read_columns, COLUMNS.encode("cp1252"), "line 1: the text is not valid UTF-8"),
        (read_columns, '"a" "DET" "O"', "line 1: every field is quoted"),
        (read_hierarchical_arff, ARFF.replace("c@a", "d"), "line 9: the label 'd'"),
        (
            read_hierarchical_arff,
            ARFF.replace("4,fur", "4,5,fur"),
            "line 8: expected 3 values",
        ),
    ],
)
def test_errors_name_the_file_and_line(read, content, message, tmp_path):
    (tmp_path / "bad").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    with pytest.raises(ValueError, match=f"bad, {message}"):
        read(tmp_path / "bad")


@formats
@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 400),
            st.integers(0, 9),
            st.binary(max_size=2)
            | st.sampled_from([b"\t", b"\n", b"1", b"#", b",", b"'", b"/"]),
        ),
        max_size=4,
    )
)
def test_mutated_files_are_read_or_refused_by_name(read, text, mutations):
    content = text.encode()
    for start, length, new in mutations:
        content = content[:start] + new + content[start + length :]
    try:
        result = read(io.BytesIO(content))
    except ValueError as error:
        result = error
    assert not isinstance(result, ValueError) or str(result).startswith("<file>")


@given(st.lists(st.text(max_size=4), min_size=1, max_size=3))
def test_any_words_are_written_faithfully_or_refused(words):
    try:
        text = written([words], [list(range(len(words)))])
    except ValueError as error:
        text = error
    if isinstance(text, ValueError):
        assert "sentences[0], word" in str(text)
    else:
        assert list(read_conllu(io.StringIO(text))[0][0].field("form")) == words


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError("disk full")

    path = tmp_path / "out.conllu.GZ"
    write_conllu(path, [["old"]], [[0]])
    with pytest.raises(ValueError, match=r"sentences\[1\], word 1"):
        write_conllu(path, [["fine"], ["a\tb"]], [[0], [0]])
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="disk full"):
        write_conllu(path, [["new"]], [[0]])
    assert b"old" in gzip.decompress(path.read_bytes())
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.slow
def test_real_treebanks_are_written_back_byte_for_byte(data_folder):
    paths = list(data_folder.glob("*/*.conllu*"))
    assert len(paths) > 15
    for path in paths:
        content = (
            gzip.decompress(path.read_bytes())
            if path.suffix == ".gz"
            else path.read_bytes()
        )
        assert written(*read_conllu(path)).encode() == content, path


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("eisen_FUN.test", (837, 461)),
        ("cellcycle_GO.valid", (848, 4125)),
        ("ImCLEF07A_Test", (1006, 96)),
    ],
)
def test_real_arff_files_have_their_published_sizes(data_folder, name, shape):
    assert (
        read_hierarchical_arff(data_folder / "hmc" / f"{name}.arff.gz").target.shape
        == shape
    )


def test_real_column_file_has_its_published_size(data_folder):
    X, _ = read_columns(data_folder / "ner_hungarian_nerkor" / "test.tsv.gz")
    assert (len(X), sum(map(len, X))) == (2460, 43885)


def test_an_unknown_tag_and_no_role_both_survive_a_round_trip():
    tags = [["_", None, "ARG0"]]
    write_conll(file := io.StringIO(), [["token", "b", "c"]], tags)
    file.seek(0)
    assert read_conll(file, columns=["form", "role"], targets="role")[1] == tags
