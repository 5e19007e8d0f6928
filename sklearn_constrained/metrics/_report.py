"""A table of which rules are broken, how often, and where."""

import html
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from tabulate import tabulate

from ..constraints._labels import unknown
from ..constraints._rule_set import TOLERANCE
from ..constraints._tally import Tally
from ._predictions import Predictions

_SHOWN_ROWS = 20


@dataclass(frozen=True)
class ConstraintSummary:
    """One row of a :class:`ViolationReport`.

    Attributes
    ----------
    count : int
        The broken instances. For a rate rule, 1 if it is broken.
    rate : float
        The share of samples that break it. For a rate rule, its excess.
    soft : float
        The mean violation by the probabilities, per sample or word, which training
        lowers.
    applied : int
        The instances whose premise was predicted. For a callable, the samples.
    gold : int or None
        The instances that fully labelled samples break themselves. None without y, and
        for a rate rule.
    multiplier : float or None
        None if the estimator was not trained on this constraint.
    group_rates : dict or None
        The rate in each group, for a built-in rate rule.
    """

    count: int
    rate: float
    soft: float
    applied: int
    gold: int | None
    multiplier: float | None
    group_rates: Mapping[Any, float] | None


class ViolationReport(Mapping[str, ConstraintSummary]):
    """The result of :func:`violation_report`: a mapping from names to summaries.

    Printed, or shown in a notebook, it lists the most broken constraints.

    Attributes
    ----------
    total : int
        The broken instances of all constraints.
    n_samples : int
        The samples that were checked.
    n_violating : int
        Those that break any per-sample constraint.
    """

    def __init__(
        self, summaries: dict[str, ConstraintSummary], broken: sparse.coo_array
    ) -> None:
        self._summaries, self._broken = summaries, broken.tocsc()
        self.total = sum(summary.count for summary in summaries.values())
        self.n_samples, self.n_violating = broken.shape[0], len(np.unique(broken.row))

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

        rows = [asdict(summary) for summary in self._summaries.values()]
        return pandas.DataFrame(rows, index=pandas.Index(list(self), name="constraint"))

    def _view(self) -> tuple[str, list[dict[str, str]]]:
        title = (
            f"{self.total} violations; {self.n_violating} of {self.n_samples} samples "
            "break a rule."
        )
        if len(self) > _SHOWN_ROWS:
            title += f" The {_SHOWN_ROWS} most broken of {len(self)} constraints:"
        worst = sorted(self.items(), key=lambda item: (-item[1].count, -item[1].soft))
        rows = [
            {"constraint": name, **asdict(summary)}
            for name, summary in worst[:_SHOWN_ROWS]
        ]
        columns = [key for key in rows[0] if any(row[key] is not None for row in rows)]
        return title, [{key: _format(row[key]) for key in columns} for row in rows]

    def __repr__(self) -> str:
        title, rows = self._view()
        return f"{title}\n{tabulate(rows, 'keys', disable_numparse=True)}"

    def _repr_html_(self) -> str:
        title, rows = self._view()
        # The "html" format escapes the cells.
        table = tabulate(rows, "keys", "html", disable_numparse=True)
        return f"<p>{html.escape(title)}</p>{table}"


def _format(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{group}: {rate:.3f}" for group, rate in value.items())
    if isinstance(value, float):
        return f"{value:.3g}"
    return "" if value is None else str(value)


@torch.no_grad()
def violation_report(
    estimator: Any, X: Any, y: Any = None, *, constraints: Any = None
) -> ViolationReport:
    """Find out which constraints an estimator's predictions break, and why.

    Parameters
    ----------
    estimator : fitted estimator
        Alone, in a Pipeline or in a search.
    X : samples
        As ``predict`` takes them.
    y : targets, default=None
        If given, the report tells how often the gold labels break each constraint.
    constraints : callable or list of callables, default=None
        None means the estimator's own.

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
    predictions = Predictions(estimator, X, y, constraints)
    rules = predictions.rules
    predicted, gold = Tally(rules), Tally(rules)
    soft, size, places = np.zeros(len(rules)), 0, []
    for chunk in predictions:
        rows, columns = predicted.add(chunk.hard).nonzero()
        places.append(np.stack([chunk.rows[rows], columns]).astype(np.int32))
        soft += rules.totals(chunk.soft).cpu().numpy()
        size += chunk.size
        if chunk.gold is not None:
            gold.add(*chunk.gold)

    counts, rates = predicted.instances, predicted.samples / predicted.n_samples
    group_rates: list[Any] = [None] * len(rules)
    for rule, span, p in predictions.rates():
        excess = rule.values(p).numpy()
        counts[span], rates[span] = excess > TOLERANCE, excess.clip(min=0)
        group_rates[span] = [rule.group_rates(p)] * len(excess)

    fitted = predictions.estimator
    multipliers = dict(
        zip(fitted.constraint_names_, fitted.multipliers_.tolist(), strict=True)
    )
    summaries = {
        name: ConstraintSummary(
            count=int(counts[k]),
            rate=float(rates[k]),
            soft=max(float(soft[k]) / size, 0.0),
            applied=int(predicted.applied[k]),
            gold=None if y is None or is_rate else int(gold.instances[k]),
            multiplier=multipliers.get(name),
            group_rates=group_rates[k],
        )
        for k, (name, is_rate) in enumerate(
            zip(rules.names, rules.is_rate.tolist(), strict=True)
        )
    }
    rows, columns = np.concatenate(places, axis=1)
    shape = predicted.n_samples, len(rules)
    return ViolationReport(
        summaries, sparse.coo_array((np.ones(len(rows), bool), (rows, columns)), shape)
    )
