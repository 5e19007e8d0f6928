"""The course of a fit. It takes values and returns values, and never sees the estimator."""

import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import compress
from typing import Any, NamedTuple

import torch
from sklearn.utils import Bunch
from torch import Tensor

from sklearn_constrained._core.arguments import OPTIMIZERS
from sklearn_constrained._core.assembly import Machine, assemble, calibrated_rates
from sklearn_constrained._core.checks import (
    check_result,
    check_rules,
    count_relaxed,
    warn_of_unsummed,
)
from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.rules.rules import (
    has_rule,
    monotone_names,
    rules_of_the_fit,
)
from sklearn_constrained._core.settings import (
    FitFacts,
    Settings,
    leaves_rules_to_decoding,
    resolve_settings,
)
from sklearn_constrained._core.task import FitArguments, Split, Task
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import BatchSize
from sklearn_constrained._features.across_rows.rules import Per
from sklearn_constrained._features.heuristics.votes import corrected_confidences
from sklearn_constrained._features.pilot_fit import run_pilot_fit
from sklearn_constrained._features.rates.feature import RatePricing, score_folds
from sklearn_constrained._storage.checkpoints import Checkpoint

# Takes the fitted attributes, and gives a function that applies a `scoring` to X and y.
ScorerMaker = Callable[[dict[str, Any]], Callable[..., float]]


class Earlier(NamedTuple):
    """The fit that a warm start goes on from, and its outputs under the present rules."""

    net: PrimalDualNet
    outputs: Callable[[], Outputs]


def fit(
    task: Task,
    given: FitArguments,
    machine: Machine,
    earlier: Earlier | None,
    checkpoint: Checkpoint | None,
    make_scorer: ScorerMaker,
) -> dict[str, Any]:
    """Train a new net, or go on from an `earlier` one. Return the fitted attributes."""
    if has_rule(task.params.constraints, Per):
        raise ValueError(
            "Per is a rule across rows, which ConstrainedClassifier enforces. Wrap this "
            "estimator in it."
        )
    split = task.split(given)
    data = _training_data(task, split, given, machine)
    outputs, keeps_rules = _bind_rules(task, data, earlier, machine)
    settings = resolve_settings(
        task.params, _facts(task, split, data, outputs, given, machine, earlier)
    )
    data = _with_settings(data, split, outputs, settings)
    attributes, needs_multiplier = _settle_rules(
        task, data, outputs, settings, machine, warn=not keeps_rules
    )
    settings, temperature = run_pilot_fit(task, data, outputs, settings, machine)
    if task.params.verbose and machine.process_group.rank == 0:
        print(
            f"settings_: {dict(public_settings(task, asdict(settings)))}",
            file=sys.stderr,
        )

    folds = score_folds(task, data, outputs, settings, machine, needs_multiplier)
    net, objective, calibration = assemble(
        task,
        data,
        outputs,
        settings,
        machine,
        needs_multiplier,
        earlier and earlier.net,
        keeps_rules=keeps_rules,
    )
    calibration.set_prices = pricing = RatePricing(task, data, folds, given.is_partial)
    attributes |= {"net_": net, "_settings": asdict(settings), **_records(task)}
    data.score = _scoring(make_scorer(attributes), split, given, machine)
    with task.while_training(net, data.labelled):
        net.partial_fit(data, objective=objective, checkpoint=checkpoint)
        if settings.margin:
            outputs.loss.margin = 0.0
            net.module_._divide(temperature)
        calibration.run(net)
        check_result(
            net, data, calibration.rates, needs_multiplier, is_partial=given.is_partial
        )
    net.forget_training_data()
    return attributes | ({"rates_": pricing.table} if task.unit == "sample" else {})


def _training_data(
    task: Task, split: Split, given: FitArguments, machine: Machine
) -> TrainingData:
    """Encode the unlabelled and the validation data, so that bad ones fail before training."""
    labelled = split.labelled
    pools = [split.unlabelled]
    if given.X_unlabeled is not None:
        pools.append(
            task.other_samples(labelled, given.X_unlabeled, None, "X_unlabeled")
        )
    held_out = split.held_out if len(split.held_out.rows) else None
    validation = held_out if task.params.early_stopping else None
    if given.X_val is not None:
        validation = task.other_samples(labelled, given.X_val, given.y_val, "X_val")
    shapes = machine.process_group.gather([len(x.rows) for x in (labelled, *pools)])
    if shapes.count(shapes[0]) < len(shapes):
        raise ValueError(
            f"The processes got {shapes} samples. Give each all of the data; the "
            "estimator shards the batches itself."
        )
    pools = [x for x in pools if len(x.rows)]
    return TrainingData(
        labelled, unlabelled=pools, validation=validation, held_out=held_out
    )


def _bind_rules(
    task: Task, data: TrainingData, earlier: Earlier | None, machine: Machine
) -> tuple[Outputs, bool]:
    """Return the outputs with their rules, and whether those are the earlier fit's."""
    outputs = task.new_outputs()
    outputs.rules = rules = task.bind_rules(
        outputs, data.labelled, is_new=earlier is None
    )
    keeps_rules = earlier is not None and rules.names == earlier.net.criterion_.names
    if not keeps_rules:
        outputs.choices.unsummed = None
        check_rules(rules, outputs, data.labelled, machine.device)
    elif (
        earlier
        and outputs.choices.enforces
        and rules_of_the_fit(task.params.constraints) == task.record.rules
    ):
        # Compiling again for each call would dwarf a `partial_fit`.
        vars(outputs)["valid"] = earlier.outputs().valid
    if task.params.inference == "constrained" or task.params.output_space == "valid":
        outputs.valid.refuse_unenforced()
    if outputs.functions.rules:
        first = next(data.labelled.batches(len(outputs.labels), machine.device))
        outputs.probe_functions(max(first.parts, key=lambda x: len(x.rows)))
    task.fit_loss(outputs, data.labelled)
    return outputs, keeps_rules


def _facts(
    task: Task,
    split: Split,
    data: TrainingData,
    outputs: Outputs,
    given: FitArguments,
    machine: Machine,
    earlier: Earlier | None,
) -> FitFacts:
    labelled = data.labelled
    rules = outputs.rules
    guaranteed = outputs.valid.names if outputs.choices.enforces else []
    has_votes = bool(rules.is_heuristic.any())
    # Only heuristics let rows without any label stand among the labelled ones.
    has_labels = (
        not has_votes
        or task.unit != "sample"
        or labelled.targets[labelled.rows].max() >= 0
    )
    return FitFacts(
        unit=task.unit,
        module=task.resolved()["module"],
        n_rows=len(data),
        n_labelled=len(data) * has_labels,
        n_words=labelled.size_of(labelled.rows),
        n_held_out=len(split.held_out.rows),
        n_unlabelled=sum(len(x.rows) for x in data.unlabelled),
        n_partly_labelled=len(split.partly_labelled.rows),
        steps_per_epoch=lambda size: len(labelled.split(size)),
        n_processes=machine.process_group.size,
        is_partial=given.is_partial,
        is_warm_start=earlier is not None,
        has_guarantees=bool(guaranteed),
        can_sum=leaves_rules_to_decoding(task.params)
        and len(outputs.valid.unsummed) < len(guaranteed),
        has_rates=rules.has_rates,
        has_heuristics=has_votes,
        **task.facts(),
    )


def _with_settings(
    data: TrainingData, split: Split, outputs: Outputs, settings: Settings
) -> TrainingData:
    """Give the data their batch size, the teacher's further samples and the confidences."""
    is_taught = settings.self_training and len(split.partly_labelled.rows)
    has_heuristics = outputs.rules.is_heuristic.any()
    in_words = settings.batch_unit == "words"
    return replace(
        data,
        batch_size=BatchSize(settings.batch_size, in_words),
        unlabelled=data.unlabelled + [split.partly_labelled] * bool(is_taught),
        confidences=corrected_confidences(outputs, data.labelled)
        if has_heuristics
        else None,
    )


def _settle_rules(
    task: Task,
    data: TrainingData,
    outputs: Outputs,
    settings: Settings,
    machine: Machine,
    *,
    warn: bool,
) -> tuple[dict[str, Any], Tensor]:
    """Enter the output space. Return attributes on the rules, and `needs_multiplier`."""
    params = task.params
    rules = outputs.rules
    attributes = dict[str, Any]()
    outputs.choices.on_valid = on_valid = settings.output_space == "valid"
    unsummed = outputs.valid.unsummed if on_valid else None
    task.record = replace(
        task.record,
        groups=rules.groups,
        on_valid=on_valid,
        unsummed=unsummed,
        rules=rules_of_the_fit(params.constraints),
    )
    task.check_outputs(outputs)
    is_chosen = params.output_space == "valid"
    if warn and is_chosen and unsummed:
        warn_of_unsummed(unsummed)
    if on_valid:
        attributes["n_relaxed_"] = count_relaxed(
            outputs, data, machine.device, warn=is_chosen
        )
    exact = outputs.exact_constraints() + monotone_names(params.constraints)
    without = set(
        outputs.valid.names + outputs.functions.names
        if leaves_rules_to_decoding(params)
        else exact
    )
    if leaves_rules_to_decoding(params):
        # A price alone meets a floor or a ceiling, and leaves the probabilities true.
        without |= {
            x
            for rule in calibrated_rates(task, outputs)
            if not rule.compares_groups
            for x in rule.names
        }
    needs_multiplier = torch.tensor(
        [x not in without for x in rules.names], dtype=torch.bool
    )
    confidences = [] if data.confidences is None else data.confidences.tolist()
    return attributes | {
        "constraint_names_": rules.names,
        "exact_constraints_": exact,
        "confidences_": dict(
            zip(compress(rules.names, rules.is_heuristic), confidences, strict=True)
        ),
    }, needs_multiplier & rules.needs_multiplier


def _records(task: Task) -> dict[str, Any]:
    names = ("record", "architecture", "inputs", "targets", "transformer")
    return {f"_{x}": getattr(task, x) for x in names} | task.public_attributes()


def _scoring(
    apply: Callable[..., float], split: Split, given: FitArguments, machine: Machine
) -> Callable[[Any, bool], float]:
    """Return the function by which callbacks score the training or the validation data."""

    def score(scoring: Any, on_train: bool) -> float:
        samples = given.X_val, given.y_val
        if on_train or given.X_val is None:
            samples = split.raw((split.labelled if on_train else split.held_out).rows)
        return machine.process_group.gather(apply(scoring, *samples))[0]

    return score


def public_settings(task: Task, settings: dict[str, Any]) -> Bunch:
    """Return `settings_`, with classes where a model file holds only names."""
    optimizer = OPTIMIZERS.get(settings["optimizer"], task.params.optimizer)
    return Bunch(**settings | task.resolved() | {"optimizer": optimizer})
