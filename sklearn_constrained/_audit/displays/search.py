"""The trade-off between score and violations in a search."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from sklearn_constrained._audit.displays.axes import escaped, new_panels
from sklearn_constrained._audit.model_selection import BestFeasible, _mean_test_scores
from sklearn_constrained._utils.names import unknown

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from sklearn.model_selection._search import BaseSearchCV


class SearchDisplay:
    """Each candidate's score against its violations. Use :meth:`from_estimator`.

    Parameters
    ----------
    scores, violations : array-like of shape (n_candidates,)
        Means over the folds. Violations are 0 or more. If they are None, the scores are
        drawn in the order of the candidates.
    chosen : int, default=None
        The position of the refitted candidate.
    tolerance : float, default=None
        Drawn as a line.
    score_name : str, default="score"
        The label of the vertical axis.
    spreads : pair of array-like of shape (n_candidates,), default=None
        The standard deviations of `scores` and `violations` over the folds, drawn as bars.
    parameters : dict, default=None
        From the name of a parameter to each candidate's value. Each name gets a panel.

    Attributes
    ----------
    pareto_front_ : ndarray of int
        The candidates that no other beats on both counts, least violating first.
    ax_ : matplotlib Axes
        An array of them for several `parameters`.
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
        parameters: Mapping[str, Sequence[object]] | None = None,
        spreads: Sequence[ArrayLike] | None = None,
    ) -> None:
        self.parameters = parameters
        self.spreads = spreads
        self.scores = np.asarray(scores)
        self.violations = None if violations is None else np.asarray(violations)
        self.chosen = chosen
        self.tolerance = tolerance
        self.score_name = score_name

    @classmethod
    def from_estimator(
        cls,
        search: "BaseSearchCV",
        *,
        score: str | None = None,
        violations: str | None = None,
        by: str | Sequence[str] | None = None,
        ax: object = None,
    ) -> Self:
        """Draw a fitted search.

        Parameters
        ----------
        search : GridSearchCV or similar
            With a score and a violation scorer, or with one scorer, as a halving search has.
        score, violations : str, default=None
            The names of the scorers. None takes them from ``best_feasible``, or else
            means the one that ``refit`` names, and ``"violations"``.
        by : str or list of str, default=None
            Colour the candidates by this parameter. A list gives a panel for each. In a
            Pipeline, the name of the step can be left out.
        ax : matplotlib Axes, default=None
            For several panels, a sequence with one for each.

        Returns
        -------
        display : SearchDisplay
        """
        check_is_fitted(search, "cv_results_")
        results = search.cv_results_
        rule = search.refit
        if not isinstance(rule, BestFeasible):
            refitted = (
                rule if isinstance(rule, str) and search.multimetric_ else "score"
            )
            rule = BestFeasible(refitted, "violations", np.nan)
        score = score or rule.score
        has_violations = violations or search.multimetric_
        violations = violations or rule.violations
        has_tolerance = violations == rule.violations and not np.isnan(rule.tolerance)
        names = [by] if isinstance(by, str) else by or ()
        return cls(
            scores=_mean_test_scores(results, score),
            violations=-_mean_test_scores(results, violations)
            if has_violations
            else None,
            chosen=getattr(search, "best_index_", None),
            tolerance=rule.tolerance if has_tolerance else None,
            score_name=score,
            spreads=[results.get(f"std_test_{x}") for x in (score, violations)],
            parameters={name: _values_of(name, search) for name in names},
        ).plot(ax=ax)

    def plot(self, ax: object = None) -> Self:
        """Draw on `ax`, or on new axes, and return this display."""
        names = list(self.parameters or [None])
        n_panels = len(names)
        axes = np.array(new_panels(n_panels) if ax is None else ax).ravel()
        if len(axes) != n_panels:
            raise ValueError(
                f"ax must be {n_panels} Axes, one for each panel, got {len(axes)}."
            )
        self.ax_ = axes if n_panels > 1 else axes[0]
        self.figure_ = axes[0].figure
        x = np.zeros(len(self.scores)) if self.violations is None else self.violations
        y = self.scores
        order = np.lexsort((-y, x))
        order = order[~np.isnan(x + y)[order]]
        is_record = np.diff(np.maximum.accumulate(y[order]), prepend=-np.inf) > 0
        self.pareto_front_ = order[is_record]
        for panel, name in zip(axes, names, strict=True):
            self._plot_panel(panel, name)
        return self

    def _plot_panel(self, ax: "Axes", parameter: str | None) -> None:
        y = self.scores
        is_plain = self.violations is None
        x = np.arange(len(y)) if self.violations is None else self.violations
        front = None if is_plain else "Pareto front"
        front_x = x[self.pareto_front_]
        front_y = y[self.pareto_front_]
        if self.spreads is not None:
            y_spread, x_spread = self.spreads
            ax.errorbar(x, y, y_spread, x_spread, fmt="none", color="0.8", zorder=0)
        if parameter is None or self.parameters is None:
            ax.scatter(x, y, color="0.6", label="candidates")
            ax.step(front_x, front_y, "o-", where="post", label=front)
        else:
            values = self.parameters[parameter]
            labels = np.array(list(map(_label, values)))
            in_order = map(_label, sorted(values, key=_numbers_first))
            for i, label in enumerate(dict.fromkeys(in_order)):
                has_label = labels == label
                ax.scatter(
                    x[has_label],
                    y[has_label],
                    marker="os^Dv"[i % 5],
                    alpha=0.8,
                    zorder=3,
                    label=label,
                )
            ax.step(front_x, front_y, color="0.6", where="post", label=front)
            ax.set_title(escaped(parameter))
        chosen = self.chosen
        if chosen is not None:
            ax.scatter(
                x[chosen],
                y[chosen],
                s=220,
                facecolor="none",
                edgecolor="C3",
                linewidth=2,
                label="chosen",
            )
        if self.tolerance is not None:
            ax.axvline(self.tolerance, color="grey", linestyle="--", label="tolerance")
        ax.set(
            xlabel="candidate" if is_plain else "violations",
            ylabel=escaped(self.score_name),
        )
        ax.legend(fontsize="small")


def _label(value: object) -> str:
    return escaped(getattr(value, "__name__", value), 24)


def _numbers_first(value: object) -> tuple[int, float]:
    return (0, float(value)) if isinstance(value, Real) else (1, 0)


def _values_of(name: str, search: "BaseSearchCV") -> list[object]:
    """List each candidate's value of a parameter, or the estimator's if it has none."""
    candidates = search.cv_results_["params"]
    searched = list(dict.fromkeys(key for params in candidates for key in params))
    keys = (
        [name] if name in searched else [x for x in searched if x.endswith(f"__{name}")]
    )
    if len(keys) != 1:
        raise unknown("searched parameter", name, keys or searched)
    (key,) = keys
    default = search.estimator.get_params().get(key, "default")
    return [params.get(key, default) for params in candidates]
