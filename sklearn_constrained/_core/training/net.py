"""The skorch net that alternates steps on the weights and on the multipliers."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EpochTimer
from skorch.history import History
from torch import Tensor

from sklearn_constrained._core.head import Found, Head
from sklearn_constrained._core.prepared import Prepared
from sklearn_constrained._core.training.averaging import WeightAverage
from sklearn_constrained._core.training.criterion import Criterion
from sklearn_constrained._core.training.data import BatchIterator, TrainingData
from sklearn_constrained._core.training.forward_pass import ForwardPass, Term
from sklearn_constrained._core.training.meter import Meter
from sklearn_constrained._core.training.optimizer_state import (
    adopt_state,
    describe_state,
)
from sklearn_constrained._core.training.process_group import ProcessGroup
from sklearn_constrained._core.training.randomness import seed_torch
from sklearn_constrained._core.training.skorch_callbacks import (
    batch_listeners,
    begin_training,
    has_run_out_of_patience,
)
from sklearn_constrained._data.batches import Batch, Samples
from sklearn_constrained._methods.dual_history import DualHistory
from sklearn_constrained._methods.primal_dual import Violations
from sklearn_constrained._utils.types import Scoring


class Objective(NamedTuple):
    """What a net has only while it trains, since it holds the data."""

    terms: list[Term]
    # They run before the net's own callbacks.
    callbacks: list[Callback]
    # Takes what computes the gradients, as an optimizer's `step` does.
    update_weights: Callable[[Callable[[], Tensor]], object]
    # The weight of the task's own loss.
    label_weight: float
    # None if no rule has a multiplier.
    meter: Meter | None
    # Calibrates the net for a validation, and returns its excess over aggregate constraints.
    judge: Callable[[], float]
    # Applies a `scoring` to the estimator, on the training data or else on the validation.
    score: Callable[[Scoring, bool], float] | None


class Checkpointing(Protocol):
    """Keeps a net's state on disk, from which an interrupted fit goes on."""

    def resume(self, net: "PrimalDualNet") -> None: ...

    def write(self, net: "PrimalDualNet") -> None: ...


class PrimalDualNet(NeuralNet):
    """Minimises `loss + sum_k multiplier_k * violation_k` over the weights.

    The criterion is the `Lagrangian`, so that skorch's checkpoints store the multipliers
    beside the module. `head` gives the loss, and the data are a `TrainingData`.
    """

    verbose: int
    callbacks_: list[tuple[str, Callback]]
    criterion_: Criterion
    objective_: Objective
    n_threads_: int
    prefixes_: ClassVar = [*NeuralNet.prefixes_, "optimizer"]

    def __init__(
        self,
        module: object,
        criterion: object,
        *,
        head: Head,
        seed: int = 0,
        process_group: ProcessGroup | None = None,
        max_grad_norm: float | None = None,
        **kwargs: object,
    ) -> None:
        super().__init__(module, criterion, **{"train_split": None} | kwargs)
        self.head = head
        self.max_grad_norm = max_grad_norm
        self.seed = seed
        self.process_group = process_group or ProcessGroup()

    def get_default_callbacks(self) -> list[tuple[str, object]]:
        return [("epoch_timer", EpochTimer())]

    def initialize(self) -> Self:
        super().initialize()
        self.dual_history_ = DualHistory(len(self.criterion_.names))
        self.average_: WeightAverage | None = dict(self.callbacks_).get("averaging")
        self.optimizer_state_: dict[str, object] | None = None
        # What prediction has prepared, such as compiled rules. It is never stored.
        self.prepared_ = Prepared()
        return self

    def _set_training(self, training: bool = True) -> None:
        self.module_.train(training)
        self.head = replace(self.head, is_training=training)

    def learn(self, found: Found) -> None:
        """Add to what the head has found."""
        self.head = replace(self.head, found={**self.head.found, **found})

    def scored(self, samples: Samples) -> Iterator[tuple[Any, Batch]]:
        """Yield the scores that a prediction would use, in chunks."""
        for scores, batch in self.head.scored(self.module_, samples, self.device):
            yield self.head.adjusted(scores), batch

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"prepared_": Prepared()}

    def initialize_optimizer(self, *args: object, **kwargs: object) -> Self:
        # Making an optimizer imports half of torch, which a loaded model can spare.
        return super().initialize_optimizer() if self.max_epochs else self

    def progress(self) -> dict[str, object]:
        """Return all that training needs to continue, besides the module's state."""
        module = self.module_
        optimizer = self.optimizer_state_
        if "optimizer_" in vars(self):
            optimizer = describe_state(self.optimizer_, module)
        return {
            "history": self.history.to_list(),
            "dual": self.criterion_.state_dict(),
            "dual_history": self.dual_history_.state(),
            "optimizer": optimizer,
            "average": self.average_.state() if self.average_ else None,
            "found": self.head.found,
            "frozen": [
                name for name, x in module.named_parameters() if not x.requires_grad
            ],
        }

    def load_progress(self, progress: dict[str, Any], *, with_dual: bool) -> None:
        self.history = History(progress["history"])
        optimizer = progress["optimizer"]
        module = self.module_
        if "optimizer_" not in vars(self):
            self.optimizer_state_ = optimizer
        elif optimizer is not None:
            adopt_state(self.optimizer_, module, optimizer)
        self.head = replace(self.head, found=progress["found"])
        if with_dual:
            self.criterion_.load_state_dict(progress["dual"])
            self.dual_history_.restore(progress["dual_history"])
        average = self.average_
        if average and progress["average"] is not None:
            average.restore(progress["average"])
        frozen = progress["frozen"]
        if frozen is not None:
            for name, weight in module.named_parameters():
                weight.requires_grad_(name not in frozen)

    def stop_training(self) -> None:
        """Let the present epoch be the last."""
        self.last_epoch_ = len(self.history)

    def partial_fit(
        self,
        X: TrainingData,
        y: object = None,
        objective: Objective | None = None,
        checkpoint: Checkpointing | None = None,
        **fit_params: object,
    ) -> Self:
        """Train for `max_epochs` more epochs, less any that the checkpoint holds."""
        if objective is None:
            raise TypeError(
                "Train this net through its estimator, with warm_start=True."
            )
        self.last_epoch_ = len(self.history) + self.max_epochs
        self.objective_ = objective
        self.named_weights_ = list(self.module_.named_parameters())
        own = self.callbacks_
        self.callbacks_ = [*((type(x).__name__, x) for x in objective.callbacks), *own]
        self.listeners_ = batch_listeners(self)
        try:
            begin_training(self, X=X, y=y)
            if checkpoint is not None:
                checkpoint.resume(self)
            self.fit_loop(X, checkpoint=checkpoint)
            self.notify("on_train_end", X=X, y=y)
        finally:
            self._set_training(False)
            self.module_.zero_grad()
            self.callbacks_ = own
            del self.objective_, self.listeners_
            if self.verbose:
                dict(own)["progress"].close()
        return self

    def fit_loop(
        self,
        X: TrainingData,
        *args: object,
        checkpoint: Checkpointing | None = None,
        **kwargs: object,
    ) -> Self:
        group = self.process_group
        batches = BatchIterator(X, self)
        datasets = {"dataset_train": X, "dataset_valid": X.validation}
        while len(self.history) < self.last_epoch_:
            epoch = len(self.history) + 1
            seed_torch(self.device, self.seed, epoch, group.rank)
            self.notify("on_epoch_begin", **datasets)
            self._set_training(True)
            self.counts_: Counter[str] = Counter()
            self._train_epoch(batches)
            self._set_training(False)
            # Pool what each process learned on its own, such as batch-norm statistics.
            if group.size > 1:
                buffers = (x for x in self.module_.buffers() if x.is_floating_point())
                group.add_up(x.div_(group.size) for x in buffers)
            self._record_epoch()
            try:
                self.notify("on_epoch_end", **datasets)
            except KeyboardInterrupt:
                if not has_run_out_of_patience(self):
                    raise
                self.stop_training()
            if checkpoint is not None:
                checkpoint.write(self)
        return self

    def _train_epoch(self, batches: BatchIterator) -> None:
        """Do what skorch's `run_single_epoch` does, without its search for a batch's length."""
        row = self.history[-1]
        for batch in batches:
            record: dict[str, object] = {}
            row["batches"].append(record)
            self._notify_listeners("on_batch_begin", batch)
            step = self.train_step(batch)
            record["train_loss"] = step["loss"].item()
            record["train_batch_size"] = len(batch)
            self._notify_listeners("on_batch_end", batch, **step)
        row["train_batch_count"] = len(batches)

    def _notify_listeners(self, hook: str, batch: Batch, **arguments: object) -> None:
        for listener in self.listeners_[hook]:
            listener(self, batch=batch, training=True, **arguments)

    def _trainable(self) -> list[Tensor]:
        return [weight for _, weight in self.named_weights_ if weight.requires_grad]

    def _record_epoch(self) -> None:
        # A sum is one pass without a copy, which a wide linear model notices.
        if not all(weight.sum().isfinite() for weight in self._trainable()):
            raise self._divergence("the weights are")
        row = self.history[-1]
        losses = [batch["train_loss"] for batch in row["batches"]]
        dual = self.criterion_
        meter = self.objective_.meter
        self.record_loss("train_loss", math.fsum(losses) / len(losses))
        row.update(
            primal_steps=dual.primal_steps,
            max_multiplier=max(dual.dual_multipliers.tolist(), default=0.0),
            soft_violation=0.0,
            violations=0,
        )
        if meter:
            row.update(meter.pop_totals(self.head))
        if self.head.loss.hinge is not None:
            counts: Counter[str] = sum(
                self.process_group.gather(self.counts_), Counter()
            )
            row["oracle_calls"] = counts["oracle_calls"] / max(counts["samples"], 1)
            row["search_limit_reached"] = counts["limit_reached"]

    def record_loss(self, key: str, value: float) -> None:
        """Record a loss with the flag that skorch's `Checkpoint` watches."""
        earlier = (row[key] for row in reversed(self.history) if row.get(f"{key}_best"))
        is_best = value < next(earlier, math.inf)
        self.history[-1].update({key: value, f"{key}_best": is_best})

    def train_step(self, batch: Batch, **fit_params: object) -> dict[str, Any]:
        """Take a dual step if one is due, and then a primal step, on one forward pass."""
        dual = self.criterion_
        meter = self.objective_.meter
        batch.counts = self.counts_
        if batch.unlabelled is not None:
            batch.unlabelled.counts = self.counts_
        step: dict[str, Any] = {}
        loss, violations = self._forward(batch, step)
        if meter is not None and violations is not None:
            alpha = dual.dual_step(violations, meter.step)
            if alpha is not None:
                strict = violations.strict_violation
                multipliers = dual.dual_multipliers.numpy()
                self.dual_history_.append(dual.primal_steps, alpha, strict, multipliers)
        ready = [(loss, violations)]

        def gradients() -> Tensor:
            # An optimizer such as L-BFGS asks for more passes than the one that is ready.
            loss, violations = ready.pop() if ready else self._forward(batch, step)
            return self._backward(batch, loss, violations)

        self.objective_.update_weights(gradients)
        dual.primal_steps += 1
        if self.process_group.size > 1:
            step["loss"] = step["loss"].clone()
            self.process_group.add_up([step["loss"]])
        return step

    def get_loss(
        self, y_pred: object, y_true: Batch, *args: object, **kwargs: object
    ) -> Tensor:
        """Return the task's loss, as a mean over samples or words."""
        return self.head(y_pred, y_true) * y_true.share

    def _forward(
        self, batch: Batch, step: dict[str, object]
    ) -> tuple[Tensor, Violations | None]:
        """Return L(w), and h(w) if any rule has a multiplier. `step` is skorch's record."""
        forward = ForwardPass(self.module_, self.head, batch)
        objective = self.objective_
        scores = forward.scores
        loss = self.get_loss(scores, batch)
        if not math.isfinite(loss.item()):
            raise self._divergence("the loss is")
        shown = loss
        if objective.label_weight < 1:
            loss = loss * objective.label_weight
        for term in objective.terms:
            summand = term(forward)
            if summand is not None:
                loss = loss + summand
                if getattr(term, "is_task_loss", False):
                    shown = shown + summand
        if not step:
            step.update(loss=shown.detach(), y_pred=scores)
        meter = objective.meter
        if meter is None:
            return loss, None
        # The first step has gradients too, so that a rule without any fails at once.
        dual = self.criterion_
        with torch.set_grad_enabled(dual.is_past_warmup or not dual.primal_steps):
            return loss, meter.measure(forward)

    def _backward(
        self, batch: Batch, loss: Tensor, violations: Violations | None
    ) -> Tensor:
        """Give the weights the gradient of the Lagrangian, and return its value."""
        dual = self.criterion_
        if violations is not None and dual.steps:
            loss = loss + dual.penalty(violations)
        weights = self.named_weights_
        for _, weight in weights:
            weight.grad = None
        loss.backward()
        loss = loss.detach()
        if self.process_group.size > 1:
            self._add_up_gradients(loss)
        if self.max_grad_norm is not None:
            torch.nn.utils.clip_grad_norm_(self._trainable(), self.max_grad_norm)
        self._notify_listeners("on_grad_computed", batch, named_parameters=weights)
        return loss

    def _add_up_gradients(self, value: Tensor) -> None:
        weights = self._trainable()
        is_used = value.new_tensor([w.grad is not None for w in weights])
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        self.process_group.add_up([*gradients, is_used, value])
        for weight, gradient, used in zip(weights, gradients, is_used, strict=True):
            weight.grad = gradient if used else None

    def _divergence(self, subject: str) -> ValueError:
        advice = f"Lower alpha_w (now {self.lr}), scale X, or set max_grad_norm."
        dual = self.criterion_
        if dual.steps:
            advice += (
                f" Or lower alpha_lambda (now {dual.given_step!r}), and check "
                "that no constraint has an infinite gradient, as sqrt and log have at 0."
            )
        return ValueError(
            f"Training diverged in epoch {len(self.history)}: {subject} no longer "
            f"finite. {advice}"
        )
