"""Write rules as the text that `parse_rules` reads."""

import json
import math
import re

from sklearn_constrained._logic.conditions.arithmetic import _LinearRule
from sklearn_constrained._logic.conditions.column import Column, _Comparison
from sklearn_constrained._logic.conditions.comparing import MEMBERSHIP
from sklearn_constrained._logic.operands import AllOf, AnyOf, Not
from sklearn_constrained._utils.names import plain

# A word may hold single hyphens, dots and slashes, as "B-PER" does, and end as "c#" does.
WORD = r"\w+(?:[-./]\w+)*\#*"
NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
KEYWORDS = ("not", "and", "or", "in", "true", "false")


class NoText(Exception):
    """The grammar cannot state a value."""


class Writer:
    """Writes the operands of a rule, or raises NoText."""

    def operands(self, operands: list[object]) -> str:
        return ", ".join(map(self.operand, operands))

    def operand(self, operand: object, *, is_inner: bool = False) -> str:
        if isinstance(operand, Not):
            return f"not {self.operand(operand.x, is_inner=True)}"
        if isinstance(operand, AnyOf | AllOf):
            is_any = isinstance(operand, AnyOf)
            inner = [self.operand(x, is_inner=True) for x in operand.labels]
            if len(inner) == 1:
                return f"{'any_of' if is_any else 'all_of'}({inner[0]})"
            text = (" or " if is_any else " and ").join(inner)
            return f"({text})" if is_inner else text
        if isinstance(operand, _LinearRule):
            return repr(operand)
        if isinstance(operand, tuple) and len(operand) == 2:
            output, label = operand
            return f"{self.name(output)} == {self.value(label)}"
        if isinstance(operand, _Comparison):
            return f"{self.name(operand.column)} {self._relation(operand)}"
        return str(operand) if _is_word(operand) else self.value(operand)

    def _relation(self, comparison: _Comparison) -> str:
        operator = comparison.operator
        value = comparison.value
        if comparison.case:
            raise NoText
        if operator == "matches":
            if '"' in value or not value.isprintable():
                raise NoText
            return f'matches "{value}"'
        if operator in MEMBERSHIP:
            return f"{operator} [{', '.join(map(self.value, value))}]"
        if not isinstance(value, Column):
            return operator if value is None else f"{operator} {self.value(value)}"
        if not isinstance(comparison.column, str):
            raise NoText
        return f"{operator} {self._in_backticks(value.name)}"

    def value(self, given: object) -> str:
        value = plain(given)
        kind = type(value)
        if kind is str:
            return json.dumps(value, ensure_ascii=not value.isprintable())
        if kind in (bool, int) or (kind is float and math.isfinite(value)):
            return repr(value)
        raise NoText

    def name(self, name: object) -> str:
        name = plain(name)
        if _is_word(name) or type(name) is int:
            return str(name)
        return self._in_backticks(name)

    def _in_backticks(self, name: object) -> str:
        if type(name) is not str or not name.isprintable():
            raise NoText
        return f"`{name.replace('`', '``')}`"


def _is_word(text: object) -> bool:
    return (
        type(text) is str
        and bool(re.fullmatch(WORD, text))
        and not re.fullmatch(NUMBER, text)
        and text.lower() not in KEYWORDS
    )
