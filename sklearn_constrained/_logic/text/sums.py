"""Read a comparison of two sums from rule text."""

import operator
from collections.abc import Callable

from sklearn_constrained._core.rules.protocol import MAX_NESTING
from sklearn_constrained._logic.conditions.arithmetic import (
    Sum,
    _LinearRule,
    as_sum,
    compared,
)
from sklearn_constrained._logic.conditions.comparing import OPERATORS
from sklearn_constrained._logic.text.tokens import Tokens

_Signs = dict[str, Callable[..., Sum]]
_TERMS: _Signs = {"+": operator.add, "-": operator.sub}
_FACTORS: _Signs = {
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "^": operator.pow,
}


class SumParser(Tokens):
    """Reads arithmetic, in which every bare word is a name."""

    def _linear_rule(self) -> _LinearRule:
        left = self._sum()
        relation = self._expect("==, <= or >=", *OPERATORS)
        return relation.attempt(compared, left, relation.kind, self._sum())

    def _joined(self, signs: _Signs, read: Callable[[], Sum]) -> Sum:
        """Read operands with these signs between them, and combine them from the left."""
        result = read()
        while (sign := self._peek()).kind == "sign" and sign.value in signs:
            self.position += 1
            result = sign.attempt(signs[sign.value], result, read())
        return result

    def _sum(self) -> Sum:
        return self._joined(_TERMS, lambda: self._joined(_FACTORS, self._factor))

    def _factor(self) -> Sum:
        token = self._expect("a name or a number", "word", "name", "value", "(", "sign")
        kind, value, _ = token
        self._descend(token, MAX_NESTING)
        if kind == "(":
            factor = self._sum()
            self._expect("')'", ")")
        elif kind == "sign":
            if value != "-":
                raise token.error(f"expected a name or a number, found {value!r}.")
            factor = -self._factor()
        elif self._sees("("):
            raise token.error(
                f"{value}(...) is not linear. Write the rule as a function of p, which "
                "is trained on."
            )
        elif isinstance(value, str):
            factor = Sum({value: 1.0})
        else:
            factor = token.attempt(as_sum, value)
        self.depth -= 1
        return factor
