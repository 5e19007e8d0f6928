"""Files with a word on each line and a column for each field, as in CoNLL-2003."""

import itertools
import re
import sys
from collections.abc import Sequence
from typing import Any

from ._sentence import Sentence
from ._text import File, Text, read_text

_SPACES = re.compile(" +")


def read_conll(
    source: File, *, columns: Sequence[str | None], targets: str | Sequence[str]
) -> tuple[list[Sentence], list[Any]]:
    """Read a column file as X and y for the tagger.

    Blank lines separate sentences. Tabs separate the columns, or spaces if the file
    has no tab between two fields. ``-DOCSTART-`` lines are skipped, and so are comments
    before a sentence: lines that begin with ``"# "`` and cannot be a word.

    Parameters
    ----------
    source : path or open file
        Plain, or compressed with gzip, bzip2 or xz; in UTF-8, UTF-16 or UTF-32.
    columns : list of str or None
        The name of each column, such as ``["form", "pos", "ner"]``. None skips one.
    targets : str or list of str
        The columns that go to y. The others become fields of the words.

    Returns
    -------
    X : list of Sentence
    y : list
        For each sentence a list of tags if `targets` names one column, and otherwise a
        dict of such lists.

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
    tasks = [targets] if isinstance(targets, str) else list(targets)
    names = [name for name in columns if name is not None]
    if isinstance(columns, str) or len(set(names)) < len(names):
        raise ValueError(f"columns must list distinct names, got {columns!r}.")
    if not set(tasks) < set(names):
        raise ValueError(
            f"targets must be some, and not all, of {names}, got {targets!r}."
        )
    X, y = [], []
    for rows in _sentences(read_text(source), len(columns)):
        fields: dict[Any, Any] = dict(
            zip(columns, zip(*rows, strict=True), strict=True)
        )
        fields.pop(None, None)
        tags = {task: list(fields.pop(task)) for task in tasks}
        X.append(Sentence._from_columns(fields))
        y.append(tags[tasks[0]] if len(tasks) == 1 else tags)
    return X, y


def _sentences(text: Text, n_columns: int) -> list[list[list[str]]]:
    has_tabs = any("\t" in line.strip() for line in text.lines if line[:2] != "# ")
    sentences: list[list[list[str]]] = []
    blocks = text.blocks()
    # A tool that doubles every line end leaves wider gaps between the sentences.
    is_double_spaced = all(len(block) == 1 for block in blocks)
    gaps = {b[0][0] - a[0][0] for a, b in itertools.pairwise(blocks)}
    if is_double_spaced and 2 in gaps and max(gaps) >= 4:
        raise text.error(blocks[0][0][0] + 1, "a blank line follows every word.")
    for block in blocks:
        sentences.append([])
        for number, line in block:
            bare = line.strip(" \t")
            parts = bare.split("\t") if has_tabs else _SPACES.split(bare)
            fields = [sys.intern(part.strip(" ")) for part in parts]
            if bare.split()[0].upper() == "-DOCSTART-":
                sentences.append([])
            elif not sentences[-1] and _is_comment(bare, fields, n_columns):
                continue
            elif len(fields) != n_columns or "" in fields:
                raise text.error(
                    number,
                    f"expected {n_columns} fields separated by "
                    f"{'tabs' if has_tabs else 'spaces'}, found "
                    f"{len(fields) - fields.count('')} in {line!r:.80}.",
                )
            elif all(
                len(field) > 2 and field[0] == field[-1] == '"' for field in fields
            ):
                raise text.error(
                    number, "every field is quoted. Save it without quotes."
                )
            else:
                sentences[-1].append(fields)
    return [rows for rows in sentences if rows]


def _is_comment(line: str, fields: list[str], n_columns: int) -> bool:
    return line.startswith("# ") and (len(fields) != n_columns or "=" in fields)
