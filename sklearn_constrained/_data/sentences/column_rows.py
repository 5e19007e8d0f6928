"""Tell the words of a column file from its comments, headers and document marks."""

import itertools
import re
from collections.abc import Collection, Hashable
from functools import cached_property

from sklearn_constrained._utils.text_files import Text

_SPACES = re.compile(" +")
_DOCUMENT_MARK = re.compile(r"-DOC(START|END)-(\s|$)|# ?(begin|end) document\b", re.I)
_MARKUP = re.compile(r"</?(doc|text|p|s)( [^>]*)?>", re.I)
_SPAN_TAG = re.compile(r"O|[BIESLUM][-_].+")
_HEADINGS = re.compile(
    r"(id|form|word|token|lemma|[ux]?pos|chunk|ner?|entity|label|tag)(s|[-_ ]?tags?)?",
    re.I,
)

# The fields of one line, by the name of their column.
_Row = dict[Hashable, str]


def could_be_header(fields: Collection[str], names: Collection[object]) -> bool:
    return len(fields) > 1 and all(
        field.lower() == str(name).lower() or _HEADINGS.fullmatch(field)
        for name, field in zip(names, fields, strict=True)
    )


class ColumnRows:
    """Splits the lines of a file into rows, each a dict from column to field."""

    def __init__(self, text: Text, columns: list[Hashable], tasks: list[str]) -> None:
        self.text = text
        self.columns = columns
        self.tasks = tasks
        inputs = [name for name in columns if name not in (None, ..., *tasks)]
        self.word_column = "form" if "form" in columns else inputs[0]
        plain = [line for line in text.lines if line.strip() and line[0] != "#"]
        self.has_tabs = any("\t" in line.strip() for line in plain or text.lines)
        self.blocks = text.blocks()

    def sentences(
        self, *, comments: bool | None, header: bool | None
    ) -> list[list[_Row]]:
        self.text.refuse_quoting()
        self._refuse_double_spacing()
        sentences = []
        for block in self.blocks:
            rows: list[_Row] = []
            for number, line in block:
                bare = line.strip(" \t")
                row = self._row(line)
                if _DOCUMENT_MARK.match(bare) or (not row and _MARKUP.fullmatch(bare)):
                    sentences.append(rows)
                    rows = []
                    header = bool(header)
                    continue
                may_be_comment = bare[0] == "#" and not rows
                if may_be_comment and self._is_comment(number, line, row, comments):
                    continue
                is_header = header or (header is None and row and self._is_header(row))
                if is_header and row:
                    self._check_order(number, row)
                if not is_header:
                    rows.append(self._checked(number, line, row))
                header = False
            sentences.append(rows)
        return [rows for rows in sentences if rows]

    def _refuse_double_spacing(self) -> None:
        """Raise if a tool has doubled every line end, which makes each word a sentence."""
        if any(len(block) > 1 for block in self.blocks):
            return
        numbers = [number for ((number, _),) in self.blocks]
        gaps = {after - before for before, after in itertools.pairwise(numbers)}
        # The gaps between the real sentences are wider.
        if 2 in gaps and max(gaps) >= 4:
            raise self.text.error(numbers[0] + 1, "a blank line follows every word.")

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

    def _row(self, line: str) -> _Row | None:
        """Name the fields of a line; None if they do not fit the columns."""
        fields = self._fields(line)
        names = self.columns
        if ... in names:
            place = names.index(...)
            n_skipped = len(fields) - len(names) + 1
            names = names[:place] + [None] * n_skipped + names[place + 1 :]
        if len(fields) != len(names):
            return None
        row = dict(zip(names, fields, strict=True))
        row.pop(None, None)
        is_whole = all(v.strip(" ") for k, v in row.items() if k != self.word_column)
        return row if is_whole else None

    def _checked(self, number: int, line: str, row: _Row | None) -> _Row:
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

    def _check_order(self, number: int, header: _Row) -> None:
        for task in self.tasks:
            if header[task].lower() in ("form", "word", "token") and task != "form":
                cause = f"the column {task!r} is headed {header[task]!r}. Reorder `columns`."
                raise self.text.error(number, cause)

    def _is_header(self, row: _Row) -> bool:
        if not could_be_header(row.values(), row):
            return False
        # A heading that other rows have as their tag is no heading.
        rows = map(self._row, self.text.lines)
        others = [other for other in rows if other and other != row]
        return not any(
            row[task] == other[task] for other in others for task in self.tasks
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

    def _is_comment(
        self, number: int, line: str, row: _Row | None, comments: bool | None
    ) -> bool:
        if comments is not None:
            return comments
        fields = self._fields(line)
        is_spaced = line.startswith("# ")
        if row is None:
            # A word such as "#tag" that lacks a field must be reported, not skipped.
            return is_spaced or fields[-1] not in self._sure_tags
        tags = [row[task] for task in self.tasks]
        if "=" in fields or self.columns[0] != self.word_column:
            return True
        if any(tag in self._sure_tags or _SPAN_TAG.fullmatch(tag) for tag in tags):
            return False
        if "=" in line:
            return True
        if not is_spaced or not self._sure_tags:
            return False
        raise self.text.error(
            number,
            f"{line!r:.80} could be a comment, or the word '#' with a tag that no other "
            "word has. Pass comments=True or comments=False.",
        )
