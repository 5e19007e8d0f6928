"""Tags that mark spans, such as B-PER, under the schemes BIO, BIOUL and IOBES."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._labels import LabelIndex, UnknownLabelError, unknown
from ._probabilities import Probabilities

SCHEMES = {"BIO": "BI", "BIOUL": "BILU", "IOBES": "BIES"}
# The prefixes of tags that begin a span, go on with one, let one go on, and end one.
BEGINS, CONTINUES, OPENS, CLOSES = "BUS", "ILE", "BI", "LEUS"


class TagOutsideSchemeError(ValueError):
    def __init__(self, message: str, column: int = -1) -> None:
        super().__init__(message)
        self.column = column


def split_tag(tag: Any) -> tuple[str, str] | None:
    """Return the prefix and the role, or None if this is no tag of any scheme."""
    if tag == "O":
        return "O", ""
    if isinstance(tag, str) and tag[:1] in set("BILUES") and tag[1:2] in ("", "-"):
        return tag[0], tag[2:]
    return None


def mark_spans(tags: Iterable[Any]) -> bool:
    """Tell whether a whole tag set follows a span scheme."""
    parts = [split_tag(tag) for tag in tags]
    return None not in parts and any(part and part[0] in BEGINS for part in parts)


def spans_of(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """Return (role, first, last). As in conlleval, a stray I- tag begins a span."""
    spans, first = set(), 0
    parts: list[Any] = [*map(split_tag, tags), ("O", "")]
    for word, (prefix, role) in enumerate(parts[:-1]):
        next_prefix, next_role = parts[word + 1]
        if not (prefix in OPENS and next_prefix in CONTINUES and role == next_role):
            if prefix != "O":
                spans.add((role, first, word))
            first = word + 1
    return spans


class TaskTags:
    """The tags of one task, by prefix and role. A plain tag is a span of one word."""

    def __init__(self, labels: LabelIndex, task: Hashable, scheme: str | None) -> None:
        if task is not None and task not in labels.outputs:
            raise unknown("task", task, [t for t in labels.outputs if t is not None])
        self.task = next(iter(labels.outputs)) if task is None else task
        self.columns, tags = labels.spans[self.task], labels.outputs[self.task]
        parts: list[Any] = list(map(split_tag, tags))
        for position, part in enumerate(parts):
            if scheme and (part is None or part[0] not in SCHEMES[scheme] + "O"):
                raise TagOutsideSchemeError(
                    f"The tag {tags[position]!r} is outside the scheme {scheme}.",
                    self.columns.start + position,
                )
        self.has_scheme = scheme is not None or mark_spans(tags)
        if not self.has_scheme:
            parts = [("S", tag) for tag in tags]
        self._parts = parts
        self.roles = list(dict.fromkeys(r for prefix, r in parts if prefix != "O"))
        self.marks_ends = scheme != "BIO" and (
            scheme is not None or any(prefix in CLOSES for prefix, _ in parts)
        )

    def matrix(self, prefixes: str, roles: Sequence[Any] | None = None) -> np.ndarray:
        """Mark, in (tag, role), the tags of each role that have one of the prefixes."""
        roles = self.roles if roles is None else roles
        for role in roles:
            if role not in self.roles:
                hint = " List tags that y lacks in label_names."
                raise UnknownLabelError(f"{unknown('role', role, self.roles)}{hint}")
        marks = [
            [p in prefixes and r == role for role in roles] for p, r in self._parts
        ]
        return np.array(marks, bool).reshape(len(self._parts), len(roles))

    def total(self, p: Probabilities, matrix: np.ndarray) -> Tensor:
        """Return (batch, word, role): the probability of the marked tags."""
        values = p._select("p", self.columns)
        return values @ torch.from_numpy(matrix).to(values)
