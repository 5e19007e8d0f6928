"""The course of a fit: read, resolve, train and calibrate."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch

from sklearn_constrained._core.checks import (
    check_enforceable,
    check_result,
    check_rules,
    count_relaxed,
    refuse_rules_without_network,
    warn_of_idle_schedule,
    warn_of_unsummed,
)
from sklearn_constrained._core.feature import FitArguments
from sklearn_constrained._core.head import Found, Guarantees, Head
from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.settings import (
    Settings,
    choose_space,
    unless_given,
    with_given,
)
from sklearn_constrained._core.task import Split, Task
from sklearn_constrained._core.trainer import Surroundings, Trainer
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._core.training.process_group import ProcessGroup
from sklearn_constrained._data.batches import BatchSize


class Earlier(NamedTuple):
    """The net that a warm start goes on from, and its valid outputs if those are ready."""

    net: PrimalDualNet
    valid: Guarantees | None
    found: Found


def run_fit(
    task: Task, given: FitArguments, surroundings: Surroundings, earlier: Earlier | None
) -> dict[str, object]:
    """Train a new net, or go on from an `earlier` one. Return the fitted attributes."""
    params = task.params
    device = surroundings.device

    # Read the data, and bind the rules.
    refuse_rules_without_network(task.rules)
    split = task.split(given)
    data = _training_data(task, split, given, surroundings.process_group)
    rules = task.bind_rules(data.labelled, is_new=earlier is None)
    keeps_rules = earlier is not None and rules.names == earlier.net.criterion_.names
    if not (earlier and keeps_rules):
        head = task.new_head(task.new_valid(rules))
        check_rules(rules, head, data.labelled, device)
    else:
        # Compiling the same rules for each call would dwarf a `partial_fit`.
        head = task.new_head(
            earlier.valid or task.new_valid(rules, task.record.unsummed)
        )
    check_enforceable(head, data.labelled, params, device)

    # Resolve every "auto": by the task, then by each feature, and last by the user.
    settings, data = _task_settings(task, head, data, surroundings.process_group.size)
    for feature in task.features:
        settings = feature.settings(settings, data)
    settings = with_given(settings, params, is_partial=given.is_partial)
    task.settle(rules, head.valid, on_valid=settings.output_space == "valid")
    head = replace(task.new_head(head.valid), loss=task.fit_loss(head, data.labelled))
    attributes = _check_valid_space(head, data, params, device, is_new=not keeps_rules)

    # Let each feature prepare. Then train, and let each calibrate.
    trainer = Trainer(task, given, split, surroundings)
    fit = trainer.new_fit(data, rules, head, settings, earlier and earlier.found)
    for feature in task.features:
        fit = feature.prepare(fit)
    warn_of_idle_schedule(fit, params)
    net = trainer.train(fit, earlier and earlier.net, surroundings.checkpoint)
    check_result(fit, net)
    return attributes | trainer.attributes(fit, net)


def _check_valid_space(
    head: Head,
    data: TrainingData,
    params: Params,
    device: torch.device,
    *,
    is_new: bool,
) -> dict[str, object]:
    """Return `n_relaxed_` in the valid space. If the user chose that, warn of its gaps."""
    if not head.choices.on_valid:
        return {}
    is_chosen = params.output_space == "valid"
    if is_chosen and is_new and head.valid.unsummed:
        warn_of_unsummed(head.valid.unsummed)
    return {"n_relaxed_": count_relaxed(head, data, device, warn=is_chosen)}


def _training_data(
    task: Task, split: Split, given: FitArguments, processes: ProcessGroup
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
    shapes = processes.gather([len(x.rows) for x in (labelled, *pools)])
    if shapes.count(shapes[0]) < len(shapes):
        raise ValueError(
            f"The processes got {shapes} samples. Give each all of the data; the "
            "estimator shards the batches itself."
        )
    pools = [x for x in pools if len(x.rows)]
    return TrainingData(labelled, split.partly_labelled, pools, validation, held_out)


def _task_settings(
    task: Task, head: Head, data: TrainingData, n_processes: int
) -> tuple[Settings, TrainingData]:
    """Return the settings before any feature acts, and the data with their batch size."""
    params = task.params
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
    return task.settings(settings, data), data
