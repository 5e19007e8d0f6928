"""The most broken rules."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ..constraints._rule_set import list_rules
from ..metrics import ViolationReport, violation_report
from ..metrics._predictions import innermost
from ._axes import as_text, new_axes


class ViolationReportDisplay:
    """Bars for the most broken rules, of one model or of several side by side.

    Parameters
    ----------
    reports : ViolationReport or dict
        A dict maps names, such as ``"before"`` and ``"after"``, to reports.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self, reports: ViolationReport | Mapping[str, ViolationReport]
    ) -> None:
        self.reports = reports

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        constraints: Any = None,
        before: Any = None,
        top: int = 10,
        ax: Any = None,
    ) -> Self:
        """Count and draw the violations of an estimator's predictions.

        Parameters
        ----------
        estimator, X, y, constraints
            As in :func:`~sklearn_constrained.metrics.violation_report`.
        before : fitted estimator, default=None
            Another model, which is held to the same constraints.
        top : int, default=10
            How many rules to show.
        ax : matplotlib Axes, default=None

        Returns
        -------
        display : ViolationReportDisplay
        """
        rules = list_rules(constraints or innermost(estimator)[0].constraints)
        after = violation_report(estimator, X, y, constraints=rules)
        if before is None:
            return cls(after).plot(ax=ax, top=top)
        reports = {
            "before": violation_report(before, X, y, constraints=rules),
            "after": after,
        }
        return cls(reports).plot(ax=ax, top=top)

    def plot(self, ax: Any = None, *, top: int = 10) -> Self:
        """Draw the `top` rules on `ax`, or on new axes, and return this display."""
        reports: Any = self.reports
        reports = {"": reports} if isinstance(reports, ViolationReport) else reports
        totals = Counter[str]()
        for report in reports.values():
            totals.update({name: row.count for name, row in report.items()})
        names = [name for name, _ in totals.most_common(top)]
        height = 1.2 + len(names) * (0.12 + 0.14 * len(reports))
        self.ax_ = ax = new_axes(height=height) if ax is None else ax
        self.figure_ = ax.figure
        rows, thickness = np.arange(len(names)), 0.8 / len(reports)
        for i, (label, report) in enumerate(reports.items()):
            counts = [
                report[name].count if name in report else np.nan for name in names
            ]
            bars = ax.barh(
                rows + i * thickness,
                counts,
                thickness,
                label=as_text(f"{label}: {report.total:,} in all"),
            )
            ax.bar_label(bars, padding=2, fontsize="small")
        ax.set_yticks(rows + (0.8 - thickness) / 2, list(map(as_text, names)))
        ax.set(xlabel="violations", xlim=(0, 1.1 * max(ax.dataLim.xmax, 1)))
        ax.yaxis.set_inverted(True)
        if len(reports) > 1:
            ax.legend(fontsize="small")
        return self
