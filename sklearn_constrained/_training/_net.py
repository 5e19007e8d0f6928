"""The skorch net that alternates steps on the weights and on the multipliers."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import EpochTimer
from skorch.history import History
from torch import Tensor

from .._inputs import Batch, Samples
from .._outputs import Outputs
from .._utils import Scoring
from ._algorithm import Objective, PrimalDual
from ._averaging import WeightAverage, trainable
from ._callbacks import Progress, Validation
from ._dual_history import DualHistory
from ._dual_rates import AutomaticRate, DualRate, FixedRate
from ._dual_state import BUFFER_PREFIX, DualState
from ._heuristics import Doubts, Votes
from ._measuring import Meter
from ._optimizer_state import adopt_state, describe_state
from ._peers import Peers
from ._randomness import seed_torch
from ._rate_monitor import RateMonitor
from ._shares import ShareMatcher
from ._skorch_callbacks import begin_training, has_run_out_of_patience
from ._teacher import Teacher
from ._terms import ForwardPass, Prior, Term
from ._training_data import BatchIterator, TrainingData


@dataclass(frozen=True)
class Plan:
    """How a fit trains, as the estimator's parameters say."""

    warmup: int | float = 0
    d: int = 0
    beta: float = 0.0
    alpha_lambda: float | str = "auto"
    # The weight of the teacher's loss, and whether the averaged weights predict.
    self_training: float = 0.0
    average: bool = False
    max_grad_norm: float | None = None
    scoring: Scoring = None
    patience: int | None = None


class PrimalDualNet(NeuralNet):
    """Minimises `loss + sum_k multiplier_k * violation_k` over the weights.

    The criterion is the estimator's `Outputs`, and the data a `TrainingData`. `is_exact`
    marks the constraints that the outputs cannot break, which need no multiplier.
    """

    verbose: int
    criterion_: Outputs
    prefixes_: ClassVar = [*NeuralNet.prefixes_, "optimizer"]

    def __init__(
        self,
        module: object,
        criterion: object,
        *,
        plan: Plan,
        is_exact: Tensor,
        seed: int = 0,
        peers: Peers | None = None,
        **kwargs: object,
    ) -> None:
        super().__init__(module, criterion, **{"train_split": None} | kwargs)
        self.plan, self.is_exact = plan, is_exact
        self.seed, self.peers = seed, peers or Peers()

    def get_default_callbacks(self) -> list[tuple[str, object]]:
        callbacks = [
            ("epoch_timer", EpochTimer()),
            ("validation", Validation(self.plan.scoring, self.plan.patience)),
        ]
        return callbacks + [("progress", Progress())] * bool(self.verbose)

    def initialize(self) -> Self:
        super().initialize()
        self.dual_ = DualState(self.module_)
        self.dual_history_ = DualHistory(len(self.dual_.multipliers))
        self.has_multipliers_ = not self.is_exact.all()
        self.average_ = None
        if self.plan.average or self.plan.self_training:
            self.average_ = WeightAverage(self.module_, predicts=self.plan.average)
        self.rate_monitor_: RateMonitor | None = None
        self.validation_ = dict(self.callbacks_)["validation"]
        self.optimizer_state_: dict[str, object] | None = None
        # What prediction has prepared, such as compiled rules. It is never stored.
        self.prepared_: dict[str, object] = {}
        return self

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"prepared_": {}}

    def initialize_optimizer(self, *args: object, **kwargs: object) -> Self:
        # Making an optimizer imports half of torch, which a loaded model can spare.
        return super().initialize_optimizer() if self.max_epochs else self

    def progress(self) -> dict[str, object]:
        """Return all that training needs to continue, besides the module's state."""
        optimizer = self.optimizer_state_
        if "optimizer_" in vars(self):
            optimizer = describe_state(self.optimizer_, self.module_)
        return {
            "history": self.history.to_list(),
            "dual_history": self.dual_history_.state(),
            "optimizer": optimizer,
            "average": self.average_.state() if self.average_ else None,
            "adjustments": vars(self.criterion_.adjustments),
            "frozen": [
                n for n, w in self.module_.named_parameters() if not w.requires_grad
            ],
        }

    def load_progress(self, progress: dict[str, Any], *, with_dual: bool) -> None:
        self.history = History(progress["history"])
        if "optimizer_" not in vars(self):
            self.optimizer_state_ = progress["optimizer"]
        elif progress["optimizer"] is not None:
            adopt_state(self.optimizer_, self.module_, progress["optimizer"])
        self.criterion_.adjustments.take_over(progress["adjustments"])
        if with_dual:
            self.dual_history_.restore(progress["dual_history"])
        if self.average_ and progress["average"] is not None:
            self.average_.restore(progress["average"])
        if progress["frozen"] is not None:
            for name, weight in self.module_.named_parameters():
                weight.requires_grad_(name not in progress["frozen"])

    def stop_training(self) -> None:
        """Let the present epoch be the last."""
        self.last_epoch_ = len(self.history)

    def partial_fit(
        self,
        X: TrainingData,
        y: Any = None,
        checkpoint: Any = None,
        **fit_params: object,
    ) -> Self:
        """Train for `max_epochs` more epochs, less any that the checkpoint holds."""
        if not isinstance(X, TrainingData):
            raise TypeError(
                "Train this net through its estimator, with warm_start=True."
            )
        self.last_epoch_ = len(self.history) + self.max_epochs
        self.dual_.plan(self.plan.warmup, self.max_epochs * X.steps_per_epoch)
        self.steps_left_ = self.max_epochs * X.steps_per_epoch
        self._assemble(X)
        try:
            begin_training(self, X=X, y=y)
            if checkpoint is not None:
                checkpoint.resume(self)
            self.fit_loop(X, checkpoint=checkpoint)
            self.notify("on_train_end", X=X, y=y)
            # No callback can change the weights any more.
            self._correct_thresholds()
            if X.for_calibration is not None:
                self.criterion_.calibrate(self._scored(X.for_calibration))
            if checkpoint is not None and self.peers.rank == 0:
                checkpoint.remove()
        finally:
            self._set_training(False)
            self.module_.zero_grad()
            del self.terms_, self.shares_, self.score_estimator_
            if self.verbose:
                dict(self.callbacks_)["progress"].close()
        return self

    def _assemble(self, data: TrainingData) -> None:
        rules, outputs, plan = self.criterion_.rules, self.criterion_, self.plan
        is_automatic = plan.alpha_lambda == "auto"
        rate: DualRate = (
            AutomaticRate(
                self.dual_, rules, data.labelled_share if self.has_multipliers_ else 1
            )
            if is_automatic
            else FixedRate(self.dual_, float(plan.alpha_lambda))
        )
        self.algorithm_ = PrimalDual(
            self.dual_, rate, self.dual_history_, plan.d, plan.beta
        )
        self.meter_ = Meter(
            rules,
            outputs,
            self.is_exact,
            self.peers,
            data.unlabelled_share,
            guesses_slopes=is_automatic,
        )
        self.terms_: list[Term] = [Prior(outputs)]
        self.shares_, self.label_weight_ = ShareMatcher.of(outputs, data), 1.0
        if self.average_ and plan.self_training:
            frequencies = self.shares_.frequencies if self.shares_ else None
            self.terms_.append(
                Teacher(
                    self.average_,
                    outputs,
                    data,
                    plan.self_training,
                    self.peers,
                    frequencies,
                )
            )
        if data.confidences is not None:
            self._add_heuristics(data, data.confidences)
        if data.for_rates is not None:
            self.rate_monitor_ = RateMonitor(rules, outputs, data, self.device)
        self.named_weights_ = list(self.module_.named_parameters())
        self.weights_, self.score_estimator_ = (
            list(self.module_.parameters()),
            data.score,
        )

    def _add_heuristics(self, data: TrainingData, confidences: np.ndarray) -> None:
        outputs = self.criterion_
        if (members := outputs.class_members) is None:
            self.terms_.append(Doubts(outputs, confidences))
            return
        votes = Votes(outputs, confidences, [data.labelled, *data.unlabelled], members)
        self.terms_.append(votes)
        self.label_weight_ = votes.label_weight(data)
        self.shares_ = self.shares_ or ShareMatcher.from_labels(outputs, data, votes)

    def fit_loop(
        self, X: TrainingData, *args: object, checkpoint: Any = None, **kwargs: object
    ) -> Self:
        batches = BatchIterator(X, self)
        datasets = {"dataset_train": X, "dataset_valid": X.validation}
        while len(self.history) < self.last_epoch_:
            seed_torch(self.device, self.seed, len(self.history) + 1, self.peers.rank)
            if self.rate_monitor_ and X.holds_out_rates:
                self.meter_.margins = self.rate_monitor_.margins(self.module_.eval())
            with self.average_.in_training() if self.average_ else nullcontext():
                self.notify("on_epoch_begin", **datasets)
                if self.average_:
                    # A callback may have unfrozen weights for this epoch.
                    self.average_.track()
                self._set_training(True)
                self.run_single_epoch(batches, True, "train", self.train_step)
            self._set_training(False)
            if self.peers.size > 1:
                self._synchronise()
            self._record_epoch()
            if X.validation is not None:
                self._correct_thresholds()
            try:
                self.notify("on_epoch_end", **datasets)
            except KeyboardInterrupt:
                if not has_run_out_of_patience(self):
                    raise
                self.stop_training()
            if checkpoint is not None:
                checkpoint.write(self)
        return self

    def _correct_thresholds(self) -> None:
        if self.rate_monitor_ and self.plan.alpha_lambda == "auto":
            self.rate_monitor_.correct_thresholds(self.module_)
        if self.shares_:
            self.shares_.shift(self.module_, self.device)

    @torch.no_grad()
    def _scored(self, samples: Samples) -> list[tuple[object, Batch]]:
        batches = samples.batches(len(self.criterion_.labels), self.device)
        return [(self.module_(x.inputs), x) for x in batches]

    def _synchronise(self) -> None:
        """Pool what each process learned on its own, such as batch-norm statistics."""
        buffers = [
            buffer
            for name, buffer in self.module_.named_buffers()
            if buffer.is_floating_point() and not name.startswith(BUFFER_PREFIX)
        ]
        self.peers.add_up(buffer.div_(self.peers.size) for buffer in buffers)

    def _record_epoch(self) -> None:
        # A sum is one pass without a copy, which a wide linear model notices.
        if not all(weight.sum().isfinite() for weight in trainable(self.module_)):
            raise self._divergence("the weights are")
        row = self.history[-1]
        losses = [batch["train_loss"] for batch in row["batches"]]
        multipliers = self.dual_.multipliers
        self.record_loss("train_loss", math.fsum(losses) / len(losses))
        row["primal_steps"] = self.dual_.primal_steps
        row["max_multiplier"] = float(multipliers.max()) if len(multipliers) else 0.0
        row.update(
            self.meter_.pop_totals(),
            **self.criterion_.pop_statistics(self.peers.gather),
        )

    def record_loss(self, key: str, value: float) -> None:
        """Record a loss with the flag that skorch's `Checkpoint` watches."""
        earlier = (row[key] for row in reversed(self.history) if row.get(f"{key}_best"))
        is_best = value < next(earlier, math.inf)
        self.history[-1].update({key: value, f"{key}_best": is_best})

    def train_step(self, batch: Batch, **fit_params: object) -> dict[str, object]:
        step: dict[str, Any] = {}
        self.algorithm_.step(
            partial(self._objective, batch, step), partial(self._descend, batch)
        )
        if self.average_:
            self.average_.update()
        self.peers.add_up([step["loss"]])
        return step

    def get_loss(
        self, y_pred: object, y_true: Batch, *args: object, **kwargs: object
    ) -> Tensor:
        """Return the task's loss, as a mean over samples or words."""
        return self.criterion_(y_pred, y_true) * y_true.share

    def _objective(self, batch: Batch, step: dict[str, object]) -> Objective:
        """Make a forward pass, and tell skorch's `step` of the first."""
        forward = ForwardPass(self.module_, batch)
        loss = self.get_loss(forward.scores, batch)
        if not math.isfinite(loss.item()):
            raise self._divergence("the loss is")
        if not step:
            step.update(loss=loss.detach().clone(), y_pred=forward.scores)
        if self.label_weight_ < 1:
            loss = loss * self.label_weight_
        for term in self.terms_:
            if (summand := term(forward)) is not None:
                loss = loss + summand
        if not self.has_multipliers_:
            return loss, None
        # The first step has gradients too, so that a rule without any fails at once.
        with torch.set_grad_enabled(
            self.dual_.is_past_warmup or not self.dual_.primal_steps
        ):
            return loss, self.meter_.measure(forward)

    def _descend(self, batch: Batch, lagrangian: Callable[[], Tensor]) -> None:
        def closure() -> Tensor:
            for weight in self.weights_:
                weight.grad = None
            (value := lagrangian()).backward()
            value = value.detach()
            if self.peers.size > 1:
                self._add_up_gradients(value)
            if self.plan.max_grad_norm is not None:
                torch.nn.utils.clip_grad_norm_(self.weights_, self.plan.max_grad_norm)
            self.notify(
                "on_grad_computed",
                named_parameters=self.named_weights_,
                batch=batch,
                training=True,
            )
            return value

        self.optimizer_.step(closure)

    def _add_up_gradients(self, value: Tensor) -> None:
        weights = trainable(self.module_)
        is_used = value.new_tensor([w.grad is not None for w in weights])
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        self.peers.add_up([*gradients, is_used, value])
        for weight, gradient, used in zip(weights, gradients, is_used, strict=True):
            weight.grad = gradient if used else None

    def _divergence(self, subject: str) -> ValueError:
        advice = f"Lower alpha_w (now {self.lr}), scale X, or set max_grad_norm."
        if self.dual_.steps:
            advice += (
                f" Or lower alpha_lambda (now {self.plan.alpha_lambda!r}), and check "
                "that no constraint has an infinite gradient, as sqrt and log have at 0."
            )
        return ValueError(
            f"Training diverged in epoch {len(self.history)}: {subject} no longer "
            f"finite. {advice}"
        )
