"""One run of training: build the net, run Algorithm 1, and calibrate."""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sklearn_constrained._core.arguments import checked_options
from sklearn_constrained._core.feature import Fit, FitArguments, relied_on
from sklearn_constrained._core.head import Found, Head
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.task import Split, Task
from sklearn_constrained._core.training.adam import AdamSteps
from sklearn_constrained._core.training.averaging import WeightAverage
from sklearn_constrained._core.training.callbacks import Progress, Validation
from sklearn_constrained._core.training.criterion import Criterion
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.meter import Meter
from sklearn_constrained._core.training.net import (
    Checkpointing,
    Objective,
    PrimalDualNet,
)
from sklearn_constrained._core.training.process_group import ProcessGroup
from sklearn_constrained._core.training.randomness import seed_torch
from sklearn_constrained._core.training.skorch_callbacks import (
    adapted,
    has_own_stopping,
)
from sklearn_constrained._core.training.threads import torch_threads, useful_threads
from sklearn_constrained._methods.primal_dual import DualStep
from sklearn_constrained._methods.step_sizes import (
    FULL_STRENGTH,
    AdaptiveStep,
    FixedStep,
)
from sklearn_constrained._utils.types import Scoring


class Surroundings(NamedTuple):
    """What the estimator provides for a fit."""

    device: torch.device
    process_group: ProcessGroup
    checkpoint: Checkpointing | None
    # Takes fitted attributes, a `scoring`, X and y, and returns the score of that estimator.
    score: Callable[[dict[str, object], Scoring, object, object], float]


class Trainer(NamedTuple):
    """Trains the nets of one call of `fit`: the final one, and any that a feature asks for."""

    task: Task
    given: FitArguments
    split: Split
    surroundings: Surroundings

    def new_fit(
        self,
        data: TrainingData,
        rules: BoundRules,
        head: Head,
        settings: Settings,
        earlier: Found | None,
    ) -> Fit:
        """Describe the final run, before the features have prepared it."""
        task = self.task
        params = task.params
        stops = params.early_stopping and not has_own_stopping(params.callbacks)
        return Fit(
            data,
            head,
            settings,
            _penalized(rules, head, settings),
            rules,
            task.features,
            task.inputs,
            task.raw_rows(self.given.X, data.labelled),
            params.callbacks or (),
            self.train,
            device=self.surroundings.device,
            seed=task.record.seed,
            is_partial=self.given.is_partial,
            earlier=earlier,
            verbose=bool(params.verbose) and self.surroundings.process_group.rank == 0,
            patience=params.n_iter_no_change if stops else None,
        )

    def train(
        self,
        fit: Fit,
        earlier: PrimalDualNet | None = None,
        checkpoint: Checkpointing | None = None,
    ) -> PrimalDualNet:
        """Train a new net, or go on from an `earlier` one, and calibrate it."""
        task = self.task
        data = fit.data
        if fit.verbose:
            print(
                f"settings_: {dict(task.shown_settings(fit.settings.as_data()))}",
                file=sys.stderr,
            )
        seed_torch(self.surroundings.device, fit.seed)
        if earlier is None:
            net = self._new_net(fit, task.new_module(data.labelled))
            net.learn({"temperature": fit.head.loss.temperature})
        else:
            net = self._new_net(fit, task.continued_module(earlier.module_))
            keeps_rules = fit.rules.names == earlier.criterion_.names
            stale = [] if keeps_rules else [x.finds for x in task.feature_kinds]
            found = {k: v for k, v in (fit.earlier or {}).items() if k not in stale}
            net.load_progress(
                earlier.progress() | {"found": found}, with_dual=keeps_rules
            )
        net.criterion_.plan(fit.settings.warmup, net.max_epochs * data.steps_per_epoch)
        rows = data.labelled.split(data.batch_size)[0]
        net.n_threads_ = useful_threads(
            net.module_, data.labelled.take(rows, net.device)
        )
        with task.while_training(net, data.labelled), torch_threads(net.n_threads_):
            net.partial_fit(
                data, objective=self._objective(fit, net), checkpoint=checkpoint
            )
            _calibrate(fit, net, is_last=True)
        return net

    def _new_net(self, fit: Fit, module: nn.Module) -> PrimalDualNet:
        params = self.task.params
        settings = fit.settings
        callbacks: list[object] = []
        if settings.average or fit.needs_average:
            callbacks.append(
                ("averaging", WeightAverage(module, predicts=settings.average))
            )
        callbacks.append(("validation", Validation(params.scoring, fit.patience)))
        if fit.verbose:
            callbacks.append(("progress", Progress()))
        optimizer_params = checked_options(
            settings.optimizer, self.task.optimizer_params(settings), module
        )
        return PrimalDualNet(
            module,
            Criterion(params, fit.rules.names, fit.rules.scope, module),
            head=fit.head,
            seed=fit.seed,
            process_group=self.surroundings.process_group,
            max_grad_norm=params.max_grad_norm,
            optimizer=settings.optimizer,
            lr=params.alpha_w,
            max_epochs=settings.max_epochs,
            callbacks=callbacks + adapted(fit.callbacks, fit.data),
            device=self.surroundings.device,
            verbose=fit.verbose,
            **{f"optimizer__{name}": value for name, value in optimizer_params.items()},
        ).initialize()

    def _objective(self, fit: Fit, net: PrimalDualNet) -> Objective:
        data = fit.data
        meter = None
        if fit.is_penalized.any():
            alpha_lambda = fit.settings.alpha_lambda
            step: DualStep
            if isinstance(alpha_lambda, str):
                # Where labels are few, rules at full strength would drown them out. On
                # Few-NERD, this raises exact match on development data by 1 to 2 points.
                strength = FULL_STRENGTH * data.labelled_share * fit.strengths
                step = AdaptiveStep(net.criterion_, fit.rules, strength)
            else:
                step = FixedStep(net.criterion_, alpha_lambda)
            meter = Meter(
                fit.rules,
                fit.is_penalized,
                step,
                net.process_group,
                data.unlabelled_share,
            )

        def judge() -> float:
            _calibrate(fit, net, is_last=False)
            return fit.excess(net)

        def update_weights(gradients: Callable[[], Tensor]) -> object:
            # A scheduler replaces this method, and watches its calls.
            return net.optimizer_.step(gradients)

        is_plain_adam = net.optimizer is torch.optim.Adam and not fit.callbacks
        return Objective(
            [term for x in fit.features for term in x.terms(fit, net)],
            [callback for x in fit.features for callback in x.callbacks(fit)],
            AdamSteps(net.optimizer_) if is_plain_adam else update_weights,
            fit.label_weight(data),
            meter,
            judge,
            partial(self._score, fit, net) if fit.has_scoring else None,
        )

    def _score(
        self, fit: Fit, net: PrimalDualNet, scoring: Scoring, on_train: bool
    ) -> float:
        """Score the estimator as it is now, on the training or on the validation data."""
        _, given, split, surroundings = self
        X = given.X_val
        y = given.y_val
        if on_train or X is None:
            X, y = split.raw((split.labelled if on_train else split.held_out).rows)
        score = surroundings.score(self.attributes(fit, net), scoring, X, y)
        return surroundings.process_group.gather(score)[0]

    def attributes(self, fit: Fit, net: PrimalDualNet) -> dict[str, object]:
        """Return the fitted attributes of the estimator that has a net."""
        task = self.task
        attributes = task.public_attributes()
        settings = fit.settings.as_data() | {"n_threads": net.n_threads_}
        for feature in task.all_features:
            settings |= feature.outcomes()
            attributes |= feature.attributes()
        return attributes | {
            "net_": net,
            "constraint_names_": fit.rules.names,
            "exact_constraints_": [*fit.head.exact_constraints(), *fit.head.promised],
            "_settings": settings,
            "_fitted_under": relied_on(task.features),
            "_record": task.record,
            "_inputs": task.inputs,
            "_targets": task.targets,
            "_transformer": task.transformer,
        }


@torch.no_grad()
def _calibrate(fit: Fit, net: PrimalDualNet, *, is_last: bool) -> None:
    for feature in fit.features:
        net.learn(feature.calibrate(fit, net, is_last=is_last))


def _penalized(rules: BoundRules, head: Head, settings: Settings) -> Tensor:
    """Mark the constraints that get a multiplier."""
    spared = set(
        head.enforced if settings.penalize == "unenforced" else head.exact_constraints()
    )
    if not head.scope.is_discrete:
        # A law teaches, and the steps that enforce it need a start near the solution.
        spared -= set(head.choices.functions.names)
    is_open = torch.tensor(
        [name not in spared for name in rules.names], dtype=torch.bool
    )
    return is_open & rules.where(lambda rule: rule.needs_multiplier)
