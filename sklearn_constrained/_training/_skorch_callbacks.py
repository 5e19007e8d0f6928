"""Make skorch's own callbacks work on this net, or refuse them before it trains."""

import copy
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from skorch import callbacks
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ._training_data import TrainingData

_REFUSED = {
    callbacks.BatchScoring: "Use EpochScoring.",
    callbacks.InputShapeSetter: "A module class gets n_features by itself.",
    callbacks.LoadInitState: "Use checkpoint_dir, or warm_start.",
}

_LOGGERS = (
    callbacks.TensorBoard,
    callbacks.WandbLogger,
    callbacks.NeptuneLogger,
    callbacks.MlflowLogger,
    callbacks.SacredLogger,
)


class _EpochScoring(callbacks.EpochScoring):
    """Scores the estimator, since the net alone knows neither the labels nor raw X."""

    def on_train_begin(self, net: Any, X: Any, y: Any, **kwargs: Any) -> None:
        super().on_train_begin(net, None, None)

    def on_batch_end(self, net: Any, **kwargs: Any) -> None:
        pass

    def on_epoch_end(self, net: Any, dataset_train: Any, **kwargs: Any) -> None:
        self._record_score(
            net.history, dataset_train.score(self.scoring_, self.on_train)
        )


def adapted(given: Sequence[Any] | None, data: TrainingData) -> list[Any]:
    """Return copies of the user's callbacks, ready for this fit."""
    items = list(given or [])
    for position, item in enumerate(items):
        name, callback = item if isinstance(item, tuple) else (None, item)
        callback = callback() if isinstance(callback, type) else _copied(callback)
        if reason := _objection(callback, data):
            raise ValueError(
                f"The callback {type(callback).__name__} cannot work here. {reason}"
            )
        if type(callback) is callbacks.EpochScoring:
            callback.__class__ = _EpochScoring
        elif (
            isinstance(callback, callbacks.ProgressBar)
            and callback.batches_per_epoch == "auto"
        ):
            callback.batches_per_epoch = data.steps_per_epoch
        items[position] = callback if name is None else (name, callback)
    return items


def _copied(callback: Any) -> Any:
    """A logger must go on writing to the user's own client, which may hold locks too."""
    if not isinstance(callback, _LOGGERS):
        with suppress(TypeError):
            return copy.deepcopy(callback)
    return copy.copy(callback)


def _objection(callback: Any, data: TrainingData) -> str | None:
    for kind, advice in _REFUSED.items():
        if isinstance(callback, kind):
            return advice
    if getattr(callback, "f_pickle", None):
        return "The net cannot be pickled without its estimator. Leave out f_pickle."
    is_scoring = isinstance(callback, callbacks.EpochScoring)
    if is_scoring and type(callback) is not callbacks.EpochScoring:
        return "A subclass of EpochScoring would get neither raw X nor y. Give it a `scoring`."
    monitor = getattr(callback, "monitor", None)
    watches_validation = isinstance(monitor, str) and monitor.startswith("valid_")
    if data.validation is None and (
        watches_validation or (is_scoring and not callback.on_train)
    ):
        return "It needs validation data: pass X_val and y_val, or set early_stopping=True."
    return None


def schedulers(net: Any) -> list[Any]:
    return [own for _, own in net.callbacks_ if isinstance(own, callbacks.LRScheduler)]


def begin_training(net: Any, **arguments: Any) -> None:
    """Notify the callbacks, and bring learning-rate schedules to where the last fit ended.

    skorch would tell a scheduler only the number of epochs, from which most cannot go on.
    """
    restarted = [
        own
        for own in schedulers(net)
        if own.policy_ is not ReduceLROnPlateau and "last_epoch" not in own.kwargs
    ]
    for own in restarted:
        own.last_epoch = -1
    net.notify("on_train_begin", **arguments)
    n_steps = sum(len(row["batches"]) for row in net.history) if restarted else 0
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of")
        for own in restarted:
            for _ in range(n_steps if own.step_every == "batch" else len(net.history)):
                own.lr_scheduler_.step()
