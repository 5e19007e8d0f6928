"""What a report says of each heuristic, so that a user can find the bad one."""

import math
from itertools import compress
from typing import NamedTuple

import numpy as np

from sklearn_constrained._audit.judgement import Judgement
from sklearn_constrained._core.rules.tally import Tally
from sklearn_constrained._features.heuristics.rules import BoundHeuristic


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


def heuristic_summaries(
    judgement: Judgement, predicted: Tally, gold: Tally, codes: np.ndarray, size: int
) -> dict[str, HeuristicSummary]:
    """`codes` are the predicted classes, if an output is one class."""
    rules = judgement.rules
    samples = judgement.samples
    has_y = judgement.has_targets
    if not (names := list(compress(rules.names, rules.is_heuristic))):
        return {}
    if (members := judgement.predictions.outputs.class_members) is None:
        return {
            name: HeuristicSummary(
                _share(predicted.applied[k], size),
                None,
                1 - _share(predicted.instances[k], predicted.applied[k]),
                1 - _share(gold.instances[k], gold.applied[k]) if has_y else None,
            )
            for name, k in zip(names, np.flatnonzero(rules.is_heuristic), strict=True)
        }
    context = judgement.context(samples.rows)
    n_rows = len(samples.rows)
    heuristics = (x for x in rules.rules if isinstance(x, BoundHeuristic))
    cast_votes = [
        x for rule in heuristics for x in rule.cast_votes(context, n_rows, members)
    ]
    is_left = np.ones((n_rows, len(members)), bool)
    for rows, allowed in cast_votes:
        is_left[rows] &= allowed

    def obeyed(rows: np.ndarray, allowed: np.ndarray, classes: np.ndarray) -> float:
        known = np.flatnonzero(classes[rows] >= 0)
        return _share(allowed[known, classes[rows][known]].sum(), len(known))

    return {
        name: HeuristicSummary(
            len(rows) / n_rows,
            _share((~is_left[rows].any(1)).sum(), len(rows)),
            obeyed(rows, allowed, codes),
            obeyed(rows, allowed, samples.targets) if has_y else None,
        )
        for name, (rows, allowed) in zip(names, cast_votes, strict=True)
    }
