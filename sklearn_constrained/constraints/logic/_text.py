"""Read rules from text. Nothing in it is ever run as Python."""

import itertools
import json
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._utils import LINE_END, File, read_text
from .._columns import Column, _Comparison
from .._comparing import OPERATORS
from .._inequalities import LogicRule
from .._operands import AllOf, AnyOf, Not
from .._protocol import MAX_NESTING
from ._logic import AtLeastOne, AtMost, ExactlyOne, Iff, Implies, MutuallyExclusive
from ._printing import KEYWORDS, NUMBER, WORD

MAX_LINE_LENGTH = 1_000_000
_TOKEN = re.compile(
    rf"""\s*+(?:
    (?P<end>\#.*|$)
    |(?P<symbol><->|->|<=|>=|==|!=|[<>()\[\],:→↔≤≥≠])
    |(?P<number>{NUMBER})(?![\w.]|[-/]\w)
    |(?P<word>{WORD})
    |(?P<quoted>"(?:[^"\\]|\\.)*+"|'[^']*+'|[“„][^“”]*+[”“]|[‘‚][^’]*+’)
    |(?P<name>`(?:[^`]|``)*+`)
    )""",  # noqa: RUF001
    re.VERBOSE | re.DOTALL,
)
_TYPESET = {"→": "->", "↔": "<->", "≤": "<=", "≥": ">=", "≠": "!="}
_GROUP_RULES = {
    "exactly_one": ExactlyOne,
    "at_least_one": AtLeastOne,
    "mutually_exclusive": MutuallyExclusive,
    "at_most": AtMost,
}
_GROUPS = {"any_of": AnyOf, "all_of": AllOf}
_NO_VALUE = ("none", "null", "nan", "nat")
# Signs of the formats of other tools, and what to say of each.
_OTHER_FORMATS = {
    r"(?m)^p +cnf ": "DIMACS. Write the clause `1 -2 0` as `a or not b`, with labels' names",
    r":-": "a logic program, such as CCN's. Write `head :- body` as `body -> head`",
    r"\w +[-+*] +\w.*[<>=]": "arithmetic, which rules on labels cannot hold",
}


def parse_rules(text: str) -> list[LogicRule]:
    """Read rules from text, one a line.

    Rules have ``not``, ``and``, ``or``, ``->``, ``<->``, brackets, ``exactly_one(...)``,
    ``at_least_one(...)``, ``at_most(k, ...)`` and ``mutually_exclusive(...)``, and may
    begin with ``name:``. A bare word is a label. A name before ``<``, ``<=``, ``>``,
    ``>=``, ``==``, ``!=`` or ``in`` is an input column, or one of several outputs. Quotes
    hold any other label or value, and backticks any other name, or a column on the right.
    ``email is missing`` holds where a column has no value. ``#`` begins a comment, unless
    it ends a word.

    Parameters
    ----------
    text : str

    Returns
    -------
    rules : list of rules

    Raises
    ------
    ValueError
        Naming the line and the column of a mistake.

    Examples
    --------
    >>> parse_rules("minors: age < 18 -> not approved")
    [Implies(Column('age') < 18, Not('approved'), name='minors')]
    """
    if not isinstance(text, str):
        raise TypeError(f"parse_rules takes a string, not {type(text).__name__}.")
    return parse_lines(text, "")


def read_rules(source: File) -> list[LogicRule]:
    """Read a file of rules, as :func:`parse_rules` reads text.

    Parameters
    ----------
    source : path or open file
        In UTF-8, UTF-16 or UTF-32.

    Returns
    -------
    rules : list of rules
    """
    text = read_text(source)
    return parse_lines("\n".join(text.lines), f"{text.name}, ")


def parse_lines(text: str, origin: str) -> list[LogicRule]:
    lines = LINE_END.split(text.removeprefix("\ufeff"))
    parsers = (_Parser(line, f"{origin}line {i}") for i, line in enumerate(lines, 1))
    try:
        return [parser.rule() for parser in parsers if parser.tokens[0].kind != "end"]
    except ValueError as error:
        for sign, advice in _OTHER_FORMATS.items():
            if re.search(sign, text[:10_000]):
                raise ValueError(f"{error} The text looks like {advice}.") from None
        raise


def _with_plain_letters(line: str) -> str:
    """Stand a letter in for each accent and vowel sign, which `re` counts to no word."""
    marks = (
        x for x in set(line) if unicodedata.category(x)[0] == "M" or x in "\u200c\u200d"
    )
    return line.translate({ord(mark): "x" for mark in marks})


class _Token(NamedTuple):
    # "value", "word", "name", "end", or a symbol or keyword itself.
    kind: str
    value: Any
    column: int


class _Parser:
    """Recursive descent over one line: arrows, then `or`, `and` and `not`."""

    def __init__(self, line: str, place: str) -> None:
        self.place, self.position, self.depth = place, 0, 0
        self.tokens = self._split(line)

    def _error(self, column: int, cause: str) -> ValueError:
        return ValueError(f"{self.place}, column {column}: {cause}")

    def _split(self, line: str) -> list[_Token]:
        if len(line) > MAX_LINE_LENGTH:
            raise self._error(
                1, f"the line is longer than {MAX_LINE_LENGTH:,} characters."
            )
        tokens: list[_Token] = []
        position, letters = 0, _with_plain_letters(line)
        while not tokens or tokens[-1].kind != "end":
            if (match := _TOKEN.match(letters, position)) is None:
                rest = line[position:].lstrip()
                is_quote = rest[0] in "\"'`\u201c\u201e\u2018"
                cause = "is never closed" if is_quote else "has no meaning here"
                hint = " To compare, write ==." if rest[0] == "=" else ""
                raise self._error(
                    len(line) - len(rest) + 1, f"{rest[0]!r} {cause}.{hint}"
                )
            kind, position = str(match.lastgroup), match.end()
            column = match.start(kind) + 1
            try:
                tokens.append(
                    _Token(*_meaning(kind, line[column - 1 : position]), column)
                )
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
        if token.kind == "word" and self.tokens[self.position - 1].kind == "word":
            hint = " Put a label with spaces in quotes, and such a name in backticks."
        elif wanted == "a label" and token.kind != "end":
            hint = " Put a label with signs, such as >50K, in quotes."
        raise self._error(token.column, f"expected {wanted}, found {found}.{hint}")

    def _function(self, names: Any) -> Any:
        token = self._peek()
        if token.kind != "word" or self._peek(1).kind != "(":
            return None
        if token.value.lower() in names:
            self.position += 2
        return names.get(token.value.lower())

    def _separated(self, read: Callable[[], Any], closing: str) -> list[Any]:
        items = [read()]
        while self._accept(",") and self._peek().kind != closing:
            items.append(read())
        self._expect(f"',' or {closing!r}", closing)
        return items

    def rule(self) -> LogicRule:
        name = None
        words = list(itertools.takewhile(lambda x: x.kind == "word", self.tokens))
        if len(words) > 1 and self._peek(len(words)).kind == ":":
            name = " ".join(str(word.value) for word in words)
            self.position = len(words) + 1
        elif self._peek(1).kind == ":":
            name = self._expect("a name", "word", "name", "value").value
            self.position += 1
        if kind := self._function(_GROUP_RULES):
            bound = []
            if kind is AtMost:
                token = self._expect("a count", "value")
                if type(token.value) is not int or token.value < 0:
                    raise self._error(token.column, "at_most needs a whole number.")
                bound = [token.value]
                self._expect("','", ",")
            rule = kind(*bound, self._separated(self._formula, ")"), name=name)
        else:
            left = self._disjunction()
            if arrow := self._accept("->", "<->"):
                kind = Implies if arrow.kind == "->" else Iff
                rule = kind(left, self._disjunction(), name=name)
            else:
                options = left.labels if isinstance(left, AnyOf) else [left]
                rule = AtLeastOne(options, name=name)
        self._expect("the end of the rule", "end")
        # A label that the model turns out to lack is then reported with its place.
        rule._places = {
            token.value: f"{self.place}, column {token.column}"
            for token in reversed(self.tokens)
        }
        return rule

    def _formula(self) -> Any:
        left = self._disjunction()
        if (arrow := self._accept("->", "<->")) is None:
            return left
        right = self._disjunction()
        if arrow.kind == "->":
            return AnyOf([Not(left), right])
        return AnyOf([AllOf([left, right]), AllOf([Not(left), Not(right)])])

    def _disjunction(self) -> Any:
        options = [[self._operand()]]
        while joint := self._accept("and", "or"):
            options += [[]] * (joint.kind == "or")
            options[-1].append(self._operand())
        terms = [
            factors[0] if len(factors) == 1 else AllOf(factors) for factors in options
        ]
        return terms[0] if len(terms) == 1 else AnyOf(terms)

    def _operand(self) -> Any:
        self.depth += 1
        if self.depth > MAX_NESTING + 1:
            raise self._error(
                self._peek().column, f"the rule nests more than {MAX_NESTING} levels."
            )
        if self._accept("not"):
            operand = Not(self._operand())
        elif self._accept("("):
            operand = self._formula()
            self._expect("')'", ")")
        elif group := self._function(_GROUPS):
            operand = group(self._separated(self._formula, ")"))
        else:
            operand = self._label_or_comparison()
        self.depth -= 1
        return operand

    def _label_or_comparison(self) -> Any:
        subject = self._expect("a label", "word", "value", "name")
        if self._peek().kind == "(":
            raise self._error(
                subject.column,
                f"{subject.value!r:.40} is no function that may stand here. "
                f"{', '.join(_GROUP_RULES)} must each be a whole rule.",
            )
        if [str(self._peek(i).value).lower() for i in (0, 1)] == ["is", "missing"]:
            self.position += 2
            return _Comparison(subject.value, "is missing", None)
        is_negated = self._peek(1).kind == "in" and self._accept("not")
        if self._accept("in"):
            closing = "]" if self._expect("'['", "[", "(").kind == "[" else ")"
            values = self._separated(self._value, closing)
            return _Comparison(subject.value, "not in" if is_negated else "in", values)
        if (operator := self._accept(*OPERATORS)) is None:
            return subject.value
        if other := self._accept("name"):
            if not isinstance(subject.value, str):
                raise self._error(
                    subject.column,
                    f"write the column {other.value!r:.40} before the number.",
                )
            return _Comparison(subject.value, operator.kind, Column(other.value))
        is_bare_word = self._peek().kind == "word"
        comparison = _Comparison(subject.value, operator.kind, self._value())
        comparison._is_bare_word = is_bare_word
        return comparison

    def _value(self) -> Any:
        token = self._expect("a value", "word", "value")
        if token.kind == "word" and token.value.lower() in _NO_VALUE:
            raise self._error(
                token.column,
                f"for a missing value, write `is missing`. For the text {token.value}, "
                "put it in quotes.",
            )
        return token.value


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
