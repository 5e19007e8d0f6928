"""Files with a word on each line and a column for each field, as in CoNLL-2003."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any

from sklearn_constrained._data.sentences.column_rows import ColumnRows, could_be_header
from sklearn_constrained._data.sentences.sentence import (
    Sentence,
    as_sentences,
    read_field,
)
from sklearn_constrained._utils.missing import IGNORED, is_missing
from sklearn_constrained._utils.text_files import (
    File,
    check_field,
    read_text,
    write_text,
)

# Not "_", which in many files is a real tag that means "none".
_UNKNOWN_TAG = "<unknown>"


def read_conll(
    source: File,
    *,
    columns: Sequence[str | EllipsisType | None],
    targets: str | Sequence[str] | None,
    missing_tag: str | None = None,
    comments: bool | None = None,
    header: bool | None = None,
) -> tuple[list[Sentence], list[Any]]:
    """Read a column file as X and y for the tagger.

    Blank lines separate sentences. Tabs separate the columns, or spaces if the file
    has no tab between two fields. Marks between documents, such as ``-DOCSTART-``, are
    skipped, and no header is looked for after one.

    Parameters
    ----------
    source : path or open file
        Plain, or compressed with gzip, bzip2 or xz; in UTF-8, UTF-16 or UTF-32.
    columns : list
        The name of each column, such as ``["form", "pos", "ner"]``. None skips one
        column, and ``...`` any number of them.
    targets : str, list of str or None
        The columns that go to y. The others become fields of the words.
    missing_tag : str, default=None
        A mark for an unknown tag, such as ``"_"``. It becomes None in y, as
        ``"<unknown>"`` from :func:`write_conll` always does.
    comments : bool, default=None
        Whether lines that begin with ``#`` before a sentence are comments, or words.
        None judges each by the file's other lines, and raises if they do not settle it.
    header : bool, default=None
        Whether the first row names the columns. None recognises the names in
        `columns`, and usual ones such as "word" and "tag".

    Returns
    -------
    X : list of Sentence
    y : list
        For each sentence a list of tags if `targets` names one column, a dict of such
        lists if it names several, and None if it is None.

    Raises
    ------
    ValueError
        For a malformed file, naming the line and the cause.

    Examples
    --------
    >>> from io import StringIO
    >>> file = StringIO("Ada B-PER\\nwrote O\\n")
    >>> read_conll(file, columns=["form", "ner"], targets="ner")
    ([Sentence(['Ada', 'wrote'])], [['B-PER', 'O']])
    """
    tasks = [targets] if isinstance(targets, str) else list(targets or ())
    kept = [name for name in columns if name is not None]
    if isinstance(columns, str) or len(set(kept)) < len(kept):
        raise ValueError(f"columns must list distinct names, got {columns!r}.")
    names = [name for name in kept if not isinstance(name, EllipsisType)]
    if not set(tasks) < set(names):
        raise ValueError(
            f"targets must be some, and not all, of {names}, got {targets!r}."
        )
    X: list[Sentence] = []
    y: list[object] = []
    rows = ColumnRows(read_text(source), list(columns), tasks)
    for sentence in rows.sentences(comments=comments, header=header):
        fields = {name: [sys.intern(row[name]) for row in sentence] for name in names}
        tags = {
            task: [
                None if tag in (missing_tag, _UNKNOWN_TAG) else tag
                for tag in fields.pop(task)
            ]
            for task in tasks
        }
        X.append(Sentence._from_columns(fields))
        y.append(tags[tasks[0]] if len(tasks) == 1 else tags or None)
    return X, y


def write_conll(
    target: File,
    sentences: Iterable[object],
    tags: Iterable[object],
    *,
    fields: Sequence[str] = ("form",),
    missing_tag: str = _UNKNOWN_TAG,
) -> None:
    """Write sentences with their tags as columns that tabs separate.

    Parameters
    ----------
    target : path or open file
        A path is replaced only once all is written. The endings ``.gz``, ``.bz2`` and
        ``.xz`` compress.
    sentences : iterable of Sentence, list of str or list of dict
    tags : iterable
        For each sentence a list of tags, or a dict with a list for each column.
    fields : list of str, default=("form",)
        The fields of the words that come before the tags.
    missing_tag : str, default="<unknown>"
        Written for a tag that is None, NaN or -100, and for a task or a sentence that is None.

    Examples
    --------
    >>> import sys
    >>> write_conll(sys.stdout, [["Ada", "wrote"]], [["B-PER", "O"]])
    Ada B-PER
    wrote O
    """
    sentences = as_sentences(sentences, "sentences")
    by_task = [item if isinstance(item, Mapping) else {None: item} for item in tags]
    if len(sentences) != len(by_task):
        raise ValueError(f"Got {len(sentences)} sentences but tags for {len(by_task)}.")
    tasks = dict.fromkeys(t for item in by_task for t in item if item[t] is not None)
    lines = []
    for position, (sentence, item) in enumerate(zip(sentences, by_task, strict=True)):
        columns = [read_field(sentences, x, "sentences", [position]) for x in fields]
        columns += [
            _tag_column(item.get(task), len(sentence), missing_tag, f"tags[{position}]")
            for task in tasks
        ]
        for word, row in enumerate(zip(*columns, strict=True), start=1):
            place = f"sentences[{position}], word {word}"
            lines.append("\t".join(check_field(str(value), place) for value in row))
        lines.append("")
    if lines and could_be_header(lines[0].split("\t"), [*fields, *tasks]):
        lines = ["-DOCSTART-", "", *lines]
    write_text(target, "".join(f"{line}\n" for line in lines))


def _tag_column(tags: Any, n_words: int, missing_tag: str, place: str) -> list[object]:
    """Return what to write for the tags of one sentence and one task."""
    if tags is None:
        return [missing_tag] * n_words
    if isinstance(tags, str) or len(tags) != n_words:
        raise ValueError(f"{place} must have a tag for each of {n_words} words.")
    if hasattr(tags, "tolist"):
        tags = tags.tolist()
    return [_written(tag, missing_tag, place) for tag in tags]


def _written(tag: object, missing_tag: str, place: str) -> object:
    if isinstance(tag, set | frozenset) and len(tag) == 1:
        (tag,) = tag
    if isinstance(tag, set | frozenset | list | tuple):
        raise ValueError(
            f"{place} holds the set or list {tag!r:.40}, but a column has one tag for a "
            "word. Replace it by one of them, or by None."
        )
    return missing_tag if is_missing(tag) or tag == IGNORED else tag
