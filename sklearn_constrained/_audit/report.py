"""A table of which rules are broken, how often, and where."""

import html
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse
from tabulate import tabulate

from sklearn_constrained._features.heuristics.bound import HeuristicSummary
from sklearn_constrained._features.rates.audit import GroupRate
from sklearn_constrained._storage.migration import upgraded_report, upgraded_summary
from sklearn_constrained._utils.markup import printable
from sklearn_constrained._utils.names import unknown

_SHOWN_ROWS = 20


@dataclass(frozen=True)
class ConstraintSummary:
    """One row of a :class:`ViolationReport`.

    Attributes
    ----------
    count : int
        The broken instances. For a rate rule, 1 if it is broken. For ``Per``, the groups.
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
        "guaranteed" if the estimator enforces it, "calibrated" for a rate that holds with a
        confidence, "only trained on" if the fit knew it, "heuristic", or else "only counted".
    largest : float or None
        For numbers, the size of the worst violation, in the rule's own units.
    interval : tuple or None
        For a built-in rate, the 95% interval of `gap`.
    """

    count: int
    rate: float
    soft: float
    applied: int
    gold: int | None
    multiplier: float | None
    gap: float | None
    status: str
    largest: float | None
    interval: tuple[float, float] | None = None

    def __setstate__(self, state: dict[str, object]) -> None:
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
    tolerance : float, "default" or None
        For numbers, by how much a rule could be missed without counting as broken.
    """

    def __init__(
        self,
        summaries: dict[str, ConstraintSummary],
        broken: sparse.coo_array,
        tables: Mapping[str, dict[str, Any]],
        tolerance: float | str | None,
    ) -> None:
        self.rates: dict[str, list[GroupRate]] = tables["rates"]
        self._outcomes: dict[str, Hashable] = tables["outcomes"]
        self.heuristics: dict[str, HeuristicSummary] = tables["heuristics"]
        self._summaries = summaries
        self._broken = broken.tocsc()
        self.tolerance = tolerance
        is_strict = np.array([name not in self.heuristics for name in summaries], bool)
        self.total = sum(x.count for x in compress(summaries.values(), is_strict))
        self.n_samples = broken.shape[0]
        self.n_violating = len(np.unique(broken.row[is_strict[broken.col]]))

    def __setstate__(self, state: dict[str, object]) -> None:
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
        return self._column(name).indices.astype(np.intp)

    def sizes(self, name: str) -> np.ndarray:
        """Return for each of :meth:`instances` how far a number is off, or how many break."""
        return self._column(name).data.astype(float)

    def _column(self, name: str) -> sparse.csc_array:
        self[name]  # This raises for an unknown name.
        return self._broken[:, [list(self).index(name)]].sorted_indices()

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row for each constraint."""
        import pandas

        rows = {name: asdict(row) for name, row in self.items()}
        for name, summary in self.heuristics.items():
            rows[name] |= summary._asdict()
        index = pandas.Index(list(rows), name="constraint")
        return pandas.DataFrame(list(rows.values()), index=index)

    def _tables(self) -> list[tuple[str, list[dict[str, str]]]]:
        """List the parts of the printed report, each a title and some rows."""
        heuristics = self.heuristics
        by_sample = []
        by_rate = []
        for name, summary in self.items():
            if summary.gap is not None:
                by_rate.append((name, summary))
            elif name not in heuristics:
                by_sample.append((name, summary))
        tables = []
        n_missed = sum(x.count for _, x in by_rate)
        missed = f"{n_missed} of {len(by_rate)} bounds on rates are exceeded."
        if by_sample:
            title = f"{self.total} violations; {self.n_violating} of {self.n_samples} samples"
            title += f" break a rule, and {missed}" if by_rate else " break a rule."
            tolerance = "a millionth" if self.tolerance == "default" else self.tolerance
            if tolerance is not None:
                title += f" The tolerance is {tolerance}."
            if len(by_sample) > _SHOWN_ROWS:
                title += (
                    f" The {_SHOWN_ROWS} most broken of {len(by_sample)} constraints:"
                )
            by_sample.sort(key=lambda item: (-item[1].count, -item[1].soft))
            rows = [{"constraint": n, **asdict(x)} for n, x in by_sample[:_SHOWN_ROWS]]
            tables.append((title, rows))
        if by_rate:
            by_rate.sort(key=_worst_first)
            rows = [_rate_row(n, x) for n, x in by_rate[:_SHOWN_ROWS]]
            tables.append(("Rates:" if by_sample else missed, rows))
        if heuristics:
            rows = [{"heuristic": n, **x._asdict()} for n, x in heuristics.items()]
            key = "agreement" if rows[0]["accuracy"] is None else "accuracy"
            rows.sort(key=lambda row: (math.isnan(row[key]), row[key]))
            title = f"{len(rows)} heuristics, those of the lowest {key} first:"
            tables.append((title, rows[:_SHOWN_ROWS]))
        for name, rates in self.rates.items():
            outcome = f", of {self._outcomes[name]!r}" if name in self._outcomes else ""
            title = f"{name}{outcome}, with 95% intervals:"
            tables.append((title, [rate._asdict() for rate in rates]))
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


def _worst_first(item: tuple[str, ConstraintSummary]) -> tuple[bool, float, float]:
    """Order rates: those that cannot be measured, and then by excess and by gap."""
    _, summary = item
    excess = summary.rate
    return not math.isnan(excess), -excess, -(summary.gap or 0)


def _rate_row(name: str, summary: ConstraintSummary) -> dict[str, object]:
    ends = (f"{x:.3g}" for x in summary.interval or () if not math.isnan(x))
    return {
        "constraint": name,
        "gap or rate": summary.gap,
        "95% interval": " to ".join(ends) or None,
        "excess": summary.rate,
        "multiplier": summary.multiplier,
        "status": summary.status,
    }


def _formatted(rows: Sequence[Mapping[str, object]]) -> list[dict[str, str]]:
    def text(value: object) -> str:
        if isinstance(value, float):
            return "not measurable" if math.isnan(value) else f"{value:.3g}"
        return "" if value is None else printable(str(value))

    columns = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    return [{key: text(row[key]) for key in columns} for row in rows]
