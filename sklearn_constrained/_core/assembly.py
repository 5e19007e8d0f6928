"""Put together the skorch net of a fit, with its objective and its named callbacks."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sklearn_constrained._core.arguments import optimizer_arguments
from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.rules.bound_rules import RuleSet
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.rules.rules import rules_of_kind
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.task import Task
from sklearn_constrained._core.training.averaging import WeightAverage
from sklearn_constrained._core.training.calibration import Calibration
from sklearn_constrained._core.training.callbacks import Progress, Validation
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.meter import Meter
from sklearn_constrained._core.training.net import Objective, PrimalDualNet
from sklearn_constrained._core.training.process_group import ProcessGroup
from sklearn_constrained._core.training.randomness import seed_torch
from sklearn_constrained._core.training.skorch_callbacks import (
    adapted,
    has_own_stopping,
)
from sklearn_constrained._features.heuristics.offsets import ShareMatcher
from sklearn_constrained._features.heuristics.votes import SoftRulePenalty, Votes
from sklearn_constrained._features.rates.monitor import RateMonitor
from sklearn_constrained._features.rates.rules import BuiltInRate
from sklearn_constrained._features.teacher import Teacher
from sklearn_constrained._methods.lagrangian import Lagrangian
from sklearn_constrained._methods.step_sizes import (
    FULL_STRENGTH,
    FUNCTION_SHARE,
    AdaptiveStep,
)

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
    params = task.params
    (device, group) = machine
    rules = outputs.rules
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
    monitor = RateMonitor(
        outputs,
        data,
        {x for rule in calibrated_rates(task, outputs) for x in rule.names},
    )
    rates = monitor if is_table and monitor.rates else None
    held_out = data.held_out if params.quantiles is not None else None
    if not is_table and (held_out := data.validation or data.held_out):
        held_out = held_out.at_most(_MOST_TO_CALIBRATE)
    calibration = Calibration(rates, shares, held_out)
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
        outputs.adjustments.offsets = outputs.adjustments.prices = None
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
            shares_of_it = torch.where(
                rules.is_built_in | (task.unit == "number"), 1, FUNCTION_SHARE
            )
            objective.adaptive_step = AdaptiveStep(
                rules, strength * shares_of_it, net.criterion_
            )
    return net, objective, calibration


def calibrated_rates(task: Task, outputs: Outputs) -> list[Any]:
    """Bind the built-in rates that get a price. A tagger's have only multipliers."""
    rules = (
        rules_of_kind(task.params.constraints, BuiltInRate)
        if task.unit == "sample"
        else None
    )
    return RuleSet(
        rules, Scope(outputs.labels, outputs.unit, outputs.rules.groups)
    ).rules


def labels_and_votes(
    outputs: Outputs, data: TrainingData
) -> tuple[Objective, Votes | None]:
    """Return the objective of a fit that has neither multipliers nor a teacher."""
    objective = Objective([lambda x: outputs.prior(x.scores, x.batch)])
    votes = None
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
