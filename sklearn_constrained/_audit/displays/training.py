"""The course of a fit."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_constrained._audit.any_model import innermost
from sklearn_constrained._audit.displays.axes import escaped, new_axes

_NAMED_LINES = 5


class TrainingDisplay:
    """Loss, violations and multipliers over the epochs. Use :meth:`from_estimator`.

    Parameters
    ----------
    history, dual_history, constraint_names
        An estimator's ``history_``, ``dual_history_`` and ``constraint_names_``.

    Attributes
    ----------
    ax_ : ndarray of 3 matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        *,
        history: Any,
        dual_history: dict[str, np.ndarray],
        constraint_names: list[str],
    ) -> None:
        self.history = history
        self.dual_history = dual_history
        self.constraint_names = constraint_names

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: object = None) -> Self:
        """Draw the last fit of an estimator, alone or in a Pipeline or a search.

        Parameters
        ----------
        estimator : fitted estimator
        ax : matplotlib Axes or sequence of 3, default=None
            A single one is divided in three.

        Returns
        -------
        display : TrainingDisplay
        """
        fitted, _ = innermost(estimator)
        check_is_fitted(fitted)
        if not hasattr(fitted, "dual_history_"):
            raise TypeError(
                f"{type(fitted).__name__} is no neural estimator, and has no history to draw."
            )
        return cls(
            history=fitted.history_,
            dual_history=fitted.dual_history_,
            constraint_names=fitted.constraint_names_,
        ).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, as in :meth:`from_estimator`, and return this display."""
        axes = new_axes(3, width=8, height=6.5) if ax is None else ax
        if np.ndim(axes) == 0:
            axes.set_axis_off()
            axes = [axes.inset_axes([0, bottom, 1, 0.3]) for bottom in (0.7, 0.35, 0)]
        self.ax_ = np.ravel(axes)
        if len(self.ax_) != 3:
            raise ValueError(f"ax must be one Axes or three, got {len(self.ax_)}.")
        self.figure_ = self.ax_[0].figure
        loss_ax, violation_ax, multiplier_ax = self.ax_
        epochs = np.arange(1, len(self.history) + 1)

        def per_epoch(key: str) -> list[float]:
            return [row.get(key, np.nan) for row in self.history]

        loss_ax.plot(epochs, per_epoch("train_loss"), marker=".")
        loss_ax.set_ylabel("training loss")
        only_rates = "rate_excess" in self.history[-1] and not any(
            per_epoch("violations")
        )
        violation_ax.plot(
            epochs,
            per_epoch("rate_excess" if only_rates else "violations"),
            marker=".",
            color="C3",
        )
        violation_ax.set_ylabel(
            "excess of the rate" if only_rates else "violations in training"
        )
        if not only_rates:
            violation_ax.set_yscale("symlog", linthresh=1)
        violation_ax.set_ylim(0, 2 * violation_ax.dataLim.ymax or 1)
        multiplier_ax.set(xlabel="epoch", ylabel="multipliers")
        if len(self.dual_history["step"]):
            steps = np.cumsum([0, *(len(row["batches"]) for row in self.history)])
            # A dual schedule that started anew counts its steps from that fit.
            skipped = steps[-1] - self.history[-1]["primal_steps"]
            times = np.interp(self.dual_history["step"] + skipped, steps, [0, *epochs])
            self._plot_multipliers(multiplier_ax, times)
            for panel in self.ax_:
                line = panel.axvline(times[0], color="grey", linestyle="--")
            note = "end of the warm-up; any unlabelled samples join"
            loss_ax.legend([line], [note], fontsize="small")
        return self

    def _plot_multipliers(self, ax: Any, times: np.ndarray) -> None:
        """Name the largest multipliers, and show all others as a band."""
        values = self.dual_history["multipliers"]
        order = np.argsort(-values[-1], kind="stable")
        if len(rest := order[_NAMED_LINES:]):
            low = values[:, rest].min(1)
            high = values[:, rest].max(1)
            ax.fill_between(
                times,
                low,
                high,
                step="post",
                color="0.85",
                label=f"range of the other {len(rest):,}",
            )
        for k in order[:_NAMED_LINES]:
            ax.step(
                times,
                values[:, k],
                where="post",
                label=escaped(self.constraint_names[k], 36),
            )
        ax.legend(
            fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
