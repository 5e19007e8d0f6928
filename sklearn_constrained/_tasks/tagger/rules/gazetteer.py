"""Listed names are spans of their type."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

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

# A listed word's code is 4 * (1 + the number of its types), plus these if they apply.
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
        entries = by_names(self.entries)
        if not isinstance(entries, Mapping):
            raise ValueError(
                f"Gazetteer takes a dict from each name to its type, got {entries!r:.60}."
            )
        self.entries = NameList.of(entries)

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
            for begin, after, number in self.names.matches([words[i] for i in places]):
                first = places[begin]
                last = places[after - 1]
                codes[first : last + 1] = 4 * (1 + number)
                codes[first] += _FIRST
                codes[last] += _LAST
        return context.of_rows(codes.reshape(forms.shape))


@dataclass(frozen=True)
class _OtherGap(Condition):
    """Marks the words whose preceding gap is not inside a name, or else not at its edge."""

    listed: _Listed
    is_inside: bool
    is_lookup = True

    def evaluate(self, context: Context) -> np.ndarray:
        table = Context(context.columns).passes(self.listed)
        codes = table.ravel()
        is_first = codes & _FIRST > 0
        if self.is_inside:
            marks = (codes > 0) & ~is_first
        else:
            marks = is_first | np.roll(codes & _LAST > 0, 1)
        starts = np.array(_sentence_starts(context, table.shape))
        marks[starts[starts < len(marks)]] = False
        return context.of_rows(~marks.reshape(table.shape))


def _sentence_starts(context: Context, shape: tuple[int, ...]) -> list[int]:
    """List where each sentence starts among all words, and where the last one ends."""
    lengths = context.columns.lengths or [shape[-1]] * shape[0]
    return [0, *itertools.accumulate(lengths)]


def _allowed_tags(names: NameList, tags: TaskTags) -> np.ndarray:
    """Mark the tags that each code leaves."""
    rows = [np.ones(len(tags.parts), bool)] * 4
    _, marks_starts, marks_ends = tags.scheme
    begins = BEGINS if marks_starts else BEGINS + CONTINUES
    ends = CLOSES if marks_ends else CLOSES + OPENS
    _, sets_of_types = names.index
    for types in sets_of_types:
        for place in range(4):
            positions = set(begins if place & _FIRST else CONTINUES)
            positions &= set(ends if place & _LAST else OPENS)
            rows.append(tags.matrix("".join(positions), list(types)).max(1))
    for name, number, is_long in names.examples:
        places = [_FIRST, _LAST] if is_long else [_FIRST + _LAST]
        if not all(rows[4 * (1 + number) + place].any() for place in places):
            raise ValueError(
                f"The tags cannot mark the listed name {name!r} as one span. List all tags of "
                f"its type in label_names."
            )
    return np.array(rows)


class BoundGazetteer(BoundSequence):
    def __init__(self, rule: Gazetteer, tags: TaskTags) -> None:
        super().__init__(rule)
        names = NameList.of(rule.entries)
        columns = tags.columns
        listed = _Listed(names)
        not_inside = _OtherGap(listed, is_inside=True)
        not_at_edge = _OtherGap(listed, is_inside=False)
        goes_on = tags.matrix(CONTINUES)
        opens = tags.matrix(OPENS)
        self._lookups = listed, not_inside, not_at_edge
        self.allowed = AllowedTags(columns, _allowed_tags(names, tags), listed)
        self.adjacencies = (
            Adjacency(columns, goes_on, opens, False, not_inside),
            Adjacency(columns, goes_on, ~opens, False, not_at_edge),
        )
        self.formulas = [self.allowed, *self.adjacencies]
        claims = "have their tags", "are not split", "are not extended"
        self.names = [rule._named(f"listed names {x}") for x in claims]

    def values(self, p: BaseProbabilities) -> Tensor:
        allowed = self.allowed
        tags = p._select("p", allowed.columns)
        codes = p.context.passes(allowed.codes)
        broken = [(tags * like(~allowed.table[codes], tags)).sum(2)]
        for formula in self.adjacencies:
            premise, conclusion = (side[:, :-1] for side in formula.sides(p))
            broken.append((premise * (1 - conclusion)).sum(2))
        chances = torch.stack(broken, 2).clamp(max=1)
        return forbidden(chances, in_logs=self._in_logs(p)) * self.applies(p)

    def applies(self, p: BaseProbabilities) -> Tensor:
        codes, not_inside, not_at_edge = map(p.context.passes, self._lookups)
        return like(np.stack([codes > 0, ~not_inside, ~not_at_edge], 2), p.tensor)
