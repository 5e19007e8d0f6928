"""Judge a model or its predictions, and fill a report."""

import numpy as np
import torch
from scipy import sparse

from sklearn_constrained._audit.any_model import given_predictions, predictions_of
from sklearn_constrained._audit.judgement import Described, Findings, Judgement
from sklearn_constrained._audit.report import ConstraintSummary, ViolationReport
from sklearn_constrained._core.rules.bound_rules import TOLERANCE, BoundRules
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._core.rules.tally import Tally
from sklearn_constrained._utils.types import LabelNames


def violation_report(
    estimator: object,
    X: object,
    y: object = None,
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
        a rule on recall is not measurable.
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
    y_pred: object,
    *,
    constraints: Constraints,
    label_names: LabelNames = None,
    X: object = None,
    y_true: object = None,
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
        Needed for a rule on recall, and to count the violations of the gold labels.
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
    predictions = given_predictions(y_pred, y_true, X, Rules(constraints), label_names)
    return _report(
        Judgement(
            predictions,
            None,
            has_targets=y_true is not None,
            tolerance=tolerance,
        )
    )


@torch.no_grad()
def _report(judgement: Judgement) -> ViolationReport:
    rules = judgement.rules
    findings = _count(judgement)
    for rule in judgement.aggregates:
        excesses = rule.audited(judgement.all_predictions).tolist()
        for own, excess in zip(findings.rows_of(rule), excesses, strict=True):
            count = int(excess > TOLERANCE)
            own.update(count=count, rate=max(excess, 0.0), gap=excess, gold=None)
    for kind in dict.fromkeys(type(x) for x in rules.rules if isinstance(x, Described)):
        kind.describe(rules.of_kind(kind), findings)
    sizes, samples, places = map(np.concatenate, zip(*findings.broken, strict=True))
    n_rules = len(rules)
    broken = sparse.coo_array(
        (sizes, (samples, places)), (judgement.n_samples, n_rules)
    )
    largest = np.zeros(n_rules)
    np.maximum.at(largest, places, sizes)
    are_numbers = not rules.scope.is_discrete
    predictions = judgement.predictions
    head = predictions.head
    guaranteed = {*head.enforced, *head.promised}
    summaries = {}
    for name, row, most in zip(
        rules.names, findings.rows, largest.tolist(), strict=True
    ):
        multiplier = predictions.multipliers.get(name)
        status = "only counted" if multiplier is None else "only trained on"
        # Behind a Pipeline, a rule may be enforced on other columns than the audit reads.
        if name in guaranteed and not row["count"]:
            status = "guaranteed"
        row.setdefault("status", status)
        summaries[name] = ConstraintSummary(
            **row, multiplier=multiplier, largest=most if are_numbers else None
        )
    tolerance = "default" if judgement.tolerance is None else judgement.tolerance
    return ViolationReport(
        summaries, broken, findings.tables, tolerance if are_numbers else None
    )


def _count(judgement: Judgement) -> Findings:
    """Count what each sample breaks."""
    rules = judgement.rules
    predicted = Tally(rules)
    gold = Tally(rules)
    soft = np.zeros(len(rules))
    size = 0
    n_samples = judgement.n_samples
    classes = np.full(n_samples, -1)
    broken: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    for rows, n_units, hard_p, soft_p, known, _, codes in judgement:
        amounts = predicted.add(hard_p)
        breaking, columns = amounts.nonzero()
        if len(breaking) and not rules.scope.is_discrete:
            amounts = _amounts(rules, soft_p)
        samples, places = np.array([rows[breaking], rules.by_sample[columns]], np.int32)
        # Even empty arrays, one after each chunk, keep the heap from reusing its space.
        if len(breaking) or not broken:
            broken.append((amounts[breaking, columns], samples, places))
        soft += rules.totals(soft_p).cpu().numpy()
        size += n_units
        if codes.ndim == 1:
            classes[rows] = codes
        if known is not None:
            gold.add(*known)
    summaries = [
        {
            "count": int(predicted.instances[k]),
            "rate": float(predicted.samples[k] / n_samples),
            "soft": max(float(soft[k]) / size, 0.0),
            "applied": int(predicted.applied[k]),
            "gold": int(gold.instances[k]) if judgement.has_targets else None,
            "gap": None,
        }
        for k in range(len(rules))
    ]
    return Findings(judgement, predicted, gold, size, classes, broken, summaries)


def _amounts(rules: BoundRules, p: Probabilities) -> np.ndarray:
    """Return the largest value of each of `rules.by_sample`, for each sample."""
    values = (
        x.values(p).reshape(len(p), -1, len(x.names))
        for x in rules.rules
        if not x.is_aggregate
    )
    return torch.cat([x.amax(1) for x in values], 1).cpu().numpy()
