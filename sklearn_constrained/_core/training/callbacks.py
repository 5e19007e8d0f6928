"""Validation with early stopping, and the progress bar."""

import copy
import math
import warnings
from contextlib import suppress
from typing import Any, Self

import torch
from sklearn.exceptions import ConvergenceWarning
from skorch import NeuralNet
from skorch.callbacks import Callback

from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._utils.names import UnknownLabelError
from sklearn_constrained._utils.progress import progress_bar
from sklearn_constrained._utils.types import Scoring


class Validation(Callback):
    """Score the validation data; with `patience`, stop and restore the best epoch.

    It watches the task's score, since the Lagrangian rises with the multipliers. Once a rule
    has been broken, only epochs after the warm-up count, so that the restored model is one on
    which the rules have acted. An epoch that meets the aggregate constraints beats any other.
    """

    def __init__(self, scoring: Scoring, patience: int | None) -> None:
        self.scoring = scoring
        self.patience = patience

    def initialize(self) -> Self:
        # Minus the excess over the aggregate constraints, and the score.
        self.best_ = -math.inf, -math.inf
        self.epochs_without_gain_ = 0
        self.best_state_: dict[str, Any] | None = None
        return self

    def on_epoch_begin(self, net: NeuralNet, **kwargs: object) -> None:
        self.is_past_warmup_ = net.criterion_.is_past_warmup

    def on_epoch_end(
        self, net: NeuralNet, dataset_train: TrainingData, **kwargs: object
    ) -> None:
        validation = dataset_train.validation
        objective = net.objective_
        meter = objective.meter
        held_out = validation or dataset_train.held_out
        if meter and held_out:
            # X_val may lack a column that only training reads.
            with suppress(UnknownLabelError):
                count = meter.count_violations(net.head, net.scored(held_out))
                rate = count / held_out.size_of(held_out.rows)
                net.history.record("valid_violation_rate", rate)
        if validation is None:
            return
        excess = objective.judge()
        loss = self._loss(net, validation)
        score = -loss
        if objective.score:
            score = float(objective.score(self.scoring, False))
        if math.isnan(score):
            raise ValueError("`scoring` gave NaN on the validation data.")
        counts = self.is_past_warmup_ or not (meter and meter.has_seen_violation)
        merit = -excess, score
        # Of two equal epochs, the later has had more time to satisfy the constraints.
        is_best = counts and merit >= self.best_
        net.history[-1].update(valid_score=score, valid_score_best=is_best)
        net.record_loss("valid_loss", loss)
        if counts and merit > self.best_:
            self.best_ = merit
            self.epochs_without_gain_ = 0
        # Patience runs only once there has been an epoch without any excess.
        elif counts and self.best_[0] == 0:
            self.epochs_without_gain_ += 1
        if self.patience is None:
            return
        if is_best:
            self.best_state_ = copy.deepcopy(self._state(net))
        if self.epochs_without_gain_ >= self.patience:
            net.stop_training()

    def _state(self, net: NeuralNet) -> dict[str, object]:
        # A frozen encoder is too large to copy, and never changes.
        frozen = {
            name
            for name, weight in net.named_weights_
            if not weight.requires_grad and name.startswith("pretrained.")
        }
        return {
            "weights": {
                k: v for k, v in net.module_.state_dict().items() if k not in frozen
            },
            "multipliers": dict(net.criterion_.named_buffers()),
            "spare": net.average_.spare if net.average_ else {},
            "found": net.head.found,
        }

    @torch.no_grad()
    def _loss(self, net: NeuralNet, samples: Samples) -> float:
        scored = net.head.scored(net.module_, samples, net.device)
        return sum(float(net.head(*x)) for x in scored) / samples.size_of(samples.rows)

    def on_train_end(self, net: NeuralNet, **kwargs: object) -> None:
        best = self.best_state_
        if best is None:
            return
        for module, key in ((net.module_, "weights"), (net.criterion_, "multipliers")):
            module.load_state_dict(
                {k: torch.as_tensor(v) for k, v in best[key].items()}, strict=False
            )
        for name, weight in best["spare"].items():
            net.average_.spare[name].copy_(torch.as_tensor(weight))
        net.learn(best["found"])
        self.best_state_ = None
        excess = -self.best_[0]
        if excess > 0:
            warnings.warn(
                "No epoch met the bounds on all samples, so early stopping restored the one "
                f"that came nearest, within {excess:.3f}.",
                ConvergenceWarning,
                stacklevel=2,
            )


class Progress(Callback):
    """One bar for the whole fit, in a terminal or a notebook."""

    _SHOWN = (
        ("train_loss", "loss", ".4g"),
        ("violations", "violations", "d"),
        ("excess", "excess", ".3f"),
        ("max_multiplier", "max multiplier", ".3g"),
        ("valid_score", "validation", ".4f"),
    )

    def on_train_begin(self, net: NeuralNet, X: TrainingData, **kwargs: object) -> None:
        self.bar_ = progress_bar(
            total=net.max_epochs * X.steps_per_epoch,
            bar_format="{desc}{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}",
        )

    def on_epoch_begin(self, net: NeuralNet, **kwargs: object) -> None:
        self.bar_.set_description(f"epoch {len(net.history)}", refresh=False)

    def on_batch_end(self, net: NeuralNet, **kwargs: object) -> None:
        self.bar_.update()

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        row = net.history[-1]
        shown = (
            f"{name} {row[key]:{spec}}" for key, name, spec in self._SHOWN if key in row
        )
        self.bar_.set_postfix_str(", ".join(shown), refresh=False)

    def on_train_end(self, net: NeuralNet, **kwargs: object) -> None:
        self.close()

    def close(self) -> None:
        if hasattr(self, "bar_"):
            self.bar_.close()
            del self.bar_
