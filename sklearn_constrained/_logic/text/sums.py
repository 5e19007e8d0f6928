"""Read a comparison of two sums from rule text."""

import operator
from collections.abc import Callable
from typing import Any

from sklearn_constrained._core.rules.protocol import MAX_NESTING
from sklearn_constrained._logic.conditions.arithmetic import (
    Sum,
    _LinearRule,
    as_sum,
    compared,
)
from sklearn_constrained._logic.conditions.comparing import OPERATORS
from sklearn_constrained._logic.text.tokens import Tokens

_TERMS = {"+": operator.add, "-": operator.sub}
_FACTORS = {
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "^": operator.pow,
}


class SumParser(Tokens):
    """Here every bare word is a name."""

    def _linear_rule(self) -> _LinearRule:
        left = self._sum()
        relation = self._expect("==, <= or >=", *OPERATORS)
        return self._at(relation.column, compared, left, relation.kind, self._sum())

    def _at(self, column: int, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except ValueError as error:
            raise self._error(column, str(error)) from None

    def _joined(self, signs: dict[str, Any], read: Callable[[], Sum]) -> Sum:
        result = read()
        while (sign := self._peek()).kind == "sign" and sign.value in signs:
            self.position += 1
            result = self._at(sign.column, signs[sign.value], result, read())
        return result

    def _sum(self) -> Sum:
        return self._joined(_TERMS, lambda: self._joined(_FACTORS, self._factor))

    def _factor(self) -> Sum:
        token = self._expect("a name or a number", "word", "name", "value", "(", "sign")
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self._error(
                token.column, f"the rule nests more than {MAX_NESTING} levels."
            )
        if token.kind == "(":
            factor = self._sum()
            self._expect("')'", ")")
        elif token.kind == "sign":
            if token.value != "-":
                raise self._error(
                    token.column, f"expected a name or a number, found {token.value!r}."
                )
            factor = -self._factor()
        elif self._peek().kind == "(":
            raise self._error(
                token.column,
                f"{token.value}(...) is not linear. Write the rule as a function of p, which "
                f"is trained on.",
            )
        elif isinstance(token.value, str):
            factor = Sum({token.value: 1.0})
        else:
            factor = self._at(token.column, as_sum, token.value)
        self.depth -= 1
        return factor
