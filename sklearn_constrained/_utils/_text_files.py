"""Read text files as people save them, and write them without risk of loss."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ._files import replacing

File = str | os.PathLike[str] | IO[Any]

_DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    b"\xfd7zXZ\x00": lzma.decompress,
} | {b"BZh%d" % level: bz2.decompress for level in range(1, 10)}
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}
# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Not `str.splitlines`, which also splits at characters that a word may hold.
LINE_END = re.compile(r"\r*\n|\r")
_BREAKS_A_LINE = re.compile(r"[\t\n\r\0]")


@dataclass(frozen=True)
class Text:
    """The lines of a file, and its name for error messages."""

    name: str
    lines: list[str]

    def error(self, line_number: int, cause: str) -> ValueError:
        return ValueError(f"{self.name}, line {line_number}: {cause}")

    def blocks(self) -> list[list[tuple[int, str]]]:
        """Split at blank lines into runs of (line number, line)."""
        blocks: list[list[tuple[int, str]]] = [[]]
        for number, line in enumerate(self.lines, start=1):
            if line.strip(" \t\f\v\x1a"):
                blocks[-1].append((number, line))
            elif blocks[-1]:
                blocks.append([])
        return [block for block in blocks if block]


def read_text(source: File) -> Text:
    """Read a path or an open file, in any compression and Unicode encoding."""
    if isinstance(source, str | os.PathLike):
        name, content = os.fspath(source), Path(source).read_bytes()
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
    for magic, decompress in _DECOMPRESSORS.items():
        if content.startswith(magic):
            try:
                content = decompress(content)
            except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
                raise ValueError(f"{name}: the archive is damaged: {error}") from error
            break
    encoding = _encoding(content)
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        before = content[: error.start].decode(encoding, errors="replace")
        raise ValueError(
            f"{name}, line {len(LINE_END.split(before))}: the text is not valid "
            f"{encoding.upper()}. Pass a file opened with its encoding, such as "
            "open(path, encoding='cp1252')."
        ) from None


def _encoding(content: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero byte beside a first ASCII character.
    if len(content) >= 2 and content[:2].count(0) == 1:
        return "utf-16-le" if content[1] == 0 else "utf-16-be"
    return "utf-8"


def write_text(target: File, text: str) -> None:
    """Write UTF-8. A path is replaced in one step, and compressed if its name asks."""
    if not isinstance(target, str | os.PathLike):
        target.write(text if hasattr(target, "encoding") else text.encode())
        return
    path = Path(target)
    content = _COMPRESSORS.get(path.suffix.lower(), bytes)(text.encode())
    if path.exists() and not path.is_file():
        # A pipe or a device, such as /dev/stdout, must not be replaced.
        path.write_bytes(content)
        return
    with replacing(path) as draft:
        draft.write_bytes(content)


def check_field(field: str, place: str) -> str:
    """Refuse a field that would not read back from a file of columns."""
    if not field or field != field.strip(" ") or _BREAKS_A_LINE.search(field):
        raise ValueError(
            f"{place}: the file cannot hold {field!r}. A field must not be empty, begin "
            "or end with a space, or contain a tab or a line break."
        )
    return field
