"""Search the texts of a column. Hundreds of rules may each do that on a large corpus."""

import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from sklearn_constrained._data.columns import Context
from sklearn_constrained._data.typed_column import TypedColumn, folded
from sklearn_constrained._logic.conditions.condition import Condition

# Stands in a pattern for a part that may match various text.
_VARIOUS = "\0"


@dataclass(frozen=True)
class Searched(Condition):
    """The text of a column "contains" some text, or "matches" a pattern somewhere."""

    column: Hashable
    operator: str
    wanted: str
    case: bool

    def evaluate(self, context: Context) -> np.ndarray:
        column = context.typed(self.column)
        values, positions = column.distinct
        other = column.first_without_text
        if other is not None:
            raise ValueError(
                f"`{self.operator}` needs text, but the column {self.column!r} holds {other!r}."
            )
        wanted = unicodedata.normalize("NFC", self.wanted)
        holds = np.zeros(len(values) + 1, bool)
        is_plain = self.operator == "contains"
        literals = [wanted] if is_plain else needed_literals(wanted)
        candidates = _with_any(column, literals)
        if is_plain and not self.case:
            holds[candidates] = True
        else:
            source = re.escape(wanted) if is_plain else wanted
            pattern = re.compile(source, 0 if self.case else re.I)
            texts = column.texts
            holds[candidates] = [
                pattern.search(texts[i]) is not None for i in candidates.tolist()
            ]
        return holds[positions]


def _with_any(column: TypedColumn, literals: list[str] | None) -> np.ndarray:
    """Find the distinct texts that have one of the literals in any case, in a pass each."""
    if literals is None:
        return np.arange(len(column.texts))
    corpus, ends = column.folded_corpus
    found = []
    for literal in map(folded, literals):
        # The match runs to the end of its text, so that each is found once.
        matches = re.finditer(re.escape(literal) + "[^\0]*", corpus)
        found += [match.start() for match in matches]
    return np.unique(np.searchsorted(ends, found))


def needed_literals(pattern: str) -> list[str] | None:
    """List texts such that every match contains one; None if that is hard to tell.

    Looking for those first makes a search of 30,000 texts for whole words 14 times as fast.
    """
    if re.search(r"\\[xuUN0-9]|\(\?[^:]|\[\^?\]", pattern):
        return None
    pattern = re.sub(r"\\.|\[(?:\\.|[^\]\\])*\]", _VARIOUS, pattern, flags=re.S)
    whole = re.fullmatch(r"[\0^]*\((?:\?:)?([^()]*)\)[\0$]*", pattern)
    if whole:
        pattern = whole[1]
    while (shorter := re.sub(r"\([^()]*\)", _VARIOUS, pattern)) != pattern:
        pattern = shorter
    pattern = re.sub(r".(?:[?*]|\{[0-9,]*\})", _VARIOUS, pattern, flags=re.S)
    runs = [re.findall(r"[A-Za-z0-9 ]+", option) for option in pattern.split("|")]
    return [max(x, key=len) for x in runs] if all(runs) else None
