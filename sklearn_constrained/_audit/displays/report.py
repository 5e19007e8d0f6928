"""The most broken rules."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from sklearn_constrained._audit.any_model import stated
from sklearn_constrained._audit.audit import violation_report
from sklearn_constrained._audit.displays.axes import escaped, new_axes
from sklearn_constrained._audit.report import ViolationReport
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.rules.rules import list_rules
from sklearn_constrained._utils.types import LabelNames


class ViolationReportDisplay:
    """Bars for the most broken rules, of one model or of several side by side.

    A rule on single samples shows its count of violations. A rate shows the gap or the rate
    that it bounds, on a scale of its own.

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
        constraints: Constraints = None,
        before: Any = None,
        label_names: LabelNames = None,
        top: int = 10,
        ax: Any = None,
    ) -> Self:
        """Count and draw the violations of an estimator's predictions.

        Parameters
        ----------
        estimator, X, y, constraints, label_names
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
        rules = list_rules(
            stated(estimator, "constraints") if constraints is None else constraints
        )
        options: dict[str, Any] = {"constraints": rules, "label_names": label_names}
        after = violation_report(estimator, X, y, **options)
        if before is None:
            return cls(after).plot(ax=ax, top=top)
        reports = {
            "before": violation_report(before, X, y, **options),
            "after": after,
        }
        return cls(reports).plot(ax=ax, top=top)

    def plot(self, ax: Any = None, *, top: int = 10) -> Self:
        """Draw the `top` rules on `ax`, or on new axes, and return this display."""
        reports: Any = self.reports
        reports = {"": reports} if isinstance(reports, ViolationReport) else reports
        counts = Counter[str]()
        gaps = Counter[str]()
        for report in reports.values():
            for name, row in report.items():
                if row.gap is None:
                    counts[name] += row.count
                # Of the two orders of a pair of groups, the one with a positive gap is shown.
                elif not row.gap < 0 or not name.startswith(tuple(report.rates)):
                    gaps[name] += np.nan_to_num(row.rate, nan=1) + 1e-9
        rates = [
            name for name, _ in gaps.most_common(max(top // 2, 1) if counts else top)
        ]
        names = [name for name, _ in counts.most_common(top - len(rates))] + rates
        height = 1.2 + len(names) * (0.12 + 0.14 * len(reports))
        self.ax_ = ax = new_axes(height=height) if ax is None else ax
        self.figure_ = ax.figure
        rate_ax = ax.twiny() if rates and counts else ax
        n_counts = len(names) - len(rates)
        thickness = 0.8 / len(reports)
        for i, (label, report) in enumerate(reports.items()):
            rows = np.arange(len(names)) + i * thickness
            summaries = [report.get(name) if name in report else None for name in names]
            text = (
                f"{label}: {sum(x.count for x in report.values() if x.gap is None):,} in all"
                if counts
                else label
            )
            style = {"height": thickness, "color": f"C{i}"}
            if counts:
                values = [
                    np.nan if row is None else row.count for row in summaries[:n_counts]
                ]
                bars = ax.barh(rows[:n_counts], values, label=escaped(text), **style)
                ax.bar_label(bars, padding=2, fontsize="small")
            if rates:
                values = [
                    np.nan if row is None else row.gap for row in summaries[n_counts:]
                ]
                bars = rate_ax.barh(
                    rows[n_counts:],
                    np.nan_to_num(values),
                    label=None if counts else escaped(text),
                    **style,
                )
                texts = [
                    "not measurable" if np.isnan(x) else f"{x:.3f}" for x in values
                ]
                rate_ax.bar_label(bars, texts, padding=2, fontsize="small")
        ax.set_yticks(
            np.arange(len(names)) + (0.8 - thickness) / 2, list(map(escaped, names))
        )
        if counts:
            ax.set(xlabel="violations", xlim=(0, 1.1 * max(ax.dataLim.xmax, 1)))
        if rates:
            rate_ax.set(
                xlabel="gap or rate",
                xlim=(
                    min(rate_ax.dataLim.xmin, 0),
                    1.15 * max(rate_ax.dataLim.xmax, 0.05),
                ),
            )
        ax.yaxis.set_inverted(True)
        if len(reports) > 1:
            ax.legend(fontsize="small")
        return self
