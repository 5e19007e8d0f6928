"""The course of a fit: read, resolve, train and calibrate."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_constrained._core.checks import (
    check_enforceable,
    check_result,
    check_rules,
    count_relaxed,
    refuse_rules_without_network,
    warn_of_unsummed,
)
from sklearn_constrained._core.feature import Fit, FitArguments, relied_on
from sklearn_constrained._core.head import Head
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.settings import (
    Settings,
    choose_space,
    unless_given,
    with_given,
)
from sklearn_constrained._core.task import Split, Task
from sklearn_constrained._core.trainer import Machine, Trainer
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import Checkpointing, PrimalDualNet
from sklearn_constrained._core.training.process_group import ProcessGroup
from sklearn_constrained._core.training.skorch_callbacks import has_own_stopping
from sklearn_constrained._data.batches import BatchSize
from sklearn_constrained._utils.types import Scoring

# Takes fitted attributes, a `scoring`, X and y, and returns the score of that estimator.
Scorer = Callable[[dict[str, object], Scoring, object, object], float]


class Earlier(NamedTuple):
    """The net that a warm start goes on from, and its head if no parameter has changed."""

    net: PrimalDualNet
    head: Head | None


def run_fit(
    task: Task,
    given: FitArguments,
    machine: Machine,
    earlier: Earlier | None,
    checkpoint: Checkpointing | None,
    scorer: Scorer,
) -> dict[str, object]:
    """Train a new net, or go on from an `earlier` one. Return the fitted attributes."""
    params = task.params

    # Read the data, and bind the rules.
    refuse_rules_without_network(task.rules)
    split = task.split(given)
    data = _training_data(task, split, given, machine)
    rules = task.bind_rules(data.labelled, is_new=earlier is None)
    keeps_rules = earlier is not None and rules.names == earlier.net.criterion_.names
    head = _bound_head(task, rules, earlier if keeps_rules else None)
    if not keeps_rules:
        check_rules(rules, head, data.labelled, machine.device)
    check_enforceable(head, data.labelled, params, machine.device)

    # Resolve every "auto", and enter the output space.
    settings, data = _resolve(task, head, data, given, machine)
    on_valid = settings.output_space == "valid"
    unsummed = head.valid.unsummed if on_valid else None
    task.record = replace(
        task.record, groups=rules.scope.groups, on_valid=on_valid, unsummed=unsummed
    )
    head = task.new_head(head.valid)
    head = replace(head, loss=task.fit_loss(head, data.labelled))
    attributes: dict[str, object] = {}
    if on_valid:
        is_chosen = params.output_space == "valid"
        if is_chosen and unsummed and not keeps_rules:
            warn_of_unsummed(unsummed)
        attributes["n_relaxed_"] = count_relaxed(
            head, data, machine.device, warn=is_chosen
        )

    # Let the features prepare. Then train and calibrate.
    score = partial(_score, task, given, split, scorer, machine.process_group)
    trainer = Trainer(task, machine, score)
    stops = params.early_stopping and not has_own_stopping(params.callbacks)
    fit = Fit(
        data,
        head,
        settings,
        _penalized(rules, head, settings),
        rules,
        task.features,
        task.inputs,
        params.callbacks or (),
        trainer.train,
        seed=task.record.seed,
        is_partial=given.is_partial,
        is_warm_start=earlier is not None,
        verbose=bool(params.verbose) and machine.process_group.rank == 0,
        patience=params.n_iter_no_change if stops else None,
    )
    for feature in task.features:
        fit = feature.prepare(fit)
    if fit.verbose:
        print(
            f"settings_: {dict(task.shown_settings(fit.settings.as_data()))}",
            file=sys.stderr,
        )
    net = trainer.train(fit, earlier and earlier.net, checkpoint)
    check_result(fit, net)
    return attributes | _attributes(task, fit, net)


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
    return TrainingData(labelled, split.partly_labelled, pools, validation, held_out)


def _bound_head(task: Task, rules: BoundRules, earlier: Earlier | None) -> Head:
    """Return a head under some rules, which an `earlier` fit had too."""
    if earlier is None:
        return task.new_head(task.new_valid(rules))
    # Compiling the rules again for each call would dwarf a `partial_fit`.
    if earlier.head is not None:
        return task.new_head(earlier.head.valid)
    return task.new_head(task.new_valid(rules, task.record.unsummed))


def _resolve(
    task: Task, head: Head, data: TrainingData, given: FitArguments, machine: Machine
) -> tuple[Settings, TrainingData]:
    """Return the settings, and the data with their batch size."""
    params = task.params
    n_processes = machine.process_group.size
    count, in_words = task.batch_size(data.labelled)
    if params.batch_size == -1:
        count = data.labelled.size_of(data.labelled.rows) if in_words else len(data)
    count = math.ceil(count / n_processes)
    if params.batch_size != -1:
        count = int(unless_given(params.batch_size, count))
    data = replace(data, batch_size=BatchSize(count * n_processes, in_words))
    settings = Settings(
        *choose_space(params, head),
        alpha_lambda=unless_given(params.alpha_lambda, "adaptive"),
        batch_size=count,
        batch_unit="words" if in_words else "samples",
        optimizer=task.optimizer,
        n_held_out=len(data.held_out.rows) if data.held_out else 0,
    )
    settings = task.settings(settings, data)
    for feature in task.features:
        settings = feature.settings(settings, data)
    return with_given(settings, params, is_partial=given.is_partial), data


def _penalized(rules: BoundRules, head: Head, settings: Settings) -> Tensor:
    """Mark the constraints that get a multiplier."""
    spared = set(
        head.enforced if settings.penalize == "unenforced" else head.exact_constraints()
    )
    is_open = torch.tensor(
        [name not in spared for name in rules.names], dtype=torch.bool
    )
    return is_open & rules.where(lambda rule: rule.needs_multiplier)


def _attributes(task: Task, fit: Fit, net: PrimalDualNet) -> dict[str, object]:
    attributes = task.public_attributes()
    for feature in task.all_features:
        attributes |= feature.attributes()
    return attributes | {
        "net_": net,
        "constraint_names_": fit.rules.names,
        "exact_constraints_": [*fit.head.exact_constraints(), *fit.head.promised],
        "_settings": fit.settings.as_data(),
        "_fitted_under": relied_on(task.features),
        "_record": task.record,
        "_inputs": task.inputs,
        "_targets": task.targets,
        "_transformer": task.transformer,
    }


def _score(
    task: Task,
    given: FitArguments,
    split: Split,
    scorer: Scorer,
    process_group: ProcessGroup,
    fit: Fit,
    net: PrimalDualNet,
    scoring: Scoring,
    on_train: bool,
) -> float:
    """Score the estimator as it is now, on the training or on the validation data."""
    X = given.X_val
    y = given.y_val
    if on_train or X is None:
        X, y = split.raw((split.labelled if on_train else split.held_out).rows)
    return process_group.gather(scorer(_attributes(task, fit, net), scoring, X, y))[0]
