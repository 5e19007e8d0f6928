"""What span rules demand of tags. Soft forms, counts and chains all read these."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._tasks.tagger.rules.tag_schemes import (
    BEGINS,
    CONTINUES,
    OPENS,
    OUTSIDE,
    SCHEMES,
    find_scheme,
    mark_spans,
    scheme_named,
    split_tags,
)
from sklearn_constrained._utils.names import UnknownLabelError, unknown


class TagOutsideSchemeError(ValueError):
    def __init__(self, message: str, column: int = -1) -> None:
        super().__init__(message)
        self.column = column


class TaskTags:
    """The tags of one task, by position and role. A plain tag is a span of one word."""

    def __init__(self, labels: LabelIndex, task: Hashable, stated: str | None) -> None:
        if task is not None and task not in labels.outputs:
            raise unknown("task", task, [t for t in labels.outputs if t is not None])
        self.task = next(iter(labels.outputs)) if task is None else task
        self.columns, tags = labels.spans[self.task], labels.outputs[self.task]
        parts = split_tags(tag for tag in tags if tag not in labels.padding)
        self.has_scheme = stated is not None or mark_spans(parts)
        parts = {tag: parts.get(tag, OUTSIDE) for tag in tags}
        if not self.has_scheme:
            parts = {tag: ("S", tag) for tag in tags}
        seen = labels.schemes.get(self.task)
        self.name = seen or find_scheme(parts)
        if stated is not None:
            self.name = self._agreed(stated, seen)
            for column, (tag, part) in enumerate(parts.items(), self.columns.start):
                if part is None or part[0] not in SCHEMES[self.name].positions + "O":
                    raise TagOutsideSchemeError(
                        f"The tag {tag!r} is outside the scheme {stated}.", column
                    )
        self.scheme = SCHEMES[self.name]
        self.parts = [part or OUTSIDE for part in parts.values()]
        self.roles = list(dict.fromkeys(r for at, r in self.parts if at != "O"))

    def _agreed(self, stated: str, seen: str | None) -> str:
        name = scheme_named(stated)
        if name == "AUTO":
            return self.name
        if name == "BIO":
            return seen if seen in ("IOB1", "IO") else "IOB2"
        if name == "IOB2" and seen in ("IOB1", "IO"):
            raise ValueError(
                f"The rule's scheme is {stated}, but y is in {seen}, whose spans begin "
                f"with I. Use ValidTransitions({seen!r}), or convert the tags."
            )
        return name

    def matrix(
        self, positions: str, roles: Sequence[object] | None = None
    ) -> np.ndarray:
        """Mark, in (tag, role), the tags of each role that have one of the positions."""
        roles = self.roles if roles is None else roles
        for role in roles:
            if role not in self.roles:
                hint = " List tags that y lacks in label_names."
                raise UnknownLabelError(f"{unknown('role', role, self.roles)}{hint}")
        marks = [
            [at in positions and r == role for role in roles] for at, r in self.parts
        ]
        return np.array(marks, bool).reshape(len(self.parts), len(roles))

    def starts(self, roles: Sequence[object]) -> "SpanStarts":
        unmarked = "" if self.scheme.marks_starts else CONTINUES
        masks = (
            self.matrix(positions, roles) for positions in (BEGINS, unmarked, OPENS)
        )
        return SpanStarts(self.columns, *masks)


def _total(p: BaseProbabilities, columns: slice, marks: np.ndarray) -> Tensor:
    """Return (batch, word, k): the probability of the tags that each column marks."""
    values = p._select("p", columns)
    return values @ torch.from_numpy(np.ascontiguousarray(marks)).to(values)


@dataclass(frozen=True, eq=False)
class Adjacency:
    """A word with a tag in `tags[:, k]` needs a neighbour with one in `needs[:, k]`.

    The neighbour is the next word if `looks_ahead`, and else the previous one. Words
    for which `unless` holds are exempt.
    """

    columns: slice
    tags: np.ndarray
    needs: np.ndarray
    looks_ahead: bool
    unless: Condition | None = None

    def one_by_one(self) -> list["Adjacency"]:
        return [
            replace(self, tags=self.tags[:, [k]], needs=self.needs[:, [k]])
            for k in range(self.tags.shape[1])
        ]

    def sides(self, p: BaseProbabilities) -> tuple[Tensor, Tensor]:
        """Return the premise and the conclusion at each of the n + 1 gaps."""
        ends_gap = (0, 0, 0, 1)
        starts_gap = (0, 0, 1, 0)
        here, other = (
            (starts_gap, ends_gap) if self.looks_ahead else (ends_gap, starts_gap)
        )
        return (
            pad(_total(p, self.columns, self.tags), here),
            pad(_total(p, self.columns, self.needs), other),
        )

    def forbidden_pairs(self) -> np.ndarray:
        """Mark (tag after, tag before); the last of each is the edge of the sentence."""
        tags, needs = (np.pad(x, ((0, 1), (0, 0))) for x in (self.tags, self.needs))
        pairs = tags.astype(np.float32) @ ~needs.T > 0
        return pairs.T if self.looks_ahead else pairs


@dataclass(frozen=True, eq=False)
class AllowedTags:
    """A word to which `codes` gives the number k has one of the tags in `table[k]`."""

    columns: slice
    table: np.ndarray
    codes: Condition


@dataclass(frozen=True, eq=False)
class SpanStarts:
    """Where spans of some roles begin, with a column for each role.

    That is at a tag in `always`, or at one in `unless_joined` that follows none in
    `joins`.
    """

    columns: slice
    always: np.ndarray
    unless_joined: np.ndarray
    joins: np.ndarray

    def one_by_one(self) -> list["SpanStarts"]:
        masks = self.always, self.unless_joined, self.joins
        return [
            SpanStarts(self.columns, *(mask[:, [k]] for mask in masks))
            for k in range(self.always.shape[1])
        ]

    def probability(self, p: BaseProbabilities) -> Tensor:
        begins = _total(p, self.columns, self.always)
        if not self.unless_joined.any():
            return begins
        joined = pad(_total(p, self.columns, self.joins)[:, :-1], (0, 0, 1, 0))
        return begins + _total(p, self.columns, self.unless_joined) * (1 - joined)


@dataclass(frozen=True)
class SpanCount:
    """A role begins at most one span; or, with `needs`, any only if that role does."""

    role: SpanStarts
    needs: SpanStarts | None = None
