"""The most broken rules."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from sklearn_constrained._audit.any_model import stated
from sklearn_constrained._audit.audit import violation_report
from sklearn_constrained._audit.displays.axes import escaped, new_figure
from sklearn_constrained._audit.report import ViolationReport
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._utils.types import LabelNames

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
        estimator: object,
        X: object,
        y: object = None,
        *,
        constraints: Constraints = None,
        before: object = None,
        label_names: LabelNames = None,
        top: int = 10,
        ax: "Axes | None" = None,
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
        rules = Rules(
            stated(estimator, "constraints") if constraints is None else constraints
        )
        audit = partial(violation_report, constraints=rules, label_names=label_names)
        after = audit(estimator, X, y)
        reports = (
            after if before is None else {"before": audit(before, X, y), "after": after}
        )
        return cls(reports).plot(ax=ax, top=top)

    def plot(self, ax: "Axes | None" = None, *, top: int = 10) -> Self:
        """Draw the `top` rules on `ax`, or on new axes, and return this display."""
        reports = self.reports
        if isinstance(reports, ViolationReport):
            reports = {"": reports}
        n_reports = len(reports)
        counts, gaps = _totals(reports.values())
        most_rates = max(top // 2, 1) if counts else top
        rates = [name for name, _ in gaps.most_common(most_rates)]
        counted = [name for name, _ in counts.most_common(top - len(rates))]
        names = counted + rates
        positions = np.arange(len(names))
        if ax is None:
            height = 1.2 + len(names) * (0.12 + 0.14 * n_reports)
            ax = new_figure(7, height).subplots()
        self.ax_ = ax
        self.figure_ = ax.figure
        rate_ax = ax.twiny() if rates and counts else ax
        thickness = 0.8 / n_reports
        for i, (label, report) in enumerate(reports.items()):
            count_rows, rate_rows = np.split(positions + i * thickness, [len(counted)])
            color = f"C{i}"
            if counts:
                total = sum(x.count for x in report.values() if x.gap is None)
                values = [report[x].count if x in report else np.nan for x in counted]
                text = escaped(f"{label}: {total:,} in all")
                bars = ax.barh(count_rows, values, thickness, color=color, label=text)
                ax.bar_label(bars, padding=2, fontsize="small")
            if rates:
                shown = [report[x].gap if x in report else None for x in rates]
                sizes = np.array(shown, float)
                bars = rate_ax.barh(
                    rate_rows,
                    np.nan_to_num(sizes),
                    thickness,
                    color=color,
                    label=None if counts else escaped(label),
                )
                texts = ["not measurable" if np.isnan(x) else f"{x:.3f}" for x in sizes]
                rate_ax.bar_label(bars, texts, padding=2, fontsize="small")
        ax.set_yticks(positions + (0.8 - thickness) / 2, list(map(escaped, names)))
        if counts:
            ax.set(xlabel="violations", xlim=(0, 1.1 * max(ax.dataLim.xmax, 1)))
        if rates:
            limits = rate_ax.dataLim
            xlim = min(limits.xmin, 0), 1.15 * max(limits.xmax, 0.05)
            rate_ax.set(xlabel="gap or rate", xlim=xlim)
        ax.yaxis.set_inverted(True)
        if n_reports > 1:
            ax.legend(fontsize="small")
        return self


def _totals(reports: Iterable[ViolationReport]) -> tuple[Counter[str], Counter[str]]:
    """Add up over the reports how far each rule on samples is broken, and each rate."""
    counts = Counter[str]()
    gaps = Counter[str]()
    for report in reports:
        for name, row in report.items():
            if row.gap is None:
                counts[name] += row.count
            # Of the two orders of a pair of groups, the one with a positive gap is shown.
            elif not row.gap < 0 or not name.startswith(tuple(report.rates)):
                gaps[name] += np.nan_to_num(row.rate, nan=1) + 1e-9
    return counts, gaps
