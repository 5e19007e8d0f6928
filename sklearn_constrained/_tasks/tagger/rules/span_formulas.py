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
        outputs = labels.outputs
        if task is None:
            task = next(iter(outputs))
        elif task not in outputs:
            raise unknown("task", task, [t for t in outputs if t is not None])
        tags = outputs[task]
        self.task = task
        self.columns = labels.spans[task]
        parts = split_tags(tag for tag in tags if tag not in labels.padding)
        self.has_scheme = stated is not None or mark_spans(parts)
        if self.has_scheme:
            parts = {tag: parts.get(tag, OUTSIDE) for tag in tags}
        else:
            parts = {tag: ("S", tag) for tag in tags}
        seen = labels.schemes.get(task)
        name = seen or find_scheme(parts)
        if stated is not None:
            name = _agreed_scheme(stated, seen) or name
            for column, (tag, part) in enumerate(parts.items(), self.columns.start):
                if part is None or part[0] not in SCHEMES[name].positions + "O":
                    raise TagOutsideSchemeError(
                        f"The tag {tag!r} is outside the scheme {stated}.", column
                    )
        self.name = name
        self.scheme = SCHEMES[name]
        self.parts = [part or OUTSIDE for part in parts.values()]
        self.roles = list(dict.fromkeys(r for at, r in self.parts if at != "O"))

    def matrix(
        self, positions: str, roles: Sequence[object] | None = None
    ) -> np.ndarray:
        """Mark, in (tag, role), the tags of each role that have one of the positions."""
        known = self.roles
        parts = self.parts
        roles = known if roles is None else roles
        for role in roles:
            if role not in known:
                hint = " List tags that y lacks in label_names."
                raise UnknownLabelError(f"{unknown('role', role, known)}{hint}")
        marks = [[at in positions and r == role for role in roles] for at, r in parts]
        return np.array(marks, bool).reshape(len(parts), len(roles))

    def starts(self, roles: Sequence[object]) -> "SpanStarts":
        """Describe where the spans of some roles begin."""
        unmarked = "" if self.scheme.marks_starts else CONTINUES
        masks = (
            self.matrix(positions, roles) for positions in (BEGINS, unmarked, OPENS)
        )
        return SpanStarts(self.columns, *masks)


def _agreed_scheme(stated: str, seen: str | None) -> str | None:
    """Reconcile a rule's scheme with that seen in y. None leaves the choice to the tags."""
    name = scheme_named(stated)
    begins_with_i = seen in ("IOB1", "IO")
    if name == "BIO":
        return seen if begins_with_i else "IOB2"
    if name == "IOB2" and begins_with_i:
        raise ValueError(
            f"The rule's scheme is {stated}, but y is in {seen}, whose spans begin "
            f"with I. Use ValidTransitions({seen!r}), or convert the tags."
        )
    return None if name == "AUTO" else name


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

    @property
    def gaps(self) -> slice:
        """Selects, of the n + 1 gaps, that between each word and its neighbour."""
        return slice(1, None) if self.looks_ahead else slice(-1)

    def one_by_one(self) -> list["Adjacency"]:
        """Split it into a formula for each column."""
        return [
            replace(self, tags=self.tags[:, [k]], needs=self.needs[:, [k]])
            for k in range(self.tags.shape[1])
        ]

    def sides(self, p: BaseProbabilities) -> tuple[Tensor, Tensor]:
        """Return the premise and the conclusion at each of the n + 1 gaps."""
        ends_gap = (0, 0, 0, 1)
        starts_gap = (0, 0, 1, 0)
        own = starts_gap if self.looks_ahead else ends_gap
        neighbour = ends_gap if self.looks_ahead else starts_gap
        premise = pad(_total(p, self.columns, self.tags), own)
        conclusion = pad(_total(p, self.columns, self.needs), neighbour)
        return premise, conclusion

    def forbidden_pairs(self) -> np.ndarray:
        """Mark (tag after, tag before); the last of each is the edge of the sentence."""
        one_more_row = (0, 1), (0, 0)
        tags = np.pad(self.tags, one_more_row)
        needs = np.pad(self.needs, one_more_row)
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
        """Split it into one for each role."""
        masks = self.always, self.unless_joined, self.joins
        return [
            SpanStarts(self.columns, *(mask[:, [k]] for mask in masks))
            for k in range(self.always.shape[1])
        ]

    def probability(self, p: BaseProbabilities) -> Tensor:
        """Return (batch, word, role): the probability that a span begins there."""
        columns = self.columns
        begins = _total(p, columns, self.always)
        if not self.unless_joined.any():
            return begins
        joined = pad(_total(p, columns, self.joins)[:, :-1], (0, 0, 1, 0))
        return begins + _total(p, columns, self.unless_joined) * (1 - joined)


@dataclass(frozen=True)
class SpanCount:
    """A role begins at most one span; or, with `needs`, any only if that role does."""

    role: SpanStarts
    needs: SpanStarts | None = None
