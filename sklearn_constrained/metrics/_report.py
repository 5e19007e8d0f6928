"""A table of which rules are broken, how often, and where."""

import html
import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import compress
from typing import Any

import numpy as np
import torch
from scipy import sparse
from tabulate import tabulate

from .._storage import upgraded_report, upgraded_summary
from .._utils import LabelNames, printable, unknown
from ..constraints import (
    TOLERANCE,
    BoundMonotone,
    BoundRate,
    BoundShares,
    Constraints,
    Tally,
)
from ._any_model import given_predictions, predictions_of
from ._heuristics import HeuristicSummary, heuristic_summaries
from ._predictions import Judgement, Predictions
from ._rates import GroupRate, excesses, group_rates

_SHOWN_ROWS = 20


@dataclass(frozen=True)
class ConstraintSummary:
    """One row of a :class:`ViolationReport`.

    Attributes
    ----------
    count : int
        The broken instances. For a rate rule, 1 if it is broken.
    rate : float
        The share of samples that break it. For a rate rule its excess, which is NaN if
        a group is absent.
    soft : float
        The mean violation by the probabilities, per sample or word, which training
        lowers.
    applied : int
        The instances whose premise was predicted. For a callable, the samples.
    gold : int or None
        The instances that fully labelled samples break themselves. None without y, and
        for a rate or a monotone rule.
    multiplier : float or None
        None if the estimator was not trained on this constraint.
    gap : float or None
        For a rate rule, what its bound limits: the gap between two groups, or the rate.
    status : str
        "guaranteed" if the estimator enforces it, "only trained on" if the fit knew it,
        "heuristic", or else "only counted".
    """

    count: int
    rate: float
    soft: float
    applied: int
    gold: int | None
    multiplier: float | None
    gap: float | None
    status: str

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgraded_summary(state))


class ViolationReport(Mapping[str, ConstraintSummary]):
    """The result of :func:`violation_report`: a mapping from names to summaries.

    Printed, or shown in a notebook, it lists the most broken constraints, and the rates.

    Attributes
    ----------
    total : int
        The broken instances of all constraints but the heuristics, which may be broken.
    n_samples : int
        The samples that were checked.
    n_violating : int
        Those that break any per-sample constraint.
    rates : dict
        For each built-in rate rule a list of :class:`GroupRate`.
    heuristics : dict
        For each :class:`~sklearn_constrained.constraints.Usually` a :class:`HeuristicSummary`.
    """

    def __init__(
        self,
        summaries: dict[str, ConstraintSummary],
        broken: sparse.coo_array,
        rates: dict[str, list[GroupRate]],
        outcomes: dict[str, Hashable],
        heuristics: dict[str, HeuristicSummary],
    ) -> None:
        self.rates, self._outcomes, self.heuristics = rates, outcomes, heuristics
        self._summaries, self._broken = summaries, broken.tocsc()
        is_strict = np.array([name not in heuristics for name in summaries])
        self.total = sum(x.count for x in compress(summaries.values(), is_strict))
        self.n_samples = broken.shape[0]
        self.n_violating = len(np.unique(broken.row[is_strict[broken.col]]))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgraded_report(state))

    def __getitem__(self, name: str) -> ConstraintSummary:
        if name not in self._summaries:
            raise unknown("constraint", name, self._summaries)
        return self._summaries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._summaries

    def __iter__(self) -> Iterator[str]:
        return iter(self._summaries)

    def __len__(self) -> int:
        return len(self._summaries)

    def instances(self, name: str) -> np.ndarray:
        """Return the positions in X of the samples that break a constraint."""
        if name not in self:
            raise unknown("constraint", name, self)
        column = list(self).index(name)
        return np.sort(self._broken[:, [column]].indices).astype(np.intp)

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row for each constraint."""
        import pandas

        rows = [
            asdict(row)
            | (self.heuristics[name]._asdict() if name in self.heuristics else {})
            for name, row in self.items()
        ]
        return pandas.DataFrame(rows, index=pandas.Index(list(self), name="constraint"))

    def _tables(self) -> list[tuple[str, list[dict[str, str]]]]:
        """List the parts of the printed report, each a title and some rows."""
        by_sample = [
            (n, row)
            for n, row in self.items()
            if row.gap is None and n not in self.heuristics
        ]
        by_rate = [(n, row) for n, row in self.items() if row.gap is not None]
        tables = []
        if by_sample:
            total = sum(row.count for _, row in by_sample)
            title = (
                f"{total} violations; {self.n_violating} of {self.n_samples} samples "
                "break a rule."
            )
            if len(by_sample) > _SHOWN_ROWS:
                title += (
                    f" The {_SHOWN_ROWS} most broken of {len(by_sample)} constraints:"
                )
            by_sample.sort(key=lambda item: (-item[1].count, -item[1].soft))
            tables.append(
                (
                    title,
                    [
                        {"constraint": n, **asdict(row)}
                        for n, row in by_sample[:_SHOWN_ROWS]
                    ],
                )
            )
        if by_rate:
            by_rate.sort(
                key=lambda item: (
                    not math.isnan(item[1].rate),
                    -item[1].rate,
                    -(item[1].gap or 0),
                )
            )
            title = (
                f"{sum(row.count for _, row in by_rate)} of {len(by_rate)} bounds on "
                "rates are exceeded."
            )
            rows = [
                {
                    "constraint": n,
                    "gap or rate": row.gap,
                    "excess": row.rate,
                    "multiplier": row.multiplier,
                    "status": row.status,
                }
                for n, row in by_rate[:_SHOWN_ROWS]
            ]
            tables.append((title, rows))
        if self.heuristics:
            rows = [{"heuristic": n, **x._asdict()} for n, x in self.heuristics.items()]
            key = "agreement" if rows[0]["accuracy"] is None else "accuracy"
            rows.sort(key=lambda row: np.nan_to_num(row[key], nan=2))
            title = f"{len(rows)} heuristics, those of the lowest {key} first:"
            tables.append((title, rows[:_SHOWN_ROWS]))
        for name, rates in self.rates.items():
            outcome = f", of {self._outcomes[name]!r}" if name in self._outcomes else ""
            tables.append(
                (
                    f"{name}{outcome}, with 95% intervals:",
                    [rate._asdict() for rate in rates],
                )
            )
        return [(printable(title), _formatted(rows)) for title, rows in tables]

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{title}\n{tabulate(rows, 'keys', disable_numparse=True)}"
            for title, rows in self._tables()
        )

    def _repr_html_(self) -> str:
        # The "html" format escapes the cells.
        return "".join(
            f"<p>{html.escape(title)}</p>"
            + tabulate(rows, "keys", "html", disable_numparse=True)
            for title, rows in self._tables()
        )


def _formatted(rows: list[dict[str, Any]]) -> list[dict[str, str]]:
    def text(value: object) -> str:
        if isinstance(value, float):
            return "not measurable" if math.isnan(value) else f"{value:.3g}"
        return "" if value is None else printable(str(value))

    columns = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    return [{key: text(row[key]) for key in columns} for row in rows]


def violation_report(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    constraints: Constraints = None,
    label_names: LabelNames = None,
) -> ViolationReport:
    """Find out which constraints an estimator's predictions break, and why.

    Parameters
    ----------
    estimator : fitted estimator
        Any classifier, or a tagger or parser; alone, in a Pipeline or in a search. What is
        judged is what its ``predict`` returns.
    X : samples
        As ``predict`` takes them.
    y : targets, default=None
        If given, the report tells how often the gold labels break each constraint.
    constraints : rule, str or list of them, default=None
        None means the estimator's own.
    label_names : list, default=None
        The names of the columns that a classifier from another library predicts. By
        default those of y, if it is a DataFrame.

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
    return _report(Judgement(predictions, constraints, has_targets=y is not None))


def violation_report_from_predictions(
    y_pred: Any,
    *,
    constraints: Constraints,
    label_names: LabelNames = None,
    X: Any = None,
    y_true: Any = None,
) -> ViolationReport:
    """Find out which constraints an array of predictions breaks.

    Parameters
    ----------
    y_pred : array-like, sparse matrix or DataFrame
        Classes, 0/1 labels, or a class for each output. For sentences, the tags or the tree
        of each.
    constraints : rule, str or list of them
    label_names : list or dict, default=None
        The names of the columns, or all classes. By default those that `y_pred` and
        `y_true` show.
    X : array-like or DataFrame, default=None
        The columns that rules read, or the sentences.
    y_true : array-like, default=None
        Needed for a rate such as recall, and to count the violations of the gold labels.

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
    return _report(Judgement(predictions, constraints, has_targets=y_true is not None))


@torch.no_grad()
def _report(judgement: Judgement) -> ViolationReport:
    rules = judgement.rules
    predicted, gold = Tally(rules), Tally(rules)
    soft, size, places = np.zeros(len(rules)), 0, []
    classes = np.full(judgement.n_samples, -1)
    for chunk in judgement:
        rows, columns = predicted.add(chunk.hard).nonzero()
        places.append(np.stack([chunk.rows[rows], columns]).astype(np.int32))
        soft += rules.totals(chunk.soft).cpu().numpy()
        size += chunk.size
        if chunk.codes.ndim == 1:
            classes[chunk.rows] = chunk.codes
        if chunk.gold is not None:
            gold.add(*chunk.gold)

    counts, shares = predicted.instances, predicted.samples / judgement.n_samples
    gaps: list[Any] = [None] * len(rules)
    rates, outcomes, predictions = {}, {}, judgement.predictions
    for rule, span, p in judgement.rates():
        excess = excesses(rule, p)
        counts[span] = excess > TOLERANCE
        shares[span] = excess.clip(min=0)
        gaps[span] = excess.tolist()
        if isinstance(rule, BoundRate):
            rates[rule.title] = group_rates(rule, p)
            outcomes[rule.title] = predictions.outputs.labels.keys[rule.label]
            gaps[span] = rule.limited(excess).tolist()
        elif isinstance(rule, BoundShares):
            gaps[span] = rule.measure(p).tolist()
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
            status="heuristic"
            if rules.is_heuristic[k]
            else _status(name, predictions, is_broken=counts[k] > 0),
        )
        for k, (name, is_rate) in enumerate(
            zip(rules.names, rules.is_rate.tolist(), strict=True)
        )
    }
    rows, columns = np.concatenate(places, axis=1)
    broken = sparse.coo_array(
        (np.ones(len(rows), bool), (rows, columns)), (judgement.n_samples, len(rules))
    )
    heuristics = heuristic_summaries(judgement, predicted, gold, classes, size)
    return ViolationReport(summaries, broken, rates, outcomes, heuristics)


def _status(name: str, predictions: Predictions, *, is_broken: bool) -> str:
    # Behind a Pipeline, a rule may be enforced on other columns than the audit reads.
    if name in predictions.guaranteed and not is_broken:
        return "guaranteed"
    return "only trained on" if name in predictions.multipliers else "only counted"
