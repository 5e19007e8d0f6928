"""Rules about the spans of a tag sequence."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ._forms import SLOPES, SampleRule, excess, forbidden
from ._probabilities import Probabilities
from ._protocol import BoundRule, Scope, as_list
from ._tag_schemes import BEGINS, CLOSES, CONTINUES, OPENS, SCHEMES, TaskTags


@dataclass(repr=False)
class SequenceRule(SampleRule):
    task: Hashable = field(default=None, kw_only=True)

    def _tags(self, scope: Scope, scheme: str | None = None) -> TaskTags:
        if scope.n_axes != 2:
            raise ValueError(f"{self!r} is a rule for ConstrainedSequenceTagger.")
        return TaskTags(scope.labels, self.task, scheme)


@dataclass(repr=False)
class ValidTransitions(SequenceRule):
    """Tags form whole spans, at the edges of the sentence too.

    Each role has a constraint that its spans are opened, and under a scheme with end
    tags another that they are closed.

    Parameters
    ----------
    scheme : {"BIO", "BIOUL", "IOBES"}, default="BIO"
        The prefixes of the tags.
    task : str, default=None
        One of the tagger's tasks. None means the first.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.

    Examples
    --------
    >>> from sklearn_constrained.constraints import Probabilities
    >>> o_then_inside = Probabilities([[[1, 0, 0], [0, 0, 1]]], ["O", "B-X", "I-X"])
    >>> ValidTransitions(form="linear")(o_then_inside).relu().sum()
    tensor(1.)
    """

    scheme: str = "BIO"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scheme not in list(SCHEMES):
            raise ValueError(
                f"scheme must be one of {list(SCHEMES)}, got {self.scheme!r}."
            )

    def _bind(self, scope: Scope) -> BoundRule:
        return BoundTransitions(self, self._tags(scope, self.scheme))


@dataclass(repr=False)
class AtMostOnce(SequenceRule):
    """Each of the roles begins at most one span in a sentence.

    Parameters
    ----------
    roles : list of str
        Roles without a prefix, such as ``"ARG0"``; or tags, if they follow no scheme.
    task, form
        As in :class:`ValidTransitions`.
    """

    roles: list[Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.roles = as_list(self.roles, self, "roles")

    def _bind(self, scope: Scope) -> BoundRule:
        return BoundOnce(self, self._tags(scope))


@dataclass(repr=False)
class Requires(SequenceRule):
    """A sentence in which `role` begins a span has one of `other`, before or after.

    Parameters
    ----------
    role, other : str
        As in :class:`AtMostOnce`.
    task, form
        As in :class:`ValidTransitions`.
    """

    role: Hashable
    other: Hashable

    def _bind(self, scope: Scope) -> BoundRule:
        return BoundRequirement(self, self._tags(scope))


@dataclass(repr=False)
class SpanBoundaries(SequenceRule):
    """Spans begin and end only at words that allow it.

    Parameters
    ----------
    starts, ends : str
        Fields of the words that are true, or 1, where a span may begin and may end.
        :func:`candidate_boundaries` gets them from a dependency tree.
    task, form
        As in :class:`ValidTransitions`.
    """

    starts: str
    ends: str

    def _bind(self, scope: Scope) -> BoundRule:
        tags = self._tags(scope)
        if not tags.has_scheme:
            raise ValueError(f"{self!r} needs tags in one of {list(SCHEMES)}.")
        return BoundBoundaries(self, tags)


class BoundSequence(BoundRule):
    def __init__(self, rule: Any, tags: TaskTags) -> None:
        self.rule, self.tags, self.slope = rule, tags, SLOPES[rule.form]

    def _in_logs(self, p: Probabilities) -> bool:
        return self.rule.form == "log" and not p.hard

    def _named(self, claim: str) -> str:
        return claim if self.rule.task is None else f"{self.rule.task}: {claim}"


class BoundTransitions(BoundSequence):
    def __init__(self, rule: ValidTransitions, tags: TaskTags) -> None:
        super().__init__(rule, tags)
        is_long = tags.matrix(OPENS + CONTINUES if tags.marks_ends else CONTINUES).max(
            0
        )
        roles = [role for role, long in zip(tags.roles, is_long, strict=True) if long]
        self.opens, self.continues = (tags.matrix(x, roles) for x in (OPENS, CONTINUES))
        claims = ("opened", "closed") if tags.marks_ends else ("opened",)
        self.names = [self._named(f"{r} spans are {c}") for c in claims for r in roles]

    def _sides(self, p: Probabilities) -> tuple[Tensor, Tensor]:
        """Return the premise and the conclusion at each of the n + 1 gaps."""
        before = pad(self.tags.total(p, self.opens), (0, 0, 1, 0))
        after = pad(self.tags.total(p, self.continues), (0, 0, 0, 1))
        if not self.tags.marks_ends:
            return after, before
        return torch.cat([after, before], -1), torch.cat([before, after], -1)

    def values(self, p: Probabilities) -> Tensor:
        premise, conclusion = self._sides(p)
        if not self._in_logs(p):
            return premise - conclusion
        # The chance of the bad pair moves the less certain of its two tags most, as
        # constrained inference would. A ratio of the sides tends to split spans.
        return forbidden(premise * (1 - conclusion), in_logs=True)

    def applies(self, p: Probabilities) -> Tensor:
        return self._sides(p)[0]


class BoundOnce(BoundSequence):
    def __init__(self, rule: AtMostOnce, tags: TaskTags) -> None:
        super().__init__(rule, tags)
        self.begins = tags.matrix(BEGINS, rule.roles)
        self.names = [self._named(f"{role} occurs at most once") for role in rule.roles]

    def values(self, p: Probabilities) -> Tensor:
        return excess(
            self.tags.total(p, self.begins).sum(1), 1, in_logs=self._in_logs(p)
        )

    def applies(self, p: Probabilities) -> Tensor:
        return self.tags.total(p, self.begins).amax(1)


class BoundRequirement(BoundSequence):
    def __init__(self, rule: Requires, tags: TaskTags) -> None:
        super().__init__(rule, tags)
        self.begins = tags.matrix(BEGINS, [rule.role, rule.other])
        self.names = [self._named(f"{rule.role} requires {rule.other}")]

    def values(self, p: Probabilities) -> Tensor:
        role, other = self.tags.total(p, self.begins).split(1, -1)
        return excess(role.amax(1), other.sum(1).clamp(max=1), in_logs=self._in_logs(p))

    def applies(self, p: Probabilities) -> Tensor:
        return self.tags.total(p, self.begins[:, :1]).amax(1)


class BoundBoundaries(BoundSequence):
    def __init__(self, rule: SpanBoundaries, tags: TaskTags) -> None:
        super().__init__(rule, tags)
        self.begins, self.closes = (
            tags.matrix(prefixes).max(1, keepdims=True) for prefixes in (BEGINS, CLOSES)
        )
        self.opens, self.continues = tags.matrix(OPENS), tags.matrix(CONTINUES)
        self.names = [
            self._named(f"spans begin where {rule.starts!r} allows"),
            self._named(f"spans end where {rule.ends!r} allows"),
        ]

    def check_field(self, name: str, values: Any) -> np.ndarray:
        values = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
        if values.dtype.kind not in "biuf":
            raise ValueError(
                f"{self.rule!r} needs booleans or 0 and 1 in the field {name!r}, but "
                f"it holds {values.flat[0]!r}."
            )
        return values != 0

    def _events(self, p: Probabilities) -> Tensor:
        """Return (batch, word, 2): how surely a span begins, and how surely one ends."""
        in_logs, total = self._in_logs(p), self.tags.total
        begins = forbidden(total(p, self.begins), in_logs=in_logs)
        if self.tags.marks_ends:
            ends = forbidden(total(p, self.closes), in_logs=in_logs)
        else:
            following = pad(total(p, self.continues)[:, 1:], (0, 0, 0, 1))
            by_role = excess(total(p, self.opens), following, in_logs=in_logs)
            ends = by_role.relu().sum(-1, keepdim=True)
        return torch.cat([begins, ends], -1)

    def values(self, p: Probabilities) -> Tensor:
        fields = self.rule.starts, self.rule.ends
        allowed = np.stack([self.check_field(x, p.context[x]) for x in fields], -1)
        events = self._events(p)
        return events.masked_fill(torch.from_numpy(allowed).to(events.device), 0)

    def applies(self, p: Probabilities) -> Tensor:
        return self._events(p)
