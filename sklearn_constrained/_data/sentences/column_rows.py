"""Tell the words of a column file from its comments, headers and document marks."""

import itertools
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from sklearn_constrained._utils.text_files import Text

_SPACES = re.compile(" +")
_DOCUMENT_MARK = re.compile(r"-DOC(START|END)-(\s|$)|# ?(begin|end) document\b", re.I)
_MARKUP = re.compile(r"</?(doc|text|p|s)( [^>]*)?>", re.I)
_SPAN_TAG = re.compile(r"O|[BIESLUM][-_].+")
_HEADINGS = re.compile(
    r"(id|form|word|token|lemma|[ux]?pos|chunk|ner?|entity|label|tag)(s|[-_ ]?tags?)?",
    re.I,
)


def could_be_header(fields: Sequence[str], names: Sequence[object]) -> bool:
    return len(fields) > 1 and all(
        field.lower() == str(name).lower() or _HEADINGS.fullmatch(field)
        for name, field in zip(names, fields, strict=True)
    )


class ColumnRows:
    """Splits the lines of a file into rows, each a dict from column to field."""

    def __init__(self, text: Text, columns: list[Any], tasks: list[str]) -> None:
        self.text = text
        self.columns = columns
        self.tasks = tasks
        self.word_column = next(c for c in columns if c not in (None, ..., *tasks))
        self.word_column = "form" if "form" in columns else self.word_column
        plain = [line for line in text.lines if line.strip() and line[0] != "#"]
        self.has_tabs = any("\t" in line.strip() for line in plain or text.lines)
        self.blocks = text.blocks()

    def sentences(
        self, *, comments: bool | None, header: bool | None
    ) -> list[list[dict[Any, str]]]:
        self._refuse_double_spacing()
        sentences: list[list[dict[Any, str]]] = []
        for block in self.blocks:
            sentences.append([])
            for number, line in block:
                bare = line.strip(" \t")
                row = self._row(line)
                may_be_comment = bare[0] == "#" and not sentences[-1]
                if _DOCUMENT_MARK.match(bare) or (not row and _MARKUP.fullmatch(bare)):
                    sentences.append([])
                    header = header or False
                elif may_be_comment and self._is_comment(number, line, comments):
                    continue
                elif header or (header is None and row and self._is_header(row)):
                    header = False
                else:
                    header = False
                    sentences[-1].append(self._checked(number, line, row))
        return [rows for rows in sentences if rows]

    def _refuse_double_spacing(self) -> None:
        """A tool that doubles every line end leaves wider gaps between the sentences."""
        gaps = {b[0][0] - a[0][0] for a, b in itertools.pairwise(self.blocks)}
        if all(len(b) == 1 for b in self.blocks) and 2 in gaps and max(gaps) >= 4:
            raise self.text.error(
                self.blocks[0][0][0] + 1, "a blank line follows every word."
            )

    def _fields(self, line: str) -> list[str]:
        bare = line.strip(" \t")
        if not self.has_tabs:
            return _SPACES.split(bare)
        fields = bare.split("\t")
        first = line.partition("\t")[0]
        if len(fields) < len(self.columns) and not first.strip(" "):
            fields.insert(0, first)
        # A word may be blank.
        return [field.strip(" ") or field for field in fields]

    def _row(self, line: str) -> dict[Any, str] | None:
        """Name the fields of a line; None if they do not fit the columns."""
        fields = self._fields(line)
        names = self.columns
        if ... in names:
            place = names.index(...)
            n_skipped = len(fields) - len(names) + 1
            names = [*names[:place], *[None] * n_skipped, *names[place + 1 :]]
        if len(fields) != len(names):
            return None
        row = dict(zip(names, fields, strict=True))
        row.pop(None, None)
        is_whole = all(v.strip(" ") for k, v in row.items() if k != self.word_column)
        return row if is_whole else None

    def _checked(
        self, number: int, line: str, row: dict[Any, str] | None
    ) -> dict[Any, str]:
        if row is None:
            found = sum(bool(field.strip(" ")) for field in self._fields(line))
            expected = len(self.columns) - self.columns.count(...)
            hint = " In `columns`, ... skips any number." if found > expected else ""
            raise self.text.error(
                number,
                f"expected {expected} fields separated by "
                f"{'tabs' if self.has_tabs else 'spaces'}, found {found} in "
                f"{line!r:.80}.{hint}",
            )
        if all(len(x) > 2 and x[0] == x[-1] == '"' for x in row.values()):
            raise self.text.error(
                number, "every field is quoted. Save it without quotes."
            )
        return row

    def _is_header(self, row: dict[Any, str]) -> bool:
        if not could_be_header(list(row.values()), list(row)):
            return False
        # A heading that other rows have as their tag is no heading.
        rows = filter(
            None, (self._row(line) for block in self.blocks for _, line in block)
        )
        later = [other for other in rows if other != row]
        return not any(
            row[task] == other[task] for other in later for task in self.tasks
        )

    @cached_property
    def _sure_tags(self) -> set[str]:
        """The tags of the lines that no comment can be."""
        lines = (
            line
            for block in self.blocks
            for _, line in itertools.dropwhile(lambda x: x[1][0] == "#", block)
        )
        rows = filter(None, map(self._row, lines))
        return {row[task] for row in rows for task in self.tasks}

    def _is_comment(self, number: int, line: str, comments: bool | None) -> bool:
        if comments is not None:
            return comments
        row = self._row(line)
        fields = self._fields(line)
        if row is None:
            # A word such as "#tag" that lacks a field must be reported, not skipped.
            return line[:2] == "# " or fields[-1] not in self._sure_tags
        tags = [row[task] for task in self.tasks]
        if "=" in fields or self.columns[0] != self.word_column:
            return True
        if any(tag in self._sure_tags or _SPAN_TAG.fullmatch(tag) for tag in tags):
            return False
        if any("=" in field for field in fields):
            return True
        if line[:2] != "# " or not self._sure_tags:
            return False
        raise self.text.error(
            number,
            f"{line!r:.80} could be a comment, or the word '#' with a tag that no other "
            "word has. Pass comments=True or comments=False.",
        )
