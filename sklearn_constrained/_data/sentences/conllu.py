"""The CoNLL-U format of Universal Dependencies."""

import itertools
import re
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sklearn_constrained._data.sentences.sentence import Sentence, as_sentences
from sklearn_constrained._data.sentences.tree import Tree, as_tree, find_defect
from sklearn_constrained._utils.missing import is_missing
from sklearn_constrained._utils.text_files import (
    File,
    Text,
    check_field,
    read_text,
    write_text,
)

_COLUMNS = (
    "id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"
)  # fmt: skip
# The predicted columns of CoNLL-2009 are left out, as are its predicates and arguments.
_COLUMNS_2009 = (
    "id", "form", "lemma", None, "xpos", None, "feats", None, "head", None, "deprel",
    None,
)  # fmt: skip
_DECLARATION = re.compile(r" *# *global\.columns *=(.*)")
_NUMBER = re.compile(r"[0-9]{1,9}")
_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")

_Lines = list[tuple[int, str]]


def read_conllu(source: File) -> tuple[list[Sentence], list[Tree | None]]:
    """Read the sentences and dependency trees of a treebank.

    The format is CoNLL-U, CoNLL-U Plus, CoNLL-X with 8 or 10 columns, or CoNLL-2009.

    Parameters
    ----------
    source : path or open file
        Plain, or compressed with gzip, bzip2 or xz; in UTF-8, UTF-16 or UTF-32.

    Returns
    -------
    sentences : list of Sentence
        Words have those of the fields ``form``, ``lemma``, ``upos``, ``xpos``,
        ``feats``, ``deps`` and ``misc`` that the format has, and any further columns
        of CoNLL-U Plus in lower case. Multiword tokens and empty nodes are not words.
    trees : list of Tree or None
        A head or a relation that is ``_`` becomes None, and so does a whole tree.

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
    text.refuse_quoting()
    declared = _declared_columns(text)
    names = declared or _usual_columns(text)
    pairs = [
        _parse_sentence(text, lines, names, declared)
        for lines in _split_sentences(text)
    ]
    return [sentence for sentence, _ in pairs], [tree for _, tree in pairs]


def _declared_columns(text: Text) -> tuple[str, ...]:
    """Return the columns that a file of CoNLL-U Plus declares, in lower case."""
    declared: tuple[str, ...] = ()
    for number, line in enumerate(text.lines, start=1):
        match = _DECLARATION.match(line)
        if not match:
            continue
        names = tuple(match[1].lower().split())
        if "form" not in names or names[0] != "id" or len(set(names)) < len(names):
            raise text.error(
                number, "global.columns must be distinct, begin with ID and have FORM."
            )
        if declared not in ((), names):
            raise text.error(number, "global.columns differs from the earlier one.")
        declared = names
    return declared


def _usual_columns(text: Text) -> Sequence[str | None]:
    """Tell the format by the most usual width of its lines."""
    words = (line for line in text.lines[:1000] if line[:1].isdigit())
    widths = [line.rstrip(" \t").count("\t") + 1 for line in words]
    width = statistics.mode(widths) if widths else len(_COLUMNS)
    if width >= len(_COLUMNS_2009):
        return _COLUMNS_2009
    return _COLUMNS[:8] if width == 8 else _COLUMNS


def _split_sentences(text: Text) -> Iterator[_Lines]:
    """Find the sentences by their word numbers, since blank lines come and go."""
    lines: _Lines = []
    last_word = ""
    for block in text.blocks():
        after_blank = True
        for number, line in block:
            line = line.lstrip(" ")
            identifier = line.partition("\t")[0].strip()
            is_first = identifier.startswith("1-") or identifier in ("1", "0.1")
            # A lone "1" right after word 1 is a numbering slip, which parsing reports.
            restarts = is_first and (after_blank or last_word != "1")
            if last_word and (restarts or line.startswith("#")):
                yield lines
                lines = []
                last_word = ""
            lines.append((number, line))
            if _NUMBER.fullmatch(identifier):
                last_word = identifier
            after_blank = False
    if any(not line.startswith("#") for _, line in lines):
        yield lines


def _split_fields(
    text: Text, number: int, line: str, names: Sequence[Any]
) -> dict[str, str]:
    n_names = len(names)
    fields = [field.strip(" ") for field in line.rstrip(" \t").split("\t")]
    if names is _COLUMNS_2009:
        fields = fields[:n_names]
    if len(fields) != n_names:
        raise text.error(
            number,
            f"expected {n_names} fields separated by tabs, found {len(fields)} "
            f"in {line!r:.80}.",
        )
    row = dict(zip(names, map(sys.intern, fields), strict=True))
    row.pop(None, None)
    if "" in row.values():
        column = next(name for name in row if not row[name]).upper()
        raise text.error(number, f"{column} is empty; an unknown value is written '_'.")
    return row


def _with_usual_first(declared: Sequence[str]) -> list[str]:
    """Give the order in which a sentence keeps the fields of lines that are no word."""
    return list(dict.fromkeys([*_COLUMNS, *declared]))


def _parse_sentence(
    text: Text, lines: _Lines, names: Sequence[object], declared: tuple[str, ...]
) -> tuple[Sentence, Tree | None]:
    words: list[dict[str, str]] = []
    numbers = []
    other_lines = []
    for number, line in lines:
        n_words = len(words)
        if line.startswith("#"):
            if not _DECLARATION.match(line):
                other_lines.append((n_words, line))
            continue
        row = _split_fields(text, number, line, names)
        identifier = row["id"]
        expected = str(n_words + 1)
        if identifier == expected:
            words.append(row)
            numbers.append(number)
        elif _RANGE_OR_EMPTY_NODE.fullmatch(identifier):
            fields = (row.get(name, "_") for name in _with_usual_first(declared))
            other_lines.append((n_words, "\t".join(fields)))
        else:
            raise text.error(
                number, f"expected the ID {expected}, found {identifier!r}."
            )
    if not words:
        raise text.error(lines[-1][0], "the sentence has no word.")
    columns = {
        name: [word[name] for word in words] for name in words[0] if name != "id"
    }
    blank = ["_"] * len(words)
    heads = columns.pop("head", blank)
    relations = columns.pop("deprel", blank)
    sentence = Sentence._from_columns(columns, other_lines)
    if declared:
        sentence._declared_columns = declared
    return sentence, _parse_tree(text, numbers, heads, relations)


def _parse_tree(
    text: Text, numbers: list[int], heads: Sequence[str], relations: Sequence[str]
) -> Tree | None:
    if {*heads, *relations} == {"_"}:
        return None
    for number, head in zip(numbers, heads, strict=True):
        if head != "_" and (not _NUMBER.fullmatch(head) or int(head) > len(heads)):
            raise text.error(
                number, f"HEAD is {head!r}; expected 0 to {len(heads)}, or '_'."
            )
    names = [None if name == "_" else name for name in relations]
    tree = Tree(
        [None if head == "_" else int(head) for head in heads],
        names if any(names) else None,
    )
    # CoNLL-X allows several roots. Such a file can be parsed, though not trained on.
    defect = find_defect(tree.heads, single_root=False)
    if defect:
        raise text.error(numbers[0], f"the heads form no tree: {defect}.")
    return tree


def write_conllu(
    target: File, sentences: Iterable[object], trees: Iterable[object]
) -> None:
    """Write sentences with their trees as CoNLL-U.

    Of a sentence from :func:`read_conllu`, only HEAD and DEPREL change, and the
    columns of any :attr:`Tree.tags`.

    Parameters
    ----------
    target : path or open file
        A path is replaced only once all is written. The endings ``.gz``, ``.bz2`` and
        ``.xz`` compress.
    sentences : iterable of Sentence, list of str or list of dict
        Fields that CoNLL-U has no column for are left out, except those of CoNLL-U Plus.
    trees : iterable of Tree, list of int or None
        One for each sentence. Unknown heads and relations are written as ``_``.
    """
    sentences = as_sentences(sentences, "sentences")
    trees = list(trees)
    if len(sentences) != len(trees):
        raise ValueError(f"Got {len(sentences)} sentences but {len(trees)} trees.")
    checked = [
        tree if tree is None else as_tree(tree, f"trees[{i}]")
        for i, tree in enumerate(trees)
    ]
    names = list(_COLUMNS)
    declaration = ""
    if any(sentence._declared_columns for sentence in sentences):
        wanted = [sentence._declared_columns or _COLUMNS for sentence in sentences]
        wanted += [
            ("head", "deprel", *tree.tags) for tree in checked if tree is not None
        ]
        names = list(dict.fromkeys(itertools.chain(*wanted)))
        declaration = f"# global.columns = {' '.join(names).upper()}\n"
    blocks = [
        _format_sentence(sentence, checked[position], position, names)
        for position, sentence in enumerate(_with_spacing(sentences))
    ]
    write_text(target, declaration + "".join(blocks))


def _with_spacing(sentences: list[Sentence]) -> Iterator[Sentence]:
    """Mark the words that end where the next begins, if they have offsets and no `misc`."""
    for sentence, following in itertools.pairwise([*sentences, Sentence(())]):
        if "end_char" in sentence._columns and "misc" not in sentence._columns:
            starts = [
                x.get("start_char", -1) for x in [*sentence[1:], *following[:1], {}]
            ]
            pairs = zip(sentence._columns["end_char"], starts, strict=False)
            misc = ["SpaceAfter=No" if end == start else None for end, start in pairs]
            sentence = sentence.with_fields(misc=misc)
        yield sentence


def _format_sentence(
    sentence: Sentence, tree: Tree | None, position: int, names: Sequence[str]
) -> str:
    n_words = len(sentence)
    columns: dict[str, Sequence[object] | None] = dict(
        sentence._columns, id=range(1, n_words + 1), head=None, deprel=None
    )
    if tree is not None:
        if len(tree) != n_words:
            raise ValueError(
                f"trees[{position}] has {len(tree)} heads for {n_words} words."
            )
        defect = find_defect(tree.heads, single_root=False)
        if defect:
            raise ValueError(f"trees[{position}] is no tree: {defect}.")
        columns.update(tree.tags, head=tree.heads, deprel=tree.relations)

    blank = ["_"] * n_words
    lines = []
    for word in zip(*(columns.get(name) or blank for name in names), strict=True):
        fields = ["_" if is_missing(value) else str(value) for value in word]
        place = f"sentences[{position}], word {word[0]}"
        lines.append("\t".join(check_field(field, place) for field in fields))
    for words_before, line in reversed(sentence._other_lines):
        if not line.startswith("#"):
            kept = _with_usual_first(sentence._declared_columns)
            row = dict(zip(kept, line.split("\t"), strict=True))
            line = "\t".join(row.get(name, "_") for name in names)
        lines.insert(words_before, line)
    return "\n".join(lines) + "\n\n"
