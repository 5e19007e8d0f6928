"""Validation with early stopping, and the progress bar."""

import math
from typing import Any, Self

from skorch.callbacks import Callback
from torch import Tensor

from .._progress import progress_bar
from ._dual import BUFFER_PREFIX


class Validation(Callback):
    """Score the validation data; with `patience`, stop and restore the best weights.

    It watches the task's score, since the Lagrangian rises with the multipliers. An
    epoch counts only if all of it came after the warm-up, so that the restored model
    is one on which the constraints have acted.
    """

    def __init__(self, patience: int | None) -> None:
        self.patience = patience

    def initialize(self) -> Self:
        self.best_score_, self.epochs_without_gain_ = -math.inf, 0
        self.best_weights_: dict[str, Tensor] | None = None
        return self

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.counts_ = not len(net.rules) or net.dual_.is_past_warmup

    def on_epoch_end(self, net: Any, dataset_train: Any = None, **kwargs: Any) -> None:
        if dataset_train.validate is None:
            return
        score = float(dataset_train.validate())
        if math.isnan(score):
            raise ValueError("`scoring` gave NaN on the validation data.")
        # Of two equal epochs, the later has had more time to satisfy the constraints.
        is_best = self.counts_ and score >= self.best_score_
        net.history.record("valid_score", score)
        net.history.record("valid_score_best", is_best)
        if self.counts_:
            self.epochs_without_gain_ += 1
            if score > self.best_score_:
                self.best_score_, self.epochs_without_gain_ = score, 0
        if self.patience is None:
            return
        if is_best:
            frozen = {
                n for n, w in net.module_.named_parameters() if not w.requires_grad
            }
            self.best_weights_ = {
                name: tensor.clone()
                for name, tensor in net.module_.state_dict().items()
                if not name.startswith(BUFFER_PREFIX) and name not in frozen
            }
        if self.epochs_without_gain_ >= self.patience:
            net.stop_training()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if self.best_weights_ is not None:
            net.module_.load_state_dict(self.best_weights_, strict=False)
            self.best_weights_ = None


class Progress(Callback):
    """One bar for the whole fit, in a terminal or a notebook."""

    _SHOWN = (
        ("train_loss", "loss", ".4g"),
        ("violations", "violations", "d"),
        ("rate_excess", "rate excess", ".3f"),
        ("max_multiplier", "max multiplier", ".3g"),
        ("valid_score", "validation", ".4f"),
    )

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.bar_ = progress_bar(
            total=net.steps_left_,
            bar_format="{desc}{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}",
        )

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.bar_.set_description(f"epoch {len(net.history)}", refresh=False)

    def on_batch_end(self, net: Any, **kwargs: Any) -> None:
        self.bar_.update()

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        row = net.history[-1]
        shown = (
            f"{name} {row[key]:{spec}}" for key, name, spec in self._SHOWN if key in row
        )
        self.bar_.set_postfix_str(", ".join(shown), refresh=False)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self.close()

    def close(self) -> None:
        if hasattr(self, "bar_"):
            self.bar_.close()
            del self.bar_
