"""The grammar of rule text. Nothing in it is ever run as Python."""

import itertools
import re
from collections.abc import Callable, Mapping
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
from sklearn_constrained._logic.text.tokens import Token
from sklearn_constrained._utils.text_files import LINE_END

_GROUP_RULES: dict[str, Callable[..., LogicRule]] = {
    "exactly_one": ExactlyOne,
    "at_least_one": AtLeastOne,
    "mutually_exclusive": MutuallyExclusive,
    "at_most": AtMost,
}
_GROUPS = {"any_of": AnyOf, "all_of": AllOf}
# The tokens that stand between operands, and so end a piece of arithmetic.
_CONNECTIVES = {"and", "or", "not", "->", "<->", ","}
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
_Maker = TypeVar("_Maker")


def in_rule_text(kind: _Kind) -> _Kind:
    """Let rule text call a class by its name in snake case, with the same arguments."""
    _CALLS[re.sub(r"(?<=.)(?=[A-Z])", "_", kind.__name__).lower()] = kind
    return kind


def parse_lines(text: str, origin: str) -> list[BuiltInRule]:
    """Read a rule from each line. Errors name `origin`, the line and the column."""
    lines = LINE_END.split(text.removeprefix("\ufeff"))
    parsers = (_Parser(line, f"{origin}line {i}") for i, line in enumerate(lines, 1))
    try:
        return [parser.rule() for parser in parsers if not parser._sees("end")]
    except ValueError as error:
        for sign, advice in _OTHER_FORMATS.items():
            if re.search(sign, text[:10_000]):
                raise ValueError(f"{error} The text looks like {advice}.") from None
        raise


class _Parser(SumParser):
    """Recursive descent over one line: arrows, then `or`, `and` and `not`."""

    def _function(self, makers: Mapping[str, _Maker]) -> _Maker | None:
        """If one of these names and a bracket follow, take both and return its maker."""
        name = self._peek().word
        if name not in makers or not self._sees("(", 1):
            return None
        self.position += 2
        return makers[name]

    def rule(self) -> BuiltInRule:
        """Read the whole line."""
        name = self._name()
        first = self._peek()
        kinds = {token.kind for token in self.tokens}
        maker = self._function(_CALLS)
        if maker:
            rule = self._call(maker, first)
        elif "sign" in kinds and not kinds & _CONNECTIVES:
            rule = self._linear_rule()
        else:
            rule = self._logic_rule()
        if name is not None:
            rule.name = name
        self._expect("the end of the rule", "end")
        # A label that the model turns out to lack is then reported with its place.
        rule._places = {value: place for _, value, place in reversed(self.tokens)}
        return rule

    def _name(self) -> str | None:
        """Read the `name:` with which a line may begin."""
        words = list(itertools.takewhile(lambda x: x.kind == "word", self.tokens))
        n_words = len(words)
        if n_words > 1 and self._sees(":", n_words):
            self.position = n_words + 1
            return " ".join(word.value for word in words)
        if not self._sees(":", 1):
            return None
        name = self._expect("a name", "word", "name", "value").value
        self.position += 1
        return name

    def _call(self, maker: type[BuiltInRule], first: Token) -> BuiltInRule:
        by_position: list[object] = []
        by_name: dict[str, Any] = {}

        def argument() -> None:
            token = self._peek()
            kind, name, _ = token
            if kind == "word" and self._sees("=", 1):
                self.position += 2
                if name in by_name:
                    raise token.error(f"{name} is given twice.")
                by_name[name] = self._argument()
            elif by_name:
                raise token.error("an argument without a name follows one with a name.")
            else:
                is_rule = len(by_position) == getattr(maker, "_place_of_rule", None)
                by_position.append(self._logic_rule() if is_rule else self._argument())

        if not self._accept(")"):
            self._separated(argument, ")")
        try:
            return maker(*by_position, **by_name)
        except (TypeError, ValueError) as error:
            raise first.error(str(error).replace(".__init__", "")) from None

    def _argument(self, depth: int = 0) -> object:
        """Read a value, or a list, tuple or dict of values."""

        def inner() -> object:
            return self._argument(depth + 1)

        def pair() -> tuple[object, object]:
            key = self._expect("a label", "word", "value", "name").value
            self._expect("':'", ":")
            return key, inner()

        opening = self._accept("[", "(", "{") if depth < 3 else None
        if opening is None:
            kind, value, _ = self._expect("a value", "word", "value", "name")
            return None if (kind, value) == ("word", "None") else value
        if opening.kind == "[":
            return self._separated(inner, "]")
        if opening.kind == "(":
            return tuple(self._separated(inner, ")"))
        pairs = self._separated(pair, "}")
        items = dict(pairs)
        if len(items) < len(pairs):
            raise opening.error("a key is given twice.")
        return items

    def _logic_rule(self) -> LogicRule:
        maker = self._function(_GROUP_RULES)
        if maker is AtMost:
            token = self._expect("a count", "value")
            count = token.value
            if type(count) is not int or count < 0:
                raise token.error("at_most needs a whole number.")
            self._expect("','", ",")
            return AtMost(count, self._formulas())
        if maker:
            return maker(self._formulas())
        left = self._disjunction()
        if self._accept("->"):
            return Implies(left, self._disjunction())
        if self._accept("<->"):
            return Iff(left, self._disjunction())
        return AtLeastOne(left.labels if isinstance(left, AnyOf) else [left])

    def _formulas(self) -> list[object]:
        return self._separated(self._formula, ")")

    def _formula(self) -> object:
        """Read an operand that may have an arrow, as one in brackets may."""
        left = self._disjunction()
        if self._accept("->"):
            return AnyOf([Not(left), self._disjunction()])
        if self._accept("<->"):
            right = self._disjunction()
            return AnyOf([AllOf([left, right]), AllOf([Not(left), Not(right)])])
        return left

    def _disjunction(self) -> object:
        terms = [self._conjunction()]
        while self._accept("or"):
            terms.append(self._conjunction())
        return terms[0] if len(terms) == 1 else AnyOf(terms)

    def _conjunction(self) -> object:
        factors = [self._operand()]
        while self._accept("and"):
            factors.append(self._operand())
        return factors[0] if len(factors) == 1 else AllOf(factors)

    def _operand(self) -> object:
        self._descend(self._peek(), MAX_NESTING + 1)
        operand: object
        if self._accept("not"):
            operand = Not(self._operand())
        elif self._begins_arithmetic():
            operand = self._linear_rule()
        elif self._accept("("):
            operand = self._formula()
            self._expect("')'", ")")
        else:
            group = self._function(_GROUPS)
            operand = group(self._formulas()) if group else self._label_or_comparison()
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
            if depth < 0 or kind in _CONNECTIVES:
                break
            has_sign |= kind == "sign"
            compares |= not depth and kind in OPERATORS
        return has_sign and compares

    def _label_or_comparison(self) -> object:
        subject = self._expect("a label", "word", "value", "name")
        name = subject.value
        if self._sees("("):
            raise subject.error(
                f"{name!r:.40} is no function that may stand here. "
                f"{', '.join([*_GROUP_RULES, *sorted(_CALLS)])} must each be a whole rule.",
            )
        if [str(self._peek(i).value).lower() for i in (0, 1)] == ["is", "missing"]:
            self.position += 2
            return _Comparison(name, "is missing", None)
        search = self._peek().word
        if search in SEARCHES:
            self.position += 1
            text = self._expect("some text in quotes", "value")
            return text.attempt(_Comparison, name, search, text.value)
        is_negated = self._sees("in", 1) and self._accept("not")
        if self._accept("in"):
            closing = "]" if self._expect("'['", "[", "(").kind == "[" else ")"
            values = self._separated(self._value, closing)
            return _Comparison(name, "not in" if is_negated else "in", values)
        operator = self._accept(*OPERATORS)
        if operator is None:
            return name
        other = self._accept("name")
        if other and not isinstance(name, str):
            raise subject.error(
                f"write the column {other.value!r:.40} before the number."
            )
        if other:
            return _Comparison(name, operator.kind, Column(other.value))
        is_bare_word = self._sees("word")
        comparison = _Comparison(name, operator.kind, self._value())
        comparison._is_bare_word = is_bare_word
        return comparison

    def _value(self) -> object:
        token = self._expect("a value", "word", "value")
        if token.word in _NO_VALUE:
            raise token.error(
                f"for a missing value, write `is missing`. For the text {token.value}, "
                "put it in quotes.",
            )
        return token.value
