"""The grammar of rule text. Nothing in it is ever run as Python."""

import itertools
import re
from typing import Any, TypeVar

from sklearn_constrained._core.rules.protocol import MAX_NESTING, BuiltInRule
from sklearn_constrained._logic.conditions.column import Column, _Comparison
from sklearn_constrained._logic.conditions.comparing import OPERATORS, SEARCHES
from sklearn_constrained._logic.inequalities import LogicRule
from sklearn_constrained._logic.operands import AllOf, AnyOf, Not
from sklearn_constrained._logic.rules import (
    AtLeastOne,
    AtMost,
    ExactlyOne,
    Iff,
    Implies,
    MutuallyExclusive,
)
from sklearn_constrained._logic.text.sums import SumParser
from sklearn_constrained._utils.text_files import LINE_END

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
    r"(?m)^ordering \w": "PiShield's. Its linear rules need no line `ordering`",
}


# The rules that have no operator, by their names in text.
_CALLS: dict[str, type[BuiltInRule]] = {}
_Kind = TypeVar("_Kind", bound=type[BuiltInRule])


def in_rule_text(kind: _Kind) -> _Kind:
    """Let rule text call a class by its name in snake case, with the same arguments."""
    _CALLS[re.sub(r"(?<=.)(?=[A-Z])", "_", kind.__name__).lower()] = kind
    return kind


def parse_lines(text: str, origin: str) -> list[BuiltInRule]:
    """Read a rule from each line. Errors name `origin`, the line and the column."""
    lines = LINE_END.split(text.removeprefix("\ufeff"))
    parsers = (_Parser(line, f"{origin}line {i}") for i, line in enumerate(lines, 1))
    try:
        return [parser.rule() for parser in parsers if parser.tokens[0].kind != "end"]
    except ValueError as error:
        for sign, advice in _OTHER_FORMATS.items():
            if re.search(sign, text[:10_000]):
                raise ValueError(f"{error} The text looks like {advice}.") from None
        raise


class _Parser(SumParser):
    """Recursive descent over one line: arrows, then `or`, `and` and `not`."""

    def _function(self, names: Any) -> Any:
        token = self._peek()
        if token.kind != "word" or self._peek(1).kind != "(":
            return None
        if token.value.lower() in names:
            self.position += 2
        return names.get(token.value.lower())

    def rule(self) -> BuiltInRule:
        name = None
        words = list(itertools.takewhile(lambda x: x.kind == "word", self.tokens))
        if len(words) > 1 and self._peek(len(words)).kind == ":":
            name = " ".join(str(word.value) for word in words)
            self.position = len(words) + 1
        elif self._peek(1).kind == ":":
            name = self._expect("a name", "word", "name", "value").value
            self.position += 1
        column = self._peek().column
        kind = self._function(_CALLS)
        if kind:
            rule = self._call(kind, column)
        elif "sign" in (kinds := {x.kind for x in self.tokens}) and not kinds & {
            "->",
            "<->",
            "and",
            "or",
            "not",
            ",",
        }:
            rule = self._linear_rule()
        else:
            rule = self._logic_rule()
        rule.name = rule.name if name is None else name
        self._expect("the end of the rule", "end")
        # A label that the model turns out to lack is then reported with its place.
        rule._places = {
            token.value: f"{self.place}, column {token.column}"
            for token in reversed(self.tokens)
        }
        return rule

    def _call(self, kind: Any, column: int) -> Any:
        by_position = list[Any]()
        by_name = dict[str, Any]()

        def argument() -> None:
            token = self._peek()
            if token.kind == "word" and self._peek(1).kind == "=":
                self.position += 2
                if token.value in by_name:
                    raise self._error(token.column, f"{token.value} is given twice.")
                by_name[token.value] = self._argument()
            elif by_name:
                raise self._error(
                    token.column, "an argument without a name follows one with a name."
                )
            elif len(by_position) == getattr(kind, "_place_of_rule", None):
                by_position.append(self._logic_rule())
            else:
                by_position.append(self._argument())

        if not self._accept(")"):
            self._separated(argument, ")")
        try:
            return kind(*by_position, **by_name)
        except (TypeError, ValueError) as error:
            raise self._error(column, str(error).replace(".__init__", "")) from None

    def _argument(self, depth: int = 0) -> Any:
        def inner() -> Any:
            return self._argument(depth + 1)

        def pair() -> tuple[Any, Any]:
            key = self._expect("a label", "word", "value", "name").value
            self._expect("':'", ":")
            return key, inner()

        opening = self._accept("[", "(", "{") if depth < 3 else None
        if opening is None:
            token = self._expect("a value", "word", "value", "name")
            return None if token[:2] == ("word", "None") else token.value
        if opening.kind != "{":
            return (
                self._separated(inner, "]")
                if opening.kind == "["
                else tuple(self._separated(inner, ")"))
            )
        if len(items := dict(pairs := self._separated(pair, "}"))) < len(pairs):
            raise self._error(opening.column, "a key is given twice.")
        return items

    def _logic_rule(self) -> LogicRule:
        if kind := self._function(_GROUP_RULES):
            bound = []
            if kind is AtMost:
                token = self._expect("a count", "value")
                if type(token.value) is not int or token.value < 0:
                    raise self._error(token.column, "at_most needs a whole number.")
                bound = [token.value]
                self._expect("','", ",")
            return kind(*bound, self._separated(self._formula, ")"))
        left = self._disjunction()
        if arrow := self._accept("->", "<->"):
            return (Implies if arrow.kind == "->" else Iff)(left, self._disjunction())
        return AtLeastOne(left.labels if isinstance(left, AnyOf) else [left])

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
            operand: Any = Not(self._operand())
        elif self._begins_arithmetic():
            operand = self._linear_rule()
        elif self._accept("("):
            operand = self._formula()
            self._expect("')'", ")")
        elif group := self._function(_GROUPS):
            operand = group(self._separated(self._formula, ")"))
        else:
            operand = self._label_or_comparison()
        self.depth -= 1
        return operand

    def _begins_arithmetic(self) -> bool:
        """Tell whether the next operand has a sign, and a comparison outside of brackets."""
        depth = 0
        has_sign = False
        compares = False
        for i in range(self.position, len(self.tokens)):
            kind = self.tokens[i].kind
            depth += (kind == "(") - (kind == ")")
            if depth < 0 or kind in ("and", "or", "not", "->", "<->", ","):
                break
            has_sign = has_sign or kind == "sign"
            compares = compares or (not depth and kind in OPERATORS)
        return has_sign and compares

    def _label_or_comparison(self) -> Any:
        subject = self._expect("a label", "word", "value", "name")
        if self._peek().kind == "(":
            raise self._error(
                subject.column,
                f"{subject.value!r:.40} is no function that may stand here. "
                f"{', '.join([*_GROUP_RULES, *sorted(_CALLS)])} must each be a whole rule.",
            )
        if [str(self._peek(i).value).lower() for i in (0, 1)] == ["is", "missing"]:
            self.position += 2
            return _Comparison(subject.value, "is missing", None)
        if (
            self._peek().kind == "word"
            and (search := self._peek().value.lower()) in SEARCHES
        ):
            self.position += 1
            token = self._expect("some text in quotes", "value")
            try:
                return _Comparison(subject.value, search, token.value)
            except ValueError as error:
                raise self._error(token.column, str(error)) from None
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
