"""Split a line of rule text into tokens, and step through them."""

import json
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from sklearn_constrained._core.rules.protocol import MAX_NESTING
from sklearn_constrained._logic.text.printing import KEYWORDS, NUMBER, WORD

MAX_LINE_LENGTH = 1_000_000
_TOKEN = re.compile(
    rf"""\s*+(?:
    (?P<end>\#.*|$)
    |(?P<symbol><->|->|<=|>=|==|!=|[<>()\[\]{{}}=,:→↔≤≥≠])
    |(?P<number>{NUMBER})(?![\w.]|[-/]\w)
    |(?P<word>{WORD})
    |(?P<quoted>"(?:[^"\\]|\\.)*+"|'[^']*+'|[“„][^“”]*+[”“]|[‘‚][^’]*+’)
    |(?P<name>`(?:[^`]|``)*+`)
    |(?P<sign>(?<![^\s(])(?:(?:\*\*|[-+*/^])(?=\s)|-(?=[\w`(])))
    )""",  # noqa: RUF001
    re.VERBOSE | re.DOTALL,
)
_TYPESET = {"→": "->", "↔": "<->", "≤": "<=", "≥": ">=", "≠": "!="}

_Item = TypeVar("_Item")


def _with_plain_letters(line: str) -> str:
    """Replace each accent and vowel sign by a letter, so that `re` keeps words whole."""
    marks = (
        x for x in set(line) if unicodedata.category(x)[0] == "M" or x in "\u200c\u200d"
    )
    return line.translate({ord(mark): "x" for mark in marks})


class Token(NamedTuple):
    # "value", "word", "name", "sign", "end", or a symbol or keyword itself.
    kind: str
    value: Any
    # Its line and column, as errors show them.
    place: str

    def error(self, cause: str) -> ValueError:
        return ValueError(f"{self.place}: {cause}")

    def attempt(self, function: Callable[..., _Item], *arguments: object) -> _Item:
        """Call a function, and add this token's place to a ValueError from it."""
        try:
            return function(*arguments)
        except ValueError as error:
            raise self.error(str(error)) from None

    @property
    def word(self) -> str:
        """The word in lower case; empty if this is no word."""
        return self.value.lower() if self.kind == "word" else ""


def _split(line: str, origin: str) -> list[Token]:
    if len(line) > MAX_LINE_LENGTH:
        raise ValueError(
            f"{origin}, column 1: the line is longer than {MAX_LINE_LENGTH:,} characters."
        )
    tokens: list[Token] = []
    position = 0
    kind = ""
    letters = _with_plain_letters(line)
    while kind != "end":
        match = _TOKEN.match(letters, position)
        if match is None:
            rest = line[position:].lstrip()
            column = len(line) - len(rest) + 1
            raise ValueError(f"{origin}, column {column}: {_why_unreadable(rest[0])}")
        kind = str(match.lastgroup)
        start, position = match.span(kind)
        text = line[start:position]
        place = f"{origin}, column {start + 1}"
        # In a pattern, a backslash is the pattern's own.
        is_pattern = kind == "quoted" and tokens and tokens[-1].word == "matches"
        try:
            meaning = ("value", text[1:-1]) if is_pattern else _meaning(kind, text)
        except ValueError as error:
            raise ValueError(f"{place}: cannot read this value: {error}") from None
        tokens.append(Token(*meaning, place))
    return tokens


def _why_unreadable(sign: str) -> str:
    if sign in "\"'`\u201c\u201e\u2018":
        return f"{sign!r} is never closed."
    hint = " In arithmetic, put spaces round it." if sign in "+-*/" else ""
    return f"{sign!r} has no meaning here.{hint}"


class Tokens:
    """The tokens of one line, and how far a parser has read them."""

    def __init__(self, line: str, origin: str) -> None:
        self.tokens = _split(line, origin)
        self.position = 0
        self.depth = 0

    def _peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)]

    def _sees(self, kind: str, ahead: int = 0) -> bool:
        return self._peek(ahead).kind == kind

    def _accept(self, *kinds: str) -> Token | None:
        """Take the next token if it is of one of these kinds."""
        token = self._peek()
        if token.kind not in kinds:
            return None
        self.position += 1
        return token

    def _expect(self, wanted: str, *kinds: str) -> Token:
        """Take the next token, or raise if it is of none of these kinds."""
        token = self._peek()
        if self._accept(*kinds):
            return token
        kind, value, _ = token
        if kind == "=":
            raise token.error("'=' has no meaning here. To compare, write ==.")
        if kind == "end":
            raise token.error(f"expected {wanted}, found the end of the line.")
        hint = ""
        if kind == "word" and self._sees("word", -1):
            hint = " Put a label with spaces in quotes, and such a name in backticks."
        elif wanted == "a label":
            hint = " Put a label with signs, such as >50K, in quotes."
        raise token.error(f"expected {wanted}, found {value!r:.40}.{hint}")

    def _separated(self, read: Callable[[], _Item], closing: str) -> list[_Item]:
        """Read items with commas between them, and then the closing bracket."""
        items = [read()]
        while self._accept(",") and not self._sees(closing):
            items.append(read())
        self._expect(f"',' or {closing!r}", closing)
        return items

    def _descend(self, token: Token, deepest: int) -> None:
        """Count one more level of nesting, which begins at `token`."""
        self.depth += 1
        if self.depth > deepest:
            raise token.error(f"the rule nests more than {MAX_NESTING} levels.")


def _meaning(kind: str, text: str) -> tuple[str, object]:
    """Return the kind and the value of a token, from the group that matched it."""
    if kind == "symbol":
        return _TYPESET.get(text, text), text
    if kind == "number":
        return "value", int(text) if text.lstrip("+-").isdigit() else float(text)
    if kind == "quoted":
        return "value", json.loads(text, strict=False) if text[0] == '"' else text[1:-1]
    if kind == "name":
        return kind, text[1:-1].replace("``", "`")
    keyword = text.lower()
    if keyword in ("true", "false"):
        return "value", keyword == "true"
    return keyword if keyword in KEYWORDS else kind, text
