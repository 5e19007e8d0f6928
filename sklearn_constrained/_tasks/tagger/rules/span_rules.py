"""Rules about the spans of a tag sequence."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.forms import SLOPES, SampleRule, excess, forbidden
from sklearn_constrained._core.rules.protocol import BoundRule, Scope, as_list
from sklearn_constrained._logic.conditions.condition import Flag
from sklearn_constrained._logic.text.grammar import in_rule_text
from sklearn_constrained._tasks.tagger.rules.span_formulas import (
    Adjacency,
    SpanCount,
    TaskTags,
)
from sklearn_constrained._tasks.tagger.rules.tag_schemes import (
    BEGINS,
    CLOSES,
    CONTINUES,
    OPENS,
    index_of_tags,
    scheme_named,
)


@dataclass(repr=False)
class SequenceRule(SampleRule):
    task: Hashable = field(default=None, kw_only=True)

    def _tags(self, scope: Scope, scheme: str | None = None) -> TaskTags:
        if scope.unit != "word":
            raise ValueError(f"{self!r} is a rule for ConstrainedSequenceTagger.")
        return TaskTags(scope.labels, self.task, scheme)

    def _implied_scope(self, label_names: list[Hashable]) -> Scope:
        return Scope(index_of_tags(label_names), "word")

    def _named(self, claim: str) -> str:
        return super()._named(claim if self.task is None else f"{self.task}: {claim}")


@in_rule_text
@dataclass(repr=False)
class ValidTransitions(SequenceRule):
    """Tags form whole spans, at the edges of the sentence too.

    Each role has a constraint that its spans are opened, and under a scheme with end
    tags another that they are closed.

    Parameters
    ----------
    scheme : str, default="auto"
        ``"IOB2"``, ``"IOB1"``, ``"IO"``, ``"IOE2"`` or ``"IOBES"``, which is also called
        BIOES, BILOU, BIOUL and BMES. ``"auto"`` is whichever of them the training tags
        are in, and ``"BIO"`` whichever of the first three.
    task : str, default=None
        One of the tagger's tasks. None means the first.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    name : str, default=None
        Shown in reports, plots and errors.

    Examples
    --------
    >>> from sklearn_constrained.constraints import Probabilities
    >>> o_then_inside = Probabilities([[[1, 0, 0], [0, 0, 1]]], ["O", "B-X", "I-X"])
    >>> ValidTransitions(form="linear")(o_then_inside).relu().sum()
    tensor(1.)
    """

    scheme: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        scheme_named(self.scheme)

    def _bind(self, scope: Scope) -> BoundRule:
        return BoundTransitions(self, self._tags(scope, self.scheme))


@in_rule_text
@dataclass(repr=False)
class AtMostOnce(SequenceRule):
    """Each of the roles begins at most one span in a sentence.

    Parameters
    ----------
    roles : list of str
        Roles without a prefix, such as ``"ARG0"``; or tags, if they follow no scheme.
    task, form, name
        As in :class:`ValidTransitions`.
    """

    roles: list[Hashable]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.roles = as_list(self.roles, self, "roles")

    def _bind(self, scope: Scope) -> BoundRule:
        return BoundOnce(self, self._tags(scope))


@in_rule_text
@dataclass(repr=False)
class Requires(SequenceRule):
    """A sentence in which `role` begins a span has one of `other`, before or after.

    Parameters
    ----------
    role, other : str
        As in :class:`AtMostOnce`.
    task, form, name
        As in :class:`ValidTransitions`.
    """

    role: Hashable
    other: Hashable

    def _bind(self, scope: Scope) -> BoundRule:
        return BoundRequirement(self, self._tags(scope))


@in_rule_text
@dataclass(repr=False)
class SpanBoundaries(SequenceRule):
    """Spans begin and end only at words that allow it.

    Parameters
    ----------
    starts, ends : str
        Fields of the words that are true, or 1, where a span may begin and may end.
        :func:`candidate_boundaries` gets them from a dependency tree.
    task, form, name
        As in :class:`ValidTransitions`.
    """

    starts: str
    ends: str

    def _bind(self, scope: Scope) -> BoundRule:
        tags = self._tags(scope)
        if not tags.has_scheme:
            raise ValueError(f"{self!r} needs tags that mark spans, such as B-PER.")
        return BoundBoundaries(self, tags)


class BoundSequence(BoundRule):
    def __init__(self, rule: SequenceRule) -> None:
        self.form = rule.form
        self.slope = SLOPES[rule.form]

    def _in_logs(self, p: BaseProbabilities) -> bool:
        return self.form == "log" and not p.hard


class BoundTransitions(BoundSequence):
    def __init__(self, rule: ValidTransitions, tags: TaskTags) -> None:
        super().__init__(rule)
        # For each claim: the tags, those that they need, and whether those come after.
        claims = {}
        if tags.scheme.marks_starts:
            claims["are opened"] = CONTINUES, OPENS, False
        if tags.scheme.marks_ends:
            claims["are closed"] = OPENS, CONTINUES, True
        if tags.name == "IOB1":
            claims["begin with B only after another"] = "B", OPENS, False
        # A role whose spans have one word has nothing to open or close.
        claimed = "".join(positions for positions, _, _ in claims.values())
        roles = list(itertools.compress(tags.roles, np.any(tags.matrix(claimed), 0)))
        self.names = [
            rule._named(f"{r} spans {claim}") for claim in claims for r in roles
        ]
        self.claims = [
            Adjacency(tags.columns, tags.matrix(a, roles), tags.matrix(b, roles), ahead)
            for a, b, ahead in claims.values()
        ]
        self.formulas = [x for claim in self.claims for x in claim.one_by_one()]

    def _sides(self, p: BaseProbabilities) -> list[Tensor]:
        """Return the premises and the conclusions, as (batch, gap, constraint)."""
        if not self.claims:
            return [p.tensor[..., :0]] * 2
        sides = zip(*(claim.sides(p) for claim in self.claims), strict=True)
        return [torch.cat(side, -1) for side in sides]

    def values(self, p: BaseProbabilities) -> Tensor:
        premise, conclusion = self._sides(p)
        if not self._in_logs(p):
            return premise - conclusion
        # The chance of the bad pair moves the less certain of its two tags most, as
        # constrained inference would. A ratio of the sides tends to split spans.
        return forbidden(premise * (1 - conclusion), in_logs=True)

    def applies(self, p: BaseProbabilities) -> Tensor:
        return self._sides(p)[0]


class BoundOnce(BoundSequence):
    def __init__(self, rule: AtMostOnce, tags: TaskTags) -> None:
        super().__init__(rule)
        self.starts = tags.starts(rule.roles)
        self.names = [rule._named(f"{role} occurs at most once") for role in rule.roles]
        self.formulas = [SpanCount(role) for role in self.starts.one_by_one()]

    def values(self, p: BaseProbabilities) -> Tensor:
        return excess(self.starts.probability(p).sum(1), 1, in_logs=self._in_logs(p))

    def applies(self, p: BaseProbabilities) -> Tensor:
        return self.starts.probability(p).amax(1)


class BoundRequirement(BoundSequence):
    def __init__(self, rule: Requires, tags: TaskTags) -> None:
        super().__init__(rule)
        self.starts = tags.starts([rule.role, rule.other])
        self.names = [rule._named(f"{rule.role} requires {rule.other}")]
        self.formulas = [SpanCount(*self.starts.one_by_one())]

    def values(self, p: BaseProbabilities) -> Tensor:
        role, other = self.starts.probability(p).split(1, -1)
        return excess(role.amax(1), other.sum(1).clamp(max=1), in_logs=self._in_logs(p))

    def applies(self, p: BaseProbabilities) -> Tensor:
        return self.starts.probability(p)[..., :1].amax(1)


class BoundBoundaries(BoundSequence):
    formulas: list[Adjacency]

    def __init__(self, rule: SpanBoundaries, tags: TaskTags) -> None:
        super().__init__(rule)

        def edge(
            marked: str, inner: str, joined: str, field: str, ahead: bool
        ) -> Adjacency:
            """Forbid the tags that mark an edge, and make `inner` ones join a neighbour."""
            edges = tags.matrix(marked).max(1, keepdims=True, initial=False)
            needs = np.zeros_like(edges)
            if inner:
                edges = np.hstack([edges, tags.matrix(inner)])
                needs = np.hstack([needs, tags.matrix(joined)])
            return Adjacency(tags.columns, edges, needs, ahead, Flag(field))

        _, marks_starts, marks_ends = tags.scheme
        starts = rule.starts
        ends = rule.ends
        self.formulas = [
            edge(BEGINS, "" if marks_starts else CONTINUES, OPENS, starts, False),
            edge(CLOSES, "" if marks_ends else OPENS, CONTINUES, ends, True),
        ]
        self.names = [
            rule._named(f"spans begin where {starts!r} allows"),
            rule._named(f"spans end where {ends!r} allows"),
        ]

    def applies(self, p: BaseProbabilities) -> Tensor:
        """Return (batch, word, 2): how surely a span begins, and how surely one ends."""
        in_logs = self._in_logs(p)
        edges = []
        for formula in self.formulas:
            edge, joined = (side[:, formula.gaps] for side in formula.sides(p))
            loose = excess(edge[..., 1:], joined[..., 1:], in_logs=in_logs).relu()
            edges.append(forbidden(edge[..., 0], in_logs=in_logs) + loose.sum(-1))
        return torch.stack(edges, -1)

    def values(self, p: BaseProbabilities) -> Tensor:
        flags = [p.context.passes(x.unless) for x in self.formulas if x.unless]
        allowed = np.stack(flags, -1)
        edges = self.applies(p)
        return edges.masked_fill(torch.from_numpy(allowed).to(edges.device), 0)
