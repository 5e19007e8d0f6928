"""Listed names are spans of their type."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.forms import forbidden
from sklearn_constrained._core.rules.protocol import BoundRule, Scope
from sklearn_constrained._data.columns import Context
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.text.grammar import in_rule_text
from sklearn_constrained._tasks.tagger.rules.name_list import NameList
from sklearn_constrained._tasks.tagger.rules.span_formulas import (
    Adjacency,
    AllowedTags,
    TaskTags,
)
from sklearn_constrained._tasks.tagger.rules.span_rules import (
    BoundSequence,
    SequenceRule,
)
from sklearn_constrained._tasks.tagger.rules.tag_schemes import (
    BEGINS,
    CLOSES,
    CONTINUES,
    OPENS,
)
from sklearn_constrained._utils.arrays import like
from sklearn_constrained._utils.frames import by_names

# A listed word's code is 1 + 4 * the number of its types, plus these if they apply.
_FIRST = 1
_LAST = 2


@in_rule_text
@dataclass(repr=False)
class Gazetteer(SequenceRule):
    """Each listed name is exactly one span of its type, no shorter and no longer.

    Where names overlap, the one with more words wins, and of two as long the earlier. Letter
    case counts, but not how a tokeniser has split off punctuation.

    Parameters
    ----------
    entries : dict
        From a name of one or several words to its type, such as ``"LOC"``. With a list of
        types, the model chooses among them. It is copied.
    task, form, name
        As in :class:`ValidTransitions`.

    Examples
    --------
    >>> from sklearn_constrained.structures import ValidTagSequences
    >>> valid = ValidTagSequences(Gazetteer({"New York": "LOC"}), ["O", "B-LOC", "I-LOC"])
    >>> valid.argmax([[[9.0, 0.0, 0.0]] * 3], words=[["in", "New", "York"]])
    array([[0, 1, 2]])
    """

    entries: Mapping[str, Hashable]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(entries := by_names(self.entries), Mapping):
            raise ValueError(
                f"Gazetteer takes a dict from each name to its type, got {entries!r:.60}."
            )
        self.entries = entries if isinstance(entries, NameList) else NameList(entries)

    def _bind(self, scope: Scope) -> BoundRule:
        tags = self._tags(scope)
        if not tags.has_scheme:
            raise ValueError("A Gazetteer needs tags that mark spans, such as B-PER.")
        return BoundGazetteer(self, tags)


@dataclass(frozen=True, eq=False)
class _Listed(Condition):
    """Gives each word its code, which is 0 outside of the listed names."""

    names: NameList
    is_lookup = True
    columns = ("form",)  # type: ignore[assignment]

    def evaluate(self, context: Context) -> np.ndarray:
        forms = context.columns.typed("form").values
        codes = np.zeros(forms.size, np.int32)
        words = forms.ravel().tolist()
        for start, end in itertools.pairwise(_sentence_starts(context, forms.shape)):
            # spaCy makes a token of a line break, which a name may span.
            places = [i for i in range(start, end) if not str(words[i]).isspace()]
            for first, after, number in self.names.matches([words[i] for i in places]):
                codes[places[first] : places[after - 1] + 1] = 1 + 4 * number
                codes[places[first]] += _FIRST
                codes[places[after - 1]] += _LAST
        return context.of_rows(codes.reshape(forms.shape))


@dataclass(frozen=True)
class _OtherGap(Condition):
    """Marks the words that follow no gap inside a name, or else no gap at its edge."""

    listed: _Listed
    is_inside: bool
    is_lookup = True

    def evaluate(self, context: Context) -> np.ndarray:
        table = Context(context.columns).passes(self.listed)
        codes = table.ravel()
        is_first, is_last = (
            (codes > 0) & ((codes - 1) & x > 0) for x in (_FIRST, _LAST)
        )
        marks = (
            (codes > 0) & ~is_first
            if self.is_inside
            else is_first | np.roll(is_last, 1)
        )
        starts = np.array(_sentence_starts(context, table.shape))
        marks[starts[starts < len(marks)]] = False
        return context.of_rows(~marks.reshape(table.shape))


def _sentence_starts(context: Context, shape: tuple[int, ...]) -> list[int]:
    lengths = context.columns.lengths or [shape[-1]] * shape[0]
    return [0, *itertools.accumulate(lengths)]


def _allowed_tags(names: NameList, tags: TaskTags) -> np.ndarray:
    """Mark the tags that each code leaves."""
    rows: list[Any] = [np.ones(len(tags.parts), bool)]
    begins = BEGINS if tags.scheme.marks_starts else BEGINS + CONTINUES
    ends = CLOSES if tags.scheme.marks_ends else CLOSES + OPENS
    for types in names.index[1]:
        for place in range(4):
            positions = set(begins if place & _FIRST else CONTINUES)
            positions &= set(ends if place & _LAST else OPENS)
            rows.append(tags.matrix("".join(positions), list(types)).any(1))
    for name, number, is_long in names.examples:
        places = [_FIRST, _LAST] if is_long else [_FIRST + _LAST]
        if not all(rows[1 + 4 * number + place].any() for place in places):
            raise ValueError(
                f"The tags cannot mark the listed name {name!r} as one span. List all tags of "
                f"its type in label_names."
            )
    return np.array(rows)


class BoundGazetteer(BoundSequence):
    def __init__(self, rule: Gazetteer, tags: TaskTags) -> None:
        super().__init__(rule)
        names = (
            rule.entries
            if isinstance(rule.entries, NameList)
            else NameList(rule.entries)
        )
        listed = _Listed(names)
        goes_on = tags.matrix(CONTINUES)
        opens = tags.matrix(OPENS)
        self.allowed = AllowedTags(tags.columns, _allowed_tags(names, tags), listed)
        self.gaps = [
            Adjacency(tags.columns, goes_on, opens, False, _OtherGap(listed, True)),
            Adjacency(tags.columns, goes_on, ~opens, False, _OtherGap(listed, False)),
        ]
        self.formulas = [self.allowed, *self.gaps]
        claims = "have their tags", "are not split", "are not extended"
        self.names = [rule._named(f"listed names {x}") for x in claims]

    def values(self, p: BaseProbabilities) -> Tensor:
        tags = p._select("p", self.allowed.columns)
        codes = p.context.passes(self.allowed.codes)
        broken = [(tags * like(~self.allowed.table[codes], tags)).sum(-1)]
        for gap in self.gaps:
            premise, conclusion = (side[:, :-1] for side in gap.sides(p))
            broken.append((premise * (1 - conclusion)).sum(-1))
        return forbidden(
            torch.stack(broken, -1).clamp(max=1), in_logs=self._in_logs(p)
        ) * self.applies(p)

    def applies(self, p: BaseProbabilities) -> Tensor:
        gaps = (~p.context.passes(x.unless) for x in self.gaps if x.unless)
        return like(
            np.stack([p.context.passes(self.allowed.codes) > 0, *gaps], -1), p.tensor
        )
