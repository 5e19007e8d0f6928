"""One run of training: build the net, run Algorithm 1, and calibrate."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import nn

from sklearn_constrained._core.arguments import checked_options
from sklearn_constrained._core.feature import Fit
from sklearn_constrained._core.task import Task
from sklearn_constrained._core.training.averaging import WeightAverage
from sklearn_constrained._core.training.callbacks import Progress, Validation
from sklearn_constrained._core.training.criterion import Criterion
from sklearn_constrained._core.training.meter import Meter
from sklearn_constrained._core.training.net import (
    Checkpointing,
    Objective,
    PrimalDualNet,
)
from sklearn_constrained._core.training.process_group import ProcessGroup
from sklearn_constrained._core.training.randomness import seed_torch
from sklearn_constrained._core.training.skorch_callbacks import adapted
from sklearn_constrained._methods.primal_dual import DualStep
from sklearn_constrained._methods.step_sizes import (
    FULL_STRENGTH,
    AdaptiveStep,
    FixedStep,
)
from sklearn_constrained._utils.types import Scoring


class Machine(NamedTuple):
    """Where a fit runs."""

    device: torch.device
    process_group: ProcessGroup


class Trainer(NamedTuple):
    task: Task
    machine: Machine
    # Applies a `scoring` to the estimator of a net, on the training or the validation data.
    score: Callable[[Fit, PrimalDualNet, Scoring, bool], float]

    def train(
        self,
        fit: Fit,
        earlier: PrimalDualNet | None = None,
        checkpoint: Checkpointing | None = None,
    ) -> PrimalDualNet:
        """Train a new net, or go on from an `earlier` one, and calibrate it."""
        task = self.task
        data = fit.data
        seed_torch(self.machine.device, fit.seed)
        if earlier is None:
            net = self._new_net(fit, task.new_module(data.labelled))
            net.learn({"temperature": fit.head.loss.temperature})
        else:
            net = self._new_net(fit, task.continued_module(earlier.module_))
            keeps_rules = fit.rules.names == earlier.criterion_.names
            stale = [] if keeps_rules else [x.finds for x in task.feature_kinds]
            found = {k: v for k, v in earlier.head.found.items() if k not in stale}
            net.load_progress(
                earlier.progress() | {"found": found}, with_dual=keeps_rules
            )
        net.criterion_.plan(fit.settings.warmup, net.max_epochs * data.steps_per_epoch)
        with task.while_training(net, data.labelled):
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
            process_group=self.machine.process_group,
            max_grad_norm=params.max_grad_norm,
            optimizer=settings.optimizer,
            lr=params.alpha_w,
            max_epochs=settings.max_epochs,
            callbacks=callbacks + adapted(fit.callbacks, fit.data),
            device=self.machine.device,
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
                step = AdaptiveStep(
                    net.criterion_, fit.rules, FULL_STRENGTH * data.labelled_share
                )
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

        return Objective(
            [term for x in fit.features for term in x.terms(fit, net)],
            [callback for x in fit.features for callback in x.callbacks(fit)],
            fit.label_weight(data),
            meter,
            judge,
            partial(self.score, fit, net) if fit.has_scoring else None,
        )


@torch.no_grad()
def _calibrate(fit: Fit, net: PrimalDualNet, *, is_last: bool) -> None:
    for feature in fit.features:
        net.learn(feature.calibrate(fit, net, is_last=is_last))
