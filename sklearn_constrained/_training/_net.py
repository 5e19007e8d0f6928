"""The skorch net that alternates steps on the weights and on the multipliers."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping, EpochTimer
from skorch.history import History
from torch import Tensor

from .._inputs import Batch, Samples
from ..constraints import RuleSet
from ._algorithm import FixedRate, PrimalDual
from ._automatic_rate import AutomaticRate
from ._averaging import WeightAverage, trainable
from ._callbacks import Progress, Validation
from ._dual_history import DualHistory
from ._dual_state import BUFFER_PREFIX, DualState
from ._measuring import Meter
from ._optimizer_state import adopt_state, describe_state
from ._peers import Peers
from ._randomness import seed_torch
from ._rate_monitor import RateMonitor
from ._skorch_callbacks import begin_training
from ._teacher import Teacher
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
    scoring: Any = None
    patience: int | None = None


class PrimalDualNet(NeuralNet):
    """Minimises `loss + sum_k multiplier_k * violation_k` over the weights.

    The criterion is the estimator's `Outputs`, and the data a `TrainingData`. `is_exact`
    marks the constraints that the outputs cannot break, which need no multiplier.
    """

    verbose: int
    prefixes_: ClassVar = [*NeuralNet.prefixes_, "optimizer"]

    def __init__(
        self,
        module: Any,
        criterion: Any,
        *,
        plan: Plan,
        rules: RuleSet | None = None,
        is_exact: Any = None,
        seed: int = 0,
        peers: Peers | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(module, criterion, **{"train_split": None} | kwargs)
        self.plan, self.rules, self.is_exact = plan, rules, is_exact
        self.seed, self.peers = seed, peers or Peers()

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        callbacks = [
            ("epoch_timer", EpochTimer()),
            ("validation", Validation(self.plan.scoring, self.plan.patience)),
        ]
        return callbacks + [("progress", Progress())] * bool(self.verbose)

    def initialize(self) -> Self:
        super().initialize()
        self.dual_ = DualState(self.module_)
        self.dual_history_ = DualHistory(len(self.dual_.multipliers))
        self.has_multipliers_ = self.rules is not None and not self.is_exact.all()
        self.average_ = None
        if self.plan.average or self.plan.self_training:
            self.average_ = WeightAverage(self.module_, predicts=self.plan.average)
        self.validation_ = dict(self.callbacks_)["validation"]
        self.optimizer_state_: dict[str, Any] | None = None
        # What prediction has prepared, such as compiled rules. It is never stored.
        self.prepared_: dict[str, Any] = {}
        return self

    def _initialize_optimizer(self, reason: str | None = None) -> Self:
        # Making an optimizer imports half of torch, which a loaded model can spare.
        self.__dict__.pop("optimizer_", None)
        return self

    def __getattr__(self, name: str) -> Any:
        if name != "optimizer_" or not vars(self).get("initialized_"):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")
        verbose, self.verbose = self.verbose, 0
        super()._initialize_optimizer()
        self.verbose = verbose
        stored, self.optimizer_state_ = self.optimizer_state_, None
        if stored is not None:
            adopt_state(self.optimizer_, self.module_, stored)
        return self.optimizer_

    def progress(self) -> dict[str, Any]:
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
        self.optimizer_state_ = progress["optimizer"]
        if "optimizer_" in vars(self) and self.optimizer_state_ is not None:
            adopt_state(self.optimizer_, self.module_, self.optimizer_state_)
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
        self, X: TrainingData, y: Any = None, checkpoint: Any = None, **fit_params: Any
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
            try:
                self.fit_loop(X, checkpoint=checkpoint)
            except KeyboardInterrupt as interrupt:
                if not _raised_by_early_stopping(interrupt):
                    raise
            self._set_training(False)
            self.notify("on_train_end", X=X, y=y)
            self._adjust(X)
            if checkpoint is not None and self.peers.rank == 0:
                checkpoint.remove()
        finally:
            self._set_training(False)
            self.module_.zero_grad()
            self.teacher_: Any = None
            if self.verbose:
                dict(self.callbacks_)["progress"].close()
        return self

    def _adjust(self, data: TrainingData) -> None:
        """Fit what lies beside the weights, once no callback can change those any more."""
        if self.corrects_thresholds_:
            self.rate_monitor_.correct_thresholds(self.module_)
        if data.for_calibration is None:
            return
        if 0 < data.calibration_epoch <= len(self.history):
            self.criterion_.note_growth(self._scored(data.for_calibration))
        else:
            self.criterion_.calibrate(self._scored(data.for_calibration))

    def _assemble(self, data: TrainingData) -> None:
        rules: Any = self.rules
        plan, is_automatic = self.plan, self.plan.alpha_lambda == "auto"
        rate: Any = (
            AutomaticRate(self.dual_, rules, data.labelled_share)
            if is_automatic and self.has_multipliers_
            else FixedRate(
                self.dual_, 0.0 if is_automatic else float(plan.alpha_lambda)
            )
        )
        self.algorithm_ = PrimalDual(
            self.dual_, rate, self.dual_history_, plan.d, plan.beta
        )
        self.meter_ = Meter(
            rules, self.criterion_, self.is_exact, self.peers, data.unlabelled_share
        )
        self.guesses_slopes_ = is_automatic and not rules.is_built_in.all()
        # A rule that may read the input must not be judged on a student's noisy one.
        self.rules_need_clean_input_ = not rules.is_enforceable.all()
        self.rate_monitor_: Any = data.for_rates and RateMonitor(
            rules, self.criterion_, data, self.device
        )
        self.has_held_out_rates_ = data.holds_out_rates
        self.corrects_thresholds_ = is_automatic and data.for_rates is not None
        self.weights_ = list(self.module_.parameters())

    def fit_loop(
        self, X: TrainingData, *args: Any, checkpoint: Any = None, **kwargs: Any
    ) -> Self:
        batches = BatchIterator(X, self)
        datasets = {"dataset_train": X, "dataset_valid": X.validation}
        while len(self.history) < self.last_epoch_:
            seed_torch(self.device, self.seed, len(self.history) + 1, self.peers.rank)
            if self.has_held_out_rates_:
                self.rate_monitor_.update_margins(self.module_.eval())
            with self.average_.in_training() if self.average_ else nullcontext():
                self.notify("on_epoch_begin", **datasets)
                self._prepare_teacher(X)
                self._set_training(True)
                self.run_single_epoch(batches, True, "train", self.train_step)
            self._set_training(False)
            if self.peers.size > 1:
                self._synchronise()
            self._record_epoch()
            if self.corrects_thresholds_ and X.validation is not None:
                self.rate_monitor_.correct_thresholds(self.module_)
            if (
                X.for_calibration is not None
                and len(self.history) == X.calibration_epoch
            ):
                self.criterion_.calibrate(self._scored(X.for_calibration))
            self.notify("on_epoch_end", **datasets)
            if checkpoint is not None:
                checkpoint.write(self)
        return self

    def _prepare_teacher(self, data: TrainingData) -> None:
        """Follow any weights that a callback has set or unfrozen for this epoch."""
        if self.average_ is None:
            return
        n_tracked = len(self.average_.spare)
        self.average_.track()
        is_stale = (
            vars(self).get("teacher_") is None or len(self.average_.spare) > n_tracked
        )
        if self.plan.self_training and is_stale:
            self.teacher_ = Teacher(
                self.average_,
                self.criterion_,
                data,
                self.plan.self_training,
                self.peers,
            )

    @torch.no_grad()
    def _scored(self, samples: Samples) -> list[tuple[Any, Batch]]:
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

    def train_step(self, batch: Batch, **fit_params: Any) -> dict[str, Any]:
        steps: list[dict[str, Any]] = []

        def closure() -> Tensor:
            # An optimizer such as L-BFGS evaluates one batch several times.
            self.is_new_batch_ = not steps
            for weight in self.weights_:
                weight.grad = None
            steps.append(self.train_step_single(batch))
            if self.peers.size > 1:
                self._add_up_gradients(steps[-1])
            if self.plan.max_grad_norm is not None:
                torch.nn.utils.clip_grad_norm_(self.weights_, self.plan.max_grad_norm)
            self.notify(
                "on_grad_computed",
                named_parameters=_Reiterable(self.get_all_learnable_params),
                batch=batch,
                training=True,
            )
            return steps[-1].pop("lagrangian")

        self.optimizer_.step(closure)
        self.dual_.primal_steps += 1
        if self.average_:
            self.average_.update()
        return steps[0]

    def _add_up_gradients(self, step: dict[str, Any]) -> None:
        weights = trainable(self.module_)
        is_used = step["loss"].new_tensor([w.grad is not None for w in weights])
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        self.peers.add_up([*gradients, is_used, step["loss"], step["lagrangian"]])
        for weight, gradient, used in zip(weights, gradients, is_used, strict=True):
            weight.grad = gradient if used else None

    def train_step_single(self, batch: Batch, **fit_params: Any) -> dict[str, Any]:
        scores = self.module_(batch.inputs)
        loss = self.get_loss(scores, batch)
        if not math.isfinite(loss.item()):
            raise self._divergence("the loss is")
        lagrangian = self._lagrangian(loss, scores, batch)
        lagrangian.backward()
        return {
            "loss": loss.detach().clone(),
            "lagrangian": lagrangian.detach(),
            "y_pred": scores,
        }

    def get_loss(self, y_pred: Any, y_true: Batch, *args: Any, **kwargs: Any) -> Tensor:
        """Return the task's loss, as a mean over samples or words."""
        return self.criterion_(y_pred, y_true) * (
            (not y_true.is_filler) / y_true.total_size
        )

    def _lagrangian(self, loss: Tensor, scores: Any, batch: Batch) -> Tensor:
        """Add the teacher's loss and the rules' penalty.

        A dual step thus sees the weights that Algorithm 1 prescribes, and shares its
        forward pass with the step on the weights that follows it.
        """
        scored, extra = [(scores, batch)], batch.unlabelled
        if torch.is_tensor(prior := self.criterion_.prior(scores, batch)):
            loss = loss + prior * ((not batch.is_filler) / batch.total_size)
        if extra is not None:
            student = None
            if self.plan.self_training:
                student = self.module_(extra.source.with_noise(extra.inputs))
                loss = loss + self.teacher_.loss(student, extra)
            if self.has_multipliers_:
                is_usable = student is not None and not self.rules_need_clean_input_
                scored.append(
                    (student if is_usable else self.module_(extra.inputs), extra)
                )
        if not self.has_multipliers_:
            return loss
        is_active = self.dual_.is_past_warmup
        # The first step has gradients too, so that a rule without any fails at once.
        with torch.set_grad_enabled(is_active or not self.dual_.primal_steps):
            h, violations = self.meter_.measure(scored, self.guesses_slopes_)
        if self.has_held_out_rates_ and is_active:
            violations.signal = violations.signal + self.rate_monitor_.margins.to(
                violations.signal
            )
        return self.algorithm_.lagrangian(
            loss, h, violations if self.is_new_batch_ else None
        )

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


class _Reiterable:
    """Lets each callback iterate anew, at no cost where none does."""

    def __init__(self, start: Any) -> None:
        self.start = start

    def __iter__(self) -> Iterator[Any]:
        return self.start()


def _raised_by_early_stopping(interrupt: KeyboardInterrupt) -> bool:
    """Tell the KeyboardInterrupt by which skorch's EarlyStopping stops from Ctrl-C."""
    traceback = interrupt.__traceback__
    while traceback is not None and traceback.tb_next is not None:
        traceback = traceback.tb_next
    caller = traceback.tb_frame.f_locals.get("self") if traceback else None
    return isinstance(caller, EarlyStopping)
