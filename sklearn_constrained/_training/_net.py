"""The skorch net that alternates steps on the weights and on the multipliers."""

import copy
import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, ClassVar, Self

import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping, EpochTimer
from skorch.history import History
from torch import Tensor

from .._data._batches import Batch, BatchIterator, TrainingData
from ..constraints._rule_set import RuleSet
from ._averaging import WeightAverage, trainable
from ._callbacks import Progress, Validation
from ._dual import BUFFER_PREFIX, Dual, Schedule
from ._measuring import Meter
from ._peers import Peers
from ._randomness import seed_torch


class PrimalDualNet(NeuralNet):
    """Minimises `loss + sum_k multiplier_k * violation_k` over the weights.

    The criterion is the estimator's `Outputs`, and the data a `TrainingData`.
    """

    verbose: int
    prefixes_: ClassVar = [*NeuralNet.prefixes_, "optimizer"]

    def __init__(
        self,
        module: Any,
        criterion: Any,
        *,
        rules: RuleSet,
        schedule: Schedule,
        seed: int = 0,
        average: bool = False,
        patience: int | None = None,
        max_grad_norm: float | None = None,
        peers: Peers | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(module, criterion, **{"train_split": None} | kwargs)
        self.rules, self.schedule, self.seed = rules, schedule, seed
        self.average, self.patience = average, patience
        self.max_grad_norm, self.peers = max_grad_norm, peers or Peers()

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        callbacks = [
            ("epoch_timer", EpochTimer()),
            ("validation", Validation(self.patience)),
        ]
        return callbacks + [("progress", Progress())] * bool(self.verbose)

    def initialize(self) -> Self:
        super().initialize()
        self.dual_ = Dual(self.module_, self.rules, self.schedule)
        self.average_ = WeightAverage(self.module_) if self.average else None
        self.validation_ = dict(self.callbacks_)["validation"]
        self.optimizer_state_: dict[str, Any] | None = None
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
        if stored is not None and stored["kind"] == type(self.optimizer_).__name__:
            # Learning rates and the like follow the present settings, not the stored.
            groups = self.optimizer_.state_dict()["param_groups"]
            state = copy.deepcopy(stored["state"])
            self.optimizer_.load_state_dict({"state": state, "param_groups": groups})
        return self.optimizer_

    def progress(self) -> dict[str, Any]:
        """Return all that training needs to continue, besides the module's state."""
        optimizer = self.optimizer_state_
        if "optimizer_" in vars(self):
            state = self.optimizer_.state_dict()["state"]
            optimizer = {"kind": type(self.optimizer_).__name__, "state": state}
        return {
            "history": self.history.to_list(),
            "dual_history": self.dual_.history.state(),
            "optimizer": optimizer,
            "average": self.average_.state() if self.average_ else None,
            "outputs": self.criterion_.state(),
        }

    def load_progress(self, progress: dict[str, Any], *, with_dual: bool) -> None:
        self.history = History(progress["history"])
        self.optimizer_state_ = progress["optimizer"]
        self.criterion_.restore(progress["outputs"])
        if with_dual:
            self.dual_.history.restore(progress["dual_history"])
        if self.average_ and progress["average"] is not None:
            self.average_.restore(progress["average"])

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
        self.dual_.plan(self.max_epochs * X.steps_per_epoch)
        if checkpoint is not None:
            checkpoint.resume(self)
        self.steps_left_ = (self.last_epoch_ - len(self.history)) * X.steps_per_epoch
        try:
            if self.history:
                # torch's schedulers demand it of a run that is under way.
                for group in self.optimizer_.param_groups:
                    group.setdefault("initial_lr", group["lr"])
            self.notify("on_train_begin", X=X, y=y)
            if checkpoint is not None:
                checkpoint.resume_learning_rates(self)
            try:
                self.fit_loop(X, checkpoint=checkpoint)
            except KeyboardInterrupt as interrupt:
                if not _raised_by_early_stopping(interrupt):
                    raise
            self.dual_.adopt_multipliers()
            self.notify("on_train_end", X=X, y=y)
            if checkpoint is not None and self.peers.rank == 0:
                checkpoint.remove()
        finally:
            self._set_training(False)
            self.module_.zero_grad()
            if self.verbose:
                dict(self.callbacks_)["progress"].close()
        return self

    def fit_loop(
        self, X: TrainingData, *args: Any, checkpoint: Any = None, **kwargs: Any
    ) -> Self:
        batches, self.weights_ = BatchIterator(X, self), list(self.module_.parameters())
        datasets = {"dataset_train": X, "dataset_valid": None}
        while len(self.history) < self.last_epoch_:
            self.notify("on_epoch_begin", **datasets)
            seed_torch(self.device, self.seed, len(self.history), self.peers.rank)
            self.meter_ = Meter(self.rules, self.criterion_, self.peers)
            with self.average_.in_training() if self.average_ else nullcontext():
                self._set_training(True)
                self.run_single_epoch(batches, True, "train", self.train_step)
            if self.peers.size > 1:
                self._synchronise()
            self._record_epoch()
            self.notify("on_epoch_end", **datasets)
            if checkpoint is not None:
                checkpoint.write(self)
        return self

    def _synchronise(self) -> None:
        """Pool what each process learned on its own, such as batch-norm statistics."""
        self.criterion_.synchronise(self.peers)
        buffers = [
            buffer
            for name, buffer in self.module_.named_buffers()
            if buffer.is_floating_point() and not name.startswith(BUFFER_PREFIX)
        ]
        self.peers.add_up(buffer.div_(self.peers.size) for buffer in buffers)

    def _record_epoch(self) -> None:
        if not all(weight.isfinite().all() for weight in trainable(self.module_)):
            raise self._divergence("the weights are")
        row = self.history[-1]
        losses = [batch["train_loss"] for batch in row["batches"]]
        multipliers = self.dual_.multipliers
        row["train_loss"] = math.fsum(losses) / len(losses)
        row["primal_steps"] = self.dual_.n_primal_steps
        row["max_multiplier"] = float(multipliers.max()) if len(multipliers) else 0.0
        row.update(self.meter_.totals(), **self.criterion_.pop_statistics())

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
            if self.max_grad_norm is not None:
                torch.nn.utils.clip_grad_norm_(
                    self.module_.parameters(), self.max_grad_norm
                )
            self.notify(
                "on_grad_computed",
                named_parameters=_Reiterable(self.get_all_learnable_params),
                batch=batch,
                training=True,
            )
            return steps[-1].pop("lagrangian")

        self.optimizer_.step(closure)
        self.dual_.count_primal_step()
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
        lagrangian = loss + self._penalty(scores, batch) if len(self.rules) else loss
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

    def _penalty(self, scores: Any, batch: Batch) -> Tensor | float:
        """Measure the rules, take a dual step if one is due, and price the violations.

        The dual step thus sees the weights that Algorithm 1 prescribes, and shares its
        forward pass with the step on the weights that follows it.
        """
        is_active = self.dual_.is_past_warmup
        with torch.set_grad_enabled(is_active):
            scored = [(scores, batch)]
            if batch.unlabelled is not None:
                scored.append((self.module_(batch.unlabelled.inputs), batch.unlabelled))
            soft, violations = self.meter_.measure(scored, self.dual_.needs_slopes)
        if self.is_new_batch_:
            self.dual_.observe(violations)
        return self.dual_.multipliers @ soft if is_active else 0.0

    def _divergence(self, subject: str) -> ValueError:
        advice = f"Lower alpha_w (now {self.lr}), scale X, or set max_grad_norm."
        if self.dual_.n_dual_steps:
            advice += (
                f" Or lower alpha_lambda (now {self.schedule.alpha_lambda!r}), and check "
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
