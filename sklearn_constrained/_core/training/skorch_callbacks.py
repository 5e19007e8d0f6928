"""Make skorch's own callbacks work on this net, or refuse them before it trains."""

import copy
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from skorch import NeuralNet, callbacks
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sklearn_constrained._core.training.data import TrainingData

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
_OBSERVERS = (
    *_LOGGERS,
    callbacks.Checkpoint,
    callbacks.TrainEndCheckpoint,
    callbacks.PrintLog,
    callbacks.ProgressBar,
)
_STEERING = (callbacks.EarlyStopping, callbacks.LRScheduler)


def _score_the_estimator(callback: callbacks.EpochScoring) -> None:
    """Make a callback score the estimator, since the net knows neither labels nor raw X."""
    scoring = callback.initialize().scoring_
    on_train = callback.on_train
    callback.set_params(
        scoring=lambda net, X, y: net.objective_.score(scoring, on_train),
        name=callback.name_,
        use_caching=False,
    )


def has_run_out_of_patience(net: NeuralNet) -> bool:
    """Tell the KeyboardInterrupt by which skorch's EarlyStopping stops from Ctrl-C."""
    stoppers = (x for _, x in net.callbacks_ if isinstance(x, callbacks.EarlyStopping))
    return any(stopper.misses_ >= stopper.patience for stopper in stoppers)


def adapted(given: Sequence[object], data: TrainingData) -> list[object]:
    """Return copies of the user's callbacks, ready for this fit."""
    items = []
    for item in given:
        name, callback = item if isinstance(item, tuple) else (None, item)
        callback = _own_instance(callback)
        reason = _objection(callback, data)
        if reason:
            raise ValueError(
                f"The callback {type(callback).__name__} cannot work here. {reason}"
            )
        if type(callback) is callbacks.EpochScoring:
            _score_the_estimator(callback)
        elif (
            isinstance(callback, callbacks.ProgressBar)
            and callback.batches_per_epoch == "auto"
        ):
            callback.batches_per_epoch = data.steps_per_epoch
        items.append(callback if name is None else (name, callback))
    return items


def has_own_stopping(given: Sequence[object] | None) -> bool:
    """Tell whether the user's `EarlyStopping` decides when to stop."""
    stopper = callbacks.EarlyStopping
    named = map(_named, given or ())
    return any(isinstance(x, stopper) or x is stopper for _, x in named)


def repeatable(given: Sequence[object] | None) -> list[object] | None:
    """Return the callbacks that a further fit on other samples needs, to train alike.

    None means that there is no such fit, since one of them counts epochs or picks among them.
    """
    kept: list[object] = []
    for item in given or ():
        _, callback = _named(item)
        kind = callback if isinstance(callback, type) else type(callback)
        if issubclass(kind, _STEERING) or getattr(callback, "load_best", False):
            return None
        if not issubclass(kind, _OBSERVERS):
            kept.append(item)
    return kept


def _named(item: object) -> tuple[str, Any]:
    """Return an item of `callbacks` as a name and a callback."""
    if isinstance(item, tuple):
        return item
    return getattr(item, "__name__", type(item).__name__), item


def with_callback_param(
    given: Sequence[object] | None, key: str, value: object
) -> list[object]:
    """Return the callbacks after setting `name` or `name__param`, which changes a copy."""
    name, _, param = key.partition("__")
    items = list(given or ())
    named = list(map(_named, items))
    names = [x for x, _ in named]
    if names.count(name) != 1:
        raise ValueError(
            f"callbacks__{key} needs one callback named {name!r}, but the names are {names}."
        )
    callback = value
    if param:
        changed = _own_instance(dict(named)[name])
        changed.set_params(**{param: value})
        callback = changed
    items[names.index(name)] = name, callback
    return items


def _own_instance(callback: object) -> Any:
    """Return a new instance of a class, or a copy of an instance."""
    if isinstance(callback, type):
        return callback()
    # A logger must go on writing to the user's own client, which may hold locks too.
    if not isinstance(callback, _LOGGERS):
        with suppress(TypeError):
            return copy.deepcopy(callback)
    return copy.copy(callback)


def _objection(callback: Any, data: TrainingData) -> str | None:
    """Tell why a callback cannot work in this fit, if it cannot."""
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


def batch_listeners(net: NeuralNet) -> dict[str, list[Callable[..., object]]]:
    """List, for each hook that a step calls, the callbacks' methods that do something."""
    listeners = {}
    for hook in ("on_batch_begin", "on_grad_computed", "on_batch_end"):
        idle = getattr(callbacks.Callback, hook)
        methods = (getattr(callback, hook) for _, callback in net.callbacks_)
        listeners[hook] = [x for x in methods if getattr(x, "__func__", x) is not idle]
    return listeners


def schedulers(net: NeuralNet) -> list[Any]:
    return [x for _, x in net.callbacks_ if isinstance(x, callbacks.LRScheduler)]


def begin_training(net: NeuralNet, **arguments: object) -> None:
    """Notify the callbacks, and bring the schedulers to where the last fit ended.

    skorch would tell a scheduler only the number of epochs, from which most cannot go on.
    """
    restarted = [
        scheduler
        for scheduler in schedulers(net)
        if scheduler.policy_ is not ReduceLROnPlateau
        and "last_epoch" not in scheduler.kwargs
    ]
    for scheduler in restarted:
        scheduler.last_epoch = -1
    net.notify("on_train_begin", **arguments)
    n_steps = sum(len(row["batches"]) for row in net.history) if restarted else 0
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of")
        for scheduler in restarted:
            n_due = n_steps if scheduler.step_every == "batch" else len(net.history)
            for _ in range(n_due):
                scheduler.lr_scheduler_.step()
