"""Read text files as people save them, and write them without risk of loss."""

import io
import itertools
import json
import os
import re
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from sklearn_constrained._utils.files import replacing
from sklearn_constrained._utils.types import FilePath

File = FilePath | IO[Any]

# Not `str.splitlines`, which also splits at characters that a word may hold.
LINE_END = re.compile(r"\r*\n|\r")
# The last is the mark with which DOS ends a file.
_BLANKS = " \t\f\v\x1a"
_BREAKS_A_LINE = re.compile(r"[\t\n\r\0]")

# How a spreadsheet saves a quotation mark or a comma in a column of words.
_QUOTED_MARK = re.compile(r'(?:^|\t)("(?:""|,)")\t')


@dataclass(frozen=True)
class Text:
    """The lines of a file, and its name for error messages."""

    name: str
    lines: list[str]

    def error(self, line_number: int, cause: str) -> ValueError:
        return ValueError(f"{self.name}, line {line_number}: {cause}")

    def refuse_quoting(self) -> None:
        """Raise for the quotes of a spreadsheet, which would become part of the words."""
        for number, line in enumerate(self.lines, start=1):
            match = _QUOTED_MARK.search(line) if '"' in line else None
            # A spreadsheet would have quoted every bare mark.
            if match and not any('"' in x.split("\t") for x in self.lines):
                cause = f"the field {match[1]} is quoted. Save the file without quotes."
                raise self.error(number, cause)
            if match:
                return

    def blocks(self) -> list[list[tuple[int, str]]]:
        """Split at blank lines into runs of (line number, line)."""
        numbered = enumerate(self.lines, start=1)
        runs = itertools.groupby(numbered, lambda pair: not pair[1].strip(_BLANKS))
        return [list(run) for is_blank, run in runs if not is_blank]


def read_text(source: File) -> Text:
    """Read a path or an open file, in any compression and Unicode encoding."""
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        content = Path(source).read_bytes()
    elif hasattr(source, "read"):
        name = str(getattr(source, "name", "<file>"))
        try:
            content = source.read()
        except UnicodeDecodeError as error:
            raise ValueError(
                f"{name} was opened with a wrong encoding: {error}"
            ) from None
    else:
        raise TypeError(
            f"source must be a path or an open file, not {type(source).__name__}."
        )
    text = content if isinstance(content, str) else _decode(content, name)
    # Files that were joined end to end carry a byte-order mark at each seam.
    lines = [line.lstrip("\ufeff") for line in LINE_END.split(text)]
    result = Text(name, lines)
    if "\0" in text:
        number = next(i for i, line in enumerate(lines, start=1) if "\0" in line)
        raise result.error(number, "found a NUL character. Save the file as UTF-8.")
    return result


def _decode(content: bytes, name: str) -> str:
    try:
        with xopen(io.BytesIO(content), "rb", threads=0) as file:
            content = file.read()
    except Exception as error:
        # Each format has errors of its own, and nothing else can fail on bytes in memory.
        raise ValueError(f"{name}: the archive is damaged: {error}") from error
    # UTF-8, UTF-16 or UTF-32, by the mark or by the zeros beside a first ASCII character.
    encoding = json.detect_encoding(content)
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        before = content[: error.start].decode(encoding, errors="replace")
        raise ValueError(
            f"{name}, line {len(LINE_END.split(before))}: the text is not valid "
            f"{encoding.upper().removesuffix('-SIG')}. Pass a file opened with its "
            "encoding, such as open(path, encoding='cp1252')."
        ) from None


def write_text(target: File, text: str) -> None:
    """Write UTF-8. A path is replaced in one step, and compressed if its name asks."""
    if not isinstance(target, str | os.PathLike):
        target.write(text if hasattr(target, "encoding") else text.encode())
        return
    path = Path(target)
    # A pipe or a device, such as /dev/stdout, must not be replaced.
    is_device = path.exists() and not path.is_file()
    with (
        nullcontext(path) if is_device else replacing(path, path.name.lower()) as draft,
        xopen(draft, "wb", threads=0) as file,
    ):
        file.write(text.encode())


def check_field(field: str, place: str) -> str:
    """Refuse a field that would not read back from a file of columns."""
    if not field or field != field.strip(" ") or _BREAKS_A_LINE.search(field):
        raise ValueError(
            f"{place}: the file cannot hold {field!r}. A field must not be empty, begin "
            "or end with a space, or contain a tab or a line break."
        )
    return field
