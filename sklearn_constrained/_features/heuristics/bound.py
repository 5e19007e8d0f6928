"""A heuristic with its labels looked up: its votes, and what a report says of it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from sklearn_constrained._audit.judgement import Described, Findings
from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.rules.tally import Tally
from sklearn_constrained._data.columns import Context
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.inequalities import BoundLogic, Statement


class HeuristicSummary(NamedTuple):
    """One heuristic in a :class:`ViolationReport`. A share of no rows is NaN.

    Attributes
    ----------
    coverage : float
        The share of samples to which it applies.
    conflicts : float or None
        The share of those in which no class satisfies all heuristics. None unless the model
        predicts one class.
    agreement : float
        The share of those whose prediction obeys it.
    accuracy : float or None
        The same for the gold labels, where they are known. None without y.
    """

    coverage: float
    conflicts: float | None
    agreement: float
    accuracy: float | None


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan


class CastVotes(NamedTuple):
    """The rows in which a heuristic rules out some class, and the classes that it leaves."""

    rows: np.ndarray
    allowed: np.ndarray


@dataclass(eq=False)
class BoundHeuristic(Described):
    names: list[str]
    logic: BoundLogic
    confidence: float
    needs_multiplier = False
    is_soft = True

    def values(self, p: BaseProbabilities) -> Tensor:
        return self.logic.values(p)

    def applies(self, p: BaseProbabilities) -> Tensor:
        return self.logic.applies(p)

    @classmethod
    def describe(cls, rules: Sequence[Self], findings: Findings) -> None:
        judgement = findings.judgement
        places = np.flatnonzero(judgement.rules.is_soft).tolist()
        members = getattr(judgement.predictions.head, "class_members", None)
        if members is None:
            summaries = [_by_counts(findings, k) for k in places]
        else:
            summaries = _by_votes(findings, members)
        for k, summary in zip(places, summaries, strict=True):
            findings.rows[k]["status"] = "heuristic"
            findings.tables["heuristics"][judgement.rules.names[k]] = summary


def cast_votes(
    rules: BoundRules, context: Context, n_rows: int, members: np.ndarray
) -> Iterator[CastVotes]:
    """For each heuristic, yield the rows that it votes on and the classes that it allows."""
    for rule in rules.of_kind(BoundHeuristic):
        for statement in rule.logic.statements:
            yield _cast_votes(statement, context, n_rows, members)


def _cast_votes(
    statement: Statement, context: Context, n_rows: int, members: np.ndarray
) -> CastVotes:
    leaves = statement.leaves()
    labels = {x: members[:, x] for x in leaves if isinstance(x, int)}
    facts = {x: context.passes(x) for x in leaves if isinstance(x, Condition)}
    # In most rows no condition is true, and most heuristics then say nothing.
    if np.all(statement.holds(labels | dict.fromkeys(facts, False))):
        rows = np.flatnonzero(np.any(list(facts.values()), 0))
    else:
        rows = np.arange(n_rows)
    holds = statement.holds(labels | {k: x[rows, None] for k, x in facts.items()})
    allowed = np.broadcast_to(holds, (len(rows), len(members)))
    decides = allowed.any(1) & ~allowed.all(1)
    return CastVotes(rows[decides], allowed[decides])


def _by_counts(findings: Findings, k: int) -> HeuristicSummary:
    def obeyed(tally: Tally) -> float:
        return 1 - _share(tally.instances[k], tally.applied[k])

    predicted = findings.predicted
    coverage = _share(predicted.applied[k], findings.size)
    accuracy = obeyed(findings.gold) if findings.judgement.has_targets else None
    return HeuristicSummary(coverage, None, obeyed(predicted), accuracy)


def _by_votes(findings: Findings, members: np.ndarray) -> list[HeuristicSummary]:
    judgement = findings.judgement
    samples = judgement.samples
    n_rows = len(samples.rows)
    votes = list(
        cast_votes(judgement.rules, judgement.context(samples.rows), n_rows, members)
    )
    is_left = np.ones((n_rows, len(members)), bool)
    for rows, allowed in votes:
        is_left[rows] &= allowed

    def obeyed(rows: np.ndarray, allowed: np.ndarray, classes: np.ndarray) -> float:
        own = classes[rows]
        known = np.flatnonzero(own >= 0)
        return _share(allowed[known, own[known]].sum(), len(known))

    return [
        HeuristicSummary(
            len(rows) / n_rows,
            _share((~is_left[rows].any(1)).sum(), len(rows)),
            obeyed(rows, allowed, findings.classes),
            obeyed(rows, allowed, samples.targets) if judgement.has_targets else None,
        )
        for rows, allowed in votes
    ]
