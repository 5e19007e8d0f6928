"""The trade-off between score and violations in a search."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..model_selection import BestFeasible, _mean_test_scores
from ._axes import as_text, new_axes


class SearchDisplay:
    """Each candidate's score against its violations. Use :meth:`from_estimator`.

    Parameters
    ----------
    scores, violations : array-like of shape (n_candidates,)
        Means over the folds. Violations are 0 or more.
    chosen : int, default=None
        The position of the refitted candidate.
    tolerance : float, default=None
        Drawn as a line.
    score_name : str, default="score"
        The label of the vertical axis.

    Attributes
    ----------
    pareto_front_ : ndarray of int
        The candidates that no other beats on both counts, least violating first.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        *,
        scores: object,
        violations: object,
        chosen: int | None = None,
        tolerance: float | None = None,
        score_name: str = "score",
    ) -> None:
        self.scores, self.violations = np.asarray(scores), np.asarray(violations)
        self.chosen, self.tolerance, self.score_name = chosen, tolerance, score_name

    @classmethod
    def from_estimator(
        cls,
        search: Any,
        *,
        score: str | None = None,
        violations: str | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw a fitted search.

        Parameters
        ----------
        search : GridSearchCV or similar
            With a score and a violation scorer.
        score, violations : str, default=None
            The names of the scorers. None takes them from ``best_feasible``, or else
            means the one that ``refit`` names, and ``"violations"``.
        ax : matplotlib Axes, default=None

        Returns
        -------
        display : SearchDisplay
        """
        check_is_fitted(search, "cv_results_")
        rule = search.refit
        if not isinstance(rule, BestFeasible):
            rule = BestFeasible(
                rule if isinstance(rule, str) else "score", "violations", np.nan
            )
        score, violations = score or rule.score, violations or rule.violations
        has_tolerance = violations == rule.violations and not np.isnan(rule.tolerance)
        return cls(
            scores=_mean_test_scores(search.cv_results_, score),
            violations=-_mean_test_scores(search.cv_results_, violations),
            chosen=getattr(search, "best_index_", None),
            tolerance=rule.tolerance if has_tolerance else None,
            score_name=score,
        ).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on new axes, and return this display."""
        self.ax_ = ax = new_axes(width=6) if ax is None else ax
        self.figure_ = ax.figure
        x, y = self.violations, self.scores
        order = np.lexsort((-y, x))
        order = order[~np.isnan(x + y)[order]]
        is_record = np.diff(np.maximum.accumulate(y[order]), prepend=-np.inf) > 0
        self.pareto_front_ = front = order[is_record]
        ax.scatter(x, y, color="0.6", label="candidates")
        ax.step(x[front], y[front], "o-", where="post", label="Pareto front")
        if self.chosen is not None:
            ax.scatter(
                x[self.chosen],
                y[self.chosen],
                s=220,
                facecolor="none",
                edgecolor="C3",
                linewidth=2,
                label="chosen",
            )
        if self.tolerance is not None:
            ax.axvline(self.tolerance, color="grey", linestyle="--", label="tolerance")
        ax.set(xlabel="violations", ylabel=as_text(self.score_name))
        ax.legend(fontsize="small")
        return self
