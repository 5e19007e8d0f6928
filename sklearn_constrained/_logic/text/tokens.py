"""Split a line of rule text into tokens, and step through them."""

import json
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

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


def _with_plain_letters(line: str) -> str:
    """Stand a letter in for each accent and vowel sign, which `re` counts to no word."""
    marks = (
        x for x in set(line) if unicodedata.category(x)[0] == "M" or x in "\u200c\u200d"
    )
    return line.translate({ord(mark): "x" for mark in marks})


class _Token(NamedTuple):
    # "value", "word", "name", "sign", "end", or a symbol or keyword itself.
    kind: str
    value: Any
    column: int


class Tokens:
    def __init__(self, line: str, place: str) -> None:
        self.place = place
        self.position = 0
        self.depth = 0
        self.tokens = self._split(line)

    def _error(self, column: int, cause: str) -> ValueError:
        return ValueError(f"{self.place}, column {column}: {cause}")

    def _split(self, line: str) -> list[_Token]:
        if len(line) > MAX_LINE_LENGTH:
            raise self._error(
                1, f"the line is longer than {MAX_LINE_LENGTH:,} characters."
            )
        tokens: list[_Token] = []
        position = 0
        letters = _with_plain_letters(line)
        while not tokens or tokens[-1].kind != "end":
            if (match := _TOKEN.match(letters, position)) is None:
                rest = line[position:].lstrip()
                is_quote = rest[0] in "\"'`\u201c\u201e\u2018"
                cause = "is never closed" if is_quote else "has no meaning here"
                if rest[0] in "+-*/":
                    cause += ". In arithmetic, put spaces round it"
                raise self._error(len(line) - len(rest) + 1, f"{rest[0]!r} {cause}.")
            kind = str(match.lastgroup)
            position = match.end()
            column = match.start(kind) + 1
            text = line[column - 1 : position]
            # In a pattern, a backslash is the pattern's own.
            if (
                kind == "quoted"
                and tokens
                and tokens[-1].kind == "word"
                and tokens[-1].value.lower() == "matches"
            ):
                tokens.append(_Token("value", text[1:-1], column))
                continue
            try:
                tokens.append(_Token(*_meaning(kind, text), column))
            except ValueError as error:
                raise self._error(column, f"cannot read this value: {error}") from None
        return tokens

    def _peek(self, ahead: int = 0) -> _Token:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)]

    def _accept(self, *kinds: str) -> _Token | None:
        if (token := self._peek()).kind not in kinds:
            return None
        self.position += 1
        return token

    def _expect(self, wanted: str, *kinds: str) -> _Token:
        if (token := self._accept(*kinds)) is not None:
            return token
        token = self._peek()
        found = "the end of the line" if token.kind == "end" else f"{token.value!r:.40}"
        hint = ""
        if token.kind == "=":
            raise self._error(
                token.column, "'=' has no meaning here. To compare, write ==."
            )
        if token.kind == "word" and self.tokens[self.position - 1].kind == "word":
            hint = " Put a label with spaces in quotes, and such a name in backticks."
        elif wanted == "a label" and token.kind != "end":
            hint = " Put a label with signs, such as >50K, in quotes."
        raise self._error(token.column, f"expected {wanted}, found {found}.{hint}")

    def _separated(self, read: Callable[[], Any], closing: str) -> list[Any]:
        items = [read()]
        while self._accept(",") and self._peek().kind != closing:
            items.append(read())
        self._expect(f"',' or {closing!r}", closing)
        return items


def _meaning(kind: str, text: str) -> tuple[str, Any]:
    if kind == "symbol":
        return _TYPESET.get(text, text), text
    if kind == "number":
        return "value", int(text) if text.lstrip("+-").isdigit() else float(text)
    if kind == "quoted":
        return "value", json.loads(text, strict=False) if text[0] == '"' else text[1:-1]
    if kind == "name":
        return kind, text[1:-1].replace("``", "`")
    if kind == "word" and (keyword := text.lower()) in KEYWORDS:
        is_value = keyword in ("true", "false")
        return ("value", keyword == "true") if is_value else (keyword, text)
    return kind, text
