"""Put together the skorch net of a fit, with its objective and its named callbacks."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._outputs import Outputs
from .._training import (
    FULL_STRENGTH,
    AdaptiveStep,
    Calibration,
    Lagrangian,
    Meter,
    Objective,
    PrimalDualNet,
    ProcessGroup,
    Progress,
    RateMonitor,
    ShareMatcher,
    SoftRulePenalty,
    Teacher,
    TrainingData,
    Validation,
    Votes,
    WeightAverage,
    adapted,
    has_own_stopping,
    seed_torch,
)
from ._arguments import optimizer_arguments
from ._settings import Settings
from ._task import Task

# More sentences than these would only make the temperatures take longer.
_MOST_TO_CALIBRATE = 400


class Machine(NamedTuple):
    """Where a fit runs."""

    device: torch.device
    process_group: ProcessGroup


def assemble(
    task: Task,
    data: TrainingData,
    outputs: Outputs,
    settings: Settings,
    machine: Machine,
    needs_multiplier: Tensor,
    earlier: PrimalDualNet | None,
    *,
    keeps_rules: bool,
) -> tuple[PrimalDualNet, Objective, Calibration]:
    """Return the net, what its steps lower, and the calibration that follows them."""
    params, (device, group), rules = task.params, machine, outputs.rules
    seed_torch(device, task.record.seed)
    if earlier is None:
        module = task.new_module(data.labelled)
    else:
        module = task.continued_module(earlier.module_)
    objective, votes = labels_and_votes(outputs, data)
    shares = ShareMatcher.of(outputs, data)
    if votes and not shares:
        shares = ShareMatcher.from_labels(outputs, data, votes)
    is_table = task.unit in ("sample", "number")
    rates = RateMonitor(outputs, data, device) if is_table and rules.has_rates else None
    held_out = None if is_table else data.validation or data.held_out
    calibration = Calibration(
        rates, shares, held_out and held_out.at_most(_MOST_TO_CALIBRATE)
    )
    average = None
    if settings.average or settings.self_training:
        average = WeightAverage(module, predicts=settings.average)
    if average and settings.self_training:
        frequencies = shares.frequencies if shares else None
        objective.terms.append(
            Teacher(average, outputs, data, settings.self_training, group, frequencies)
        )
    stops = params.early_stopping and not has_own_stopping(params.callbacks)
    patience = params.n_iter_no_change if stops else None
    verbose = int(params.verbose) * (group.rank == 0)
    named = {
        "rates": rates,
        "averaging": average,
        "calibration": calibration,
        "validation": Validation(params.scoring, patience, rates),
        "progress": verbose and Progress(),
    }
    callbacks = [x for x in named.items() if x[1]] + adapted(params.callbacks, data)
    net = new_net(task, module, outputs, settings, machine, callbacks, verbose)
    if earlier is None:
        outputs.adjustments.temperature = outputs.loss.temperature
    else:
        net.load_progress(earlier.progress(), with_dual=keeps_rules)
    if not keeps_rules:
        outputs.adjustments.offsets = None
    net.criterion_.plan(settings.warmup, settings.max_epochs * data.steps_per_epoch)
    if needs_multiplier.any():
        objective.meter = Meter(
            rules,
            outputs,
            needs_multiplier,
            group,
            data.unlabelled_share,
        )
        if settings.alpha_lambda == "adaptive":
            # Where labels are few, rules at full strength would drown them out. On Few-NERD,
            # this raises exact match on development data by 1 to 2 points.
            strength = FULL_STRENGTH * data.labelled_share
            objective.adaptive_step = AdaptiveStep(rules, strength, net.criterion_)
    return net, objective, calibration


def labels_and_votes(
    outputs: Outputs, data: TrainingData
) -> tuple[Objective, Votes | None]:
    """Return the objective of a fit that has neither multipliers nor a teacher."""
    objective, votes = Objective([lambda x: outputs.prior(x.scores, x.batch)]), None
    if data.confidences is not None and (members := outputs.class_members) is not None:
        votes = Votes(
            outputs, data.confidences, [data.labelled, *data.unlabelled], members
        )
        objective.terms.append(votes)
        objective.label_weight = votes.label_weight(data)
    elif data.confidences is not None:
        objective.terms.append(SoftRulePenalty(outputs, data.confidences))
    return objective, votes


def new_net(
    task: Task,
    module: nn.Module,
    outputs: Outputs,
    settings: Settings,
    machine: Machine,
    callbacks: list[object],
    verbose: int = 0,
) -> PrimalDualNet:
    params = task.params
    lagrangian = Lagrangian._of_names(
        outputs.rules.names,
        module,
        alpha_lambda=params.alpha_lambda,
        d=int(params.d),
        beta=float(params.beta),
    )
    return PrimalDualNet(
        module,
        lagrangian,
        outputs=outputs,
        seed=task.record.seed,
        process_group=machine.process_group,
        max_grad_norm=params.max_grad_norm,
        lr=params.alpha_w,
        max_epochs=settings.max_epochs,
        callbacks=callbacks,
        device=machine.device,
        verbose=verbose,
        **optimizer_arguments(task, settings, module),
    ).initialize()
