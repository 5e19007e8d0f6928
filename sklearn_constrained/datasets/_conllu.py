"""The CoNLL-U format of Universal Dependencies."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ._sentence import Sentence, as_sentences
from ._text import File, Text, read_text, write_text
from ._tree import Tree, as_tree, find_defect

_COLUMNS = (
    "id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"
)  # fmt: skip
_NUMBER = re.compile(r"[0-9]{1,9}")
_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")
_BREAKS_A_LINE = re.compile(r"[\t\n\r\0]")

_Lines = list[tuple[int, str]]


def read_conllu(source: File) -> tuple[list[Sentence], list[Tree | None]]:
    """Read the sentences and dependency trees of a CoNLL-U or CoNLL-X file.

    Parameters
    ----------
    source : path or open file
        Plain, or compressed with gzip, bzip2 or xz; in UTF-8, UTF-16 or UTF-32.

    Returns
    -------
    sentences : list of Sentence
        Words have the fields ``form``, ``lemma``, ``upos``, ``xpos``, ``feats``,
        ``deps`` and ``misc``. Multiword tokens and empty nodes are not words.
    trees : list of Tree or None
        None where a sentence has ``_`` for all its heads.

    Raises
    ------
    ValueError
        For a malformed file, naming the line and the cause.

    Examples
    --------
    >>> from io import StringIO
    >>> read_conllu(StringIO("1\\tHello\\t_\\tINTJ\\t_\\t_\\t0\\troot\\t_\\t_\\n"))
    ([Sentence(['Hello'])], [Tree(heads=(0,), relations=('root',))])
    """
    text = read_text(source)
    pairs = [_parse_sentence(text, lines) for lines in _split_sentences(text)]
    return [sentence for sentence, _ in pairs], [tree for _, tree in pairs]


def _split_sentences(text: Text) -> Iterator[_Lines]:
    """Find the sentences by their word numbers, since blank lines come and go."""
    lines: _Lines = []
    last_word = ""
    for block in text.blocks():
        for number, line in block:
            line = line.lstrip(" ")
            identifier = line.partition("\t")[0].strip()
            after_blank = number == block[0][0]
            # A lone "1" right after word 1 is a numbering slip, which parsing reports.
            restarts = identifier.startswith("1-") or identifier in ("1", "0.1")
            restarts &= after_blank or last_word != "1"
            if last_word and (restarts or line.startswith("#")):
                yield lines
                lines, last_word = [], ""
            lines.append((number, line))
            if _NUMBER.fullmatch(identifier):
                last_word = identifier
    if last_word:
        yield lines
    elif tokens := [entry for entry in lines if not entry[1].startswith("#")]:
        _split_fields(text, *tokens[0])
        raise text.error(tokens[0][0], "the sentence has no word.")


def _split_fields(text: Text, number: int, line: str) -> list[str]:
    fields = [field.strip(" ") for field in line.rstrip(" \t").split("\t")]
    if len(fields) != len(_COLUMNS):
        raise text.error(
            number,
            f"expected {len(_COLUMNS)} fields separated by tabs, found {len(fields)} "
            f"in {line!r:.80}.",
        )
    if "" in fields:
        column = _COLUMNS[fields.index("")].upper()
        raise text.error(number, f"{column} is empty; an unknown value is written '_'.")
    return fields


def _parse_sentence(text: Text, lines: _Lines) -> tuple[Sentence, Tree | None]:
    words: list[list[str]] = []
    numbers, other_lines = [], []
    for number, line in lines:
        if line.startswith("#"):
            other_lines.append((len(words), line))
            continue
        fields = _split_fields(text, number, line)
        if fields[0] == str(len(words) + 1):
            words.append([sys.intern(field) for field in fields])
            numbers.append(number)
        elif _RANGE_OR_EMPTY_NODE.fullmatch(fields[0]):
            other_lines.append((len(words), "\t".join(fields)))
        else:
            raise text.error(
                number, f"expected the ID {len(words) + 1}, found {fields[0]!r}."
            )
    columns = dict(zip(_COLUMNS, zip(*words, strict=True), strict=True))
    del columns["id"]
    tree = _parse_tree(text, numbers, columns.pop("head"), columns.pop("deprel"))
    return Sentence._from_columns(columns, other_lines), tree


def _parse_tree(
    text: Text, numbers: list[int], heads: Sequence[str], relations: Sequence[str]
) -> Tree | None:
    if set(heads) == {"_"}:
        return None
    for number, head in zip(numbers, heads, strict=True):
        if not _NUMBER.fullmatch(head) or int(head) > len(heads):
            raise text.error(
                number,
                f"HEAD is {head!r}; expected 0 to {len(heads)}, or '_' for all words.",
            )
    tree = Tree(list(map(int, heads)), None if set(relations) == {"_"} else relations)
    # CoNLL-X allows several roots. Such a file can be parsed, though not trained on.
    if defect := find_defect(tree.heads, single_root=False):
        raise text.error(numbers[0], f"the heads form no tree: {defect}.")
    return tree


def write_conllu(target: File, sentences: Iterable[Any], trees: Iterable[Any]) -> None:
    """Write sentences with their trees as CoNLL-U.

    Of a sentence from :func:`read_conllu`, only HEAD and DEPREL change.

    Parameters
    ----------
    target : path or open file
        A path is replaced only once all is written. The endings ``.gz``, ``.bz2`` and
        ``.xz`` compress.
    sentences : iterable of Sentence, list of str or list of dict
        Fields that CoNLL-U has no column for are left out.
    trees : iterable of Tree, list of int or None
        One for each sentence. Unknown heads and relations are written as ``_``.
    """
    sentences, trees = as_sentences(sentences, "sentences"), list(trees)
    if len(sentences) != len(trees):
        raise ValueError(f"Got {len(sentences)} sentences but {len(trees)} trees.")
    blocks = [
        _format_sentence(sentence, tree, position)
        for position, (sentence, tree) in enumerate(zip(sentences, trees, strict=True))
    ]
    write_text(target, "".join(blocks))


def _format_sentence(sentence: Sentence, tree: Any, position: int) -> str:
    columns: dict[str, Sequence[Any] | None] = dict(sentence._columns)
    columns.update(id=range(1, len(sentence) + 1), head=None, deprel=None)
    if tree is not None:
        tree = as_tree(tree, f"trees[{position}]")
        if len(tree) != len(sentence):
            raise ValueError(
                f"trees[{position}] has {len(tree)} heads for {len(sentence)} words."
            )
        if defect := find_defect(tree.heads, single_root=False):
            raise ValueError(f"trees[{position}] is no tree: {defect}.")
        columns.update(head=tree.heads, deprel=tree.relations)

    blank = ["_"] * len(sentence)
    lines = []
    for word in zip(*(columns.get(name) or blank for name in _COLUMNS), strict=True):
        fields = ["_" if value is None else str(value) for value in word]
        for name, field in zip(_COLUMNS, fields, strict=True):
            if not field or field != field.strip(" ") or _BREAKS_A_LINE.search(field):
                raise ValueError(
                    f"sentences[{position}], word {word[0]}: CoNLL-U cannot hold the "
                    f"{name} {field!r}. A field must not be empty, begin or end with a "
                    "space, or contain a tab or a line break."
                )
        lines.append("\t".join(fields))
    for words_before, line in reversed(sentence._other_lines):
        lines.insert(words_before, line)
    return "\n".join(lines) + "\n\n"
