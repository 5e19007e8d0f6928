"""Score rows that a network was not trained on, and price its rates on them."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.adjustments import Adjustments
from sklearn_constrained._core.assembly import Machine, assemble, calibrated_rates
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.task import Task
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._features.rates.calibration import Scored, calibrate_rates


@torch.no_grad()
def _scored(net: PrimalDualNet, samples: Samples, weight: float = 1.0) -> list[Scored]:
    outputs: Any = net.outputs
    batches = samples.batches(len(outputs.labels), net.device)
    return [
        Scored(outputs.gains(outputs.adjusted(x.scored_by(net.module_))), x, weight)
        for x in batches
    ]


def score_folds(
    task: Task,
    data: TrainingData,
    outputs: Any,
    settings: Settings,
    machine: Machine,
    needs_multiplier: Tensor,
) -> list[Scored]:
    """Run the whole fit without each fold, and score that fold."""
    if not settings.rate_folds:
        return []
    task = replace(task, params=copy.copy(task.params))
    task.params.verbose = 0
    labelled = data.labelled
    scored = []
    rows = np.random.default_rng(task.record.seed).permutation(labelled.rows)
    if labelled.targets.ndim == 1:
        rows = rows[np.argsort(labelled.targets[rows], kind="stable")]
    for fold in (
        np.sort(rows[i :: settings.rate_folds]) for i in range(settings.rate_folds)
    ):
        rest = replace(
            data, labelled=labelled.only(np.setdiff1d(rows, fold)), validation=None
        )
        # With fewer steps than the final fit, multipliers would leave a wider gap than there.
        n_epochs = round(
            settings.max_epochs * data.steps_per_epoch / rest.steps_per_epoch
        )
        net, objective, calibration = assemble(
            task,
            rest,
            outputs,
            replace(settings, max_epochs=n_epochs),
            machine,
            needs_multiplier,
            None,
            keeps_rules=False,
        )
        with task.while_training(net, rest.labelled):
            net.partial_fit(rest, objective=objective)
        calibration.run(net)
        scored += _scored(net, labelled.only(fold))
        outputs.adjustments = Adjustments()
    return scored


@dataclass
class RatePricing:
    """Prices the rates on the `folds`, or else on the held-out rows. `table` is `rates_`."""

    task: Task
    data: TrainingData
    folds: list[Scored]
    is_partial: bool
    table: dict[str, dict[str, float]] = field(default_factory=dict)

    def __call__(self, net: PrimalDualNet, is_last: bool) -> None:
        task = self.task
        data = self.data
        scored = self.folds
        outputs: Any = net.outputs
        if not (rules := calibrated_rates(task, outputs)):
            return
        if not scored:
            held = data.held_out
            scored = (
                _scored(net, held, 1 + len(data) / len(held.rows))
                if held
                else _scored(net, data.labelled)
            )
        if any(rule.counts_all_rows for rule in rules):
            scored = scored + [
                x
                for pool in data.unlabelled
                if pool.targets is None
                for x in _scored(net, pool)
            ]
        inputs = task.inputs
        unread = inputs.hidden + (inputs.monotone.columns if inputs.monotone else [])
        readable = [x for i, x in enumerate(data.labelled.columns) if i not in unread]
        outputs.adjustments.prices, self.table = calibrate_rates(
            outputs,
            rules,
            scored,
            task.params.rate_confidence,
            None if task.params.group_aware else readable,
            is_out_of_fold=bool(self.folds),
            warn=is_last and not self.is_partial,
        )
