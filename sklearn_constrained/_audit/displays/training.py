"""The course of a fit."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_constrained._audit.any_model import innermost
from sklearn_constrained._audit.displays.axes import escaped, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from skorch.history import History

_NAMED_LINES = 5


class TrainingDisplay:
    """Loss, violations and multipliers over the epochs. Use :meth:`from_estimator`.

    Only rules with a multiplier count. If there are validation or held-out rows, a second
    line is for those, and both show violations per sample.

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
        history: "History",
        dual_history: dict[str, np.ndarray],
        constraint_names: list[str],
    ) -> None:
        self.history = history
        self.dual_history = dual_history
        self.constraint_names = constraint_names

    @classmethod
    def from_estimator(cls, estimator: object, *, ax: object = None) -> Self:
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
        if ax is None:
            ax = new_figure(8, 6.5).subplots(3, sharex=True)
        elif np.ndim(ax) == 0:
            ax.set_axis_off()
            ax = [ax.inset_axes((0, bottom, 1, 0.3)) for bottom in (0.7, 0.35, 0)]
        axes = np.ravel(ax)
        if len(axes) != 3:
            raise ValueError(f"ax must be one Axes or three, got {len(axes)}.")
        loss_ax, violation_ax, multiplier_ax = axes
        self.ax_ = axes
        self.figure_ = loss_ax.figure
        history = self.history
        last_epoch = history[-1]
        epochs = np.arange(1, len(history) + 1)

        def per_epoch(key: str) -> list[float]:
            return [row.get(key, np.nan) for row in history]

        loss_ax.plot(epochs, per_epoch("train_loss"), marker=".")
        loss_ax.set_ylabel("training loss")
        key = "violations"
        label = "violations in training"
        if "excess" in last_epoch and not any(per_epoch(key)):
            key = "excess"
            label = "excess over the bound"
        elif "valid_violation_rate" in last_epoch:
            key = "violation_rate"
            label = "violations per sample or word"
        else:
            violation_ax.set_yscale("symlog", linthresh=1)
        violation_ax.plot(epochs, per_epoch(key), ".-C3", label="training")
        if key == "violation_rate":
            violation_ax.plot(
                epochs, per_epoch(f"valid_{key}"), ".-C1", label="held out"
            )
            violation_ax.legend(fontsize="small")
        violation_ax.set(ylabel=label, ylim=(0, 2 * violation_ax.dataLim.ymax or 1))
        multiplier_ax.set(xlabel="epoch", ylabel="multipliers")
        dual_steps = self.dual_history["step"]
        if len(dual_steps):
            steps = np.cumsum([0, *(len(row["batches"]) for row in history)])
            # A dual schedule that started anew counts its steps from that fit.
            skipped = steps[-1] - last_epoch["primal_steps"]
            times = np.interp(dual_steps + skipped, steps, [0, *epochs])
            self._plot_multipliers(multiplier_ax, times)
            for panel in axes:
                line = panel.axvline(times[0], color="grey", linestyle="--")
            note = "end of the warm-up; any unlabelled samples join"
            loss_ax.legend([line], [note], fontsize="small")
        return self

    def _plot_multipliers(self, ax: "Axes", times: np.ndarray) -> None:
        """Name the largest multipliers, and show all others as a band."""
        values = self.dual_history["multipliers"]
        order = np.argsort(-values[-1], kind="stable")
        rest = order[_NAMED_LINES:]
        if len(rest):
            others = values[:, rest]
            ax.fill_between(
                times,
                others.min(1),
                others.max(1),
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
