"""Judge a model or its predictions, and fill a report."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

from sklearn_constrained._audit.any_model import given_predictions, predictions_of
from sklearn_constrained._audit.judgement import Judgement
from sklearn_constrained._audit.predictions import Predictions
from sklearn_constrained._audit.report import ConstraintSummary, ViolationReport
from sklearn_constrained._core.rules.bound_rules import TOLERANCE, RuleSet
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.rules.tally import Tally
from sklearn_constrained._features.across_rows.rules import BoundPer
from sklearn_constrained._features.heuristics.audit import heuristic_summaries
from sklearn_constrained._features.heuristics.class_shares import BoundShares
from sklearn_constrained._features.monotone.rules import BoundMonotone
from sklearn_constrained._features.rates.audit import excesses, group_rates, intervals
from sklearn_constrained._features.rates.measures import BoundRate
from sklearn_constrained._utils.types import LabelNames


def violation_report(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    constraints: Constraints = None,
    label_names: LabelNames = None,
    tolerance: float | None = None,
) -> ViolationReport:
    """Find out which constraints an estimator's predictions break, and why.

    Parameters
    ----------
    estimator : fitted estimator
        Any classifier or regressor, or a tagger or parser; alone, in a Pipeline or in a
        search. What is judged is what its ``predict`` returns.
    X : samples
        As ``predict`` takes them.
    y : targets, default=None
        If given, the report tells how often the gold labels break each constraint. Without it,
        a rate such as recall is not measurable.
    constraints : rule, str or list of them, default=None
        None means the estimator's own.
    label_names : list, default=None
        The names of the columns that a model from another library predicts. By
        default those of y, if it is a DataFrame.
    tolerance : float, default=None
        For numbers: by how much a rule may be missed, in its own units. None means a millionth,
        which for a linear rule is that share of the size of its terms.

    Returns
    -------
    report : ViolationReport

    Examples
    --------
    >>> from sklearn_constrained import ConstrainedNeuralClassifier
    >>> X = [[-2.0], [-1.0], [1.0], [2.0]]
    >>> model = ConstrainedNeuralClassifier(random_state=0).fit(X, ["a", "a", "a", "b"])
    >>> def never_b(p):
    ...     return p["b"]
    >>> report = violation_report(model, X, constraints=never_b)
    >>> report.total, report["never_b"].rate, report.instances("never_b")
    (1, 0.25, array([3]))
    """
    predictions = predictions_of(estimator, X, y, constraints, label_names)
    return _report(
        Judgement(
            predictions, constraints, has_targets=y is not None, tolerance=tolerance
        )
    )


def violation_report_from_predictions(
    y_pred: Any,
    *,
    constraints: Constraints,
    label_names: LabelNames = None,
    X: Any = None,
    y_true: Any = None,
    tolerance: float | None = None,
) -> ViolationReport:
    """Find out which constraints an array of predictions breaks.

    Parameters
    ----------
    y_pred : array-like, sparse matrix or DataFrame
        Classes, 0/1 labels, a class for each output, or numbers. For sentences, the tags or
        the tree of each.
    constraints : rule, str or list of them
    label_names : list or dict, default=None
        The names of the columns, or all classes. By default those that `y_pred` and
        `y_true` show.
    X : array-like or DataFrame, default=None
        The columns that rules read, or the sentences.
    y_true : array-like, default=None
        Needed for a rate such as recall, and to count the violations of the gold labels.
    tolerance : float, default=None
        As in :func:`violation_report`.

    Returns
    -------
    report : ViolationReport

    Examples
    --------
    >>> report = violation_report_from_predictions(
    ...     [[1, 1], [1, 0]], constraints="puppy -> dog", label_names=["puppy", "dog"]
    ... )
    >>> report.total, report.n_samples
    (1, 2)
    """
    predictions = given_predictions(y_pred, y_true, X, constraints, label_names)
    return _report(
        Judgement(
            predictions,
            constraints,
            has_targets=y_true is not None,
            tolerance=tolerance,
        )
    )


@torch.no_grad()
def _report(judgement: Judgement) -> ViolationReport:
    rules = judgement.rules
    predicted = Tally(rules)
    gold = Tally(rules)
    soft = np.zeros(len(rules))
    size = 0
    places = []
    are_numbers = judgement.predictions.outputs.unit == "number"
    sizes = []
    classes = np.full(judgement.n_samples, -1)
    for chunk in judgement:
        amounts = predicted.add(chunk.hard)
        rows, columns = amounts.nonzero()
        if are_numbers and len(rows):
            amounts = _amounts(rules, chunk.soft)
        sizes.append(amounts[rows, columns])
        places.append(
            np.stack([chunk.rows[rows], rules.by_sample[columns]]).astype(np.int32)
        )
        soft += rules.totals(chunk.soft).cpu().numpy()
        size += chunk.size
        if chunk.codes.ndim == 1:
            classes[chunk.rows] = chunk.codes
        if chunk.gold is not None:
            gold.add(*chunk.gold)

    counts = predicted.instances
    shares = predicted.samples / judgement.n_samples
    gaps: list[Any] = [None] * len(rules)
    bounds = gaps.copy()
    calibrated = list[str]()
    rates = {}
    outcomes = {}
    predictions = judgement.predictions
    for rule, span, p in judgement.rates():
        excess = excesses(rule, p)
        counts[span] = excess > TOLERANCE
        shares[span] = excess.clip(min=0)
        gaps[span] = excess.tolist()
        if isinstance(rule, BoundRate):
            rates[rule.title] = group_rates(rule, p)
            outcomes[rule.title] = predictions.outputs.labels.keys[rule.label]
            gaps[span] = rule.limited(*rule.measure(p)).tolist()
            bounds[span] = intervals(rule, rates[rule.title])
            calibrated += rule.names * (rule.title in predictions.calibrated)
        elif isinstance(rule, BoundPer):
            numbers, is_broken = rule.broken(p)
            rows = np.flatnonzero(is_broken[numbers])
            places.append(
                np.stack([rows, np.full(len(rows), span.start)]).astype(np.int32)
            )
            sizes.append(np.ones(len(rows)))
            counts[span] = is_broken.sum()
            gaps[span] = [None]
            soft[span] = 0
            predicted.applied[span] = len(np.unique(numbers[numbers >= 0]))
        elif isinstance(rule, BoundShares):
            gaps[span] = rule.measure(p).tolist()
    rows, columns = np.concatenate(places, axis=1)
    broken = sparse.coo_array(
        (np.concatenate(sizes), (rows, columns)), (judgement.n_samples, len(rules))
    )
    largest = np.zeros(len(rules))
    np.maximum.at(largest, columns, broken.data)
    is_monotone = rules.spread([isinstance(x, BoundMonotone) for x in rules.rules])
    summaries = {
        name: ConstraintSummary(
            count=int(counts[k]),
            rate=float(shares[k]),
            soft=max(float(soft[k]) / size, 0.0),
            applied=int(predicted.applied[k]),
            gold=int(gold.instances[k])
            if judgement.has_targets and not (is_rate or is_monotone[k])
            else None,
            multiplier=predictions.multipliers.get(name),
            gap=gaps[k],
            interval=bounds[k],
            largest=float(largest[k]) if are_numbers else None,
            status="heuristic"
            if rules.is_heuristic[k]
            else "calibrated"
            if name in calibrated
            else _status(name, predictions, is_broken=counts[k] > 0),
        )
        for k, (name, is_rate) in enumerate(
            zip(rules.names, rules.is_rate.tolist(), strict=True)
        )
    }
    heuristics = heuristic_summaries(judgement, predicted, gold, classes, size)
    tolerance = "default" if judgement.tolerance is None else judgement.tolerance
    return ViolationReport(
        summaries,
        broken,
        rates,
        outcomes,
        heuristics,
        tolerance if are_numbers else None,
    )


def _amounts(rules: RuleSet, p: Probabilities) -> np.ndarray:
    """Return the largest value of each of `rules.by_sample`, for each sample."""
    values = (
        x.values(p).reshape(len(p), -1, len(x.names))
        for x in rules.rules
        if not x.is_rate
    )
    return torch.cat([x.amax(1) for x in values], 1).cpu().numpy()


def _status(name: str, predictions: Predictions, *, is_broken: bool) -> str:
    # Behind a Pipeline, a rule may be enforced on other columns than the audit reads.
    if name in predictions.guaranteed and not is_broken:
        return "guaranteed"
    return "only trained on" if name in predictions.multipliers else "only counted"
